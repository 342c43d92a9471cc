// Stage "exact": masks and patches, for the values that the grid does not serve.
#pragma once

#include "bitmap.h"
#include "groups.h"
#include "quantise.h"

namespace gpuzarr::GPUZARR_ISA {

// Replaces a slot's standing once a mask has taken it.
constexpr u32 kMaskedBit = 2;

// Finds the first slot of the highest standing. Returns false if none is left.
template <class E>
bool find_mask_value(const Slots<E>& slots, size_t count, size_t& slot) {
  for (u8 standing = kSpecial; standing != kServed; --standing) {
    if (const void* found = std::memchr(slots.standing, standing, count)) {
      slot = static_cast<const u8*>(found) - slots.standing;
      return true;
    }
  }
  return false;
}

template <class E>
u32* write_masks(Slots<E>& slots, const Tile tile, Descriptor& descriptor, u32& unmasked,
                 u32* out) {
  const size_t count = tile.slots();
  u8 matches[kTileSlots] = {};
  for (size_t first; descriptor.masks() < kMaxMasks && find_mask_value(slots, count, first);) {
    const auto value = slots.values[first];
    for (size_t i = 0; i < count; ++i) matches[i] = slots.values[i] == value;
    Bitmap mask(tile);
    mask.gather(matches, 0);
    const u32 covered = mask.count();
    if (!earns_mask(slots.standing[first], covered, unmasked)) break;
    for (size_t i = 0; i < count; ++i) {
      const u8 standing = slots.standing[i];
      slots.standing[i] = matches[i] ? 1 << kMaskedBit : standing;
    }
    unmasked -= covered;
    descriptor.add_mask();
    mask.keep_changes();
    out = mask.write(append_bytes(out, &value, sizeof value));
  }
  return out;
}

template <class E>
u32* write_patches(const Slots<E>& slots, const Bitmap& patches, Descriptor& descriptor, u32* out) {
  typename E::UnsignedCode list[kTileSlots / 2], any = 0;
  u32 count = 0;
  patches.for_each([&](u32 slot) {
    any |= list[count++] = patch_of<E>(slots.values[slot], slots.nearest[slot]);
  });
  const u32 width = bit_length(any);
  if (width == 0) return out;
  descriptor.set_patch_width(width);
  out = patches.write(out);
  BitWriter writer(out);
  for (u32 i = 0; i < count; ++i) {
    writer.put(u32(list[i]), lesser(width, 32u));
    if (width > 32) writer.put(u32(u64(list[i]) >> 32), width - 32);
  }
  return out + ceil_div(count * width, 32);
}

// A masked slot borrows the code before it, or the first unmasked one, and so costs next to
// nothing.
template <class E>
void fill_masked_codes(Slots<E>& slots, const Tile tile) {
  Bitmap masked(tile);
  masked.gather(slots.standing, kMaskedBit);
  masked.keep_changes();
  masked.for_each_run([&](size_t begin, size_t end) {
    const Halves code = slots.codes.get(begin ? begin - 1 : end);
    for (size_t i = begin; i < end; ++i) slots.codes.set(i, code);
  });
}

// Writes the masks and patches, settles the tile's kind, and leaves the codes ready for `predict`.
template <class E>
u32* write_exact(const Plan& plan, Slots<E>& slots, const Tile tile, Descriptor& descriptor,
                 u32* out) {
  const size_t count = tile.slots();
  judge(plan, slots, count);
  u32 unmasked = tile.slots();
  out = write_masks(slots, tile, descriptor, unmasked, out);

  u8 unserved[kTileSlots] = {};
  for (size_t i = 0; i < count; ++i) unserved[i] = (slots.standing[i] & kSpecial) != 0;
  Bitmap patches(tile);
  patches.gather(unserved, 0);
  if (prefers_bits(patches.count(), unmasked)) {
    descriptor.set_kind(kBitsTile);
    for (size_t i = 0; i < count; ++i) {
      const auto value = slots.values[i], nearest = slots.nearest[i];
      slots.codes.set(i, split(E::rank(unserved[i] ? value : nearest)));
    }
  } else {
    out = write_patches(slots, patches, descriptor, out);
  }
  if (descriptor.masks()) fill_masked_codes(slots, tile);
  return out;
}

// Lays masks and then patches over the values. Returns false if the section is malformed.
template <class E>
bool apply_exact(Reader reader, const Tile tile, Descriptor descriptor, typename E::Bits* values) {
  Bitmap bitmap(tile);
  for (u32 mask = 0; mask < descriptor.masks(); ++mask) {
    const u32* stored = reader.take(E::kPlanes);
    if (!stored || !bitmap.read(reader)) return false;
    const auto value = load<typename E::Bits>(stored);
    bitmap.for_each_run([=](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i) values[i] = value;
    });
  }
  if (const u32 width = descriptor.patch_width()) {
    if (!bitmap.read(reader)) return false;
    const u32* list = reader.take(ceil_div(bitmap.count() * width, 32));
    if (!list) return false;
    u32 position = 0;
    bitmap.for_each([&](u32 slot) {
      u64 patch = read_bits(list, position, lesser(width, 32u));
      if (width > 32) patch |= u64(read_bits(list, position + 32, width - 32)) << 32;
      values[slot] = patched<E>(values[slot], typename E::UnsignedCode(patch));
      position += width;
    });
  }
  return reader.finished();
}

}  // namespace gpuzarr::GPUZARR_ISA
