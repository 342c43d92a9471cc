// Stage "checksum": a sum of scrambled words, which any number of lanes can add in any order.
// The scramble is one-to-one, so a change within one word always changes the sum.
#pragma once

#include "scalars.h"

namespace gpuzarr {

constexpr u32 kIndexSeed = 0;

GPUZARR_INLINE u32 tile_seed(u64 number) { return u32(number + 1) * 0x632BE5AB; }

GPUZARR_INLINE u32 checksum_term(u32 word, u32 position, u32 seed) {
  u32 x = word + seed + (position + 1) * 0x9E3779B1;
  x = (x ^ x >> 16) * 0x85EBCA6B;
  x = (x ^ x >> 13) * 0xC2B2AE35;
  return x ^ x >> 16;
}

}  // namespace gpuzarr
