// Stage "pack": a plane's residuals to width ranges, width offsets and group bytes, and back.
#pragma once

#include "../common/tiles.h"
#include "groups.h"
#include "words.h"
#ifdef GPUZARR_SIMD
#include "groups_simd.h"
#endif

namespace gpuzarr::GPUZARR_ISA {

// Stages whole eights, so the residuals are followed by zeros to that length.
template <bool kZigzag>
__attribute__((noinline)) void stage_groups(const u32* residuals, size_t groups,
                                            PackedGroups& packed) {
#pragma GCC unroll 1
  for (size_t first = 0; first < groups; first += 8, residuals += 8 * kGroupSlots) {
#ifdef GPUZARR_SIMD
    store_bytes(packed.widths + first,
                stage_eight_groups<kZigzag>(residuals, packed.staged + first));
#else
    for (size_t g = 0; g < 8; ++g) {
      const Lanes values = load<Lanes>(residuals + g * kGroupSlots);
      packed.widths[first + g] = u8(
          stage_group(kZigzag ? zigzag(values) : values, packed.staged[first + packed.place(g)]));
    }
#endif
  }
}

inline u32* write_widths(u8* widths, const Tile tile, u32* out) {
  u8* ranges = reinterpret_cast<u8*>(out);
  out += ceil_div(tile.blocks(), 4);
  out[-1] = 0;
  const u32 spare = -tile.groups % kBlockGroups;
  std::memset(widths + tile.groups, widths[tile.groups - 1], spare);
  for (u32 block = 0; block < tile.blocks(); ++block) {
    const u8* own = widths + block * kBlockGroups;
    const auto [narrowest, widest] = byte_range(own);
    const WidthRange range = WidthRange::covering(narrowest, widest);
    ranges[block] = u8(range.byte());
    u8 offsets[kBlockGroups];
    store(offsets, load<Lanes>(own) - range.floor * 0x01010101);
    const u32 live = low_bits(lesser(tile.groups - block * kBlockGroups, kBlockGroups));
    // All six that there can be, as a loop of as many as there are would mispredict.
    GPUZARR_UNROLL
    for (u32 bit = 0; bit < 6; ++bit) out[bit] = gather_bits(offsets, bit) & live;
    out += range.bits;
  }
  std::memset(widths + tile.groups, 0, spare);
  return out;
}

// Returns the word after the last that it wrote.
inline u32* pack(u32* residuals, const Tile tile, bool zigzagged, PackedGroups& packed, u32* out) {
  const size_t groups = tile.groups;
  for (size_t g = 0; g < 7; ++g) store(residuals + (groups + g) * kGroupSlots, Lanes{});
  if (zigzagged) stage_groups<true>(residuals, groups, packed);
  else stage_groups<false>(residuals, groups, packed);

  u8 all_widths = 0;
  for (size_t g = 0; g < groups; ++g) all_widths |= packed.widths[g];
  const auto for_each_wide = [&](auto visit) GPUZARR_LAMBDA {
    for (u32 first = 0; all_widths > kMaxStagedWidth && first < groups; first += 32) {
      const u32 live = low_bits(lesser(tile.groups - first, 32u));
      const u8* widths = packed.widths + first;
      for (u32 rest = (gather_bits(widths, 4) | gather_bits(widths, 5)) & live; rest;
           rest &= rest - 1) {
        const u32 g = first + lowest_bit(rest);
        const Lanes values = load<Lanes>(residuals + g * kGroupSlots);
        visit(g, zigzagged ? zigzag(values) : values);
      }
    }
  };
  for_each_wide([&](u32 g, Lanes values) GPUZARR_LAMBDA {
    packed.widths[g] = u8(bit_length(any_bits(values)));
    // The residuals have served, so the bytes can take their place.
    u8 bytes[sizeof(Lanes) + kGroupOverrun];
    pack_wide_group(values, packed.widths[g], bytes);
    std::memcpy(residuals + g * kGroupSlots, bytes, sizeof(Lanes));
  });
  u8* const start = reinterpret_cast<u8*>(write_widths(packed.widths, tile, out));
  u8* next = start;
  const auto join = [&](auto copy) GPUZARR_LAMBDA {
#pragma GCC unroll 1
    for (size_t first = 0; first < groups; first += 8) {
      GPUZARR_UNROLL
      for (size_t g = 0; g < 8; ++g) {
        const size_t width = packed.widths[first + g];
        copy(packed.staged + first + packed.place(g), first + g, width);
        next += width;
      }
    }
  };
  if (all_widths <= kMaxStagedWidth) {
    join([&](const void* staged, size_t, size_t) GPUZARR_LAMBDA { std::memcpy(next, staged, 16); });
  } else {
    join([&](const void* staged, size_t g, size_t width) GPUZARR_LAMBDA {
      const void* in_place = residuals + g * kGroupSlots;
      asm("" : "+r"(in_place), "+r"(staged));  // keeps the next line free of a branch
      store(next, load<Lanes>(width > kMaxStagedWidth ? in_place : staged));
    });
  }
  store<u32>(next, 0);
  return reinterpret_cast<u32*>(start) + ceil_div(u32(next - start), 4);
}

inline bool read_widths(Reader& reader, const Tile tile, u8* widths) {
  const u8* ranges = reinterpret_cast<const u8*>(reader.take(ceil_div(tile.blocks(), 4)));
  if (!ranges) return false;
  for (u32 block = 0; block < tile.blocks(); ++block) {
    const WidthRange range = WidthRange::from_byte(ranges[block]);
    const u32* offsets = reader.take(range.bits);
    if (!offsets) return false;
    Lanes sum = Lanes{} + range.floor * 0x01010101;
    const auto add = [&](u32 bit, u32 word) GPUZARR_LAMBDA {
      sum += spread_nibble((Lanes{} + word) >> Lanes{0, 4, 8, 12, 16, 20, 24, 28}) << bit;
    };
    // The usual three without a branch, which would mispredict. The words may be read past.
    GPUZARR_UNROLL
    for (u32 bit = 0; bit < 3; ++bit) add(bit, offsets[bit] & -u32(bit < range.bits));
#pragma GCC unroll 1
    for (u32 bit = 3; bit < range.bits; ++bit) add(bit, offsets[bit]);
    store(widths + block * kBlockGroups, sum);
  }
  return true;
}

template <bool kZigzag>
void unpack_groups(const u8* in, const u8* widths, size_t groups, u32* residuals) {
#pragma GCC unroll 2
  for (size_t g = 0; g < groups; in += widths[g++]) {
    const u32 width = widths[g];
#ifdef GPUZARR_SIMD
    const Lanes values = width <= kMaxShuffledWidth<false> ? unpack_shuffled_group<false>(in, width)
                                                           : unpack_group(in, width);
#else
    const Lanes values = unpack_group(in, width);
#endif
    store(residuals + g * kGroupSlots, kZigzag ? unzigzag(values) : values);
  }
}

// A plane whose widths have been read.
struct PackedPlane {
  const u8* bytes;
  u32 widest;
  u8 widths[kTileGroups];

