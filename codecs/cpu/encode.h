// One tile, from the array to its words.
#pragma once

#include "pack.h"
#include "predict.h"
#include "steps.h"

namespace gpuzarr::GPUZARR_ISA {

constexpr u32 kWaryTiles = 3;

// Writes one plane, whose codes it uses up, and returns the predictor.
inline u32 encode_plane(u32* codes, const Tile tile, CodeRange range, PackedGroups& scratch,
                        u32*& out) {
  const auto [least, most] = range;
  const u32 predictor = least == most ? kFlat : choose_predictor(codes, tile, u32(least));
  const u32 base = predictor == kNoPredictor || predictor == kFlat ? u32(least) : codes[0];
  *out++ = base;
  if (predictor != kFlat) {
    predict(codes, tile, predictor, base);
    out = pack(codes, tile, predictor != kNoPredictor, scratch, out);
  }
  return predictor;
}

template <class E>
void write_raw(const Plan& plan, Slots<E>& slots, Tile tile, u32* words) {
  if constexpr (E::kIsFloat) round_values(plan, slots, tile.slots());
  words[0] = kRawTile;
  words[tile.raw_words(E::kSize) - 1] = 0;
  const View body = lay_over(tile, words + 1, E::kSize);
  write_tile(tile, body, slots.values);
}

// Returns the tile's length in words. `words` has room for kDraftWords.
// `share(plane, tile, descriptor, least code, greatest code)` sees each plane that is not flat.
template <class E, class Share = Unshared>
u32 encode_tile(const Plan& plan, const View& view, u64 number, Slots<E>& slots,
                PackedGroups& scratch, u32* words, [[maybe_unused]] Share share = {}) {
  const Tile tile = locate_tile(plan, view, number);
  const Window window(plan, view, tile, number);
  Descriptor descriptor{E::kIsFloat ? kGridTile : kBitsTile};
  u32* out = words + 1;
  CodeRange ranges[E::kPlanes];
  if constexpr (!E::kIsFloat) {
    read_ranks(tile, window, slots);
    find_ranges(slots.codes, tile.slots(), ranges);
  } else if (slots.wary || plan.step == 0 || !glance(plan, tile, window, slots, ranges)) {
    Bitmap doubtful(tile);
    sift(plan, tile, window, slots, doubtful);
    const bool has_doubts = doubtful.first() < kTileSlots;
    slots.wary = has_doubts || !slots.wary ? kWaryTiles : slots.wary - 1;
    if (has_doubts) {
      u32* end = ExactWriter(plan, tile, slots, doubtful).write(descriptor, words + 2);
      if (descriptor.has_exact_section()) words[1] = u32(end - (words + 2)), out = end;
    }
    find_ranges(slots.codes, tile.slots(), ranges);
  }
  if constexpr (!E::kIsPointwise) {
    const auto is_flat = [&](u32 plane) { return ranges[plane].least == ranges[plane].most; };
    if (plan.stepping && !(is_flat(0) && is_flat(E::kPlanes - 1)) &&
        take_steps(plan, tile, slots, descriptor, words, out)) {
      find_ranges(slots.codes, tile.slots(), ranges);
    }
  }
  for (u32 plane = 0; plane < E::kPlanes; ++plane) {
    u32* codes = slots.codes.plane[plane].slots();
    const CodeRange range = ranges[plane];
    if constexpr (kIsShared<Share>) {
      if (range.least != range.most) share(plane, tile, descriptor, range.least, range.most);
    }
    descriptor.set_predictor(plane, encode_plane(codes, tile, range, scratch, out));
  }
  words[0] = descriptor.word;

  u32 length = u32(out - words);
  if (length >= tile.raw_words(E::kSize)) {
    length = tile.raw_words(E::kSize);
    read_tile(tile, view, slots.values);
    write_raw(plan, slots, tile, words);
  }
  slots.has_steps |= Descriptor{words[0]}.has_steps();
  words[length] = checksum(words, length, tile_seed(number));
  return length + 1;
}

}  // namespace gpuzarr::GPUZARR_ISA
