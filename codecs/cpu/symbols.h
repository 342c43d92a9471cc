// Stage "guess", when encoding: from a plane's words to the symbols that rANS codes.
//
// An encoder knows every word in advance. So it takes one vector's frame at a time, which keeps the
// taps in the cache, and guesses eight slots of a row together. If a slot has only four lanes, two
// slots fill each vector.
#pragma once

#include "guess.h"

namespace gpuzarr::GPUZARR_ISA {

// The symbols from here on stand for a slot that a lane lacks. There is one for each lane, so that
// counting them is not one long chain of dependent additions.
constexpr u32 kIdleSymbol = kContexts * kSymbols;

// Lanes count into separate copies, as neighbours often add to the same count.
constexpr u32 kCountCopies = 4;
using SymbolCounts = u32[kCountCopies][kContexts + 1][kSymbols];

// What the coder needs of each slot of a vector. A record's low half is context * kSymbols +
// symbol, and its high half is the low half of the number.
template <class V>
struct Records {
  // Counting lags by this many slots, so as not to wait for the records.
  static constexpr size_t kLag = 4;
  // The plain bits of a number that is too large for its record are at least this many.
  static constexpr u32 kLargePlainBits = 15;
  static constexpr u32 kSlotsAtOnce = sizeof(V) < sizeof(Lanes) ? 2 : 1;

  size_t slots;  // with an idle one after each row, where that is needed to fill its last vector
  V *records, *large_numbers;

  // The records take the place of a GPU's frames.
  GPUZARR_INLINE Records(const Frame& frame, u32* scratch, const Scratch& layout)
      : slots(frame.slices * frame.rows * ceil_div(frame.columns, kSlotsAtOnce) * kSlotsAtOnce),
        records(reinterpret_cast<V*>(scratch)),
        large_numbers(reinterpret_cast<V*>(scratch + layout.numbers)) {}

  GPUZARR_INLINE V* of(size_t vector) const { return records + vector * slots; }
  // Only the large ones are set.
  GPUZARR_INLINE V* numbers_of(size_t vector) const { return large_numbers + vector * slots; }

  static GPUZARR_INLINE size_t symbol_at(const V* slot, size_t lane) {
    return load<u16>(reinterpret_cast<const u8*>(slot) + 4 * lane);
  }
};

// Writes the records of one vector, and counts its symbols.
template <class V>
class SymbolFinder {
  static constexpr u32 kLanes = kLanesOf<V>, kAtOnce = Records<V>::kSlotsAtOnce;
  static constexpr u32 kBlock = kGroupSlots;
  using Full = std::conditional_t<kAtOnce == 2, Lanes, V>;

 public:
  SymbolFinder(const SharedPlane& plane, const PlacedFilters& filters, const u32* holes, u32 vector)
      : plane_(plane),
        frame_(plane.frame),
        filters_(filters),
        holes_(holes),
        vector_(vector),
        first_lane_(vector * kLanes) {}

  __attribute__((noinline)) void find(const Records<V>& records, V* trails, SymbolCounts& all) {
    u32* const counts = all[0][0];
    const Full idle = kIdleSymbol + lane_numbers<Full>();
    V *record = records.of(vector_), *large = records.numbers_of(vector_);
    const V *const first_record = record, *counted = record;
    std::memset(static_cast<void*>(trails), 0, sizeof(V) * frame_.stride);

    const size_t columns = frame_.columns;
    for (u32 z = 0; z < frame_.slices; ++z) {
      for (u32 y = 0; y < frame_.rows; ++y) {
        start_row(z, y);
        V* const row = row_;
        const TrailRows<V> trail(frame_, trails, 1, z, y);
        const Full fade = Full{} + fading(z == 0 && y == 0);
        V left = trail.above[0];
        // Negative in the lanes that lack the slot.
        Full remaining = in_each_slot(own_columns_) - 1 - lane_numbers<Full>() / kLanes;
#pragma GCC unroll 1
        for (size_t start = 0; start < columns; start += kBlock) {
          guess_block(start);
          const size_t end = lesser<size_t>(kBlock, columns - start);
          Full widest = {};
          size_t i = 0;
#pragma GCC unroll 1
          for (; i < end; i += kAtOnce, record += kAtOnce, remaining -= kAtOnce) {
            if (record == counted + records.kLag) count(counts, counted);
            const size_t x = start + i;
            Guess<Full> guess;
            guess.value = load<Full>(values_ + i), guess.fraction = load<Full>(fractions_ + i);
            const Full residual = guess.residual(load<Full>(row + x));
            const Full above = load<Full>(trail.above + x + 1),
                       behind = load<Full>(trail.behind + x);
            const Full lefts = leave_trail(left, guess.error(residual), fade, trail.own + x);
            const Full number = zigzag(residual);
            const Full symbol =
                guess.context(activity(lefts, above, behind)) * kSymbols + symbol_of(number);
            store(record, lesser(symbol | shift_signed(remaining, 31), idle) | number << 16);
            store(values_ + i, number);
            widest |= number;
          }
          if (any_set(widest >> 16)) std::memcpy(large, values_, i * sizeof(V));
          large += i;
        }
        fill_right_margin(row + columns);
        trail.own[columns] = trail.own[columns - 1];
      }
    }
#pragma GCC unroll 1
    while (counted < record) count(counts, counted);
    // The first slot is stored as it is.
    for (u32 lane = 0; lane < kLanes; ++lane) --counts[records.symbol_at(first_record, lane)];
  }

 private:
  static GPUZARR_INLINE Full in_each_slot(V v) {
    if constexpr (kAtOnce == 2) return join_halves(v, v);
    else return v;
  }

