// Stage "predict": codes to residuals and back, a row at a time.
#pragma once

#include <type_traits>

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

// What the rows and slices before a row say of it. Each candidate's orders along those two axes
// come to one of these: the base; one earlier row; or two, less a third.
struct FromBase {
  Lanes base;
  GPUZARR_INLINE Lanes operator()(const u32*) const { return base; }
};

struct FromOneRow {
  size_t back;
  GPUZARR_INLINE Lanes operator()(const u32* at) const { return load<Lanes>(at - back); }
};

struct FromThreeRows {
  size_t up, other;
  GPUZARR_INLINE Lanes operator()(const u32* at) const {
    return load<Lanes>(at - up) + load<Lanes>(at - other) - load<Lanes>(at - up - other);
  }
};

GPUZARR_INLINE bool is_candidate(u32 predictor) {
  return order_z(predictor) == 0 || (order_z(predictor) == 1 && order_y(predictor) < 2);
}

// Calls `visit(y, forecast)` for each row of slice `z`. The predictor `is_candidate`.
template <bool kBackwards, class Visit>
GPUZARR_INLINE void for_each_forecast(const Tile tile, u32 predictor, u32 base, u32 z,
                                      Visit visit) {
  const u32 order = order_y(predictor), rows = tile.rows;
  const size_t up = tile.row_slots(), below = z && order_z(predictor) ? up * rows : 0;
  const u32 second = order == 0 ? rows : 1;
  const u32 third = order == 2 ? lesser(2u, rows) : below ? second : rows;
  const auto run = [&](u32 first, u32 end, auto forecast) GPUZARR_LAMBDA {
#pragma GCC unroll 1
    for (u32 y = first; y < end; ++y) visit(kBackwards ? end - 1 - (y - first) : y, forecast);
  };
  const auto from_base = [&]() GPUZARR_LAMBDA {
    run(0, below ? 0 : second, FromBase{Lanes{} + base});
  };
  const auto from_three = [&]() GPUZARR_LAMBDA {
    run(third, rows, FromThreeRows{up, below ? below : up});
  };
  if constexpr (kBackwards) from_three();
  else from_base();
  run(below ? 0 : second, third, FromOneRow{below ? below : up});
  if constexpr (kBackwards) from_base();
  else from_three();
}

// Calls `work` with the order along the columns as a constant.
template <class Work>
GPUZARR_INLINE void with_order_x(u32 predictor, Work work) {
  if (order_x(predictor) == 0) work(std::integral_constant<u32, 0>());
  else if (order_x(predictor) == 1) work(std::integral_constant<u32, 1>());
  else work(std::integral_constant<u32, 2>());
}

// In place, and so from the last row up. The residuals are signed: `pack` zigzags them.
template <u32 kOrder>
__attribute__((noinline)) void predict_rows(u32* slots, const Tile tile, u32 predictor, u32 base) {
  const size_t length = tile.row_slots();
  for (u32 z = tile.slices; z-- > 0;) {
    u32* const slice = slots + z * tile.rows * length;
    for_each_forecast<true>(tile, predictor, base, z, [=](u32 y, auto forecast) GPUZARR_LAMBDA {
      Lanes before = {}, slope_before = {};
      // The second order leaves column 0 out.
      Lanes counted = lanes_from(1);
#pragma GCC unroll 1
      for (u32 *at = slice + y * length, *end = at + length; at < end; at += kGroupSlots) {
        const Lanes own = load<Lanes>(at) - forecast(at);
        const Lanes slope = own - one_back(before, own);
        const Lanes bend = slope - one_back(slope_before, slope & counted);
        store(at, kOrder == 0 ? own : kOrder == 1 ? slope : bend);
        before = own, slope_before = slope, counted = ~Lanes{};
      }
    });
  }
}

inline void predict(u32* slots, const Tile tile, u32 predictor, u32 base) {
  with_order_x(predictor, [&](auto order) { predict_rows<order>(slots, tile, predictor, base); });
}

// `source(slot's address)` gives each group's residuals in turn. The codes go to `slots`, and are
// also shown to `sink`, so that it can finish a row while it is at hand.
template <u32 kOrder, class Source, class Sink>
__attribute__((noinline)) void unpredict_rows(Source source, u32* slots, const Tile tile,
                                              u32 predictor, u32 base, const Sink sink) {
  const size_t length = tile.row_slots(), whole = sink.whole_slots(tile);
  for (u32 z = 0; z < tile.slices; ++z) {
    u32* const slice = slots + z * tile.rows * length;
    for_each_forecast<false>(tile, predictor, base, z, [&](u32 y, auto forecast) GPUZARR_LAMBDA {
      u32* const row = slice + y * length;
      const auto line = sink.line(tile, z, y);
      RunningSum slopes, sums;
      Lanes second_lane{0, ~0u, 0, 0, 0, 0, 0, 0}, before = {}, last = {};
      const auto next = [&](size_t x) GPUZARR_LAMBDA {
        Lanes v = source(row + x);
        if constexpr (kOrder == 2) {
          v = slopes(v - (one_back(v, v) & second_lane));
          second_lane = Lanes{};
        }
        if constexpr (kOrder >= 1) v = sums(v);
        store(row + x, v += forecast(row + x));
        return v;
      };
#pragma GCC unroll 1
      for (size_t x = 0; x < whole; x += kGroupSlots) line.put(x, before = next(x));
      if (whole == length) return;
      last = next(whole);
      line.put_end(tile.columns, before, last);
    });
  }
}

// For when the codes are all that is wanted.
struct NoSink {
  GPUZARR_INLINE size_t whole_slots(const Tile& tile) const { return tile.row_slots(); }
  GPUZARR_INLINE NoSink line(const Tile&, u32, u32) const { return {}; }
  GPUZARR_INLINE void put(size_t, Lanes) const {}
  GPUZARR_INLINE void put_end(size_t, Lanes, Lanes) const {}
};

// Undoes a second order: `count` slots make lines of `length`, whose neighbours are `lag` apart.
inline void sum_across(u32* slots, size_t count, size_t length, size_t lag) {
  for (u32* line = slots; line < slots + count; line += length) {
    for (size_t i = 2 * lag; i < length; ++i) line[i] += line[i - lag];
  }
}

// In place, for any predictor.
inline void unpredict(u32* slots, const Tile tile, u32 predictor, u32 base) {
  if (!is_candidate(predictor)) {
    const size_t count = tile.slots(), row = tile.row_slots(), slice = row * tile.rows;
    if (order_z(predictor) == 2) sum_across(slots, count, count, slice);
    if (order_y(predictor) == 2) sum_across(slots, count, slice, row);
    predictor = predictor_of(1, lesser(order_y(predictor), 1u), order_x(predictor));
  }
  const auto stored = [](const u32* at) GPUZARR_LAMBDA { return load<Lanes>(at); };
  with_order_x(predictor, [&](auto order) {
    unpredict_rows<order>(stored, slots, tile, predictor, base, NoSink{});
  });
}

}  // namespace gpuzarr::GPUZARR_ISA