  // Returns false if the plane is malformed.
  bool read(Reader& reader, const Tile tile) {
    if (!read_widths(reader, tile, widths)) return false;
    std::memset(widths + tile.groups, 0, -tile.groups % kBlockGroups);
    u16 total = 0;
    u8 most = 0;
    for (size_t g = 0, end = tile.blocks() * kBlockGroups; g < end; ++g) {
      total += widths[g];
      most = greater(most, widths[g]);
    }
    widest = most;
    return widest <= 32 && (bytes = reinterpret_cast<const u8*>(reader.take(ceil_div(total, 4))));
  }

  void unpack(const Tile tile, bool zigzagged, u32* residuals) const {
    if (zigzagged) unpack_groups<true>(bytes, widths, tile.groups, residuals);
    else unpack_groups<false>(bytes, widths, tile.groups, residuals);
  }
};

constexpr u32 kMaxNarrowWidth = 16;

// Gives one group after another, of a plane with none over kMaxNarrowWidth.
template <bool kZigzag>
struct NarrowGroups {
  const u8 *bytes, *widths;

  GPUZARR_INLINE Lanes operator()(const u32*) {
    const size_t width = *widths++;
#ifdef GPUZARR_SIMD
    static_assert(kMaxNarrowWidth == kMaxShuffledWidth<true>);
    const Lanes values = unpack_shuffled_group<true>(bytes, width);
#else
    const Lanes values = unpack_group(bytes, u32(width));
#endif
    bytes += width;
    return kZigzag ? unzigzag(values) : values;
  }
};

}  // namespace gpuzarr::GPUZARR_ISA
