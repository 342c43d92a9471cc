// Stage "pack": each thread packs or unpacks its four groups. Eight threads share a width range.
#pragma once

#include "../common/pack.h"
#include "words.cuh"

namespace gpuzarr {

constexpr u32 kRangeThreads = kBlockGroups / kOwnGroups;

// `kCount` values of `width` bits each, side by side in one word.
template <u32 kCount>
GPUZARR_INLINE u32 close_up(const u32* values, u32 width) {
  const u32 scale =
      1u << width % 32;  // a multiply-add is one instruction; a shift and an OR are two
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

template <u32 kCount>
GPUZARR_INLINE void put_group(u32* words, u32 position, const u32* values, u32 width) {
  GPUZARR_UNROLL
  for (u32 i = 0; i < kGroupSlots; i += kCount) {
    put_bits(words, position + i * width, close_up<kCount>(values + i, width));
  }
}

template <u32 kCount>
GPUZARR_INLINE void get_group(const u32* words, u32 position, u32* values, u32 width) {
  GPUZARR_UNROLL
  for (u32 i = 0; i < kGroupSlots; i += kCount) {
    open_up<kCount>(get_bits(words, position + i * width), width, values + i);
  }
}

// Returns the width. A group of width 8 or less is packed into its first two values on the way.
GPUZARR_INLINE u32 measure_group(u32* v) {
  const u32 any = v[0] | v[1] | v[2] | v[3] | v[4] | v[5] | v[6] | v[7];
  const u32 width = bit_length(any | 2);
  if (width > 8) return width;
  const u32 front = close_up<4>(v, width), back = close_up<4>(v + 4, width);
  const u32 pattern = front | back << 8;
  const bool sparse = width == 2 && is_sparse(pattern);
  v[0] = any == 0 ? 0 : sparse ? sparse_byte(pattern) : front;
  v[1] = sparse ? 0 : back;
  return any == 0 ? 0 : sparse ? kSparseWidth : width;
}

// Builds the plane's words in `staging`, which no thread may still need, and copies them out.
GPUZARR_INLINE void pack(TileBlock& block, const Tile& tile, OwnSlots& own, u32* staging,
                         Writer& writer) {
  const u32 first_group = threadIdx.x * kOwnGroups;
  u32 widths = 0, bytes = 0, narrowest = 32, widest = 0;  // `widths` has a byte for each group
  GPUZARR_UNROLL
  for (u32 g = 0; g < kOwnGroups; ++g) {
    if (first_group + g >= tile.groups) continue;
    const u32 width = measure_group(own.at + 8 * g);
    widths |= width << 8 * g;
    bytes += width;
    narrowest = lesser(narrowest, width);
    widest = greater(widest, width);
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
  u32* out = writer.take(length);
  if (!out) return;
  clear_words(staging, length);

  if (leads) put_bits(staging, threadIdx.x / kRangeThreads * 8, range.byte());
  if (live) {
    const u32 own_bytes = low_bits(8 * (tile.groups - first_group));
    const u32 offsets = widths - (range.floor * 0x01010101 & own_bytes);
    u32* words = staging + offsets_at + (sizes.before >> 16) - (leads ? 0 : range.bits);
#pragma unroll 1
    for (u32 bit = 0; bit < range.bits; ++bit) {
      atomicOr(words + bit, gather_nibble(offsets >> bit) << threadIdx.x % kRangeThreads * 4);
    }
  }
  u32 position = 32 * groups_at + 8 * (sizes.before & 0xFFFF);
  GPUZARR_UNROLL
  for (u32 g = 0; g < kOwnGroups; ++g) {
    const u32 width = widths >> 8 * g & 255;
    const u32* values = own.at + 8 * g;
    if (width > 16) {
      put_group<1>(staging, position, values, width);
    } else if (width > 8) {
      put_group<2>(staging, position, values, width);
    } else if (width > 0) {
      put_bits(staging, position, values[0]);
      put_bits(staging, position + 4 * width, values[1]);
    }
    position += 8 * width;
  }
  __syncthreads();
#pragma unroll 1
  for (u32 i = threadIdx.x; i < length; i += kTileThreads) out[i] = staging[i];
}

// Returns false, to every thread, if the plane is malformed.
GPUZARR_INLINE bool unpack(TileBlock& block, const Tile& tile, Reader& reader, OwnSlots& own) {
  const u8* ranges = reinterpret_cast<const u8*>(reader.take(ceil_div(tile.blocks(), 4)));
  if (!ranges) return false;
  // Every warp scans all the ranges for itself, which saves a barrier.
  const u32 lane_byte = lane() < tile.blocks() ? __ldg(ranges + lane()) : 0;
  const u32 lane_end = warp_scan<Sum>(WidthRange::from_byte(lane_byte).bits);
  const u32* offsets = reader.take(__shfl_sync(kAllLanes, lane_end, kLanes - 1));
  if (!offsets) return false;
  const u32 own_block = threadIdx.x / kRangeThreads;
  const WidthRange range = WidthRange::from_byte(__shfl_sync(kAllLanes, lane_byte, own_block));
  offsets += __shfl_sync(kAllLanes, lane_end, own_block) - range.bits;

  u32 widths = range.floor * 0x01010101;
#pragma unroll 1
  for (u32 bit = 0; bit < range.bits; ++bit) {
    widths += spread_nibble(__ldg(offsets + bit) >> threadIdx.x % kRangeThreads * 4) << bit;
  }
  widths &= low_bits(8 * (tile.groups - lesser(tile.groups, threadIdx.x * kOwnGroups)));
  // A width over 32 asks for more bytes than any tile has.
  const bool too_wide = (widths + 0x5F5F5F5F) & 0x80808080;
  const auto bytes = block.scan<Sum>(too_wide ? 1 << 20 : widths * 0x01010101 >> 24);
  const u32* words = reader.take(ceil_div(bytes.total, 4));
  if (!words) return false;

  u32 position = 8 * bytes.before;
  GPUZARR_UNROLL
  for (u32 g = 0; g < kOwnGroups; ++g) {
    const u32 width = widths >> 8 * g & 255;
    u32* values = own.at + 8 * g;
    if (width > 16) {
      get_group<1>(words, position, values, width);
    } else if (width > 8) {
      get_group<2>(words, position, values, width);
    } else {
      u32 front = 0, back = 0;
      if (width) front = get_bits(words, position), back = get_bits(words, position + 4 * width);
      if (width == kSparseWidth) front = sparse_pattern(front), back = front >> 8;
      open_up<4>(front, greater(width, 2u), values);
      open_up<4>(back, greater(width, 2u), values + 4);
    }
    position += 8 * width;
  }
  return true;
}

}  // namespace gpuzarr
