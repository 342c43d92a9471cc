// One tile, from its words to the array.
#pragma once

#include "../common/span.h"
#include "pack.h"
#include "predict.h"
#include "steps.h"

namespace gpuzarr::GPUZARR_ISA {

// Unpacks and unpredicts in one pass, if the plane allows.
template <class Sink>
bool stream_plane(const PackedPlane& packed, const Tile tile, u32 predictor, u32 base, u32* codes,
                  const Sink& sink) {
  if (packed.widest > kMaxNarrowWidth || !is_candidate(predictor)) return false;
  if (predictor == kNoPredictor) {
    const NarrowGroups<false> groups{packed.bytes, packed.widths};
    unpredict_rows<0>(groups, codes, tile, predictor, base, sink);
  } else {
    with_order_x(predictor, [&](auto order) {
      const NarrowGroups<true> groups{packed.bytes, packed.widths};
      unpredict_rows<order>(groups, codes, tile, predictor, base, sink);
    });
  }
  return true;
}

// A plane of a tile, parsed but not yet decoded.
struct StoredPlane {
  u32 predictor, base;
  PackedPlane packed;

  bool is_packed() const { return predictor != kFlat && predictor != kShared; }

  bool read(Reader& reader, const Tile tile, u32 its_predictor) {
    const u32* first = reader.take(1);
    if (!first) return false;
    predictor = its_predictor, base = *first;
    return !is_packed() || packed.read(reader, tile);
  }

  // A shared plane's words are in `codes` already, and its `base` is its gap.
  void decode(const Tile tile, u32* codes) const {
    const size_t count = tile.slots();
    const u32 word = base;
    if (predictor == kFlat) {
      for (size_t i = 0; i < count; ++i) codes[i] = word;
    } else if (predictor == kShared) {
      for (size_t i = 0; word && i < count; ++i) codes[i] = widen_gap(codes[i], word);
    } else if (!stream_plane(packed, tile, predictor, base, codes, NoSink{})) {
      packed.unpack(tile, predictor != kNoPredictor, codes);
      unpredict(codes, tile, predictor, base);
    }
  }
};

// Writes the values that the planes stand for. `steps` are the tile's, if it has any.
template <class E>
void decode_planes(const Plan& plan, const Tile tile, const Window view, u32 kind,
                   const Steps<E>* steps, const StoredPlane (&planes)[E::kPlanes],
                   Codes<E>& codes) {
  const StoredPlane &low = planes[0], &high = planes[E::kPlanes - 1];
  const bool low_only = E::kPlanes == 1 || (high.predictor == kFlat && high.base == 0 && !steps);
  const auto streams = [&](auto step) {
    return low_only && low.is_packed() && view.stride[kX] == E::kSize &&
           tile.columns >= kGroupSlots &&
           stream_plane(low.packed, tile, low.predictor, low.base, codes.plane[0].slots(),
                        GridSink<E, decltype(step)>{view, step});
  };
  if constexpr (std::is_same_v<E, F32> || std::is_same_v<E, F64>) {
    if (kind == kGridTile && streams(typename E::Real(plan.step))) return;
  } else if constexpr (std::is_same_v<E, I32>) {
    if (!steps && streams(NoStep{})) return;
  }
  for (u32 p = 0; p < (low_only ? 1 : E::kPlanes); ++p)
    planes[p].decode(tile, codes.plane[p].slots());
  if constexpr (!E::kIsPointwise) {
    if (steps) undo_steps(*steps, codes, tile.slots());
  }
  restore(plan, tile, view, kind, low_only, codes);
}

// Decodes a tile without its checksum. Returns false if it is malformed.
// For a stub, `all_codes` has its shared planes already.
template <bool kStub, class E>
bool decode_values(const Plan& plan, const Tile tile, const Window view, const u32* words,
                   u32 length, Slots<E>& slots, Codes<E>& all_codes) {
  Descriptor descriptor{words[0]};
  if (!descriptor.is_valid<E>(plan.step > 0, plan.stepping, kStub)) return false;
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
  u32 exact_words = descriptor.has_exact_section() ? words[1] : 0;
  const u32* exact = reader.take(exact_words);
  StoredPlane planes[E::kPlanes];
  for (u32 plane = 0; plane < E::kPlanes; ++plane) {
    if (!planes[plane].read(reader, tile, descriptor.predictor(plane))) return false;
  }
  if (!reader.finished()) return false;
  Steps<E> stored_steps;
  const Steps<E>* steps = descriptor.has_steps() ? &stored_steps : nullptr;
  if (steps && !stored_steps.take(descriptor, exact, exact_words)) return false;

  if (!descriptor.has_exact_section()) {
    decode_planes(plan, tile, view, descriptor.kind(), steps, planes, all_codes);
  } else if constexpr (E::kIsFloat) {
    Tile padded = tile;
    padded.columns = tile.row_slots();
    const View own = lay_over(padded, reinterpret_cast<const u32*>(slots.values), E::kSize);
    decode_planes(plan, padded, own, descriptor.kind(), steps, planes, all_codes);
    if (!apply_exact<E>(Reader(exact, exact_words), tile, descriptor, slots.values)) return false;
    write_tile(tile, view, slots.values);
  }
  return true;
}

// `stored` may be unaligned and may end the stream, so the tile is parsed from a copy in `words`.
template <class E>
u64 decode_tile(const Plan& plan, const Window window, const Pick& pick, const u8* stored,
                Slots<E>& slots, u32* words) {
  const Tile tile = locate_tile(plan, window, pick.number, &pick);
  const u64 number = pick.number;
  const u32 length = u32(pick.words);
  if (length < kMinTileWords || length > tile.raw_words(E::kSize) + 1) {
    return damage(kTileLayout, number);
  }
  std::memcpy(words, stored + 4 * pick.start, 4 * length);
  if (checksum(words, length - 1, tile_seed(number)) != words[length - 1]) {
    return damage(kTileChecksum, number);
  }
  const bool sound =
      decode_values<false>(plan, tile, window, words, length - 1, slots, slots.codes);
  return sound ? kIntact : damage(kTileLayout, number);
}

}  // namespace gpuzarr::GPUZARR_ISA
