// Stage "exact": masks and patches, for the values that the grid does not serve.
#pragma once

#include "bitmap.h"
#include "groups.h"
#include "quantise.h"

namespace gpuzarr::GPUZARR_ISA {

// For each set of a group's slots that are masked, the slot whose code each takes. That is 8 for
// the masked ones at its start, which take a code from before the group.
struct Lenders {
  u8 by_marks[256][kGroupSlots];

  constexpr Lenders() : by_marks() {
    for (u32 marks = 0; marks < 256; ++marks) {
      for (u32 i = 0, lender = kGroupSlots; i < kGroupSlots; ++i) {
        by_marks[marks][i] = u8(lender = marks >> i & 1 ? lender : i);
      }
    }
  }
};

// A masked slot borrows the code before it, or the first unmasked one, and so costs next to
// nothing.
inline void fill_masked(const Bitmap& masked, u32* codes) {
  static constexpr Lenders kLenders;
  u32 lent = codes[masked.first(false)];
  const u32* next = codes;
  masked.for_each_group([&](u32 g) GPUZARR_LAMBDA {
    u32* const group = codes + g * kGroupSlots;
    const u32 before = group[-1];
    lent = group == next ? lent : before;
    const u8* const lenders = kLenders.by_marks[masked[g]];
    const Lanes from = load_bytes(lenders);
    const u32 last = group[lenders[7] % 8];
    store(group, select(from == 8, Lanes{} + lent, permute(load<Lanes>(group), from & 7)));
    lent = lenders[7] == 8 ? lent : last;
    next = group + kGroupSlots;
  });
}

// Finds a tile's masks and patches. It looks only at groups with a slot that a glance left in
// doubt.
template <class E>
class ExactWriter {
  using Bits = typename E::Bits;

 public:
  ExactWriter(const Plan& plan, const Tile tile, Slots<E>& slots, Bitmap& doubtful)
      : plan_(plan), tile_(tile), slots_(slots), open_(doubtful), unmasked_(tile.slots()) {}

  // Also settles the tile's kind, and leaves the codes ready for `predict`.
  u32* write(Descriptor& descriptor, u32* out) {
    slots_.masked = Bitmap(tile_);
    slots_.masked.clear();
    // If the first doubtful value is special, it is the first special one, and needs no search.
    bool goes_on = true;
    for (u32 slot; goes_on && (slot = open_.first()) < kTileSlots && is_special(slot);) {
      goes_on = add_mask(slot, kSpecial, descriptor, out);
    }
    Bitmap far(tile_), special(tile_);
    judge_open(far, special);
    while (goes_on) {
      u32 standing = kSpecial, slot = special.first();
      if (slot == kTileSlots) standing = kFar, slot = far.first();
      if (slot == kTileSlots) standing = kNear, slot = open_.first();
      goes_on = slot < kTileSlots && add_mask(slot, standing, descriptor, out);
      if (goes_on) far.remove(slots_.masked), special.remove(slots_.masked);
    }
    const u32 patches = open_.count();
    if (prefers_bits(patches, unmasked_)) {
      descriptor.set_kind(kBitsTile);
      take_ranks();
    } else if (patches) {
      out = write_patches(descriptor, out);
    }
    for (u32 plane = 0; descriptor.masks() && plane < E::kPlanes; ++plane) {
      fill_masked(slots_.masked, slots_.codes.plane[plane].slots());
    }
    return out;
  }

 private:
  bool is_special(u32 slot) const {
    bool found = !is_finite<E>(slots_.values[slot]);
    for (u32 k = 0; k < plan_.keep_count; ++k) {
      found |= E::widen(slots_.values[slot]) == typename E::Real(plan_.keep[k]);
    }
    return found;
  }

  // Leaves open only the slots that are not served. `far` takes in the special ones.
  void judge_open(Bitmap& far, Bitmap& special) {
    const Grid<E> grid(plan_);
    Bitmap unserved(tile_);
    unserved.clear(), far.clear(), special.clear();
    open_.for_each_group([&](u32 g) GPUZARR_LAMBDA {
      const auto standing = SignedLanes(judge(plan_, grid, slots_, g * kGroupSlots));
      const u32 open = open_[g];
      unserved[g] = u8(open & marks_of(Lanes(standing > i32(kServed))));
      far[g] = u8(open & marks_of(Lanes(standing > i32(kNear))));
      special[g] = u8(open & marks_of(Lanes(standing > i32(kFar))));
    });
    open_ = unserved;
  }

