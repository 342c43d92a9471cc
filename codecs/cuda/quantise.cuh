// Stage "quantise", done on the way from global memory to the planes.
#pragma once

#include "../common/floored.h"
#include "tiles.cuh"

namespace gpuzarr {

// Returns, to every thread, whether the grid plainly serves every value. If so, the planes are
// ready.
template <class E>
GPUZARR_INLINE bool glance(const Plan& plan, const TileLayout& tile, const View& view,
                           Slots<E>& slots) {
  const Grid<E> grid(plan);
  bool served = true;
  Runs<E>::stage(tile, view, slots, [&](typename E::Bits value) {
    const auto seen = grid.glance(value);
    served &= seen.served != 0;
    return split(seen.code);
  });
  return __syncthreads_and(served);
}

// The same in fewer instructions, for float32 on a uniform grid. The plane gets each code plus
// `kBias`, which is cheapest if that is kRounderBits, and `extremes` are those of its words.
constexpr u32 kRounderBits = 0x4B400000;

template <u32 kBias, class E>
GPUZARR_INLINE bool glance_at_extremes(const Plan& plan, TileBlock& block, const TileLayout& tile,
                                       const View& view, Slots<E>& slots, Extremes& extremes) {
  const Grid<E> grid(plan);
  bool served = plan.prescale == 1;
  float least = F32::widen(F32::kInfinity), most = -least;
  Runs<E>::stage(tile, view, slots, [&](typename E::Bits bits) {
    const float value = E::widen(bits);
    float shifted;
    served &= grid.is_close(value, shifted);
    least = fminf(least, value), most = fmaxf(most, value);
    return Halves{bit_cast<u32>(shifted) - kRounderBits + kBias, 0};
  });
  const auto low = grid.glance(E::narrow(least)), high = grid.glance(E::narrow(most));
  constexpr i32 kUnserved = 0x7FFFFFFF;  // far above any code that is served
  served &= low.served & high.served;
  extremes = Extremes{i32(low.code + kBias), served ? i32(high.code + kBias) : kUnserved};
  extremes = extremes.of_block(block);
  return extremes.most != kUnserved;
}

template <class E>
GPUZARR_INLINE auto judge(const Plan& plan, const Grid<E>& grid, typename E::Bits value) {
  auto verdict = grid.judge(value);
#pragma unroll 1
  for (u32 k = 0; k < u32(plan.keep_count); ++k) {
    const auto keep = typename E::Real(plan.keep[k]);
    verdict.standing = grid.with_keep(verdict.standing, value, verdict.nearest, keep);
  }
  return verdict;
}

// Widens [least, most] to take in the ranks of this thread's values that are finite and not kept.
template <class E>
GPUZARR_INLINE void widen_range(const Plan& plan, const TileLayout& tile, const View& view,
                                typename E::Code& least, typename E::Code& most) {
  Runs<E>::read(tile, view, [&](u32, u32, typename Runs<E>::Run run) {
#pragma unroll 1
    for (u32 k = 0; k < u32(plan.keep_count); ++k) {
      GPUZARR_UNROLL
      for (auto& value : run.at) {
        if (E::widen(value) == typename E::Real(plan.keep[k])) value = E::kInfinity;
      }
    }
    GPUZARR_UNROLL
    for (const auto value : run.at) {
      if (!is_finite<E>(value)) continue;
      least = lesser(least, E::rank(value));
      most = greater(most, E::rank(value));
    }
  });
}

}  // namespace gpuzarr
