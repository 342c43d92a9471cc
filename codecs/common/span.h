// The dense mode's unit: a span of up to 32 tiles, which are coded in step, a lane to a tile.
#pragma once

#include "reader.h"
#include "tiles.h"

namespace gpuzarr {

constexpr u32 kSpanTiles = 32;

// A dense span has these two words, a stub of at least two, and a checksum.
constexpr u32 kSpanHeadWords = 2;
constexpr u32 kMinSpanWords = kSpanHeadWords + 3;

// More than the model of any plane takes, with its first word and its states.
constexpr u32 kMaxModelWords = 4096;

template <class Count>
GPUZARR_INLINE Count span_count(Count tiles) {
  return (tiles + kSpanTiles - 1) / kSpanTiles;
}

// A span's length is shared out evenly among its tiles' entries in the index.
GPUZARR_INLINE u32 index_share(u32 words, u32 tiles, u32 tile) {
  return words / tiles + (tile < words % tiles);
}

// The shape that every lane walks: that of a whole tile. In a CPU's memory, a slot has a word for
// each lane, and a row has a margin on either side, which repeats its end. For a GPU's, see
// cuda/frames.cuh.
struct Frame {
  static constexpr u32 kMargin = 4;
  u32 slices, rows, columns, stride;

  GPUZARR_INLINE explicit Frame(const Plan& plan)
      : slices(u32(lesser<u64>(plan.tile_shape[kZ], plan.extent[kZ]))),
        rows(u32(lesser<u64>(plan.tile_shape[kY], plan.extent[kY]))),
        columns(u32(lesser<u64>(plan.tile_shape[kX], plan.extent[kX]))),
        stride(ceil_div(columns, kGroupSlots) * kGroupSlots + 2 * kMargin) {}

  GPUZARR_INLINE u32 row(u32 z, u32 y) const { return (z * rows + y) * stride + kMargin; }
  GPUZARR_INLINE u32 row_groups() const { return ceil_div(columns, kGroupSlots); }
  GPUZARR_INLINE u32 steps() const { return slices * rows * columns; }

  // Trails are remembered for one slice, or for one row if there is no other slice.
  GPUZARR_INLINE u32 trail_rows() const { return slices > 1 ? rows : 1; }
  GPUZARR_INLINE u32 trail_row(u32 y) const { return slices > 1 ? y * stride : 0; }
};

// What a lane has of the frame. It has nothing if its tile's plane is not in the span's.
struct Extent {
  u32 slices = 0, rows = 0, columns = 0;

  GPUZARR_INLINE u32 columns_at(u32 z, u32 y) const { return z < slices && y < rows ? columns : 0; }
};

// The working memory for one span, as offsets in words. Each is a multiple of 32.
struct Scratch {
  u32 plane_words, trails, places, numbers, entries, holes, words, end;

  // A decoder needs only what lies before `numbers`.
  GPUZARR_INLINE explicit Scratch(const Plan& plan) {
    const Frame frame(plan);
    const u32 planes = plan.item_size == 8 ? 2 : 1;
    plane_words = frame.slices * frame.rows * frame.row_groups() * kGroupSlots * kSpanTiles;
    trails = planes * plane_words;
    places = trails + frame.trail_rows() * frame.stride * kSpanTiles;
    numbers = places + 2 * kSpanTiles;
    entries = numbers + frame.steps() * kSpanTiles;
    holes = entries + ceil_div(frame.steps(), 2) * kSpanTiles;
    words = holes + kTileSlots;
    end = words + (ceil_div(frame.steps() * plan.item_size, 4) + 2) * kSpanTiles + kMaxModelWords;
  }

  // That of 32 raw tiles.
  GPUZARR_INLINE u32 most_span_words() const { return end - kMaxModelWords - words; }
};

// A stub is what a span keeps of a tile besides its shared planes. Returns the length of the one
// at the start of `reader`, which it takes, or 0 if that does not fit.
GPUZARR_INLINE u32 take_stub(Reader& reader, u32 raw_words, u32 planes) {
  const u32* first = reader.take(1);
  if (!first) return 0;
  const Descriptor descriptor{*first};
  u32 taken = 1, rest = planes;
  if (descriptor.kind() == kRawTile) {
    rest = raw_words - 1;
  } else if (descriptor.has_exact_section()) {
    const u32* length = reader.take(1);
    if (!length || !reader.take(*length)) return 0;
    taken += 1 + *length;
  }
  return reader.take(rest) ? taken + rest : 0;
}

// The stub of a tile that has been encoded for the fast mode.
struct Stub {
  Descriptor descriptor;
  u32 body;      // how many words of the tile follow its descriptor
  u32 plane[2];  // a flat plane's base, or a shared one's gap
  u32 planes;

  GPUZARR_INLINE Stub(const u32* tile, u32 length, u32 plane_count, u32 low_gap, u32 high_gap)
      : descriptor{tile[0]}, body(length - 2), plane{0, 0}, planes(0) {
    if (descriptor.kind() == kRawTile) return;
    body = descriptor.has_exact_section() ? 1 + tile[1] : 0;
    planes = plane_count;
    plane[0] = descriptor.share_plane(0) ? low_gap : tile[1 + body];
    if (planes == 2) plane[1] = descriptor.share_plane(1) ? high_gap : tile[length - 2];
  }

  GPUZARR_INLINE u32 length() const { return 1 + body + planes; }
  GPUZARR_INLINE bool repeats(u32 word, u32 low, u32 high) const {
    return body == 0 && descriptor.word == word && plane[0] == low && plane[1] == high;
  }
};

// Ranks and pointwise codes leap where values cross or touch zero, as the smallest sizes go unused.
// Closing that gap lets a predictor carry on. `size_of` a code ignores its sign.
GPUZARR_INLINE u32 size_of(u32 code) { return code ^ u32(i32(code) >> 31); }

GPUZARR_INLINE u32 widen_gap(u32 code, u32 amount) {
  return size_of(code) ? (size_of(code) + amount) ^ u32(i32(code) >> 31) : code;
}

template <class E>
GPUZARR_INLINE bool may_have_gap(Descriptor descriptor) {
  return E::kIsPointwise || descriptor.kind() == kBitsTile;
}

// `least_size` is the least of `size_of(code) - 1`, so that zeros do not count.
GPUZARR_INLINE u32 choose_gap(i32 least_code, i32 most_code, u32 least_size) {
  const bool meets_zero = least_code <= 0 && most_code >= -1;
  return meets_zero && least_size >= 16 && least_size != ~0u ? least_size : 0;
}

}  // namespace gpuzarr
