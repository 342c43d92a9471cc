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

// The same for 64 bits. It touches the word after the first even if it has nothing to add there.
GPUZARR_INLINE void put_long(u32* words, u32 position, u64 value) {
  const u32 low = u32(value), high = u32(value >> 32), last = __funnelshift_l(high, 0, position);
  words += position / 32;
  atomicOr(words, __funnelshift_l(0, low, position));
  atomicOr(words + 1, __funnelshift_l(low, high, position));
  if (last) atomicOr(words + 2, last);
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

// What is left of a tile's words. Unlike a Reader it gives no null pointers, which take a GPU
// several instructions to make and to test: ask `has` before each `take`.
class Cursor {
 public:
  GPUZARR_INLINE Cursor(const u32* words, u32 count) : words_(words), left_(count) {}

  GPUZARR_INLINE bool has(u32 count) const { return count <= left_; }
  GPUZARR_INLINE const u32* take(u32 count) {
    const u32* taken = words_;
    words_ += count, left_ -= count;
    return taken;
  }

 private:
  const u32* words_;
  u32 left_;
};

// Hands out room in a tile's draft, the same to every thread. Once the tile would be as long as
// its raw form, this and all later requests get null.
class Writer {
 public:
  GPUZARR_INLINE Writer(u32* words, u32 raw_words) : words_(words), limit_(raw_words) {}

  GPUZARR_INLINE u32* take(u32 count) { return reserve(count) ? last(count) : nullptr; }

  // The same in two steps, with no pointer to test.
  GPUZARR_INLINE bool reserve(u32 count) { return length_ += count, !overflowed(); }
  GPUZARR_INLINE u32* last(u32 count) const { return words_ + (length_ - count); }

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
