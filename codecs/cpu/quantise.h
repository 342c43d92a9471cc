// Stage "quantise": a tile's values to codes, and back. Every loop here vectorises.
#pragma once

#include "../common/pointwise.h"
#include "tiles.h"

namespace gpuzarr::GPUZARR_ISA {

// One tile on its way into or out of a stream.
template <class E>
struct Slots {
  using Bits = typename E::Bits;

  alignas(64) Bits values[kTileSlots];
  Codes<E> codes;
  // These two are filled by `judge` alone.
  alignas(64) Bits nearest[kTileSlots];
  alignas(64) u8 standing[kTileSlots];
};

// Returns whether the grid plainly serves every value. The codes are of no use if not.
template <class E>
bool glance(const Plan& plan, const Tile tile, const Window view, Slots<E>& slots) {
  const Grid<E> grid(plan);
  u32 served[kGroupSlots] = {};
  read_groups<typename E::Bits>(tile, view, [&](size_t slot, const auto* group) GPUZARR_LAMBDA {
    for_each_lane([&](size_t i) GPUZARR_LAMBDA {
      const auto seen = grid.glance(group[i]);
      slots.codes.set(slot + i, split(seen.code));
      served[i] += seen.served;
    });
  });
  return lane_sum(load<Lanes>(served)) == tile.slots();
}

template <class E>
void judge(const Plan& plan, Slots<E>& slots, size_t count) {
  const Grid<E> grid(plan);
  for (size_t i = 0; i < count; ++i) {
    const auto verdict = grid.judge(slots.values[i]);
    slots.codes.set(i, split(verdict.code));
    slots.nearest[i] = verdict.nearest;
    slots.standing[i] = u8(verdict.standing);
  }
  for (u32 k = 0; k < plan.keep_count; ++k) {
    const auto keep = typename E::Real(plan.keep[k]);
    for (size_t i = 0; i < count; ++i) {
      slots.standing[i] =
          u8(grid.with_keep(slots.standing[i], slots.values[i], slots.nearest[i], keep));
    }
  }
}

// Replaces each value by what it will decode to.
template <class E>
void round_values(const Plan& plan, Slots<E>& slots, size_t count) {
  judge(plan, slots, count);
  for (size_t i = 0; i < count; ++i) {
    const auto value = slots.values[i], nearest = slots.nearest[i];
    slots.values[i] = slots.standing[i] == kServed ? nearest : value;
  }
}

template <class E>
void read_ranks(const Tile tile, const Window view, Slots<E>& slots) {
  read_groups<typename E::Bits>(tile, view, [&](size_t slot, const auto* group) GPUZARR_LAMBDA {
    for_each_lane([&](size_t i) { slots.codes.set(slot + i, split(E::rank(group[i]))); });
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
      const auto step = typename E::Real(plan.step);
      write_groups<Bits>(tile, view,
                         [=](size_t slot) { return grid_value<E>(code_at(slot), step); });
    }
  };
  if (E::kPlanes == 1 || low_only)
    write([&](size_t slot) { return Halves{codes.get(slot).low, 0}; });
  else write([&](size_t slot) { return codes.get(slot); });
}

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
