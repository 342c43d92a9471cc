// Stage "guess": each thread walks its own lane of the frame, in step with the others. It reads no
// word but its own, so only the taps' offsets need a barrier.
#pragma once

#include "../common/filters.h"
#include "../common/guess.h"
#include "frames.cuh"

namespace gpuzarr {

// A filter, laid over one row. Taps of weight 0 fill it up, so that loads go out in batches.
struct alignas(16) PlacedFilter {
  static constexpr u32 kBatch = 6;

  struct alignas(8) Term {
    i32 offset, weight;  // the offset is in words, from the slot
  };
  Term terms[ceil_div(kMaxTaps, kBatch) * kBatch];
};

// Calls `code(guess, context, position, whether the lane has it, its word)` for each slot but
// the first, in order, and stores the code that the residual it returns stands for.
template <class Code>
GPUZARR_INLINE void walk(const LanePlane& plane, const Filters& filters, PlacedFilter& placed,
                         Code code) {
  const Frame& frame = plane.frame;
  const Strand codes = plane.codes, trails = plane.trails;
#pragma unroll 1
  for (u32 x = 0; x <= frame.columns; ++x) trails[x] = 0;
#pragma unroll 1
  for (u32 z = 0, y = 0; z < frame.slices; y = y + 1 < frame.rows ? y + 1 : 0, z += y == 0) {
    const bool first_row = z == 0 && y == 0;
    const u32 row = frame.row(z, y), columns = plane.extent.columns_at(z, y);
    const u32 own = frame.trail_row(y), above = y ? frame.trail_row(y - 1) : own;
    const u32 behind = z ? own : above;
    u32 left = trails[above];
    u32 reference =
        first_row ? filters.first[lane()] : codes[reference_of(kind_at(z, y, 0)).row(frame, z, y)];

#pragma unroll 1
    for (u32 part = 0; part < 2; ++part) {
      const Filter& filter = filters.of_kind[kind_at(z, y, part)];
      const u32 end = part ? frame.columns : !first_row;
      const u32 count = part < end ? filter.count : 0;
      __syncthreads();
      if (lane() < ceil_div(count, placed.kBatch) * placed.kBatch) {
        const Tap tap = filter.taps[lesser(lane(), count - 1)];
        placed.terms[lane()] = {(i32(tap.row(frame, z, y) - row) + tap.x) * i32(kSpanTiles),
                                lane() < count ? filter.weights[lane()] : 0};
      }
      const u32 reference_weight = -Sum::of_warp(lane() < count ? filter.weights[lane()] : 0);
      const u32 shift = part < end ? filter.shift : 0;
      __syncthreads();
      u32 *here = &codes[row + part], *trail = &trails[own + part];
      const i32 to_above = (above - own + 1) * kSpanTiles, to_behind = (behind - own) * kSpanTiles;
#pragma unroll 1
      for (u32 x = part; x < end; ++x, here += kSpanTiles, trail += kSpanTiles) {
        u32 sum = reference_weight * reference;
#pragma unroll 1
        for (u32 first = 0; first < count; first += placed.kBatch) {
          GPUZARR_UNROLL
          for (u32 i = 0; i < placed.kBatch; ++i) {
            const PlacedFilter::Term term = placed.terms[first + i];
            sum += u32(term.weight) * here[term.offset];
          }
        }
        const Guess<u32> guess(reference, sum, shift);
        const u32 context = guess.context(activity(left, trail[to_above], trail[to_behind]));
        const u32 residual = code(guess, context, Position{z, y, x}, x < columns, here);
        *here = reference = guess.code(residual);
        *trail = left = trail_of(left, guess.error(residual), fading(first_row));
      }
      // The margins repeat the row's ends.
      const u32 edge = part ? row + frame.columns - 1 : row - 3;
      GPUZARR_UNROLL
      for (u32 i = 0; i < 4; ++i) codes[edge + i] = reference;
    }
    trails[own + frame.columns] = left;
  }
}

}  // namespace gpuzarr
