// Stage "quantise": a tile's values to codes, and back. Every loop here vectorises.
#pragma once

#include "../common/floored.h"
#include "bitmap.h"
#include "glance.h"
#include "tiles.h"

namespace gpuzarr::GPUZARR_ISA {

// One tile on its way into or out of a stream.
template <class E>
struct Slots {
  using Bits = typename E::Bits;

  alignas(64) Bits values[kTileSlots];
  Codes<E> codes;
  Bitmap masked;  // if the tile has masks
  // Tiles that fail a glance come in runs, so this many of the next are sifted without one.
  u32 wary = 0;
  bool has_steps = false;  // whether a tile that was encoded here is shifted or stepped
};

// Returns whether the grid plainly serves every value. If so, it has the codes and their range.
template <class E>
bool glance(const Plan& plan, const Tile tile, const Window view, Slots<E>& slots,
            CodeRange (&ranges)[E::kPlanes]) {
  TileGlance<E> seen(plan);
  read_groups<typename E::Bits>(tile, view, [&](size_t slot, const u8* group) GPUZARR_LAMBDA {
    seen.add(group, slots.codes, slot);
  });
  return seen.finish(slots.codes, tile.slots(), ranges);
}

// The same, but it keeps the values, and finds the slots that `judge` must decide.
template <class E>
void sift(const Plan& plan, const Tile tile, const Window view, Slots<E>& slots, Bitmap& doubtful) {
  using Bits = typename E::Bits;
  const GroupGlance<E> glance(plan);
  read_groups<Bits>(tile, view, [&](size_t slot, const u8* group) GPUZARR_LAMBDA {
    for_each_lane([&](size_t i) { slots.values[slot + i] = load<Bits>(group + i * sizeof(Bits)); });
    doubtful[slot / kGroupSlots] = u8(~marks_of(glance(slots.values + slot, slots.codes, slot)));
  });
  doubtful.trim();
}

// Sets one group's codes, and returns each slot's standing.
template <class E>
GPUZARR_INLINE Lanes judge(const Plan& plan, const Grid<E>& grid, Slots<E>& slots, size_t slot) {
  u32 standing[kGroupSlots];
  typename E::Bits nearest[kGroupSlots];
  for_each_lane([&](size_t i) GPUZARR_LAMBDA {
    const auto verdict = grid.judge(slots.values[slot + i]);
    slots.codes.set(slot + i, split(verdict.code));
    nearest[i] = verdict.nearest, standing[i] = verdict.standing;
  });
#pragma GCC unroll 1
  for (u32 k = 0; k < plan.keep_count; ++k) {
    const auto keep = typename E::Real(plan.keep[k]);
    for_each_lane([&](size_t i) GPUZARR_LAMBDA {
      standing[i] = grid.with_keep(standing[i], slots.values[slot + i], nearest[i], keep);
    });
  }
  return load<Lanes>(standing);
}

// Replaces each of a group's values that is not `exact` by its grid value.
template <class E>
GPUZARR_INLINE void round_group(const Plan& plan, Slots<E>& slots, size_t slot, Lanes exact) {
  const auto step = step_of<E>(plan);
  u32 stays[kGroupSlots];
  store(stays, exact);
  for_each_lane([&](size_t i) GPUZARR_LAMBDA {
    const auto value = slots.values[slot + i],
               nearest = grid_value<E>(slots.codes.get(slot + i), step);
    slots.values[slot + i] = stays[i] ? value : nearest;
  });
}

// Replaces each value by what it will decode to.
template <class E>
void round_values(const Plan& plan, Slots<E>& slots, size_t count) {
  const Grid<E> grid(plan);
  for (size_t slot = 0; plan.step > 0 && slot < count; slot += kGroupSlots) {
    round_group(plan, slots, slot, judge(plan, grid, slots, slot));
  }
}

template <class E>
void read_ranks(const Tile tile, const Window view, Slots<E>& slots) {
  read_groups<typename E::Bits>(tile, view, [&](size_t slot, const u8* group) GPUZARR_LAMBDA {
    for_each_lane([&](size_t i) GPUZARR_LAMBDA {
      slots.codes.set(slot + i, split(E::rank(load<typename E::Bits>(group + i * E::kSize))));
    });
  });
}

// Writes the values that the codes stand for. With `low_only`, the high plane is known to be zero.
template <class E>
void restore(const Plan& plan, const Tile tile, const Window view, u32 kind, bool low_only,
             const Codes<E>& codes) {
  using Bits = typename E::Bits;
  const auto write = [&](auto code_at) GPUZARR_LAMBDA {
    if (kind == kBitsTile) {
      write_groups<Bits>(tile, view,
                         [=](size_t slot) { return E::from_rank(join<E>(code_at(slot))); });
    } else if constexpr (E::kIsFloat) {
      const auto step = step_of<E>(plan);
      write_groups<Bits>(tile, view,
                         [=](size_t slot) { return grid_value<E>(code_at(slot), step); });
    }
  };
  if (E::kPlanes == 1 || low_only)
    write([&](size_t slot) { return Halves{codes.get(slot).low, 0}; });
  else write([&](size_t slot) { return codes.get(slot); });
}

// Does `restore`'s work for `unpredict_rows`: for int32, or for a grid tile of float32 or of
// float64 with no high plane. The view's rows are contiguous, and have a whole group.
template <class E, class Step>
struct GridSink {
  Window view;
  Step step;

  struct Line {
    u8* row;
    u64 ahead;
    Step step;

    GPUZARR_INLINE void put(size_t x, Lanes codes) const {
      prefetch(row, ahead + x * E::kSize);
      store_grid_values(row + x * E::kSize, codes, step);
    }

    // The last eight values, some of them for a second time.
    GPUZARR_INLINE void put_end(size_t columns, Lanes before, Lanes last) const {
      const Lanes places = Lanes{0, 1, 2, 3, 4, 5, 6, 7} + u32(columns % kGroupSlots);
      put(columns - kGroupSlots,
          select(places < 8, permute(before, places & 7), permute(last, places & 7)));
    }
  };

  GPUZARR_INLINE size_t whole_slots(const Tile& tile) const {
    return tile.columns / kGroupSlots * kGroupSlots;
  }

  GPUZARR_INLINE Line line(const Tile& tile, u32 z, u32 y) const {
    const u64 address = tile.address + z * u64(view.stride[kZ]) + y * u64(view.stride[kY]);
    return {reinterpret_cast<u8*>(address), view.ahead, step};
  }
};

// Widens [least, most] to take in the ranks of the values that are finite and not kept.
template <class E>
void widen_range(const Plan& plan, Slots<E>& slots, size_t count, i64& least, i64& most) {
  using Code = typename E::Code;
  for (u32 k = 0; k < plan.keep_count; ++k) {
    const auto keep = typename E::Real(plan.keep[k]);
    for (size_t i = 0; i < count; ++i) {
      const auto value = slots.values[i];
      slots.values[i] = E::widen(value) == keep ? E::kInfinity : value;
    }
  }
  constexpr Code kBeyond = Code(E::kMagnitude);
  Code low = kBeyond, high = ~kBeyond;
  for (size_t i = 0; i < count; ++i) {
    const Code finite = -Code(is_finite<E>(slots.values[i]));
    const Code rank = E::rank(slots.values[i]) & finite;
    low = lesser<Code>(low, rank | (kBeyond & ~finite));
    high = greater<Code>(high, rank | (~kBeyond & ~finite));
  }
  least = lesser<i64>(least, low);
  most = greater<i64>(most, high);
}

}  // namespace gpuzarr::GPUZARR_ISA
