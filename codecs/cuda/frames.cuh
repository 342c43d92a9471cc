// A dense plane in global memory, and its way to and from a tile. A frame is a list of groups of
// eight slots, and in each the lanes follow one another:
//
//   | lane 0, slots 0-7 | lane 1, slots 0-7 | ... | lane 31, slots 0-7 | lane 0, slots 8-15 | ...
//
// So a tile's block moves whole sectors of 32 bytes, and the span's warp moves 1 KiB in one piece.
#pragma once

#include "../common/filters.h"
#include "slots.cuh"

namespace gpuzarr {

// The words from one of a lane's groups to its next.
constexpr u32 kGroupApart = kGroupSlots * kSpanTiles;

// The first word of a lane's codes in one plane's frame.
GPUZARR_INLINE u32* lane_codes(u32* scratch, const Scratch& layout, u32 plane, u32 lane) {
  return scratch + plane * layout.plane_words + lane * kGroupSlots;
}

// The words from a lane's first code to the row that `tap` points at from row `y` of slice `z`.
GPUZARR_INLINE u32 row_offset(const Frame& frame, u32 z, u32 y, Tap tap = {0, 0, 0}) {
  const u32 row = lesser<u32>(greater(i32(y) + tap.y, 0), frame.rows - 1);
  return ((z + tap.z) * frame.rows + row) * frame.row_groups() * kGroupApart;
}

// The quads of a tile that one thread moves. Two neighbouring threads cover a group.
struct MovedQuads {
  static constexpr u32 kCount = kOwnSlots / 4;
  Quad at[kCount];

  static GPUZARR_INLINE u32 number(u32 i) { return threadIdx.x + i * kTileThreads; }

  // Calls `visit(quad, its place in the frame)` for those that the tile has.
  template <class Visit>
  GPUZARR_INLINE void pair_with(const TileLayout& tile, const Frame& frame, u32* codes,
                                Visit visit) {
    const auto visit_all = [&](auto offset_of) {
      GPUZARR_UNROLL
      for (u32 i = 0; i < kCount; ++i) {
        const u32 group = threadIdx.x / 2 + i * (kTileThreads / 2);
        Quad* const place = reinterpret_cast<Quad*>(codes + offset_of(group)) + threadIdx.x % 2;
        if (group < tile.groups) visit(at[i], *place);
      }
    };
    if (tile.rows == frame.rows && tile.row_groups == frame.row_groups()) {
      visit_all([](u32 group) { return u64(group) * kGroupApart; });
    } else {
      visit_all([&](u32 group) {
        const Place place = tile.place(group);
        return ((place.z * frame.rows + place.y) * frame.row_groups() + place.group) * kGroupApart;
      });
    }
  }

  // Calls `visit(code)` for each slot.
  template <class Visit>
  GPUZARR_INLINE void for_each(Visit visit) {
    GPUZARR_UNROLL
    for (u32 i = 0; i < kOwnSlots; ++i) visit(at[i / 4].at[i % 4]);
  }
};

// Copies a tile's plane to its lane of the frame, unless it is flat, and returns the gap. Once any
// thread has returned, no other reads the plane.
GPUZARR_INLINE u32 share_plane(TileBlock& block, const TileLayout& tile, Plane& plane, bool has_gap,
                               const Frame& frame, u32* codes) {
  MovedQuads own;
  GPUZARR_UNROLL
  for (u32 i = 0; i < own.kCount; ++i) own.at[i] = plane.quad(own.number(i));
  const u32 first = plane.slot(0);
  u32 differs = 0, gap = 0;
  own.for_each([&](u32 code) { differs |= code ^ first; });
  if (!__syncthreads_or(differs != 0)) return 0;
  if (has_gap) {
    constexpr u32 kSign = 1u << 31;  // turns an unsigned order into a signed one
    i32 least = i32(first), most = least;
    u32 least_size = ~0u;
    own.for_each([&](u32 code) {
      least = lesser(least, i32(code)), most = greater(most, i32(code));
      least_size = lesser(least_size, size_of(code) - 1);
    });
    least = block.reduce<Min>(least);
    most = block.reduce<Max>(most);
    gap = choose_gap(least, most, u32(block.reduce<Min>(i32(least_size ^ kSign))) ^ kSign);
    if (gap) own.for_each([&](u32& code) { code = widen_gap(code, -gap); });
  }
  own.pair_with(tile, frame, codes, [](const Quad& quad, Quad& place) { place = quad; });
  return gap;
}

// Copies a lane of the frame to its tile's plane.
GPUZARR_INLINE void fetch_plane(const TileLayout& tile, Plane& plane, u32 gap, const Frame& frame,
                                u32* codes) {
  MovedQuads own{};
  own.pair_with(tile, frame, codes, [](Quad& quad, const Quad& place) { quad = place; });
  if (gap) own.for_each([&](u32& code) { code = widen_gap(code, gap); });
  GPUZARR_UNROLL
  for (u32 i = 0; i < own.kCount; ++i) plane.quad(own.number(i)) = own.at[i];
}

// What one thread of a span's warp has of a plane.
struct LanePlane {
  const Frame& frame;
  Extent extent;
  u32 lanes;  // a bit for each that is in use
  u32 *codes, *trails;
  const u8* holes;  // for an encoder, a bit for each masked slot of the tile; null if none is

  GPUZARR_INLINE LanePlane(const Frame& frame, const Tile& tile, bool in_use, u32* scratch,
                           const Scratch& layout, u32 plane, const u8* holes = nullptr)
      : frame(frame),
        extent(in_use ? Extent{tile.slices, tile.rows, tile.columns} : Extent{}),
        lanes(__ballot_sync(kAllLanes, in_use)),
        codes(lane_codes(scratch, layout, plane, lane())),
        trails(scratch + layout.trails + lane() * kGroupSlots),
        holes(holes) {}

  GPUZARR_INLINE bool in_use() const { return lanes >> lane() & 1; }

  // A bit for each masked slot of one group of a row. The lane must have that group.
  GPUZARR_INLINE u32 masked(u32 z, u32 y, u32 group) const {
    return holes ? holes[(z * extent.rows + y) * ceil_div(extent.columns, kGroupSlots) + group] : 0;
  }
};

// How many lanes before this one are among those marked.
GPUZARR_INLINE u32 lanes_before(u32 marks) { return count_bits(marks & low_bits(lane())); }

}  // namespace gpuzarr
