// Runs of words: appending bytes as words, and the checksum.
#pragma once

#include "../common/checksum.h"
#include "../common/reader.h"
#include "lanes.h"

namespace gpuzarr::GPUZARR_ISA {

// Copies bytes to `out`, pads them with zeros to a word, and returns the next word.
inline u32* append_bytes(u32* out, const void* bytes, u32 count) {
  if (count % 4) out[count / 4] = 0;
  std::memcpy(out, bytes, count);
  return out + ceil_div(count, 4);
}

inline u32 checksum(const void* words, u64 count, u32 seed) {
  u32 sum = 0, position = 0;
  for (u64 i = 0; i < count; ++i, ++position) {
    sum += checksum_term(load<u32>(static_cast<const u8*>(words) + 4 * i), position, seed);
  }
  return sum;
}

}  // namespace gpuzarr::GPUZARR_ISA
