// Stage "pack": each thread packs or unpacks its four groups. Eight threads share a width range.
// A warp takes one path for all of its groups, chosen by the widest, so its lanes do not diverge.
#pragma once

#include "../common/pack.h"
#include "words.cuh"

namespace gpuzarr {

constexpr u32 kRangeThreads = kBlockGroups / kOwnGroups;

// `kCount` values of `width` bits each, side by side in one word.
template <u32 kCount>
GPUZARR_INLINE u32 close_up(const u32* values, u32 width) {
  // A multiply-add is one instruction. Given 1 << width, the compiler would make it two.
  const u32 scale = 0x80000000 >> (31 - width % 32);
  u32 word = values[kCount - 1];
  GPUZARR_UNROLL
  for (u32 i = kCount - 1; i-- > 0;) word = word * scale + values[i];
  return word;
}

template <u32 kCount>
GPUZARR_INLINE void open_up(u32 word, u32 width, u32* values) {
  const u32 mask = low_bits(width);
  GPUZARR_UNROLL
  for (u32 i = 0; i < kCount; ++i) values[i] = word >> i * width & mask;
}

// Twice as many, in 64 bits.
template <u32 kCount>
GPUZARR_INLINE u64 close_up_long(const u32* values, u32 width) {
  const u64 back = close_up<kCount>(values + kCount, width);
  return close_up<kCount>(values, width) | back << kCount * width;
}

// Writes a thread's groups, of which any `kCount` values fit in a word.
template <u32 kCount>
GPUZARR_INLINE void put_groups(u32* words, u32 position, const OwnSlots& own, const u32* width) {
  GPUZARR_UNROLL
  for (u32 g = 0; g < kOwnGroups; position += 8 * width[g++]) {
    if (width[g] == 0) continue;
    GPUZARR_UNROLL
    for (u32 i = 0; i < kGroupSlots; i += 2 * kCount) {
      put_long(words, position + i * width[g], close_up_long<kCount>(own.at + 8 * g + i, width[g]));
    }
  }
}

// Reads them again. `widths` has a byte for each.
template <u32 kCount>
GPUZARR_INLINE void get_groups(const u32* words, u32 position, OwnSlots& own, u32 widths) {
  GPUZARR_UNROLL
  for (u32 g = 0; g < kOwnGroups; ++g) {
    const u32 width = widths >> 8 * g & 255;
    u32* values = own.at + 8 * g;
    if (width > kSparseWidth) {
      GPUZARR_UNROLL
      for (u32 i = 0; i < kGroupSlots; i += kCount) {
        open_up<kCount>(get_bits(words, position + i * width), width, values + i);
      }
    } else {
      open_up<kGroupSlots>(width ? sparse_pattern(get_bits(words, position)) : 0, 2, values);
    }
    position += 8 * width;
  }
}

// Returns the width of a group of at most 8 bits, and packs it into its first two values. `any`
// is the OR of its values.
GPUZARR_INLINE u32 pack_narrow(u32* v, u32 any) {
  const u32 width = bit_length(any | 2);
  const u64 packed = close_up_long<4>(v, width);
  v[0] = u32(packed), v[1] = u32(packed >> 32);
  const bool sparse = (any - 1 < 3) & is_sparse(v[0]);
  if (sparse) v[0] = sparse_byte(v[0]);
  return any ? width - sparse : 0;
}

// Returns the width of any group. A sparse one becomes its byte and seven zeros.
GPUZARR_INLINE u32 measure_group(u32* v, u32 any) {
  if (any == 0 || any > 3) return bit_length(any);
  const u32 pattern = close_up<kGroupSlots>(v, 2);
  if (!is_sparse(pattern)) return 2;
  GPUZARR_UNROLL
  for (u32 i = 0; i < kGroupSlots; ++i) v[i] = i ? 0 : sparse_byte(pattern);
  return kSparseWidth;
}

// Builds the plane's words in `plane`, which no thread may still need, and copies them out. That
// goes by whole quads, so up to three words after them in the draft are overwritten.
GPUZARR_INLINE void pack(TileBlock& block, const Tile& tile, OwnSlots& own, Plane& plane,
                         Writer& writer) {
  const u32 first_group = threadIdx.x * kOwnGroups;
  u32 any[kOwnGroups], width[kOwnGroups];
  GPUZARR_UNROLL
  for (u32 g = 0; g < kOwnGroups; ++g) {
    const u32* v = own.at + 8 * g;
    any[g] = v[0] | v[1] | v[2] | v[3] | v[4] | v[5] | v[6] | v[7];
    if (first_group + g >= tile.groups) any[g] = 0;
  }
  const u32 all = Max::of_warp_unsigned(any[0] | any[1] | any[2] | any[3]);
  const bool is_narrow = all < 1 << 8;
  if (is_narrow) {
    GPUZARR_UNROLL
    for (u32 g = 0; g < kOwnGroups; ++g) width[g] = pack_narrow(own.at + 8 * g, any[g]);
  } else {
    GPUZARR_UNROLL
    for (u32 g = 0; g < kOwnGroups; ++g) width[g] = measure_group(own.at + 8 * g, any[g]);
  }
  u32 bytes = 0, narrowest = 32, widest = 0;
  GPUZARR_UNROLL
  for (u32 g = 0; g < kOwnGroups; ++g) {
    bytes += width[g];
    widest = greater(widest, width[g]);
    narrowest = lesser(narrowest, first_group + g < tile.groups ? width[g] : 32);
  }
  GPUZARR_UNROLL
  for (u32 apart = 1; apart < kRangeThreads; apart *= 2) {
    narrowest = lesser(narrowest, __shfl_xor_sync(kAllLanes, narrowest, apart));
    widest = greater(widest, __shfl_xor_sync(kAllLanes, widest, apart));
  }
  const bool live = first_group < tile.groups, leads = live && threadIdx.x % kRangeThreads == 0;
  const WidthRange range = WidthRange::covering(narrowest, widest);

  // One scan places both: offset words in the high half, group bytes in the low.
  const auto sizes = block.scan<Sum>((leads ? range.bits << 16 : 0) | bytes);
  const u32 offsets_at = ceil_div(tile.blocks(), 4), groups_at = offsets_at + (sizes.total >> 16);
  const u32 length = groups_at + ceil_div(sizes.total & 0xFFFF, 4);
  if (!writer.reserve(length)) return;
  u32* out = writer.last(length);
  // The words lie in the plane's quads as they will in the draft's.
  const u32 skipped = reinterpret_cast<u64>(out) / 4 % 4, quads = ceil_div(skipped + length, 4);
  Quad* staged = reinterpret_cast<Quad*>(plane.words);
  u32* staging = plane.words + skipped;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < quads; i += kTileThreads) staged[i] = {};
  __syncthreads();

