// The stored form of a set of slots. Each thread holds the 32 bits of its own slots.
#pragma once

#include "../common/pack.h"
#include "words.cuh"

namespace gpuzarr {

GPUZARR_INLINE void write_bitmap(TileBlock& block, const Tile& tile, Writer& writer, u32 marks) {
  u32 present = 0, kept = 0;
  GPUZARR_UNROLL
  for (u32 g = kOwnGroups; g-- > 0;) {
    const u32 byte = marks >> 8 * g & 255;
    if (byte) present |= 1 << g, kept = kept << 8 | byte;
  }
  const auto bytes = block.scan<Sum>(count_bits(present));
  if (u32* out = writer.take_zeroed(tile.blocks() + ceil_div(bytes.total, 4))) {
    put_bits(out, threadIdx.x * kOwnGroups, present);
    put_bits(out + tile.blocks(), 8 * bytes.before, kept);
  }
}

// Returns false, to every thread, if the stored form is malformed.
GPUZARR_INLINE bool read_bitmap(TileBlock& block, const Tile& tile, Reader& reader, u32& marks) {
  const u32* words = reader.take(tile.blocks());
  if (!words) return false;
  const u32 last = tile.blocks() - 1, first_group = threadIdx.x * kOwnGroups;
  if (words[last] & ~low_bits(tile.groups - kBlockGroups * last)) return false;
  const u32 present = first_group < tile.groups ? get_bits(words, first_group) & 15 : 0;
  const auto bytes = block.scan<Sum>(count_bits(present));
  if (!(words = reader.take(ceil_div(bytes.total, 4)))) return false;
  u32 kept = present ? get_bits(words, 8 * bytes.before) : 0;
  marks = 0;
  GPUZARR_UNROLL
  for (u32 g = 0; g < kOwnGroups; ++g) {
    if (present >> g & 1) marks |= (kept & 255) << 8 * g, kept >>= 8;
  }
  return true;
}

}  // namespace gpuzarr
