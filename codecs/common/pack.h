// Stage "pack": zigzag, and the records that give each group's width.
#pragma once

#include "format.h"

namespace gpuzarr {

// Signed to unsigned by size: 0, -1, 1, -2... `U` is unsigned, or a vector of u32.
template <class U>
GPUZARR_INLINE U zigzag(U x) {
  return x << 1 ^ -(x >> (sizeof(U) == 8 ? 63 : 31));
}

template <class U>
GPUZARR_INLINE U unzigzag(U x) {
  return x >> 1 ^ -(x & 1);
}

// Width 1 marks a sparse group: one whose 16 bits at width 2 have only one or two set. Its byte
// holds their two positions.
constexpr u32 kSparseWidth = 1;

GPUZARR_INLINE bool is_sparse(u32 pattern) { return count_bits(pattern) <= 2; }

GPUZARR_INLINE u32 sparse_byte(u32 pattern) {
  return lowest_bit(pattern) | (bit_length(pattern) - 1) << 4;
}

GPUZARR_INLINE constexpr u32 sparse_pattern(u32 byte) {
  return 1u << (byte & 15) | 1u << (byte >> 4 & 15);
}

// One byte for each block of 32 groups:
//
//     7 6 5       4 3 2 1 0
//   | offset bits | floor width |
struct WidthRange {
  u32 floor, bits;

  static GPUZARR_INLINE WidthRange covering(u32 narrowest, u32 widest) {
    const u32 floor = lesser(narrowest, 31u);
    return {floor, bit_length(widest - floor)};
  }
  static GPUZARR_INLINE WidthRange from_byte(u32 byte) { return {byte & 31, byte >> 5 & 7}; }
  GPUZARR_INLINE u32 byte() const { return floor | bits << 5; }
};

// The lowest bits of four bytes as a nibble, and back.
GPUZARR_INLINE u32 gather_nibble(u32 bytes) { return (bytes & 0x01010101) * 0x10204080 >> 28; }

template <class U>
GPUZARR_INLINE U spread_nibble(U nibble) {
  return (nibble & 15) * 0x00204081 & 0x01010101;
}

// A mask is stored as the slots where it changes. This undoes that within one word.
GPUZARR_INLINE u32 running_parity(u32 changes) {
  GPUZARR_UNROLL
  for (u32 level = 0; level < 5; ++level) changes ^= changes << (1u << level);
  return changes;
}

}  // namespace gpuzarr
