// Stage "fit": each thread samples its own lane, and then adds up a few pairs of terms over all.
#pragma once

#include "../common/fit.h"
#include "frames.cuh"

namespace gpuzarr {

// The shared memory of a warp that fits one filter.
struct FitMemory {
  Quad terms[kMaxTerms][kLanes / 4 + 1];  // a word for each lane; the spare quad spreads the banks
  Fit fit;
  Filter filter;
  u32 offsets[kMaxTerms + 1];  // of one sample's terms in a lane's frame, and then of its reference
};

// Fits the filter for one kind of position. Thread 0 leaves it in `memory.filter`.
GPUZARR_INLINE void fit_filter(const LanePlane& plane, u32 kind, FitMemory& memory) {
  constexpr u32 kOwnPairs = ceil_div(kMaxTerms * (kMaxTerms + 1) / 2, kLanes);
  const Frame& frame = plane.frame;
  Filter& filter = memory.filter;
  const u32 taps = __shfl_sync(kAllLanes, lane() == 0 ? filter.list_taps(kind) : 0, 0);
  __syncthreads();
  // Thread i finds term i for all.
  Tap tap = lane() == kMaxTerms ? reference_of(kind) : Tap{0, 0, 0};
  if (lane() < taps) tap = filter.taps[lane()];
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
    const bool usable = at.is_well_inside(frame, plane.extent) &&
                        !(plane.masked(at.z, at.y, at.x / kGroupSlots) >> at.x % kGroupSlots & 1);
    if (lane() <= kMaxTerms) {
      const u32 x = tap.column(frame, at.x);
      memory.offsets[lane()] =
          row_offset(frame, at.z, at.y, tap) + x / kGroupSlots * kGroupApart + x % kGroupSlots;
    }
    __syncthreads();
    const u32 reference = usable ? plane.codes[memory.offsets[kMaxTerms]] : 0;
    u32 terms[kMaxTerms], sizes = 0;
    GPUZARR_UNROLL
    for (u32 i = 0; i < kMaxTerms; ++i) {
      terms[i] = usable && i <= taps ? plane.codes[memory.offsets[i]] : 0;
    }
    GPUZARR_UNROLL
    for (u32 i = 0; i < kMaxTerms; ++i) {
      if (i <= taps) sizes |= size_of(terms[i] -= reference);
    }
    const u32 bits = sample_bits(sizes);
    GPUZARR_UNROLL
    for (u32 i = 0; i < kMaxTerms; ++i) {
      reinterpret_cast<u32*>(memory.terms[i])[lane()] = scaled_term(terms[i], bits);
    }
    samples += usable;
    if (bits > 2) ++loud_samples, loud_bits += bits;
    __syncthreads();
    GPUZARR_UNROLL
    for (u32 p = 0; p < kOwnPairs; ++p) {
      if (rows[p] > taps) continue;
      i32 sum = 0;
      GPUZARR_UNROLL
      for (u32 q = 0; q < kLanes / 4; ++q) {
        const Quad a = memory.terms[rows[p]][q], b = memory.terms[columns[p]][q];
        GPUZARR_UNROLL
        for (u32 i = 0; i < 4; ++i) sum += i32(a.at[i]) * i32(b.at[i]);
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
}

}  // namespace gpuzarr
