// Stage "quantise", done on the way from global memory to the planes.
#pragma once

#include "../common/pointwise.h"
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
  Runs<E>::read(tile, view, [&](u32, typename Runs<E>::Run run) {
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
