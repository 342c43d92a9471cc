// One tile, from its words to the array.
#pragma once

#include "../common/span.h"
#include "exact.h"
#include "pack.h"
#include "predict.h"

namespace gpuzarr::GPUZARR_ISA {

inline bool decode_plane(Reader& reader, const Tile tile, u32 predictor, u32 base, u32* codes) {
  if (predictor == kFlat) {
    for (size_t i = 0, count = tile.slots(); i < count; ++i) codes[i] = base;
    return true;
  }
  if (!unpack(reader, tile, predictor != kNoPredictor, codes)) return false;
  unpredict(codes, tile, predictor, base);
  return true;
}

// Decodes a tile without its checksum. Returns false if it is malformed.
// For a stub, `all_codes` has its shared planes already.
template <bool kStub, class E>
bool decode_values(const Plan& plan, const Tile tile, const Window view, const u32* words,
                   u32 length, Slots<E>& slots, Codes<E>& all_codes) {
  const Descriptor descriptor{words[0]};
  if (!descriptor.is_valid<E>(plan.step > 0, kStub)) return false;
  if (descriptor.kind() == kRawTile) {
    if (length != tile.raw_words(E::kSize)) return false;
    Tile stored = tile;
    const View body = lay_over(stored, words + 1, E::kSize);
    read_tile(stored, body, slots.values);
    write_tile(tile, view, slots.values);
    return true;
  }

  Reader reader(words, length);
  reader.take(descriptor.has_exact_section() ? 2 : 1);
  const u32 exact_words = descriptor.has_exact_section() ? words[1] : 0;
  const u32* exact = reader.take(exact_words);
  bool low_only = false;
  for (u32 plane = 0; plane < E::kPlanes; ++plane) {
    const u32 predictor = descriptor.predictor(plane);
    const u32* base = reader.take(1);
    if (!base) return false;
    low_only = plane == 1 && predictor == kFlat && *base == 0;
    u32* codes = all_codes.plane[plane].slots();
    const u32 gap = predictor == kShared ? *base : 0;
    for (size_t i = 0, count = gap ? tile.slots() : 0; i < count; ++i)
      codes[i] = widen_gap(codes[i], gap);
    if (low_only || predictor == kShared) continue;
    if (!decode_plane(reader, tile, predictor, *base, codes)) return false;
  }
  if (!reader.finished()) return false;

  if (!descriptor.has_exact_section()) {
    restore(plan, tile, view, descriptor.kind(), low_only, all_codes);
  } else if constexpr (E::kIsFloat) {
    // All the slots as one row, padding too.
    const Tile line{
        reinterpret_cast<u64>(slots.values), 1, 1, tile.slots(), tile.groups, tile.groups};
    restore(plan, line, View{line.address, {0, 0, E::kSize, 0}}, descriptor.kind(), low_only,
            all_codes);
    if (!apply_exact<E>(Reader(exact, exact_words), tile, descriptor, slots.values)) return false;
    write_tile(tile, view, slots.values);
  }
  return true;
}

// `stored` may be unaligned and may end the stream, so the tile is parsed from a copy in `words`.
template <class E>
u64 decode_tile(const Plan& plan, const View& view, u64 number, const u8* stored, u32 length,
                Slots<E>& slots, u32* words) {
  const Tile tile = locate_tile(plan, view, number);
  if (length < kMinTileWords || length > tile.raw_words(E::kSize) + 1) {
    return damage(kTileLayout, number);
  }
  std::memcpy(words, stored, 4 * length);
  if (checksum(words, length - 1, tile_seed(number)) != words[length - 1]) {
    return damage(kTileChecksum, number);
  }
  const Window window(plan, view, tile, number);
  const bool sound =
      decode_values<false>(plan, tile, window, words, length - 1, slots, slots.codes);
  return sound ? kIntact : damage(kTileLayout, number);
}

}  // namespace gpuzarr::GPUZARR_ISA
