// The only way that a decoder moves through a tile, and so its guard against a malformed one.
#pragma once

#include "scalars.h"

namespace gpuzarr {

// Hands out a tile's sections in turn. Once one does not fit, all later ones are null too.
class Reader {
 public:
  GPUZARR_INLINE Reader(const u32* words, u32 count) : words_(words), count_(count) {}

  GPUZARR_INLINE const u32* take(u32 count) {
    if (taken_ > count_ || count > count_ - taken_) {
      taken_ = ~0u;
      return nullptr;
    }
    return words_ + (taken_ += count) - count;
  }

  GPUZARR_INLINE u32 remaining() const { return count_ - lesser(taken_, count_); }
  GPUZARR_INLINE bool finished() const { return taken_ == count_; }

 private:
  const u32* words_;
  u32 count_, taken_ = 0;
};

}  // namespace gpuzarr
