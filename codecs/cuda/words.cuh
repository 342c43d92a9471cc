// Writing a tile's words from many threads at once, and reading bits from them.
#pragma once

#include "../common/checksum.h"
#include "../common/reader.h"
#include "slots.cuh"

namespace gpuzarr {

// ORs a value into zeroed words. It touches no word that it leaves unchanged.
GPUZARR_INLINE void put_bits(u32* words, u32 position, u32 value) {
  const u32 low = value << position % 32, high = __funnelshift_l(value, 0, position);
  if (low) atomicOr(words + position / 32, low);
  if (high) atomicOr(words + position / 32 + 1, high);
}

// The 32 bits from `position` on. It reads the next word too, which a tile's checksum provides.
GPUZARR_INLINE u32 get_bits(const u32* words, u32 position) {
  return __funnelshift_r(__ldg(words + position / 32), __ldg(words + position / 32 + 1), position);
}

GPUZARR_INLINE void clear_words(u32* words, u32 count) {
#pragma unroll 1
  for (u32 i = threadIdx.x; i < count; i += kTileThreads) words[i] = 0;
  __syncthreads();
}

// Hands out room in a tile's draft, the same to every thread. Once the tile would be as long as
// its raw form, this and all later requests get null.
class Writer {
 public:
  GPUZARR_INLINE Writer(u32* words, u32 raw_words) : words_(words), limit_(raw_words) {}

  GPUZARR_INLINE u32* take(u32 count) {
    length_ += count;
    return overflowed() ? nullptr : words_ + length_ - count;
  }

  GPUZARR_INLINE u32* take_zeroed(u32 count) {
    u32* words = take(count);
    if (words) clear_words(words, count);
    return words;
  }

  GPUZARR_INLINE void give_back(u32 count) { length_ -= count; }
  GPUZARR_INLINE bool overflowed() const { return length_ >= limit_; }
  GPUZARR_INLINE u32 length() const { return length_; }

 private:
  u32* words_;
  u32 limit_, length_ = 0;
};

}  // namespace gpuzarr
