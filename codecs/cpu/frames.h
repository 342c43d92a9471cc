// Copies between tiles and a dense plane's frames, eight lanes at a time.
#pragma once

#include "plane.h"
#include "tiles.h"

namespace gpuzarr::GPUZARR_ISA {

// This many tiles go into or come out of a plane together.
constexpr u32 kVectorLanes = kGroupSlots;

// Copies the lanes of one `V`, from `first_lane` on. A short row runs over into the next one, which
// comes later.
template <bool kToTiles, class V>
__attribute__((noinline)) void transfer_lanes(const SharedPlane& plane, u32 first_lane,
                                              Plane* tiles, size_t apart) {
  constexpr u32 kLanes = kLanesOf<V>;
  const Frame frame = plane.frame;
  const size_t width = plane.width;
  for (u32 z = 0; z < frame.slices; ++z) {
    for (u32 y = 0; y < frame.rows; ++y) {
      u32* rows[kLanes];
      GPUZARR_UNROLL
      for (u32 i = 0; i < kLanes; ++i) {
        const Extent& own = plane.extents[first_lane + i];
        const u32 start = (z * own.rows + y) * ((own.columns + kGroupSlots - 1) & -kGroupSlots);
        rows[i] = own.columns_at(z, y) ? tiles[i * apart].slots() + start
                                       : tiles[kVectorLanes * apart].slots();
      }
      u32* slot = plane.words_of(first_lane) + frame.row(z, y) * width;
#pragma GCC unroll 1
      for (size_t x = 0; x < frame.columns; x += kLanes, slot += kLanes * width) {
        V square[kLanes];
        GPUZARR_UNROLL
        for (u32 i = 0; i < kLanes; ++i)
          square[i] = load<V>(kToTiles ? slot + i * width : rows[i] + x);
        transpose(square);
        GPUZARR_UNROLL
        for (u32 i = 0; i < kLanes; ++i)
          store(kToTiles ? rows[i] + x : slot + i * width, square[i]);
      }
    }
  }
}

// Copies between the eight lanes from `first_lane` on and their tiles, whose planes are `apart`.
// There is a ninth tile, for the rows that a tile lacks.
template <bool kToTiles>
void transfer(const SharedPlane& plane, u32 first_lane, Plane* tiles, size_t apart) {
  if (!(plane.lanes >> first_lane & low_bits(kVectorLanes))) return;
  if (plane.width == kLanesOf<Quad>)
    transfer_lanes<kToTiles, Quad>(plane, first_lane, tiles, apart);
  else transfer_lanes<kToTiles, Lanes>(plane, first_lane, tiles, apart);
}

}  // namespace gpuzarr::GPUZARR_ISA
