// Stage "pack": a plane's residuals to width ranges, width offsets and group bytes, and back.
#pragma once

#include "../common/tiles.h"
#include "groups.h"
#include "words.h"
#ifdef __AVX2__
#include "groups_avx2.h"
#endif

namespace gpuzarr::GPUZARR_ISA {

struct PackedGroups {
  u8 widths[kTileGroups];
  u8 bytes[4 * kTileSlots + kGroupOverrun];
};

// Returns the number of bytes.
template <bool kZigzag>
u32 pack_groups(const u32* residuals, u32 groups, PackedGroups& packed) {
  u8* out = packed.bytes;
  for (size_t first = 0; first < groups; first += 8) {
#ifdef __AVX2__
    if (first + 8 <= groups &&
        pack_eight_groups<kZigzag>(residuals + first * kGroupSlots, packed.widths + first, out)) {
      continue;
    }
#endif
    for (size_t g = first; g < lesser<size_t>(first + 8, groups); ++g) {
      const Lanes values = load<Lanes>(residuals + g * kGroupSlots);
      out += packed.widths[g] = u8(pack_group(kZigzag ? zigzag(values) : values, out));
    }
  }
  return u32(out - packed.bytes);
}

inline u32* write_widths(u8* widths, const Tile tile, u32* out) {
  u8* ranges = reinterpret_cast<u8*>(out);
  out += ceil_div(tile.blocks(), 4);
  out[-1] = 0;
  std::memset(widths + tile.groups, widths[tile.groups - 1], -tile.groups % kBlockGroups);
  for (u32 block = 0; block < tile.blocks(); ++block, widths += kBlockGroups) {
    u8 narrowest = 255, widest = 0;
#pragma GCC unroll 1
    for (size_t g = 0; g < kBlockGroups; ++g) {
      narrowest = lesser(narrowest, widths[g]);
      widest = greater(widest, widths[g]);
    }
    const WidthRange range = WidthRange::covering(narrowest, widest);
    ranges[block] = u8(range.byte());
    store(widths, load<Lanes>(widths) - range.floor * 0x01010101);
    const u32 live = low_bits(lesser(tile.groups - block * kBlockGroups, kBlockGroups));
    for (u32 bit = 0; bit < range.bits; ++bit) *out++ = gather_bits(widths, bit) & live;
  }
  return out;
}

// Returns the word after the last that it wrote.
inline u32* pack(const u32* residuals, const Tile tile, bool zigzagged, PackedGroups& scratch,
                 u32* out) {
  const u32 bytes = zigzagged ? pack_groups<true>(residuals, tile.groups, scratch)
                              : pack_groups<false>(residuals, tile.groups, scratch);
  return append_bytes(write_widths(scratch.widths, tile, out), scratch.bytes, bytes);
}

inline bool read_widths(Reader& reader, const Tile tile, u8* widths) {
  const u8* ranges = reinterpret_cast<const u8*>(reader.take(ceil_div(tile.blocks(), 4)));
  if (!ranges) return false;
  for (u32 block = 0; block < tile.blocks(); ++block) {
    const WidthRange range = WidthRange::from_byte(ranges[block]);
    const u32* offsets = reader.take(range.bits);
    if (!offsets) return false;
    Lanes sum = Lanes{} + range.floor * 0x01010101;
    for (u32 bit = 0; bit < range.bits; ++bit) {
      const Lanes nibbles = (Lanes{} + offsets[bit]) >> Lanes{0, 4, 8, 12, 16, 20, 24, 28};
      sum += spread_nibble(nibbles) << bit;
    }
    store(widths + block * kBlockGroups, sum);
  }
  return true;
}

template <bool kZigzag, class UnpackGroup>
GPUZARR_INLINE void unpack_each(const u8* in, const u8* widths, size_t groups, u32* residuals,
                                UnpackGroup unpack_one) {
#pragma GCC unroll 4
  for (size_t g = 0; g < groups; ++g) {
    const size_t width = widths[g];
    const Lanes values = unpack_one(in, width);
    store(residuals + g * kGroupSlots, kZigzag ? unzigzag(values) : values);
    in += width;
  }
}

template <bool kZigzag>
void unpack_groups(const u8* in, const u8* widths, u32 groups, [[maybe_unused]] u32 widest,
                   u32* residuals) {
#ifdef __AVX2__
  if (widest <= kMaxShuffledWidth<true>) {
    return unpack_each<kZigzag>(in, widths, groups, residuals,
                                [](const u8* at, size_t width) GPUZARR_LAMBDA {
                                  return unpack_shuffled_group<true>(at, width);
                                });
  }
#endif
  unpack_each<kZigzag>(in, widths, groups, residuals,
                       [](const u8* at, size_t width) GPUZARR_LAMBDA {
#ifdef __AVX2__
                         if (width <= kMaxShuffledWidth<false>)
                           return unpack_shuffled_group<false>(at, width);
#endif
                         return unpack_group(at, u32(width));
                       });
}

// Returns false if the plane is malformed.
inline bool unpack(Reader& reader, const Tile tile, bool zigzagged, u32* residuals) {
  u8 widths[kTileGroups];
  if (!read_widths(reader, tile, widths)) return false;
  u32 bytes = 0;
  u8 widest = 0;
  for (size_t g = 0; g < tile.groups; ++g) {
    bytes += widths[g];
    widest = greater(widest, widths[g]);
  }
  const u8* in = reinterpret_cast<const u8*>(reader.take(ceil_div(bytes, 4)));
  if (!in || widest > 32) return false;
  if (zigzagged) unpack_groups<true>(in, widths, tile.groups, widest, residuals);
  else unpack_groups<false>(in, widths, tile.groups, widest, residuals);
  return true;
}

}  // namespace gpuzarr::GPUZARR_ISA
