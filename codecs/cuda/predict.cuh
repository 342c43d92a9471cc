// Stage "predict": one pass for each order of each axis. The pass with `first` = 1 is the second
// order, and leaves the first two positions alone.
#pragma once

#include "../common/predict.h"
#include "slots.cuh"

namespace gpuzarr {

static_assert(kSampledGroups * kGroupSlots == kTileThreads, "each thread samples one slot");

GPUZARR_INLINE u32 choose_predictor(TileBlock& block, const TileLayout& tile, Plane& plane,
                                    u32 first_code, u32 least_code) {
  const u32 group = sampled_group(threadIdx.x / kGroupSlots, tile.groups);
  const u32 slot = group * kGroupSlots + threadIdx.x % kGroupSlots;
  const Place place = tile.place(group);
  const u32 x = place.group * kGroupSlots + threadIdx.x % kGroupSlots;
  const auto reach = [](u32 position) {
    return Reach<u32>{-u32(position >= 1), -u32(position >= 2)};
  };
  const auto at = [&](u32 dz, u32 dy, u32 dx) {
    const u32 rows_back = lesser(dz, place.z) * tile.rows + lesser(dy, place.y);
    return plane.slot(slot - rows_back * tile.row_slots() - lesser(dx, x));
  };
  u32 cost[kCandidates] = {};
  add_costs(cost, at, first_code, least_code, reach(place.z), reach(place.y), reach(x));

  // Lane c of every warp ends up with the total of candidate c.
  u32* of_warps = block.next_buffer();
  GPUZARR_UNROLL
  for (u32 c = 0; c < kCandidates; ++c) {
    const u32 sum = Sum::of_warp(cost[c]);
    if (lane() == 0) of_warps[warp() * kLanes + c] = sum;
  }
  __syncthreads();
  u32 total = 0;
  GPUZARR_UNROLL
  for (u32 w = 0; w < TileBlock::kWarps; ++w)
    total += of_warps[w * kLanes + lesser(lane(), kCandidates - 1)];
  return candidate_predictor(lowest_bit(__ballot_sync(kAllLanes, total == Min::of_warp(total))));
}

// Along rows or slices. The plane holds what the registers do, less a constant `offset`.
GPUZARR_INLINE void difference_across(const TileLayout& tile, Plane& plane, OwnSlots& own,
                                      Axis axis, u32 first, u32 offset) {
  const u32 lag = axis == kZ ? tile.rows * tile.row_groups : tile.row_groups;
  GPUZARR_UNROLL
  for (u32 g = 0; g < kOwnGroups; ++g) {
    const u32 group = threadIdx.x * kOwnGroups + g;
    const Place place = tile.place(group);
    if ((axis == kZ ? place.z : place.y) <= first) continue;
    const Quad front = plane.group(group - lag)[0], back = plane.group(group - lag)[1];
    GPUZARR_UNROLL
    for (u32 i = 0; i < 4; ++i) {
      own.at[8 * g + i] -= front.at[i] - offset;
      own.at[8 * g + 4 + i] -= back.at[i] - offset;
    }
  }
}

GPUZARR_INLINE void difference_columns(TileBlock& block, const TileLayout& tile, OwnSlots& own,
                                       u32 first) {
  u32 previous = block.fetch(own.at[kOwnSlots - 1], threadIdx.x - 1);
  GPUZARR_UNROLL
  for (u32 g = 0; g < kOwnGroups; ++g) {
    const bool starts_row = tile.place(threadIdx.x * kOwnGroups + g).group == 0;
    GPUZARR_UNROLL
    for (u32 i = 0; i < kGroupSlots; ++i) {
      const u32 here = own.at[8 * g + i];
      if (i > 1 || !starts_row || i > first) own.at[8 * g + i] = here - previous;
      previous = here;
    }
  }
}

// `own` and the plane hold the codes; afterwards `own` holds the residuals, still signed.
GPUZARR_INLINE void predict(TileBlock& block, const TileLayout& tile, Plane& plane, OwnSlots& own,
                            u32 predictor, u32 base) {
  GPUZARR_UNROLL
  for (u32 i = 0; i < kOwnSlots; ++i) own.at[i] -= base;
  const u32 slice_passes = order_z(predictor), passes = slice_passes + order_y(predictor);
#pragma unroll 1
  for (u32 pass = 0; pass < passes; ++pass) {
    if (pass > 0) {
      __syncthreads();
      own.store(plane);
      __syncthreads();
    }
    const bool slices = pass < slice_passes;
    difference_across(tile, plane, own, slices ? kZ : kY, slices ? pass : pass - slice_passes,
                      pass ? 0 : base);
  }
#pragma unroll 1
  for (u32 first = 0; first < order_x(predictor); ++first)
    difference_columns(block, tile, own, first);
}

// Running sums within each thread, then the carry from the threads back to the row's start.
GPUZARR_INLINE void sum_columns(TileBlock& block, const TileLayout& tile, OwnSlots& own,
                                u32 first) {
  u32 sum = 0;
  GPUZARR_UNROLL
  for (u32 g = 0; g < kOwnGroups; ++g) {
    const bool starts_row = tile.place(threadIdx.x * kOwnGroups + g).group == 0;
    if (!starts_row) own.at[8 * g] += sum;
    sum = starts_row && first ? 0 : own.at[8 * g];
    GPUZARR_UNROLL
    for (u32 i = 1; i < kGroupSlots; ++i) own.at[8 * g + i] = sum += own.at[8 * g + i];
  }
  if (kOwnGroups % tile.row_groups == 0) return;  // no row spans two threads

  const u32 into_row = tile.place(threadIdx.x * kOwnGroups).group;
  const u32 before = block.scan<Sum>(sum).before;
  const u32 carry =
      before - block.fetch(before, (threadIdx.x * kOwnGroups - into_row) / kOwnGroups);
  GPUZARR_UNROLL
  for (u32 i = 0; i < kOwnSlots; ++i) {
    if (into_row + i / kGroupSlots < tile.row_groups) own.at[i] += carry;
  }
}

// Each thread walks one column of quads through the rows or slices, a few loads ahead of its sums.
GPUZARR_INLINE void sum_across(const TileLayout& tile, Plane& plane, Axis axis, u32 first) {
  constexpr u32 kAhead = 4;
  const u32 row_quads = 2 * tile.row_groups;
  const u32 lag = axis == kZ ? tile.rows * row_quads : row_quads;
  const u32 length = axis == kZ ? tile.slices : tile.rows;
  const u32 columns = (axis == kZ ? tile.rows : tile.slices) * row_quads;
  for (u32 column = threadIdx.x; column < columns; column += kTileThreads) {
    const u32 start = axis == kZ ? column : column + tile.per_row(column / 2) * (length - 1) * lag;
    const u32 end = start + length * lag;
    Quad sum{};
#pragma unroll 1
    for (u32 at = start + first * lag; at < end; at += kAhead * lag) {
      Quad ahead[kAhead];
      GPUZARR_UNROLL
      for (u32 k = 0; k < kAhead; ++k) ahead[k] = plane.quad(lesser(at + k * lag, end - lag));
      GPUZARR_UNROLL
      for (u32 k = 0; k < kAhead; ++k) {
        GPUZARR_UNROLL
        for (u32 i = 0; i < 4; ++i) sum.at[i] += ahead[k].at[i];
        if (at + k * lag < end) plane.quad(at + k * lag) = sum;
      }
    }
  }
}

// From residuals in `own` to codes, less the base, in the plane. The caller syncs before it reads.
GPUZARR_INLINE void unpredict(TileBlock& block, const TileLayout& tile, Plane& plane, OwnSlots& own,
                              u32 predictor) {
#pragma unroll 1
  for (u32 first = order_x(predictor); first-- > 0;) sum_columns(block, tile, own, first);
  own.store(plane);
  const u32 row_passes = order_y(predictor);
#pragma unroll 1
  for (u32 pass = row_passes + order_z(predictor); pass-- > 0;) {
    __syncthreads();
    const bool rows = pass < row_passes;
    sum_across(tile, plane, rows ? kY : kZ, rows ? pass : pass - row_passes);
  }
}

}  // namespace gpuzarr
