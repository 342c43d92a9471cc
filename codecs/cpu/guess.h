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
  Lanes absent[kVectors];  // all ones for a lane that lacks the slot, whose residual must be 0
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
    const auto offset = [&](Tap tap) {
      return (i32(tap.row(plane.frame, z, y) - plane.frame.row(z, y)) + tap.x) * i32(plane.vectors);
    };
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
      for (u32 v = 0; v < kVectors; ++v) sums[v] += tap[v] * u32(weights[i]);
    }
  }

  GPUZARR_INLINE Guess<Lanes> guess(const Lanes* slot, Lanes sum) const {
    return {slot[reference], sum + slot[reference] * reference_weight, shift};
  }
};

// Calls `code(step, slot's number, its codes, look_ahead, settle)` for each slot but the first, in
// order. That calls `look_ahead()` where it would otherwise wait, and `settle(vector, residual)`
// for each vector, which stores the codes.
template <u32 kVectors, class Code>
GPUZARR_INLINE void walk(const SharedPlane& plane, const Filters& filters, Lanes* trails,
                         Code code) {
  const Frame frame = plane.frame;
  std::memset(trails, 0, sizeof(Lanes) * kVectors * frame.stride);
  u32 number = 0;
  for (u32 z = 0; z < frame.slices; ++z) {
    for (u32 y = 0; y < frame.rows; ++y, number += frame.columns) {
      const bool first_row = z == 0 && y == 0;
      const Lanes fade = Lanes{} + fading(first_row);
      Lanes* const row = plane.codes + frame.row(z, y) * kVectors;
      Lanes* const own = trails + frame.trail_row(y) * kVectors;
      const Lanes* const above = y ? trails + frame.trail_row(y - 1) * kVectors : own;
      const Lanes* const behind = z ? own : above;
      alignas(Lanes) u32 columns[kVectors * kVectorLanes];
      for (u32 i = 0; i < kVectors * kVectorLanes; ++i) {
        columns[i] = plane.extents[i].columns_at(z, y);
      }
      Lanes left[kVectors];
      for (u32 v = 0; v < kVectors; ++v) left[v] = above[v];

#pragma GCC unroll 1
      for (u32 part = 0; part < 2; ++part) {
        const u32 end = part ? frame.columns : !first_row;
        const PlacedFilter filter(plane, filters, z, y, part);
        Lanes sums[kVectors];
        filter.add_taps(row + part * kVectors, sums);
#pragma GCC unroll 1
        for (size_t x = part; x < end; ++x) {
          Step<kVectors> step;
          const size_t at = x * kVectors;
          GPUZARR_UNROLL
          for (u32 v = 0; v < kVectors; ++v) {
            step.guess[v] = filter.guess(row + at + v, sums[v]);
            step.context[v] =
                step.guess[v].context(activity(left[v], above[at + kVectors + v], behind[at + v]));
            step.absent[v] =
                Lanes(is_below(load<Lanes>(columns + kVectorLanes * v), Lanes{} + u32(x + 1)));
          }
          const auto look_ahead = [&]() GPUZARR_LAMBDA {
            filter.add_taps(row + at + kVectors, sums);
          };
          const auto settle = [&](u32 v, Lanes residual) GPUZARR_LAMBDA {
            row[at + v] = step.guess[v].code(residual);
            own[at + v] = left[v] = trail_of(left[v], step.guess[v].error(residual), fade);
          };
          code(step, number + x, row + at, look_ahead, settle);
        }
        if (part) continue;
        if (first_row) std::memcpy(row, filters.first, sizeof(Lanes) * kVectors);
        for (u32 i = 0; i < 3 * kVectors; ++i) (row - 3 * kVectors)[i] = row[i % kVectors];
      }
      const size_t end = frame.columns * kVectors,
                   margin = frame.stride - Frame::kMargin - frame.columns;
      for (u32 v = 0; v < kVectors; ++v) {
        const Lanes last = row[end - kVectors + v];
        for (size_t i = 0; i < margin; ++i) row[end + i * kVectors + v] = last;
        own[end + v] = left[v];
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
