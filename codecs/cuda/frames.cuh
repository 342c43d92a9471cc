// A dense plane in global memory, and its way to and from a tile. A slot has a word for each lane,
// so the warp that codes a span reads and writes whole cache lines.
#pragma once

#include "../common/span.h"
#include "slots.cuh"

namespace gpuzarr {

// One lane's words of a frame, or of anything else that is laid out so.
struct Strand {
  u32* words;

  GPUZARR_INLINE u32& operator[](u32 slot) const { return words[slot * kSpanTiles]; }
};

// Calls `visit(tile's slot, frame's slot, whether it is padding)`. Padding is given its row's end.
template <class Visit>
GPUZARR_INLINE void for_each_slot(const TileLayout& tile, const Frame& frame, Visit visit) {
#pragma unroll 4
  for (u32 slot = threadIdx.x; slot < tile.slots(); slot += kTileThreads) {
    const Place place = tile.place(slot / kGroupSlots);
    const u32 x = place.group * kGroupSlots + slot % kGroupSlots;
    visit(slot, frame.row(place.z, place.y) + lesser(x, tile.columns - 1), x >= tile.columns);
  }
}

// Returns the gap.
GPUZARR_INLINE u32 share_plane(TileBlock& block, const TileLayout& tile, Plane& plane, bool has_gap,
                               const Frame& frame, Strand codes) {
  constexpr u32 kSign = 1u << 31;  // turns an unsigned order into a signed one
  OwnSlots own;
  own.load(plane);
  i32 least = i32(own.at[0]), most = least;
  u32 least_size = ~0u;
  GPUZARR_UNROLL
  for (u32 i = 0; i < kOwnSlots; ++i) {
    least = lesser(least, i32(own.at[i])), most = greater(most, i32(own.at[i]));
    least_size = lesser(least_size, size_of(own.at[i]) - 1);
  }
  least = block.reduce<Min>(least);
  most = block.reduce<Max>(most);
  if (least == most) return 0;
  least_size = has_gap ? u32(block.reduce<Min>(i32(least_size ^ kSign))) ^ kSign : ~0u;
  const u32 gap = choose_gap(least, most, least_size);
  for_each_slot(tile, frame, [&](u32 slot, u32 place, bool is_padding) {
    if (!is_padding) codes[place] = widen_gap(plane.slot(slot), -gap);
  });
  return gap;
}

GPUZARR_INLINE void fetch_plane(const TileLayout& tile, Plane& plane, u32 gap, const Frame& frame,
                                Strand codes) {
  for_each_slot(tile, frame, [&](u32 slot, u32 place, bool) {
    plane.slot(slot) = widen_gap(codes[place], gap);
  });
}

// What one thread of a span's warp has of a plane.
struct LanePlane {
  const Frame& frame;
  Extent extent;
  u32 lanes;  // a bit for each that is in use
  Strand codes, trails;

  GPUZARR_INLINE LanePlane(const Frame& frame, const Tile& tile, bool in_use, u32* scratch,
                           const Scratch& layout, u32 plane)
      : frame(frame),
        extent(in_use ? Extent{tile.slices, tile.rows, tile.columns} : Extent{}),
        lanes(__ballot_sync(kAllLanes, in_use)),
        codes{scratch + plane * layout.plane_words + lane()},
        trails{scratch + layout.trails + lane()} {}

  GPUZARR_INLINE bool in_use() const { return lanes >> lane() & 1; }
};

// How many lanes before this one are among those marked.
GPUZARR_INLINE u32 lanes_before(u32 marks) { return count_bits(marks & low_bits(lane())); }

}  // namespace gpuzarr
