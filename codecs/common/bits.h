// Fields of any width, one after another, for the models of dense planes. One thread uses them.
#pragma once

#include "pack.h"

namespace gpuzarr {

class FieldWriter {
 public:
  GPUZARR_INLINE explicit FieldWriter(u32* words) : words_(words) {}

  GPUZARR_INLINE void put(u32 value, u32 width) {
    pending_ |= u64(value) << used_;
    used_ += width;
    if (used_ >= 32) words_[count_++] = u32(pending_), pending_ >>= 32, used_ -= 32;
  }

  // An exponential Golomb code of that order, after a zigzag.
  GPUZARR_INLINE void put_signed(i32 value, u32 order) {
    const u32 raised = zigzag(u32(value)) + (1u << order), width = bit_length(raised) - 1;
    put(1u << (width - order), width - order + 1);
    put(raised & low_bits(width), width);
  }

  // Pads, and returns the number of words.
  GPUZARR_INLINE u32 finish() {
    if (used_) put(0, 32 - used_);
    return count_;
  }

 private:
  u32* words_;
  u64 pending_ = 0;
  u32 used_ = 0, count_ = 0;
};

// Past its last word it reads zeros, and is no longer `sound`.
class FieldReader {
 public:
  GPUZARR_INLINE FieldReader(const u32* words, u32 count) : words_(words), limit_(count) {}

  GPUZARR_INLINE u32 get(u32 width) {
    if (held_ < width) {
      require(count_ < limit_);
      if (count_ < limit_) pending_ |= u64(words_[count_++]) << held_;
      held_ += 32;
    }
    const u32 value = u32(pending_) & low_bits(width);
    pending_ >>= width, held_ -= width;
    return value;
  }

  GPUZARR_INLINE i32 get_signed(u32 order) {
    u32 width = order;
    while (width <= kMaxWidth && !get(1)) ++width;
    require(width <= kMaxWidth);
    return i32(unzigzag((1u << width | get(width)) - (1u << order)));
  }

  GPUZARR_INLINE void require(bool holds) { sound_ &= holds; }
  GPUZARR_INLINE bool sound() const { return sound_; }
  GPUZARR_INLINE u32 words_read() const { return count_; }

 private:
  static constexpr u32 kMaxWidth = 20;
  const u32* words_;
  u64 pending_ = 0;
  u32 limit_, held_ = 0, count_ = 0;
  bool sound_ = true;
};

}  // namespace gpuzarr