  if (leads) reinterpret_cast<u8*>(staging)[threadIdx.x / kRangeThreads] = u8(range.byte());
  if (live) {
    const u32 own_bytes = low_bits(8 * (tile.groups - first_group));
    u32 offsets = close_up<kOwnGroups>(width, 8) - (range.floor * 0x01010101 & own_bytes);
    u32* words = staging + offsets_at + (sizes.before >> 16) - (leads ? 0 : range.bits);
#pragma unroll 1
    for (; offsets; offsets = offsets >> 1 & 0x7F7F7F7F) {
      atomicOr(words++, gather_nibble(offsets) << threadIdx.x % kRangeThreads * 4);
    }
  }
  u32 position = 32 * groups_at + 8 * (sizes.before & 0xFFFF);
  if (is_narrow) {
    GPUZARR_UNROLL
    for (u32 g = 0; g < kOwnGroups; position += 8 * width[g++]) {
      if (width[g]) put_long(staging, position, u64(own.at[8 * g + 1]) << 32 | own.at[8 * g]);
    }
  } else if (all < 1 << 16) {
    put_groups<2>(staging, position, own, width);
  } else {
    put_groups<1>(staging, position, own, width);
  }
  __syncthreads();
  if (threadIdx.x < 4 - skipped) out[threadIdx.x] = staging[threadIdx.x];
  Quad* target = reinterpret_cast<Quad*>(out - skipped);
#pragma unroll 1
  for (u32 i = threadIdx.x + 1; i < quads; i += kTileThreads) target[i] = staged[i];
}

// Spreads four zigzagged fields of at most 8 bits to a byte each, and makes them all signed at
// once. `sizes` has the lowest `width` - 1 bits of each byte.
GPUZARR_INLINE void open_signed(u32 word, u32 width, u32 sizes, u32* values) {
  const u32 pairs = __byte_perm(word, word >> 2 * width, 0x5410);
  const u32 bytes = __byte_perm(pairs, pairs >> width, 0x6240);
  const u32 signed_bytes = (bytes >> 1 & sizes) ^ (bytes & 0x01010101) * 255;
  GPUZARR_UNROLL
  for (u32 i = 0; i < 4; ++i) values[i] = __dp4a(i32(signed_bytes), 1 << 8 * i, 0);
}

