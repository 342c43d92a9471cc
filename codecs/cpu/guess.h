// Stage "guess": walks a frame, and predicts each slot of all lanes from those before it.
#pragma once

#include <type_traits>

#include "../common/filters.h"
#include "../common/guess.h"
#include "frames.h"

namespace gpuzarr::GPUZARR_ISA {

// What a coder is told of one slot.
template <u32 kVectors>
struct Step {
  Guess<Lanes> guess[kVectors];
  Lanes context[kVectors];
  const Lanes* absent;  // all ones for a lane that lacks the slot, whose residual must be 0
};

// A filter, laid over one row.
struct PlacedFilter {
  u32 count = 0, shift;
  ptrdiff_t reference;  // in vectors, from the slot
  Lanes reference_weight = {};
  ptrdiff_t offsets[kMaxTaps];  // in bytes
  const i32* weights;

  PlacedFilter(const SharedPlane& plane, const Filters& filters, u32 z, u32 y, u32 x) {
    const u32 kind = kind_at(z, y, x);
    const Filter& filter = filters.of_kind[kind];
    const i32 row = plane.frame.row(z, y);
    const auto offset = [&](Tap tap) { return i32(tap.row(plane.frame, z, y)) - row + tap.x; };
    count = filter.count, shift = filter.shift, weights = filter.weights;
    reference = offset(reference_of(kind));
    u32 total = 0;
    for (u32 i = 0; i < count; ++i)
      offsets[i] = offset(filter.taps[i]) * i32(sizeof(Lanes)), total += weights[i];
    reference_weight -= total;
  }

  // All but the reference's share, and so all that is known a slot in advance.
  template <u32 kVectors>
  GPUZARR_INLINE void add_taps(const Lanes* slot, Lanes (&sums)[kVectors]) const {
    GPUZARR_UNROLL
    for (u32 v = 0; v < kVectors; ++v) sums[v] = Lanes{};
#pragma GCC unroll 1
    for (size_t i = 0; i < count; ++i) {
      const Lanes* tap =
          reinterpret_cast<const Lanes*>(reinterpret_cast<const u8*>(slot) + offsets[i]);
      GPUZARR_UNROLL
      for (u32 v = 0; v < kVectors; ++v) sums[v] += tap[v * kApart] * u32(weights[i]);
    }
  }

  GPUZARR_INLINE Guess<Lanes> guess(const Lanes* slot, Lanes sum) const {
    return {slot[reference], sum + slot[reference] * reference_weight, shift};
  }
};

// Calls `code(step, slot's number, its codes, look_ahead, settle)` for each slot but the first, in
// order. That calls `look_ahead()` where it would otherwise wait, and `settle(vector, residual,
// whether the codes have to be stored)` for each vector.
template <u32 kVectors, class Code>
GPUZARR_INLINE void walk(const SharedPlane& plane, const Filters& filters, Lanes* trails,
                         Code code) {
  const Frame frame = plane.frame;
  std::memset(trails, 0, sizeof(Lanes) * kVectors * frame.stride);
  // Only the last tile along an axis is short, so the lanes that have a slot change at three
  // places.
  Extent least{frame.slices, frame.rows, frame.columns};
  for (u32 rest = plane.lanes; rest; rest &= rest - 1) {
    const Extent& own = plane.extents[lowest_bit(rest)];
    least = {lesser(least.slices, own.slices), lesser(least.rows, own.rows),
             lesser(least.columns, own.columns)};
  }
  u32 present[8] = {};
  for (u32 corner = 0; corner < 8; ++corner) {
    for (u32 lane = 0; lane < kVectors * kVectorLanes; ++lane) {
      const u32 columns = plane.extents[lane].columns_at(corner & 4 ? least.slices : 0,
                                                         corner & 2 ? least.rows : 0);
      present[corner] |= u32((corner & 1 ? least.columns : 0) < columns) << lane;
    }
  }

  u32 number = 0;
  for (u32 z = 0; z < frame.slices; ++z) {
    for (u32 y = 0; y < frame.rows; ++y, number += frame.columns) {
      const bool first_row = z == 0 && y == 0;
      const Lanes fade = Lanes{} + fading(first_row);
      Lanes* const row = plane.codes + frame.row(z, y);
      Lanes* const own = trails + frame.trail_row(y) * kVectors;
      const Lanes* const above = y ? trails + frame.trail_row(y - 1) * kVectors : own;
      const Lanes* const behind = z ? own : above;
      Lanes left[kVectors];
      for (u32 v = 0; v < kVectors; ++v) left[v] = above[v];

#pragma GCC unroll 1
      for (size_t x = 0; x < frame.columns;) {
        const bool is_beyond = x >= least.columns;
        const size_t end = x == 0 ? 1 : is_beyond ? frame.columns : least.columns;
        const u32 lanes = present[(z >= least.slices) << 2 | (y >= least.rows) << 1 | is_beyond];
        Lanes absent[kVectors], sums[kVectors];
        for (u32 v = 0; v < kVectors; ++v) absent[v] = lanes_marked(~lanes >> kVectorLanes * v);
        const PlacedFilter filter(plane, filters, z, y, u32(x));
        filter.add_taps(row + x, sums);
        if (first_row && x == 0) {
          for (u32 v = 0; v < kVectors; ++v)
            row[v * kApart] = load<Lanes>(filters.first + kVectorLanes * v);
          ++x;
        }
#pragma GCC unroll 1
        for (; x < end; ++x) {
          Step<kVectors> step;
          step.absent = absent;
          const size_t at = x * kVectors;
          GPUZARR_UNROLL
          for (u32 v = 0; v < kVectors; ++v) {
            step.guess[v] = filter.guess(row + x + v * kApart, sums[v]);
            step.context[v] =
                step.guess[v].context(activity(left[v], above[at + kVectors + v], behind[at + v]));
          }
          const auto look_ahead = [&]() GPUZARR_LAMBDA { filter.add_taps(row + x + 1, sums); };
          const auto settle = [&](u32 v, Lanes residual, bool is_new) GPUZARR_LAMBDA {
            if (is_new) row[x + v * kApart] = step.guess[v].code(residual);
            own[at + v] = left[v] = trail_of(left[v], step.guess[v].error(residual), fade);
          };
          code(step, number + x, row + x, look_ahead, settle);
        }
        for (u32 v = 0; end == 1 && v < kVectors; ++v) {
          Lanes* const start = row + v * kApart;
          start[-3] = start[-2] = start[-1] = start[0];
        }
      }
      for (u32 v = 0; v < kVectors; ++v) {
        Lanes* const end = row + v * kApart + frame.columns;
        end[0] = end[1] = end[2] = end[-1];
        own[frame.columns * kVectors + v] = left[v];
      }
    }
  }
}

// Calls `work` with the plane's number of vectors as a constant.
template <class Work>
GPUZARR_INLINE auto with_vectors(u32 vectors, Work work) {
  static_assert(kSpanVectors == 4);
  if (vectors == 1) return work(std::integral_constant<u32, 1>());
  if (vectors == 2) return work(std::integral_constant<u32, 2>());
  if (vectors == 3) return work(std::integral_constant<u32, 3>());
  return work(std::integral_constant<u32, 4>());
}

}  // namespace gpuzarr::GPUZARR_ISA
