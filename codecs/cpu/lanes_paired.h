// The operations of lanes.h that are the same for every instruction set whose Lanes is a Pair.
#pragma once

#include "vectors.h"

namespace gpuzarr::GPUZARR_ISA {

GPUZARR_INLINE Lanes join_halves(Quad low, Quad high) { return {low, high}; }
GPUZARR_INLINE Quad low_half(Lanes v) { return v.low; }
GPUZARR_INLINE Quad high_half(Lanes v) { return v.high; }

GPUZARR_INLINE bool any_set(Quad v) {
  return Native<u64, 16>(v | shuffle<2, 3, 0, 1>(v, v))[0] != 0;
}
GPUZARR_INLINE bool any_set(Lanes v) { return any_set(v.low | v.high); }

GPUZARR_INLINE Lanes one_back(Lanes before, Lanes v) {
  return {shuffle<3, 4, 5, 6>(before.high, v.low), shuffle<3, 4, 5, 6>(v.low, v.high)};
}

class RunningSum {
 public:
  GPUZARR_INLINE Lanes operator()(Lanes v) {
    const Quad low = within(v.low), high = within(v.high) + last_of(low);
    v = {low + carry_, high + carry_};
    carry_ = last_of(v.high);
    return v;
  }

 private:
  static GPUZARR_INLINE Quad within(Quad v) {
    v += shuffle<3, 4, 5, 6>(Quad{}, v);
    return v + shuffle<2, 3, 4, 5>(Quad{}, v);
  }
  static GPUZARR_INLINE Quad last_of(Quad v) { return shuffle<3, 3, 3, 3>(v, v); }

  Quad carry_{};
};

GPUZARR_INLINE void transpose(Lanes (&square)[kGroupSlots]) {
  Quad corners[4][4];
  GPUZARR_UNROLL
  for (u32 i = 0; i < 8; ++i) {
    corners[i / 4][i % 4] = square[i].low, corners[2 + i / 4][i % 4] = square[i].high;
  }
  GPUZARR_UNROLL
  for (u32 corner = 0; corner < 4; ++corner) transpose(corners[corner]);
  GPUZARR_UNROLL
  for (u32 i = 0; i < 8; ++i)
    square[i] = {corners[i / 4 * 2][i % 4], corners[i / 4 * 2 + 1][i % 4]};
}

}  // namespace gpuzarr::GPUZARR_ISA
