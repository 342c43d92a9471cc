// One tile, from its words to the array. The words stay in global memory: the checksum's pass
// brings them into the L1 cache, which leaves shared memory for more resident blocks.
#pragma once

#include "pack.cuh"
#include "predict.cuh"
#include "steps.cuh"

namespace gpuzarr {

GPUZARR_INLINE void fill_plane(Plane& plane, u32 code) {
  OwnSlots own{};
  own.add(code);
  own.store(plane);
}

// Leaves the codes in the plane.
GPUZARR_INLINE bool decode_plane(TileBlock& block, const TileLayout& tile, Cursor& cursor,
                                 u32 predictor, u32 base, Plane& plane) {
  if (predictor == kFlat) {
    fill_plane(plane, base);
    return true;
  }
  OwnSlots own;
  if (!unpack(block, tile, cursor, own, predictor != kNoPredictor)) return false;
  if (predictor == kNoPredictor) own.add(base), own.store(plane);
  else unpredict(block, tile, plane, own, predictor, base);
  return true;
}

template <class E>
GPUZARR_INLINE void decode_raw(const TileLayout& tile, const View& view, const u32* words,
                               Slots<E>& slots) {
  TileLayout stored = tile;
  const View body = lay_over(stored, words + 1, E::kSize);
  Runs<E>::template stage<false>(stored, body, slots,
                                 [](typename E::Bits value) { return Slots<E>::from_bits(value); });
  __syncthreads();
  Runs<E>::write_bits(tile, view, slots);
}

// Decodes the content of a tile of planes. Returns false, to every thread, if it is
// malformed.
template <class E, class Fetch>
GPUZARR_INLINE bool decode_planes(const Plan& plan, TileBlock& block, const TileLayout& tile,
                                  const View& view, Descriptor descriptor, Cursor cursor,
                                  Slots<E>& slots, Fetch fetch) {
  u32 exact_words = 0;
  if (descriptor.has_exact_section()) {
    if (!cursor.has(1)) return false;
    exact_words = __ldg(cursor.take(1));
    if (!cursor.has(exact_words)) return false;
  }
  const u32* exact = cursor.take(exact_words);
#pragma unroll 1
  for (u32 plane = 0; plane < E::kPlanes; ++plane) {
    if (!cursor.has(1)) return false;
    const u32 stored = __ldg(cursor.take(1));
    const u32 predictor = descriptor.predictor(plane);
    if constexpr (kIsShared<Fetch>) {
      if (predictor == kShared) fetch(plane, stored);
      else fill_plane(slots.plane[plane], stored);
    } else if (!decode_plane(block, tile, cursor, predictor, stored, slots.plane[plane])) {
      return false;
    }
  }
  if (cursor.has(1)) return false;
  __syncthreads();

  if (!E::kIsPointwise && descriptor.has_steps()) {
    Steps<E> steps;
    if (!steps.take(descriptor, exact, exact_words)) return false;
    change_codes(slots, [&](typename E::UnsignedCode code) { return steps.rank(code); });
    __syncthreads();
  }
  const auto from_rank = [](Halves code) { return E::from_rank(join<E>(code)); };
  if constexpr (E::kIsFloat) {
    const auto step = step_of<E>(plan);
    const auto from_grid = [=](Halves code) { return grid_value<E>(code, step); };
    const bool on_grid = descriptor.kind() == kGridTile;
    if (descriptor.has_exact_section()) {
      slots.template for_each_own<true>([&](u32, Halves& own) {
        own = slots.from_bits(on_grid ? from_grid(own) : from_rank(own));
      });
      if (!apply_exact(block, tile, Reader(exact, exact_words), descriptor, slots)) return false;
      __syncthreads();
      Runs<E>::write_bits(tile, view, slots);
      return true;
    }
    if (on_grid) {
      Runs<E>::write(tile, view, slots, from_grid);
      return true;
    }
  }
  Runs<E>::write(tile, view, slots, from_rank);
  return true;
}

// The same for any tile. For a stub, `fetch(plane, gap)` fills in a shared plane.
template <class E, class Fetch = Unshared>
GPUZARR_INLINE bool decode_values(const Plan& plan, TileBlock& block, const TileLayout& tile,
                                  const View& view, const u32* words, u32 length, Slots<E>& slots,
                                  Fetch fetch = {}) {
  const Descriptor descriptor{__ldg(words)};
  if (length == 0 || !descriptor.is_valid<E>(plan.step > 0, plan.stepping, kIsShared<Fetch>))
    return false;
  if (descriptor.kind() != kRawTile) {
    const Cursor content(words + 1, length - 1);
    return decode_planes(plan, block, tile, view, descriptor, content, slots, fetch);
  }
  if (length != tile.raw_words(E::kSize)) return false;
  decode_raw(tile, view, words, slots);
  return true;
}

template <class E>
GPUZARR_INLINE u64 decode_tile(const Plan& plan, TileBlock& block, const TileLayout& tile,
                               const View& view, u32 number, const u32* words, u32 length,
                               Slots<E>& slots) {
  if (length < kMinTileWords || length > tile.raw_words(E::kSize) + 1) {
    return damage(kTileLayout, number);
  }
  u32 sum = 0;
#pragma unroll 2
  for (u32 i = threadIdx.x; i < length - 1; i += kTileThreads) {
    sum += checksum_term(__ldg(words + i), i, tile_seed(number));
  }
  if (block.reduce<Sum>(sum) != __ldg(words + length - 1)) return damage(kTileChecksum, number);

  const bool sound = decode_values(plan, block, tile, view, words, length - 1, slots);
  return sound ? kIntact : damage(kTileLayout, number);
}

}  // namespace gpuzarr
