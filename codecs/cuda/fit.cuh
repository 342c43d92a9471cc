// Stage "fit": each thread samples its own lane, and then adds up a few pairs of terms over all.
#pragma once

#include "../common/fit.h"
#include "frames.cuh"

namespace gpuzarr {

struct FitMemory {
  Fit fit;
  i32 terms[kMaxTerms][kLanes + 1];  // the spare word spreads rows over the banks
};

// `is_masked(position)` tells of this thread's lane.
template <class IsMasked>
GPUZARR_INLINE void fit_filter(const LanePlane& plane, u32 kind, IsMasked is_masked,
                               FitMemory& memory, Filter& filter) {
  constexpr u32 kOwnPairs = ceil_div(kMaxTerms * (kMaxTerms + 1) / 2, kLanes);
  const Frame& frame = plane.frame;
  const u32 taps = __shfl_sync(kAllLanes, lane() == 0 ? filter.list_taps(kind) : 0, 0);
  u32 rows[kOwnPairs], columns[kOwnPairs];
  i64 sums[kOwnPairs] = {};
  GPUZARR_UNROLL
  for (u32 p = 0; p < kOwnPairs; ++p) {
    rows[p] = 0, columns[p] = p * kLanes + lane();
    while (columns[p] > rows[p]) columns[p] -= ++rows[p];
  }

  const Sampler sampler(frame, kind);
  u32 samples = 0, loud_samples = 0, loud_bits = 0;
#pragma unroll 1
  for (u32 sample = 0; sample < sampler.count(); ++sample) {
    const Position at = sampler[sample];
    const bool usable = at.is_well_inside(frame, plane.extent) && !is_masked(at);
    const auto code_at = [&](Tap tap) {
      return usable ? plane.codes[tap.row(frame, at.z, at.y) + tap.column(frame, at.x)] : 0;
    };
    __syncthreads();
    const u32 reference = code_at(reference_of(kind));
    u32 sizes = 0;
    for (u32 i = 0; i <= taps; ++i) {
      const u32 difference = code_at(i < taps ? filter.taps[i] : Tap{0, 0, 0}) - reference;
      memory.terms[i][lane()] = i32(difference);
      sizes |= size_of(difference);
    }
    const u32 bits = sample_bits(sizes);
    for (u32 i = 0; i <= taps; ++i) {
      memory.terms[i][lane()] = i32(scaled_term(u32(memory.terms[i][lane()]), bits));
    }
    samples += usable;
    if (bits > 2) ++loud_samples, loud_bits += bits;
    __syncthreads();
    GPUZARR_UNROLL
    for (u32 p = 0; p < kOwnPairs; ++p) {
      i32 sum = 0;
#pragma unroll 4
      for (u32 i = 0; rows[p] <= taps && i < kLanes; ++i) {
        sum += memory.terms[rows[p]][i] * memory.terms[columns[p]][i];
      }
      sums[p] += sum;
    }
  }

  GPUZARR_UNROLL
  for (u32 p = 0; p < kOwnPairs; ++p) {
    if (rows[p] <= taps) memory.fit.sums[rows[p]][columns[p]] = double(sums[p]);
  }
  samples = Sum::of_warp(samples);
  loud_samples = Sum::of_warp(loud_samples);
  loud_bits = Sum::of_warp(loud_bits);
  __syncthreads();
  if (lane() == 0) {
    memory.fit.samples = samples;
    memory.fit.loud_samples = loud_samples, memory.fit.loud_bits = loud_bits;
    memory.fit.solve(filter, taps, positions_of(frame, kind) * count_bits(plane.lanes));
  }
  __syncthreads();
}

}  // namespace gpuzarr