  // Returns whether another may follow.
  bool add_mask(u32 slot, u32 standing, Descriptor& descriptor, u32*& out) {
    const Bits value = slots_.values[slot];
    Bitmap mask(tile_);
    mask.clear();
    open_.for_each_group([&](u32 g) GPUZARR_LAMBDA {
      u32 equal[kGroupSlots];
      const Bits* group = slots_.values + g * kGroupSlots;
      for_each_lane([&](size_t i) { equal[i] = -u32(group[i] == value); });
      mask[g] = u8(marks_of(load<Lanes>(equal)));
    });
    const u32 covered = mask.count();
    if (!earns_mask(standing, covered, unmasked_)) return false;
    unmasked_ -= covered;
    slots_.masked.add(mask), open_.remove(mask);
    descriptor.add_mask();
    out = mask.changes().write(append_bytes(out, &value, sizeof value));
    return descriptor.masks() < kMaxMasks;
  }

  void take_ranks() {
    for (u32 g = 0; plan_.step > 0 && g < tile_.groups; ++g) {
      round_group(plan_, slots_, g * kGroupSlots, lanes_marked(open_[g]));
    }
    for (size_t i = 0, count = tile_.slots(); i < count; ++i) {
      slots_.codes.set(i, split(E::rank(slots_.values[i])));
    }
  }

  u32* write_patches(Descriptor& descriptor, u32* out) const {
    const auto step = step_of<E>(plan_);
    typename E::UnsignedCode list[kTileSlots / 2], any = 0;
    u32 count = 0;
    open_.for_each([&](u32 slot) GPUZARR_LAMBDA {
      const Bits nearest = grid_value<E>(slots_.codes.get(slot), step);
      any |= list[count++] = patch_of<E>(slots_.values[slot], nearest);
    });
    const u32 width = bit_length(any);
    if (width == 0) return out;
    descriptor.set_patch_width(width);
    out = open_.write(out);
    BitWriter writer(out);
    for (u32 i = 0; i < count; ++i) {
      writer.put(u32(list[i]), lesser(width, 32u));
      if (width > 32) writer.put(u32(u64(list[i]) >> 32), width - 32);
    }
    return out + ceil_div(count * width, 32);
  }

  const Plan& plan_;
  const Tile tile_;
  Slots<E>& slots_;
  Bitmap& open_;  // the slots that are neither masked nor known to be served
  u32 unmasked_;
};

// Lays masks and then patches over the values. Returns false if the section is malformed.
template <class E>
bool apply_exact(Reader reader, const Tile tile, Descriptor descriptor, typename E::Bits* values) {
  Bitmap bitmap(tile);
  for (u32 mask = 0; mask < descriptor.masks(); ++mask) {
    const u32* stored = reader.take(E::kPlanes);
    if (!stored || !bitmap.read(reader)) return false;
    const auto value = load<typename E::Bits>(stored);
    bitmap.undo_changes();
    bitmap.for_each_group([&](u32 g) GPUZARR_LAMBDA {
      u32 marked[kGroupSlots];
      store(marked, lanes_marked(bitmap[g]));
      auto* const group = values + g * kGroupSlots;
      for_each_lane([&](size_t i) GPUZARR_LAMBDA {
        const auto taken = typename E::Bits(i64(i32(marked[i])));
        group[i] ^= (group[i] ^ value) & taken;
      });
    });
  }
  if (const u32 width = descriptor.patch_width()) {
    if (!bitmap.read(reader)) return false;
    const u32* list = reader.take(ceil_div(bitmap.count() * width, 32));
    if (!list) return false;
    u32 position = 0;
    bitmap.for_each([&](u32 slot) GPUZARR_LAMBDA {
      u64 patch = read_bits(list, position, lesser(width, 32u));
      if (width > 32) patch |= u64(read_bits(list, position + 32, width - 32)) << 32;
      values[slot] = patched<E>(values[slot], typename E::UnsignedCode(patch));
      position += width;
    });
  }
  return reader.finished();
}

}  // namespace gpuzarr::GPUZARR_ISA
