// One tile, from the array to its draft. The checksum is added when drafts are gathered.
#pragma once

#include "exact.cuh"
#include "pack.cuh"
#include "predict.cuh"

namespace gpuzarr {

// Writes one plane, whose codes it uses up, and returns the predictor.
GPUZARR_INLINE u32 encode_plane(TileBlock& block, const TileLayout& tile, Plane& plane,
                                Writer& writer) {
  OwnSlots own;
  own.load(plane);
  const u32 first = plane.slot(0);
  i32 least = i32(first);
  u32 differs = 0;
  GPUZARR_UNROLL
  for (u32 i = 0; i < kOwnSlots; ++i) {
    least = lesser(least, i32(own.at[i]));
    differs |= own.at[i] ^ first;
  }
  u32 predictor = kFlat;
  if (__syncthreads_or(differs != 0)) {
    least = block.reduce<Min>(least);
    predictor = choose_predictor(block, tile, plane, first, u32(least));
  }
  const u32 base = predictor == kNoPredictor ? u32(least) : first;
  u32* out = writer.take(1);
  if (out && threadIdx.x == 0) *out = base;
  if (predictor == kFlat) return predictor;

  predict(block, tile, plane, own, predictor, base);
  if (predictor != kNoPredictor) {
    GPUZARR_UNROLL
    for (u32 i = 0; i < kOwnSlots; ++i) own.at[i] = zigzag(own.at[i]);
  }
  pack(block, tile, own, plane.words, writer);
  return predictor;
}

template <class E>
GPUZARR_INLINE void write_raw(const Plan& plan, TileLayout tile, const View& view, Slots<E>& slots,
                              u32* words) {
  __syncthreads();
  if (threadIdx.x == 0) words[tile.raw_words(E::kSize) - 1] = 0;
  Runs<E>::template stage<false>(tile, view, slots, [&](typename E::Bits value) {
    if constexpr (E::kIsFloat) {
      const auto verdict = judge(plan, Grid<E>(plan), value);
      if (verdict.standing == kServed) value = verdict.nearest;
    }
    return Slots<E>::from_bits(value);
  });
  __syncthreads();
  const View body = lay_over(tile, words + 1, E::kSize);
  Runs<E>::write_bits(tile, body, slots);
}

// Fills the planes, and writes the exact section. Returns this thread's masked slots.
template <class E>
GPUZARR_INLINE u32 quantise_tile(const Plan& plan, TileBlock& block, const TileLayout& tile,
                                 const View& view, Slots<E>& slots, Writer& writer,
                                 Descriptor& descriptor) {
  descriptor = {E::kIsFloat ? kGridTile : kBitsTile};
  if constexpr (!E::kIsFloat) {
    Runs<E>::stage(tile, view, slots, [](typename E::Bits value) { return split(E::rank(value)); });
    __syncthreads();
  } else if (!glance(plan, tile, view, slots)) {
    return write_exact(plan, block, tile, view, slots, writer, descriptor);
  }
  return 0;
}

// Returns the tile's length in words, counting the checksum that is still to come. For a dense
// span, all threads call `share(tile, descriptor, masked slots)` while the planes hold the codes.
template <class E, class Share = Unshared>
GPUZARR_INLINE u32 encode_tile(const Plan& plan, TileBlock& block, const View& view, u32 number,
                               Slots<E>& slots, u32* words, Share share = {}) {
  const TileLayout tile(locate_tile(plan, view, number));
  Writer writer(words, tile.raw_words(E::kSize));
  writer.take(1);
  Descriptor descriptor{};
  const u32 masked = quantise_tile(plan, block, tile, view, slots, writer, descriptor);
  if constexpr (kIsShared<Share>) share(tile, descriptor, masked);
#pragma unroll 1
  for (u32 plane = 0; plane < E::kPlanes; ++plane) {
    descriptor.set_predictor(plane, encode_plane(block, tile, slots.plane[plane], writer));
  }
  if (writer.overflowed()) {
    descriptor = {kRawTile};
    write_raw(plan, tile, view, slots, words);
  }
  if (threadIdx.x == 0) words[0] = descriptor.word;
  return lesser(writer.length(), tile.raw_words(E::kSize)) + 1;
}

}  // namespace gpuzarr
