// One tile, from the array to its draft. The checksum is added when drafts are gathered.
#pragma once

#include "pack.cuh"
#include "predict.cuh"
#include "steps.cuh"

namespace gpuzarr {

GPUZARR_INLINE Extremes find_extremes(TileBlock& block, Plane& plane) {
  OwnSlots own;
  own.load(plane);
  Extremes found{i32(own.at[0]), i32(own.at[0])};
  GPUZARR_UNROLL
  for (const u32 code : own.at) {
    found = {lesser(found.least, i32(code)), greater(found.most, i32(code))};
  }
  return found.of_block(block);
}

// Writes one plane, whose words it uses up, and returns the predictor. Each word is a code plus
// `bias`.
GPUZARR_INLINE u32 encode_plane(TileBlock& block, const TileLayout& tile, Plane& plane,
                                Extremes extremes, u32 bias, Writer& writer) {
  const u32 first = plane.slot(0), least = extremes.least, range = u32(extremes.most) - least;
  const auto choose = [&] { return choose_predictor(tile, plane, first, least); };
  const u32 predictor = range ? block.from_one_warp(choose) : kFlat;
  const u32 base = (predictor == kNoPredictor ? least : first) - bias;
  if (writer.reserve(1) && threadIdx.x == 0) *writer.last(1) = base;
  if (predictor == kFlat) return predictor;

  OwnSlots own;
  own.load(plane);
  if (predictor == kNoPredictor) {
    own.add(-least);
  } else {
    predict(block, tile, plane, own, predictor, first);
    // No residual is over 8 times the range. If it can be doubled, its zigzag is a shorter sum.
    if (range < 1 << 27) {
      const u32 minus_two = opaque(0u - 2);
      GPUZARR_UNROLL
      for (u32& r : own.at) r = __viaddmax_s32(r, r, r * minus_two - 1);
    } else {
      GPUZARR_UNROLL
      for (u32& r : own.at) r = zigzag(r);
    }
  }
  pack(block, tile, own, plane, writer);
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

// What the planes hold once a tile is quantised.
struct Codes {
  u32 masked = 0;  // this thread's masked slots
  u32 bias = 0;    // which has been added to each code
  bool has_extremes = false;
  Extremes extremes{};
};

// Fills the planes, and writes the exact section. With kMayBias, the codes may have a bias.
template <bool kMayBias, class E>
GPUZARR_INLINE Codes quantise_tile(const Plan& plan, TileBlock& block, const TileLayout& tile,
                                   const View& view, Slots<E>& slots, Writer& writer,
                                   Descriptor& descriptor) {
  descriptor = {E::kIsFloat ? kGridTile : kBitsTile};
  u32 masked = 0;
  if constexpr (!E::kIsFloat) {
    Runs<E>::stage(tile, view, slots, [](typename E::Bits value) { return split(E::rank(value)); });
    __syncthreads();
  } else {
    if constexpr (E::kSize == 4 && !E::kIsPointwise) {
      constexpr u32 kBias = kMayBias ? kRounderBits : 0;
      Extremes extremes;
      if (glance_at_extremes<kBias>(plan, block, tile, view, slots, extremes)) {
        return {0, kBias, true, extremes};
      }
    } else if (glance(plan, tile, view, slots)) {
      return {};
    }
    masked = write_exact(plan, block, tile, view, slots, writer, descriptor);
  }
  if constexpr (!E::kIsPointwise) {
    if (plan.stepping) take_steps(plan, block, tile, slots, writer, descriptor, masked);
  }
  return {masked};
}

// Returns the tile's length in words, counting the checksum that is still to come. If the tile
// has steps, it sets `has_steps`. For a dense span, all threads call `share(tile, descriptor,
// masked slots)` while the planes hold the codes.
template <class E, class Share = Unshared>
GPUZARR_INLINE u32 encode_tile(const Plan& plan, TileBlock& block, const View& view, u32 number,
                               Slots<E>& slots, u32* words, u32* has_steps, Share share = {}) {
  const TileLayout tile =
      block.from_one_warp([&] { return TileLayout(locate_tile(plan, view, number)); });
  Writer writer(words, tile.raw_words(E::kSize));
  writer.take(1);
  Descriptor descriptor{};
  const Codes codes =
      quantise_tile<!kIsShared<Share>>(plan, block, tile, view, slots, writer, descriptor);
  if constexpr (kIsShared<Share>) share(tile, descriptor, codes.masked);
#pragma unroll 1
  for (u32 p = 0; p < E::kPlanes; ++p) {
    Plane& plane = slots.plane[p];
    const Extremes extremes = codes.has_extremes ? codes.extremes : find_extremes(block, plane);
    descriptor.set_predictor(p, encode_plane(block, tile, plane, extremes, codes.bias, writer));
  }
  if (writer.overflowed()) {
    descriptor = {kRawTile};
    write_raw(plan, tile, view, slots, words);
  }
  if (threadIdx.x == 0) {
    words[0] = descriptor.word;
    if (descriptor.has_steps()) atomicOr(has_steps, 1u);
  }
  return lesser(writer.length(), tile.raw_words(E::kSize)) + 1;
}

}  // namespace gpuzarr