  // Counts one vector of records, and moves on.
  static GPUZARR_INLINE void count(u32* counts, const V*& records) {
    GPUZARR_UNROLL
    for (size_t i = 0; i < kAtOnce * kLanes; ++i) {
      ++counts[i % kCountCopies * (kIdleSymbol + kSymbols) + Records<V>::symbol_at(records, i)];
    }
    records += kAtOnce;
  }

  // Stores each slot's trail, and returns those to their left.
  static GPUZARR_INLINE Full leave_trail(V& left, Full error, Full fade, V* trails) {
    const V before = left;
    if constexpr (kAtOnce == 2) {
      const V between = trails[0] = trail_of(before, low_half(error), low_half(fade));
      trails[1] = left = trail_of(between, high_half(error), low_half(fade));
      return join_halves(before, between);
    } else {
      trails[0] = left = trail_of(before, error, fade);
      return before;
    }
  }

  // Sets what is known of the row, and guesses its first slot.
  GPUZARR_INLINE void start_row(u32 z, u32 y) {
    row_ = reinterpret_cast<V*>(plane_.words_of(first_lane_)) + frame_.row(z, y);
    row_filters_ = filters_.of_row(z, y);
    row_holes_ = holes_ ? holes_ + (z * frame_.rows + y) * frame_.columns : nullptr;
    if (y == 0 || y == next_change_) measure_row(z, y);
    if (z == 0 && y == 0) {
      first_guess_.value = row_[0], first_guess_.fraction = V{};
    } else {
      V sums[1] = {};
      row_filters_->add_taps<1>(row_, 0, row_filters_->count, sums);
      first_guess_ = row_filters_->reference.guess(row_, sums[0]);
      fill_gaps(0, first_guess_.value);
    }
    fill_left_margin(row_);
  }

  // Finds how much of this row each lane has, and the next row in which that changes.
  void measure_row(u32 z, u32 y) {
    u32 columns[kLanes];
    whole_columns_ = frame_.columns, next_change_ = frame_.rows;
    for (u32 lane = 0; lane < kLanes; ++lane) {
      const Extent& own = plane_.extents[first_lane_ + lane];
      columns[lane] = own.columns_at(z, y);
      if (y < own.rows) next_change_ = lesser(next_change_, own.rows);
      // The slots that a lane lacks matter only while it has more to come.
      if (columns[lane] || z + 1 < own.slices)
        whole_columns_ = lesser(whole_columns_, columns[lane]);
    }
    own_columns_ = load<V>(columns);
  }

  // A slot that is masked, or that a lane lacks, takes its guess as its word.
  GPUZARR_INLINE void fill_gaps(size_t x, V guess) const {
    V kept = V(is_below(V{} + u32(x), own_columns_));
    if (row_holes_) kept &= ~lanes_marked<V>(row_holes_[x] >> first_lane_);
    row_[x] = (row_[x] & kept) | (guess & ~kept);
  }

  GPUZARR_INLINE bool has_gaps(size_t start) const {
    if (lesser<size_t>(start + kBlock, frame_.columns) > whole_columns_) return true;
    // Past the row's end, this sees words that are of no account.
    return row_holes_ && any_set(load<Lanes>(row_holes_ + start) & low_bits(kLanes) << first_lane_);
  }

  // Sets the values and fractions of the guesses for a block of slots.
  GPUZARR_INLINE void guess_block(size_t start) {
    const PlacedFilter& filter = row_filters_[1];
    const PlacedFilter::Reference reference = filter.reference;
    V* const slots = row_ + start;
    const bool is_serial = has_gaps(start);
    Full sums[kBlock / kAtOnce];
    GPUZARR_UNROLL
    for (Full& sum : sums) sum = Full{};
    filter.add_taps<1>(slots, 0, is_serial ? filter.far_count : filter.count, sums);
    if (is_serial) {
      GPUZARR_UNROLL
      for (size_t i = 0; i < kBlock; i += kAtOnce) store(values_ + i, sums[i / kAtOnce]);
      guess_in_turn(start);
    } else {
      GPUZARR_UNROLL
      for (size_t i = 0; i < kBlock; i += kAtOnce) {
        const Guess<Full> guess = reference.guess(slots + i, sums[i / kAtOnce]);
        store(values_ + i, guess.value), store(fractions_ + i, guess.fraction);
      }
    }
    if (start == 0) values_[0] = first_guess_.value, fractions_[0] = first_guess_.fraction;
  }

  // The same where a guess may become a tap of the next slot. `values_` has the other rows' sums.
  GPUZARR_INLINE void guess_in_turn(size_t start) {
    const PlacedFilter& filter = row_filters_[1];
    const PlacedFilter::Reference reference = filter.reference;
    const size_t end = lesser<size_t>(start + kBlock, frame_.columns);
#pragma GCC unroll 1
    for (size_t x = greater<size_t>(start, 1); x < end; ++x) {
      V sums[1] = {values_[x - start]};
      filter.add_taps<1>(row_ + x, filter.far_count, filter.count, sums);
      const Guess<V> guess = reference.guess(row_ + x, sums[0]);
      values_[x - start] = guess.value, fractions_[x - start] = guess.fraction;
      fill_gaps(x, guess.value);
    }
  }

  const SharedPlane& plane_;
  const Frame frame_;
  const PlacedFilters& filters_;
  const u32* const holes_;
  const u32 vector_, first_lane_;

  V* row_;
  const PlacedFilter* row_filters_;
  const u32* row_holes_;
  V own_columns_;
  u32 whole_columns_, next_change_;
  Guess<V> first_guess_;
  alignas(64) V values_[kBlock] = {}, fractions_[kBlock] = {};
};

}  // namespace gpuzarr::GPUZARR_ISA
