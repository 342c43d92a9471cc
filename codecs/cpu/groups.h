// Stage "pack", the inner part: eight residuals of width w to w bytes, and back.
// Packing may write, and unpacking may read, up to kGroupOverrun bytes past the last group.
#pragma once

#include "lanes.h"

namespace gpuzarr::GPUZARR_ISA {

constexpr u32 kGroupOverrun = 32;

// Packs values of up to 32 bits one after another, lowest bit first.
class BitWriter {
 public:
  explicit BitWriter(void* to) : next_(static_cast<u8*>(to)) {}

  // Zeroes at least the next three bytes too, so the last word is padded.
  GPUZARR_INLINE void put(u32 value, u32 width) {
    pending_ |= u64(value) << used_;
    used_ += width;
    store(next_, pending_);
    next_ += used_ / 8;
    pending_ >>= used_ & ~7u;
    used_ &= 7;
  }

 private:
  u8* next_;
  u64 pending_ = 0;
  u32 used_ = 0;
};

GPUZARR_INLINE u32 read_bits(const void* from, u32 position, u32 width) {
  const u64 window = load<u64>(static_cast<const u8*>(from) + position / 8);
  return u32(window >> position % 8) & low_bits(width);
}

// Returns the width.
GPUZARR_INLINE u32 pack_group(Lanes v, u8* out) {
  const u32 any = v[0] | v[1] | v[2] | v[3] | v[4] | v[5] | v[6] | v[7];
  if (any == 0) return 0;
  const u32 width = bit_length(any | 2);
  if (width > 8) {
    BitWriter writer(out);
    GPUZARR_UNROLL
    for (u32 i = 0; i < kGroupSlots; ++i) writer.put(v[i], width);
    return width;
  }
  u64 packed = 0;
  GPUZARR_UNROLL
  for (u32 i = 0; i < kGroupSlots; ++i) packed |= u64(v[i]) << i * width;
  const bool sparse = width == 2 && is_sparse(u32(packed));
  store<u64>(out, sparse ? sparse_byte(u32(packed)) : packed);
  return sparse ? kSparseWidth : width;
}

GPUZARR_INLINE Lanes unpack_group(const u8* in, u32 width) {
  if (width > 8) {
    const auto at = [=](u32 i) { return read_bits(in, i * width, 32); };
    return Lanes{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)} & low_bits(width);
  }
  const u64 packed = width == kSparseWidth ? sparse_pattern(*in) : load<u64>(in);
  const u32 bits = width + (width == kSparseWidth);
  const auto at = [=](u32 i) { return u32(packed >> i * bits); };
  return Lanes{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)} & low_bits(bits);
}

}  // namespace gpuzarr::GPUZARR_ISA
