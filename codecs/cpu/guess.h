// Stage "guess": a plane's filters, laid over its frame, and the sums of their taps.
#pragma once

#include "../common/filters.h"
#include "../common/guess.h"
#include "lanes.h"
#include "plane.h"

namespace gpuzarr::GPUZARR_ISA {

// A filter, with its taps as distances in memory from the slot that it predicts.
struct PlacedFilter {
  struct Term {
    i32 offset;  // in bytes
    u32 weight;
  };

  // The last step of a guess. Loops keep a copy of it, which their stores cannot change.
  struct Reference : Term {
    u32 shift;

    // `sum` has all the taps.
    template <class V>
    GPUZARR_INLINE Guess<V> guess(const void* slot, V sum) const {
      const V word = load<V>(static_cast<const u8*>(slot) + offset);
      return {word, sum + word * weight, shift};
    }
  };

  u32 count, far_count;  // the first `far_count` taps lie in other rows
  Term taps[kMaxTaps];
  Reference reference;  // its weight makes up for measuring the taps from it

  void place(const SharedPlane& plane, const Filter& filter, Position at) {
    const i32 row = plane.frame.row(at.z, at.y);
    const auto offset = [&](Tap tap) {
      return (i32(tap.row(plane.frame, at.z, at.y)) - row + tap.x) * i32(4 * plane.width);
    };
    count = filter.count, far_count = 0;
    // A kind that the frame lacks has no filter, but an encoder makes guesses that it then drops.
    const u32 shift = greater(filter.shift, kMinShift);
    reference = {{offset(reference_of(kind_at(at.z, at.y, at.x))), 0}, shift};
    for (u32 i = 0, near = count; i < count; ++i) {
      const Tap tap = filter.taps[i];
      taps[tap.z || tap.y ? far_count++ : --near] = {offset(tap), u32(filter.weights[i])};
      reference.weight -= filter.weights[i];
    }
  }

  // Adds taps `first` to `end` to the sums of vectors that lie `kStep` vectors apart.
  template <size_t kStep, class V, size_t kCount>
  GPUZARR_INLINE void add_taps(const void* slot, u32 first, u32 end, V (&sums)[kCount]) const {
#pragma GCC unroll 1
    for (const Term* tap = taps + first; tap < taps + end; ++tap) {
      const u8* const words = static_cast<const u8*>(slot) + tap->offset;
      GPUZARR_UNROLL
      for (size_t i = 0; i < kCount; ++i) {
        sums[i] += load<V>(words + i * kStep * sizeof(V)) * tap->weight;
      }
    }
  }
};

// The filters for every row. Taps are clamped to the frame, so only the first three rows and the
// last one of a slice differ from the others.
class PlacedFilters {
 public:
  void place(const SharedPlane& plane, const Filters& filters) {
    const Frame& frame = plane.frame;
    last_row_ = frame.rows - 1;
    for (u32 z = 0; z < lesser(frame.slices, 2u); ++z) {
      for (u32 y = 0; y < frame.rows; y = y < kUsualRow ? y + 1 : greater(y + 1, last_row_)) {
        for (u32 x = 0; x < 2; ++x) {
          placed_[z][sort_of(y)][x].place(plane, filters.of_kind[kind_at(z, y, x)], {z, y, x});
        }
      }
    }
  }

  // That of the first column, followed by that of the others.
  GPUZARR_INLINE const PlacedFilter* of_row(u32 z, u32 y) const {
    return placed_[z > 0][sort_of(y)];
  }

 private:
  static constexpr u32 kUsualRow = 3;

  GPUZARR_INLINE u32 sort_of(u32 y) const {
    return y == last_row_ ? kUsualRow + 1 : lesser(y, kUsualRow);
  }

  u32 last_row_;
  PlacedFilter placed_[2][kUsualRow + 2][2];
};

// Where the trails of a row and of its two neighbours lie, with `step` vectors to a slot.
template <class V>
struct TrailRows {
  V* own;
  const V *above, *behind;

  GPUZARR_INLINE TrailRows(const Frame& frame, V* trails, size_t step, u32 z, u32 y)
      : own(trails + frame.trail_row(y) * step),
        above(y ? trails + frame.trail_row(y - 1) * step : own),
        behind(z ? own : above) {}
};

// Repeats a row's first word, or its last, in the margin that taps reach.
template <class V>
GPUZARR_INLINE void fill_left_margin(V* row) {
  row[-3] = row[-2] = row[-1] = row[0];
}
template <class V>
GPUZARR_INLINE void fill_right_margin(V* end) {
  end[0] = end[1] = end[2] = end[-1];
}

}  // namespace gpuzarr::GPUZARR_ISA
