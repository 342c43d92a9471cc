// Stage "predict": codes to residuals and back, in place.
// A pass with `first` = 1 is the second order, and leaves the first two positions alone.
#pragma once

#include "../common/predict.h"
#include "tiles.h"

namespace gpuzarr::GPUZARR_ISA {

inline u32 choose_predictor(const u32* codes, const Tile tile, u32 least_code) {
  const auto reach = [](u32 position) {
    return Reach<Lanes>{Lanes{} - u32(position >= 1), Lanes{} - u32(position >= 2)};
  };
  Lanes cost[kCandidates] = {};
  for (u32 sample = 0; sample < kSampledGroups; ++sample) {
    const u32 group = sampled_group(sample, tile.groups);
    const u32 row = group / tile.row_groups, z = row / tile.rows, y = row % tile.rows;
    const u32 starts_row = group % tile.row_groups == 0;
    const u32* here = codes + group * kGroupSlots;
    const auto at = [=](u32 dz, u32 dy, u32 dx) {
      const u32 rows_back = lesser(dz, z) * tile.rows + lesser(dy, y);
      return load<Lanes>(here - rows_back * tile.row_slots() - dx);
    };
    const Reach<Lanes> x{lanes_from(starts_row), lanes_from(2 * starts_row)};
    add_costs(cost, at, codes[0], least_code, reach(z), reach(y), x);
  }
  u32 best = 0, best_cost = ~0u;
  for (u32 candidate = 0; candidate < kCandidates; ++candidate) {
    const u32 total = lane_sum(cost[candidate]);
    if (total < best_cost) best = candidate, best_cost = total;
  }
  return candidate_predictor(best);
}

// Along rows or slices: `count` slots make lines of `length`, and neighbours are `lag` apart.
inline void difference_across(u32* slots, size_t count, size_t length, size_t lag, u32 first) {
  for (u32* line = slots; line < slots + count; line += length) {
    for (size_t end = length; end > (first + 1) * lag; end -= kGroupSlots) {
      u32* group = line + end - kGroupSlots;
      store(group, load<Lanes>(group) - load<Lanes>(group - lag));
    }
  }
}

inline void difference_columns(u32* slots, size_t count, size_t row_slots, u32 first) {
  const Lanes predicted = lanes_from(first + 1);
  for (u32* end = slots + count; end > slots; end -= row_slots) {
    u32* row = end - row_slots;
    for (u32* group = end - kGroupSlots; group > row; group -= kGroupSlots) {
      store(group, load<Lanes>(group) - load<Lanes>(group - 1));
    }
    store(row, load<Lanes>(row) - (load<Lanes>(row - 1) & predicted));
  }
}

// Adds to the slots that are at position 0 of every differenced axis.
inline void add_to_starts(u32* slots, const Tile tile, u32 predictor, u32 amount) {
  const size_t slices = order_z(predictor) ? 1 : tile.slices;
  const size_t rows = order_y(predictor) ? 1 : tile.rows;
  const size_t columns = order_x(predictor) ? 1 : tile.row_slots();
  for (size_t z = 0; z < slices; ++z) {
    for (size_t y = 0; y < rows; ++y) {
      u32* row = slots + (z * tile.rows + y) * tile.row_slots();
      for (size_t x = 0; x < columns; ++x) row[x] += amount;
    }
  }
}

// Leaves the residuals signed: `pack` zigzags them as it reads.
inline void predict(u32* slots, const Tile tile, u32 predictor, u32 base) {
  const size_t count = tile.slots(), row = tile.row_slots(), slice = row * tile.rows;
  // The base cancels everywhere but at the start of each differenced axis, so it goes last.
  for (u32 k = 0; k < order_z(predictor); ++k) difference_across(slots, count, count, slice, k);
  for (u32 k = 0; k < order_y(predictor); ++k) difference_across(slots, count, slice, row, k);
  for (u32 k = 0; k < order_x(predictor); ++k) difference_columns(slots, count, row, k);
  add_to_starts(slots, tile, predictor, -base);
}

// `up` and `below` are how far back the rows to add lie, or 0 for none.
template <bool kColumns>
GPUZARR_INLINE void sum_row(u32* row, size_t length, size_t up, size_t below, u32 first) {
  RunningSum running_sum;
  const auto sweep = [&](auto others) GPUZARR_LAMBDA {
#pragma GCC unroll 1
    for (u32* group = row; group < row + length; group += kGroupSlots) {
      const Lanes own = load<Lanes>(group);
      store(group, (kColumns ? running_sum(own) : own) + others(group));
    }
  };
  // This leaves column 0 out of the sums after it.
  if (kColumns && first) row[1] -= row[0];
  if (up && below) {
    sweep([=](const u32* at) {
      return load<Lanes>(at - up) + load<Lanes>(at - below) - load<Lanes>(at - up - below);
    });
  } else if (up || below) {
    sweep([back = up + below](const u32* at) { return load<Lanes>(at - back); });
  } else if (kColumns) {
    sweep([](const u32*) { return Lanes{}; });
  }
}

// Undoes one order on all axes at once: the second if `first` is 1.
inline void sum_order(u32* slots, const Tile tile, u32 predictor, u32 first) {
  const bool slices = order_z(predictor) > first, rows = order_y(predictor) > first;
  const bool columns = order_x(predictor) > first;
  if (!slices && !rows && !columns) return;
  const size_t length = tile.row_slots();
  for (size_t z = 0; z < tile.slices; ++z) {
    const size_t below = slices && z > first ? tile.rows * length : 0;
    for (size_t y = 0; y < tile.rows; ++y, slots += length) {
      const size_t up = rows && y > first ? length : 0;
      if (columns) sum_row<true>(slots, length, up, below, first);
      else sum_row<false>(slots, length, up, below, first);
    }
  }
}

inline void unpredict(u32* slots, const Tile tile, u32 predictor, u32 base) {
  add_to_starts(slots, tile, predictor, base);
  sum_order(slots, tile, predictor, 1);
  sum_order(slots, tile, predictor, 0);
}

}  // namespace gpuzarr::GPUZARR_ISA
