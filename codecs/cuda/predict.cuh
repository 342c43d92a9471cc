// Stage "predict". The encoder takes all differences along rows and slices in one pass, and the
// decoder sums one order of one axis at a time. A pass with `first` = 1 is that of the second
// order, and leaves the first two positions alone.
#pragma once

#include "../common/predict.h"
#include "slots.cuh"

namespace gpuzarr {

// The plane's spare slots, which hold the base while it is predicted. Where a difference takes one
// of them in place of a missing neighbour, the tile's faces need no code of their own.
constexpr u32 kOutside = kTileGroups;

// The groups from which a group is predicted. At position 1 the second order equals the first,
// so there `two_above` is `above` again.
struct NearGroups {
  u32 above, two_above, behind, above_behind;
  bool starts_row;

  GPUZARR_INLINE NearGroups(const TileLayout& tile, u32 group) {
    const Place place = tile.place(group);
    above = place.y > 0 ? group - tile.row_groups : kOutside;
    two_above = place.y > 1 ? above - tile.row_groups : above;
    behind = place.z > 0 ? group - tile.rows * tile.row_groups : kOutside;
    above_behind = place.y > 0 && place.z > 0 ? behind - tile.row_groups : kOutside;
    starts_row = place.group == 0;
  }
};

// For one warp, each of whose lanes samples half a group. It also fills the spare slots.
GPUZARR_INLINE u32 choose_predictor(const TileLayout& tile, Plane& plane, u32 first_code,
                                    u32 least_code) {
  static_assert(2 * kSampledGroups == kLanes);
  plane.slot(kTileSlots + lane()) = first_code;
  __syncwarp();
  const u32 group = sampled_group(lane() / 2, tile.groups), half = lane() % 2;
  const NearGroups near(tile, group);
  const bool starts_row = near.starts_row && half == 0;
  const u32 groups[] = {group, near.above, near.two_above, near.behind, near.above_behind};
  u32 codes[5][6];  // from two slots before the lane's four
  GPUZARR_UNROLL
  for (u32 row = 0; row < 5; ++row) {
    const u32 quad = 2 * groups[row] + half;
    const bool has_none_before = starts_row || groups[row] == kOutside;
    const Quad own = plane.quad(quad),
               before = plane.quad(has_none_before ? 2 * kOutside : quad - 1);
    GPUZARR_UNROLL
    for (u32 i = 0; i < 6; ++i) codes[row][i] = i < 2 ? before.at[i + 2] : own.at[i - 2];
  }
  u32 cost[kCandidates] = {};
  GPUZARR_UNROLL
  for (u32 i = 0; i < 4; ++i) {
    const auto at = [&](u32 dz, u32 dy, u32 dx) {
      const u32* row = codes[3 * dz + dy];
      return i == 1 && dx == 2 && starts_row ? row[2] : row[2 + i - dx];
    };
    constexpr Reach<u32> kAll{~0u, ~0u};
    add_costs(cost, at, 0, least_code, kAll, kAll, kAll);
  }
  u32 best = kNoPredictor, least_cost = Sum::of_warp(cost[0]);
  GPUZARR_UNROLL
  for (u32 c = 1; c < kCandidates; ++c) {
    const u32 total = Sum::of_warp(cost[c]);
    if (total < least_cost) best = candidate_predictor(c), least_cost = total;
  }
  return best;
}

// Bit g is set if this thread's group g is the first of a row.
GPUZARR_INLINE u32 own_row_starts(const TileLayout& tile) {
  const u32 into_row = tile.place(threadIdx.x * kOwnGroups).group;
  const u32 spacing = lesser(tile.row_groups, kOwnGroups);
  const u32 from_a_start = 0x195F0 >> 4 * spacing & 15;  // 1111, 0101, 1001 or 0001
  return from_a_start << lesser(into_row ? tile.row_groups - into_row : 0, kOwnGroups);
}

// Differences rows and slices, whose orders add up to 1 or 2. The base cancels out.
GPUZARR_INLINE void difference_across(const TileLayout& tile, Plane& plane, OwnSlots& own,
                                      u32 predictor) {
  const bool rows = order_y(predictor), slices = order_z(predictor);
  const bool is_one_row = tile.row_groups % kOwnGroups == 0;  // for this thread, and its neighbours
  const Quad *one, *other, *both;
  GPUZARR_UNROLL
  for (u32 g = 0; g < kOwnGroups; ++g, one += 2, other += 2, both += 2) {
    if (g == 0 || !is_one_row) {
      const NearGroups near(tile, threadIdx.x * kOwnGroups + g);
      one = plane.group(rows ? near.above : near.behind);
      other = plane.group(slices ? near.behind : near.above);
      both = plane.group(slices ? near.above_behind : near.two_above);
    }
    u32* codes = own.at + g * kGroupSlots;
    const Quad a[] = {one[0], one[1]};
    GPUZARR_UNROLL
    for (u32 i = 0; i < kGroupSlots; ++i) codes[i] -= a[i / 4].at[i % 4];
    if (order_y(predictor) + order_z(predictor) == 1) continue;
    const Quad b[] = {other[0], other[1]}, c[] = {both[0], both[1]};
    GPUZARR_UNROLL
    for (u32 i = 0; i < kGroupSlots; ++i) codes[i] += c[i / 4].at[i % 4] - b[i / 4].at[i % 4];
  }
}

// A row's first slot has `outside` taken from it.
GPUZARR_INLINE void difference_columns(TileBlock& block, OwnSlots& own, u32 row_starts, u32 first,
                                       u32 outside) {
  const u32 previous = block.fetch(own.at[kOwnSlots - 1], threadIdx.x - 1);
  GPUZARR_UNROLL
  for (u32 g = kOwnGroups; g-- > 0;) {
    u32* codes = own.at + g * kGroupSlots;
    const bool starts_row = row_starts >> g & 1;
    GPUZARR_UNROLL
    for (u32 i = kGroupSlots - 1; i > 1; --i) codes[i] -= codes[i - 1];
    if (!(starts_row && first)) codes[1] -= codes[0];
    codes[0] -= starts_row ? outside : g ? codes[-1] : previous;
  }
}

// Turns the codes in `own` and the plane into residuals in `own`, which are still signed. The
// predictor is one of the candidates, and not kNoPredictor.
GPUZARR_INLINE void predict(TileBlock& block, const TileLayout& tile, Plane& plane, OwnSlots& own,
                            u32 predictor, u32 base) {
  const bool is_across = order_y(predictor) || order_z(predictor);
  if (is_across) difference_across(tile, plane, own, predictor);
  const u32 row_starts = own_row_starts(tile);
#pragma unroll 1
  for (u32 first = 0; first < order_x(predictor); ++first) {
    difference_columns(block, own, row_starts, first, first || is_across ? 0 : base);
  }
}

// Running sums within each thread, then the carry from the threads back to the row's start. Each
// row's sum starts from `base`.
GPUZARR_INLINE void sum_columns(TileBlock& block, const TileLayout& tile, OwnSlots& own, u32 first,
                                u32 base) {
  const u32 row_starts = own_row_starts(tile);
  u32 sum = 0;
  GPUZARR_UNROLL
  for (u32 g = 0; g < kOwnGroups; ++g) {
    const bool starts_row = row_starts >> g & 1;
    own.at[8 * g] += starts_row ? base : sum;
    sum = starts_row && first ? 0 : own.at[8 * g];
    GPUZARR_UNROLL
    for (u32 i = 1; i < kGroupSlots; ++i) own.at[8 * g + i] = sum += own.at[8 * g + i];
  }
  if (tile.row_groups <= kOwnGroups && tile.row_groups != 3) return;  // no row spans two threads

  const u32 into_row = tile.place(threadIdx.x * kOwnGroups).group;
  const u32 before = block.scan<Sum>(sum).before;
  u32 carry = before - block.fetch(before, (threadIdx.x * kOwnGroups - into_row) / kOwnGroups);
  GPUZARR_UNROLL
  for (u32 i = 0; i < kOwnSlots; ++i) {
    if (i % kGroupSlots == 0 && row_starts >> i / kGroupSlots & 1) carry = 0;
    own.at[i] += carry;
  }
}

// Each thread walks one column of quads through the rows or slices, a few loads ahead of its sums.
// Each sum starts from `base`.
GPUZARR_INLINE void sum_across(const TileLayout& tile, Plane& plane, Axis axis, u32 first,
                               u32 base) {
  constexpr u32 kAhead = 4;
  const u32 row_quads = 2 * tile.row_groups;
  const u32 lag = axis == kZ ? tile.rows * row_quads : row_quads;
  const u32 length = axis == kZ ? tile.slices : tile.rows;
  const u32 columns = (axis == kZ ? tile.rows : tile.slices) * row_quads;
#pragma unroll 1
  for (u32 column = TileBlock::rotated_thread(); column < columns; column += kTileThreads) {
    u32 at = axis == kZ ? column : column + tile.per_row(column / 2) * (length - 1) * lag;
    at += first * lag;
    Quad sum{{base, base, base, base}};
    const auto add = [&](const Quad& quad) {
      GPUZARR_UNROLL
      for (u32 i = 0; i < 4; ++i) sum.at[i] += quad.at[i];
      return sum;
    };
    u32 left = length - first;
    const auto walk = [&](auto quad_after) {
#pragma unroll 1
      for (; left >= kAhead; left -= kAhead, at += kAhead * lag) {
        Quad ahead[kAhead];
        GPUZARR_UNROLL
        for (u32 k = 0; k < kAhead; ++k) ahead[k] = quad_after(k);
        GPUZARR_UNROLL
        for (u32 k = 0; k < kAhead; ++k) quad_after(k) = add(ahead[k]);
      }
    };
    // Every eight quads have one spare, so with such a lag the quads are evenly spaced.
    if (lag % 8 == 0) walk([&](u32 k) -> Quad& { return (&plane.quad(at))[k * (lag / 8 * 9)]; });
    else walk([&](u32 k) -> Quad& { return plane.quad(at + k * lag); });
#pragma unroll 1
    for (; left > 0; --left, at += lag) plane.quad(at) = add(plane.quad(at));
  }
}

// Turns residuals in `own` into codes in the plane. The last pass adds the base, so the predictor
// is not kNoPredictor. The caller syncs before it reads.
GPUZARR_INLINE void unpredict(TileBlock& block, const TileLayout& tile, Plane& plane, OwnSlots& own,
                              u32 predictor, u32 base) {
  const u32 row_passes = order_y(predictor), passes = row_passes + order_z(predictor);
#pragma unroll 1
  for (u32 first = order_x(predictor); first-- > 0;) {
    sum_columns(block, tile, own, first, first || passes ? 0 : base);
  }
  own.store(plane);
#pragma unroll 1
  for (u32 pass = passes; pass-- > 0;) {
    __syncthreads();
    const bool rows = pass < row_passes;
    sum_across(tile, plane, rows ? kY : kZ, rows ? pass : pass - row_passes, pass ? 0 : base);
  }
}

}  // namespace gpuzarr
