// A dense plane in memory. This is shared by all instruction sets, so its functions are inlined.
#pragma once

#include <cstddef>

#include "../common/span.h"

namespace gpuzarr {

// Each vector has a frame of its own, this many slots after the last one's. No frame is larger,
// and the odd ones keep them out of each other's cache sets.
constexpr size_t kApart = 2 * kTileSlots + 34;

// The words of a span's tiles, with `width` lanes side by side in each slot.
struct SharedPlane {
  const Frame& frame;
  u32 width;  // 4, 8 or 16
  u32 vectors;
  u32* words;
  u32 lanes = 0;  // a bit for each that is in use
  Extent extents[kSpanTiles] = {};

  // A lane's word in the frame's first slot. That of the next slot is `width` words on.
  GPUZARR_INLINE u32* words_of(u32 lane) const {
    return words + (lane & -width) * kApart + (lane & (width - 1));
  }

  GPUZARR_INLINE void add_lane(u32 lane, const Tile& tile) {
    lanes |= 1u << lane;
    extents[lane] = {tile.slices, tile.rows, tile.columns};
  }
  GPUZARR_INLINE void drop_lane(u32 lane) { lanes &= ~(1u << lane), extents[lane] = {}; }

  // The lanes in use whose tiles are smaller than the frame.
  GPUZARR_INLINE u32 ragged_lanes() const {
    u32 ragged = 0;
    for (u32 lane = 0; lane < kSpanTiles; ++lane) {
      ragged |= u32(extents[lane].columns_at(frame.slices - 1, frame.rows - 1) < frame.columns)
                << lane;
    }
    return ragged & lanes;
  }
};

// Codes planes with one width of vector.
struct PlaneKernels {
  u32 width;

  // Returns the word after its last, or null if that would be past `end`. There are kMaxModelWords
  // of room beyond that. `holes` has a bit for each lane whose slot is masked, or is null.
  u32* (*encode)(const SharedPlane&, void* memory, u32* scratch, const Scratch&, const u32* holes,
                 u32* out, u32* end);

  // Returns false if the plane is malformed.
  bool (*decode)(const SharedPlane&, void* memory, u32* scratch, const Scratch&, Reader&);
};

// The size of the `memory` that they take.
constexpr size_t kPlaneMemoryBytes = 336 << 10;

}  // namespace gpuzarr
