// Stage "exact": masks and patches. Here the planes hold the values' bits, and each thread keeps
// its own slots' standings as bitmaps in registers.
#pragma once

#include "bitmap.cuh"
#include "quantise.cuh"

namespace gpuzarr {

struct Standings {
  u32 low = 0, high = 0;  // the two bits of a Standing

  GPUZARR_INLINE u32 unserved() const { return low | high; }
  GPUZARR_INLINE void keep_only(u32 marks) { low &= marks, high &= marks; }

  // Least for the first slot of the highest standing; kNone if all are served.
  static constexpr i32 kNone = kSpecial * kTileSlots;
  GPUZARR_INLINE i32 claim() const {
    if (!unserved()) return kNone;
    const u32 standing = low & high ? kSpecial : high ? kFar : kNear;
    const u32 marks = low & high ? low & high : high ? high : low;
    return (kSpecial - standing) * kTileSlots + threadIdx.x * kOwnSlots + lowest_bit(marks);
  }
};

// Adds a mask with that value, of each thread's marked slots.
template <class E>
GPUZARR_INLINE void write_mask(TileBlock& block, const TileLayout& tile, Writer& writer,
                               Descriptor& descriptor, Halves value, u32 marks) {
  descriptor.add_mask();
  u32* out = writer.take(E::kPlanes);
  if (out && threadIdx.x < E::kPlanes) out[threadIdx.x] = threadIdx.x ? value.high : value.low;
  const u32 previous = block.fetch(marks, threadIdx.x - 1);
  const u32 changes = marks ^ (marks << 1 | (threadIdx.x ? previous >> 31 : 0));
  write_bitmap(block, tile, writer, changes & tile.own_live());
}

// Returns this thread's masked slots.
template <class E>
GPUZARR_INLINE u32 write_masks(TileBlock& block, const TileLayout& tile, Slots<E>& slots,
                               Writer& writer, Descriptor& descriptor, Standings& standings,
                               u32& unmasked) {
  u32 masked = 0;
  while (descriptor.masks() < kMaxMasks) {
    const i32 claim = block.reduce<Min>(standings.claim());
    if (claim == Standings::kNone) break;
    const Halves value = slots.get(claim % kTileSlots);
    u32 marks = 0;
    slots.template for_each_own<false>([&](u32 i, Halves own) {
      marks |= u32(own.low == value.low && own.high == value.high) << i;
    });
    marks &= tile.own_live();
    const u32 covered = block.reduce<Sum>(count_bits(marks));
    if (!earns_mask(kSpecial - claim / kTileSlots, covered, unmasked)) break;
    unmasked -= covered;
    masked |= marks;
    standings.keep_only(~marks);
    write_mask<E>(block, tile, writer, descriptor, value, marks);
  }
  return masked;
}

template <class E>
GPUZARR_INLINE void write_patches(TileBlock& block, const Tile& tile, const Grid<E>& grid,
                                  Slots<E>& slots, Writer& writer, Descriptor& descriptor,
                                  u32 marks, TileBlock::Scanned<u32> counts) {
  const auto patch_at = [&](u32 slot) {
    const auto value = slots.to_bits(slots.get(slot));
    return patch_of<E>(value, grid.judge(value).nearest);
  };
  typename E::UnsignedCode any = 0;
  for_each_marked(marks, [&](u32 slot) { any |= patch_at(slot); });
  const u32 width = block.reduce<Max>(bit_length(any));
  if (width == 0) return;
  descriptor.set_patch_width(width);
  write_bitmap(block, tile, writer, marks);
  u32* out = writer.take_zeroed(ceil_div(counts.total * width, 32));
  if (!out) return;
  u32 position = counts.before * width;
  for_each_marked(marks, [&](u32 slot) {
    const u64 patch = patch_at(slot);
    put_bits(out, position, u32(patch));
    put_bits(out, position + 32, u32(patch >> 32));
    position += width;
  });
}

// A hole borrows the code before it, or the tile's first real one.
template <class E>
GPUZARR_INLINE void fill_holes(TileBlock& block, Slots<E>& slots, u32 real) {
  const i32 own = threadIdx.x * kOwnSlots;
  const i32 first = block.reduce<Min>(real ? own + lowest_bit(real) : kTileSlots);
  const i32 before = block.scan<Max>(real ? own + bit_length(real) - 1 : 0).before;
  Halves borrowed = slots.get(greater(first, before));
  __syncthreads();
  slots.template for_each_own<true>([&](u32 i, Halves& code) {
    if (real >> i & 1) borrowed = code;
    code = borrowed;
  });
}

// Writes the exact section, settles the tile's kind, and leaves the planes ready for `predict`.
// Returns this thread's masked slots.
template <class E>
GPUZARR_INLINE u32 write_exact(const Plan& plan, TileBlock& block, const TileLayout& tile,
                               const View& view, Slots<E>& slots, Writer& writer,
                               Descriptor& descriptor) {
  Runs<E>::stage(tile, view, slots,
                 [](typename E::Bits value) { return Slots<E>::from_bits(value); });
  __syncthreads();
  const Grid<E> grid(plan);
  Standings standings;
  slots.template for_each_own<false>([&](u32 i, Halves own) {
    const u32 standing = judge(plan, grid, slots.to_bits(own)).standing;
    standings.low |= (standing & 1) << i;
    standings.high |= (standing >> 1) << i;
  });
  standings.keep_only(tile.own_live());

  u32* section_length = writer.take(1);
  const u32 section_start = writer.length();
  u32 unmasked = tile.slots();
  const u32 masked = write_masks(block, tile, slots, writer, descriptor, standings, unmasked);
  const u32 unserved = standings.unserved();
  const auto patches = block.scan<Sum>(count_bits(unserved));
  if (prefers_bits(patches.total, unmasked)) {
    descriptor.set_kind(kBitsTile);
    slots.template for_each_own<true>([&](u32 i, Halves& own) {
      const auto value = slots.to_bits(own);
      own = split(E::rank(unserved >> i & 1 ? value : grid.judge(value).nearest));
    });
  } else {
    if (patches.total)
      write_patches(block, tile, grid, slots, writer, descriptor, unserved, patches);
    slots.template for_each_own<true>(
        [&](u32, Halves& own) { own = split(grid.judge(slots.to_bits(own)).code); });
  }
  if (!descriptor.has_exact_section()) writer.give_back(1);
  else if (section_length && threadIdx.x == 0) *section_length = writer.length() - section_start;

  if (unmasked < kTileSlots) fill_holes(block, slots, tile.own_live() & ~masked);
  __syncthreads();
  return masked;
}

// Lays masks and then patches over this thread's values. Returns false if the section is malformed.
template <class E>
GPUZARR_INLINE bool apply_exact(TileBlock& block, const TileLayout& tile, Reader reader,
                                Descriptor descriptor, Slots<E>& slots) {
  u32 marks;
  for (u32 mask = 0; mask < descriptor.masks(); ++mask) {
    const u32* stored = reader.take(E::kPlanes);
    if (!stored || !read_bitmap(block, tile, reader, marks)) return false;
    const Halves value{stored[0], stored[E::kPlanes - 1]};
    const u32 inside = -(block.scan<Sum>(count_bits(marks)).before & 1);
    for_each_marked(running_parity(marks) ^ inside, [&](u32 slot) { slots.set(slot, value); });
  }
  if (const u32 width = descriptor.patch_width()) {
    if (!read_bitmap(block, tile, reader, marks)) return false;
    const auto counts = block.scan<Sum>(count_bits(marks));
    const u32* list = reader.take(ceil_div(counts.total * width, 32));
    if (!list) return false;
    u32 position = counts.before * width;
    for_each_marked(marks, [&](u32 slot) {
      u64 patch = get_bits(list, position) & low_bits(width);
      if (width > 32) patch |= u64(get_bits(list, position + 32) & low_bits(width - 32)) << 32;
      const auto value =
          patched<E>(slots.to_bits(slots.get(slot)), typename E::UnsignedCode(patch));
      slots.set(slot, slots.from_bits(value));
      position += width;
    });
  }
  return reader.finished();
}

}  // namespace gpuzarr
