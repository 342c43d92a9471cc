// A filter as a fixed pattern of neighbours, and the registers that hold those for a group of
// slots. Every index here is a constant once the loops are unrolled.
#pragma once

#include "frames.cuh"

namespace gpuzarr {

// The rows that taps lie in. The fourth is three rows up in slice 0, and elsewhere one slice back.
enum StencilRow : u32 { kOwnRow, kAbove, kTwoAbove, kFarRow, kBehindAbove, kBehindBelow, kRows };

// A filter's weights by row and column. The reference has minus the sum of the others.
struct alignas(16) Stencil {
  static constexpr i32 kReach = 3;
  u32 weights[kRows][2 * kReach + 2];
  u32 shift;
  u32 rows;  // a bit for each earlier row that it reads

  GPUZARR_INLINE u32 weight(StencilRow row, i32 x) const { return weights[row][kReach + x]; }

  // Lays out the filter for one kind of position.
  GPUZARR_INLINE void set(const Filter& filter, u32 kind) {
    *this = {};
    shift = filter.shift;
    if (kind == 0) return;
    u32 total = 0;
#pragma unroll 1
    for (u32 i = 0; i < filter.count; ++i) {
      set_weight(filter.taps[i], filter.weights[i]);
      total += filter.weights[i];
    }
    set_weight(reference_of(kind), -total);
  }

 private:
  GPUZARR_INLINE void set_weight(Tap tap, u32 weight) {
    const u32 row = tap.z == 0   ? u32(-tap.y)
                    : tap.y == 0 ? kFarRow
                    : tap.y < 0  ? kBehindAbove
                                 : kBehindBelow;
    weights[row][kReach + tap.x] = weight;
    if (row != kOwnRow) rows |= 1u << row;
  }
};

// Makes a stencil of each filter, a thread to each. It ends with a barrier.
GPUZARR_INLINE void set_stencils(Stencil (&stencils)[kKinds], const Filters& filters) {
  if (lane() < kKinds) stencils[lane()].set(filters.of_kind[lane()], lane());
  __syncthreads();
}

// One group of a row, with `kBefore` slots before it and `kAfter` after it.
template <i32 kBefore, i32 kAfter>
class Window {
 public:
  GPUZARR_INLINE u32& operator[](i32 x) { return at_[kBefore + x]; }

  // Says where the row starts. Each `load` or `store` then goes one group further.
  GPUZARR_INLINE void point_at(u32* row) { words_ = row; }

  // Loads a group if it is wanted, and the slots after it unless it is the row's last.
  GPUZARR_INLINE void load(bool is_wanted, bool is_last = true) {
    if (is_wanted) load_slots<4>(0, words_), load_slots<4>(4, words_ + 4);
    // A load that was wider than needed would fill a register that the compiler takes for free,
    // and the next use of that would wait for it.
    if (is_wanted && !is_last) {
      if constexpr (kAfter >= 2) load_slots<2>(kGroupSlots, words_ + kGroupApart);
      if constexpr (kAfter % 2) {
        load_slots<1>(kGroupSlots + kAfter - 1, words_ + kGroupApart + kAfter - 1);
      }
    }
    words_ += kGroupApart;
  }

  // The same, but the window has zeros where nothing is loaded.
  GPUZARR_INLINE void load_or_clear(bool is_wanted, bool is_last = true) {
    GPUZARR_UNROLL
    for (u32& slot : at_) slot = 0;
    load(is_wanted, is_last);
  }

  GPUZARR_INLINE void store(bool is_wanted) {
    GPUZARR_UNROLL
    for (i32 x = 0; x < i32(kGroupSlots); x += 4) {
      const u32* own = at_ + kBefore + x;
      if (is_wanted) *reinterpret_cast<Quad*>(words_ + x) = {{own[0], own[1], own[2], own[3]}};
    }
    words_ += kGroupApart;
  }

  // Makes the slots before the row's first group repeat its first slot.
  GPUZARR_INLINE void clamp_left() {
    GPUZARR_UNROLL
    for (i32 x = -kBefore; x < 0; ++x) (*this)[x] = (*this)[0];
  }

  // Makes the slots from `first` on repeat the one before them.
  GPUZARR_INLINE void clamp_right(i32 first = kGroupSlots) {
    GPUZARR_UNROLL
    for (i32 x = 1; x < i32(kGroupSlots) + kAfter; ++x) {
      if (x >= first) (*this)[x] = (*this)[x - 1];
    }
  }

  // Keeps the group's last slots as those before the next group.
  GPUZARR_INLINE void move_on() {
    GPUZARR_UNROLL
    for (i32 x = -kBefore; x < 0; ++x) (*this)[x] = (*this)[kGroupSlots + x];
  }

