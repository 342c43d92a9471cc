// Constants and records of the stream. FORMAT.md is the authority.
#pragma once

#include "scalars.h"

namespace gpuzarr {

constexpr u32 kTileSlots = 4096;
constexpr u32 kGroupSlots = 8;
constexpr u32 kTileGroups = kTileSlots / kGroupSlots;
constexpr u32 kBlockGroups = 32;
constexpr u32 kMaxMasks = 4;

// Every tile has a descriptor and a checksum, and at least one word between them.
constexpr u32 kMinTileWords = 3;

enum TileKind : u32 {
  kGridTile = 0,
  kBitsTile = 1,
  kRawTile = 2,
  kShiftedTile = 4,  // these two are of format 2: see steps.h
  kSteppedTile = 5,
};

// The first word of a dense span, which is no tile's.
constexpr u32 kDenseSpan = 3;

// A predictor byte gives the order of differencing along each axis, or says "flat":
//
//     7      6     5 4     3 2     1 0
//   | flat | 0 | slices | rows | columns |
constexpr u32 kNoPredictor = 0;
constexpr u32 kFlat = 0x80;
constexpr u32 kShared = 0xC0;  // in a stub: the plane is in the span's

GPUZARR_INLINE constexpr u32 predictor_of(u32 z, u32 y, u32 x) { return z << 4 | y << 2 | x; }
GPUZARR_INLINE u32 order_x(u32 predictor) { return predictor & 3; }
GPUZARR_INLINE u32 order_y(u32 predictor) { return predictor >> 2 & 3; }
GPUZARR_INLINE u32 order_z(u32 predictor) { return predictor >> 4 & 3; }

GPUZARR_INLINE bool is_predictor(u32 byte, bool in_stub) {
  if (in_stub) return byte == kFlat || byte == kShared;
  return byte == kFlat || (byte < 64 && (byte & byte >> 1 & 0x15) == 0);
}

// The first word of a tile:
//
//    31          24 23          16 15          8 7     4 3    0
//   | high predictor | low predictor | patch width | masks | kind |
//
// A shifted or stepped tile has its shift in place of the patch width.
struct Descriptor {
  u32 word;

  GPUZARR_INLINE u32 kind() const { return word & 15; }
  GPUZARR_INLINE u32 masks() const { return word >> 4 & 15; }
  GPUZARR_INLINE u32 patch_width() const { return word >> 8 & 255; }
  GPUZARR_INLINE u32 predictor(u32 plane) const { return word >> (16 + 8 * plane) & 255; }
  GPUZARR_INLINE u32 shift() const { return patch_width(); }
  GPUZARR_INLINE bool has_steps() const { return (word & kShiftedTile) != 0; }

  // It has masks or patches, or is a stepped tile.
  GPUZARR_INLINE bool has_exact_section() const {
    return (word & (kind() == kShiftedTile ? 0xF0 : 0xFFF0 | kShiftedTile)) != 0;
  }

  GPUZARR_INLINE void add_mask() { word += 1u << 4; }
  GPUZARR_INLINE void set_kind(TileKind kind) { word = (word & ~15u) | kind; }
  GPUZARR_INLINE void set_patch_width(u32 width) { word |= width << 8; }
  GPUZARR_INLINE void set_shift(u32 shift) { set_patch_width(shift); }
  GPUZARR_INLINE void drop_steps() { word = (word & ~0xFF0Fu) | kBitsTile; }
  GPUZARR_INLINE void set_predictor(u32 plane, u32 byte) { word |= byte << (16 + 8 * plane); }

  // Marks a plane as shared, and returns true, unless it is flat.
  GPUZARR_INLINE bool share_plane(u32 plane) {
    if (predictor(plane) == kFlat) return false;
    word &= ~(255u << (16 + 8 * plane));
    set_predictor(plane, kShared);
    return true;
  }

  // Whether a tile of element type E may start so, in a stream with or without a grid and steps.
  template <class E>
  GPUZARR_INLINE bool is_valid(bool has_grid, bool may_step, bool in_stub) const {
    if (kind() == kRawTile) return word == kRawTile;
    if (!is_predictor(predictor(0), in_stub)) return false;
    if (E::kPlanes == 2 ? !is_predictor(predictor(1), in_stub) : predictor(1) != 0) return false;
    if (masks() > (E::kIsFloat ? kMaxMasks : 0)) return false;
    if (kind() == kBitsTile) return patch_width() == 0;
    if (kind() == kGridTile) return E::kIsFloat && has_grid && patch_width() <= 32 * E::kPlanes;
    if (E::kIsPointwise || !may_step) return false;
    if (!E::kIsFloat) return kind() == kSteppedTile && shift() == 0;
    return (kind() == kShiftedTile || kind() == kSteppedTile) && shift() - 1 < 8 * E::kSize - 2;
  }
};

// In place of the function by which a tile hands its planes to a dense span, or gets them from it.
struct Unshared {};
template <class Function>
constexpr bool kIsShared = true;
template <>
inline constexpr bool kIsShared<Unshared> = false;

// The index is 16 bits a tile, padded to a word, and a checksum.
GPUZARR_INLINE u64 index_words(u64 tile_count) { return (tile_count + 1) / 2 + 1; }

// A decoder's verdict is kIntact or `damage(...)`. The lowest wins, so that the report does not
// depend on the order in which tiles were decoded. Mirrored in gpuzarr/backends/plan.py.
enum Fault : u32 { kIndexChecksum = 1, kWrongLength = 2, kTileChecksum = 3, kTileLayout = 4 };
constexpr u64 kIntact = ~0ull;
GPUZARR_INLINE u64 damage(Fault fault, u64 tile = 0) { return tile << 8 | fault; }

}  // namespace gpuzarr