// Reads a thread's groups, of at most 8 bits, and undoes the zigzag.
GPUZARR_INLINE void get_narrow_groups(const u32* words, u32 byte, OwnSlots& own, u32 widths) {
  GPUZARR_UNROLL
  for (u32 g = 0; g < kOwnGroups; ++g) {
    const u32 stored = widths >> 8 * g & 255, width = greater(stored, 2u);
    const u32* at = words + byte / 4;
    u32 a = 0, b = 0, c = 0;
    if (stored) a = __ldg(at), b = __ldg(at + 1);  // as in `get_bits`
    if (byte % 4 + stored > 8) c = __ldg(at + 2);
    u32 front = __funnelshift_r(a, b, 8 * byte);
    if (stored == kSparseWidth) front = sparse_pattern(front);
    const u32 back = __funnelshift_rc(front, __funnelshift_r(b, c, 8 * byte), 4 * width);
    const u32 sizes = (0x01010101u << (width - 1)) - 0x01010101;
    open_signed(front, width, sizes, own.at + 8 * g);
    open_signed(back, width, sizes, own.at + 8 * g + 4);
    byte += stored;
  }
}

// Fills `own` with a plane's numbers, and undoes the zigzag if they have one. Returns false, to
// every thread, if the plane is malformed.
GPUZARR_INLINE bool unpack(TileBlock& block, const Tile& tile, Cursor& cursor, OwnSlots& own,
                           bool is_zigzag) {
  const u32 range_words = ceil_div(tile.blocks(), 4);
  if (!cursor.has(range_words)) return false;
  const u8* ranges = reinterpret_cast<const u8*>(cursor.take(range_words));
  // Every warp adds up the ranges for itself, which saves a barrier. It has four blocks, and byte
  // k of `starts` counts the offset words before the k-th of them.
  const u32 lane_byte = lane() < tile.blocks() ? __ldg(ranges + lane()) : 0;
  const u32 lane_bits = WidthRange::from_byte(lane_byte).bits;
  const u32 offset_words = Sum::of_warp(lane_bits);
  if (!cursor.has(offset_words)) return false;
  const u32* offsets = cursor.take(offset_words);
  const u32 not_later = lesser(greater(i32(lane() + 1 - 4 * warp()), 0), 4);
  const u32 starts = Sum::of_warp(lane_bits * u32(u64(0x01010101) << 8 * not_later));
  const u32 own_block = threadIdx.x / kRangeThreads;
  const WidthRange range = WidthRange::from_byte(__shfl_sync(kAllLanes, lane_byte, own_block));
  offsets += starts >> own_block % 4 * 8 & 255;

  u32 widths = 0;
  offsets += range.bits;
#pragma unroll 1
  for (u32 bit = range.bits; bit > 0; --bit) {
    widths = 2 * widths + spread_nibble(__ldg(--offsets) >> threadIdx.x % kRangeThreads * 4);
  }
  widths += range.floor * 0x01010101;
  widths &= low_bits(8 * (tile.groups - lesser(tile.groups, threadIdx.x * kOwnGroups)));
  // A width over 32 asks for more bytes than any tile has.
  const bool too_wide = (widths + 0x5F5F5F5F) & 0x80808080;
  const auto bytes = block.scan<Sum>(too_wide ? 1 << 20 : widths * 0x01010101 >> 24);
  if (!cursor.has(ceil_div(bytes.total, 4))) return false;
  const u32* words = cursor.take(ceil_div(bytes.total, 4));

  const auto is_any_over = [&](u32 width) {
    return __ballot_sync(kAllLanes, (widths + (127 - width) * 0x01010101) & 0x80808080) != 0;
  };
  if (is_zigzag && !is_any_over(8)) {
    get_narrow_groups(words, bytes.before, own, widths);
    return true;
  }
  if (is_any_over(16)) get_groups<1>(words, 8 * bytes.before, own, widths);
  else get_groups<2>(words, 8 * bytes.before, own, widths);
  if (is_zigzag) {
    GPUZARR_UNROLL
    for (u32& number : own.at) number = unzigzag(number);
  }
  return true;
}

}  // namespace gpuzarr