 private:
  template <u32 kCount>
  GPUZARR_INLINE void load_slots(i32 first, const u32* words) {
    const auto loaded = *reinterpret_cast<const Vector<u32, kCount>*>(words);
    GPUZARR_UNROLL
    for (u32 i = 0; i < kCount; ++i) (*this)[first + i] = loaded.at[i];
  }

  u32 at_[kBefore + kGroupSlots + kAfter] = {};
  u32* words_ = nullptr;
};

// The codes of earlier rows that the stencils of one group can reach. A row that no stencil reads
// is not loaded: whatever its window holds has weight 0.
class Neighbours {
 public:
  // Loads the first group for row `y` of slice `z`. `rows` has a bit for each that is needed.
  GPUZARR_INLINE void start_row(const LanePlane& plane, u32 z, u32 y, u32 rows, bool is_last) {
    const auto row = [&](Tap tap) { return plane.codes + row_offset(plane.frame, z, y, tap); };
    const i8 back = z ? -1 : 0;
    above_.point_at(row({0, -1, 0}));
    two_above_.point_at(row({0, -2, 0}));
    far_.point_at(row({back, i8(z ? 0 : -3), 0}));
    behind_above_.point_at(row({back, -1, 0}));
    behind_below_.point_at(row({back, 1, 0}));
    load(rows, is_last);
    for_each([](StencilRow, auto& window) { window.clamp_left(); });
  }

  // Starts to load the next group.
  GPUZARR_INLINE void move_on(u32 rows, bool is_last) {
    for_each([](StencilRow, auto& window) { window.move_on(); });
    load(rows, is_last);
  }

  GPUZARR_INLINE void clamp_right() {
    for_each([](StencilRow, auto& window) { window.clamp_right(); });
  }

  // The reference of a row's first slot, in any row but the frame's first.
  GPUZARR_INLINE u32 first_reference(u32 y) { return y ? above_[0] : far_[0]; }

  // The weighted sum for a row's first slot, which has no tap to its left.
  GPUZARR_INLINE u32 first_sum(const Stencil& stencil) {
    u32 sum[1] = {};
    add<0, 3>(sum, stencil, kAbove, above_);
    add<0, 2>(sum, stencil, kTwoAbove, two_above_);
    add<0, 1>(sum, stencil, kFarRow, far_);
    add<0, 0>(sum, stencil, kBehindAbove, behind_above_);
    add<0, 0>(sum, stencil, kBehindBelow, behind_below_);
    return sum[0];
  }

  // Adds these rows' share of each slot's weighted sum. See DENSE.md for the two lists of taps.
  GPUZARR_INLINE void add_sums(u32 (&sums)[kGroupSlots], const Stencil& stencil, u32 z) {
    add<-1, 1>(sums, stencil, kAbove, above_);
    add<0, 0>(sums, stencil, kTwoAbove, two_above_);
    add<-1, 1>(sums, stencil, kFarRow, far_);
    if (z) {
      add<-1, 0>(sums, stencil, kBehindAbove, behind_above_);
      add<0, 0>(sums, stencil, kBehindBelow, behind_below_);
    } else {
      add<-3, -2>(sums, stencil, kAbove, above_);
      add<2, 3>(sums, stencil, kAbove, above_);
      add<-2, -1>(sums, stencil, kTwoAbove, two_above_);
      add<1, 2>(sums, stencil, kTwoAbove, two_above_);
    }
  }

 private:
  template <class Visit>
  GPUZARR_INLINE void for_each(Visit visit) {
    visit(kAbove, above_), visit(kTwoAbove, two_above_), visit(kFarRow, far_);
    visit(kBehindAbove, behind_above_), visit(kBehindBelow, behind_below_);
  }

  GPUZARR_INLINE void load(u32 rows, bool is_last) {
    for_each([&](StencilRow row, auto& window) { window.load(rows >> row & 1, is_last); });
  }

  template <i32 kFrom, i32 kTo, u32 kCount, class Codes>
  static GPUZARR_INLINE void add(u32 (&sums)[kCount], const Stencil& stencil, StencilRow row,
                                 Codes& codes) {
    GPUZARR_UNROLL
    for (i32 x = kFrom; x <= kTo; ++x) {
      GPUZARR_UNROLL
      for (i32 i = 0; i < i32(kCount); ++i) sums[i] += stencil.weight(row, x) * codes[i + x];
    }
  }

  Window<3, 3> above_;
  Window<2, 2> two_above_;
  Window<1, 1> far_;
  Window<1, 0> behind_above_;
  Window<0, 0> behind_below_;
};

}  // namespace gpuzarr
