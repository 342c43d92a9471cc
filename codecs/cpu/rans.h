// Stage "rans": the operations on a vector of states that a compiler cannot vectorise by itself.
#pragma once

#include "../common/rans.h"
#include "lanes.h"
#include "plane.h"

namespace gpuzarr::GPUZARR_ISA {

// A vector may touch this many halves, before the last that it wrote or after the last that it
// read.
constexpr u32 kHalvesOverrun = 16;

#ifdef GPUZARR_SIMD

// For each set of lanes, the byte shuffles between them and consecutive halves.
struct HalfShuffles {
  alignas(16) u8 to_lanes[256][16], to_end[256][16];
  u8 bytes[256];  // of the halves

  constexpr HalfShuffles() : to_lanes(), to_end(), bytes() {
    for (u32 marks = 0; marks < 256; ++marks) {
      const u32 count = __builtin_popcount(marks);
      bytes[marks] = u8(2 * count);
      for (u32 byte = 0, taken = 0; byte < 16; ++byte) {
        to_lanes[marks][byte] = 0x80;
        if (!(marks >> byte / 2 & 1)) continue;
        to_end[marks][16 - 2 * count + taken] = u8(byte);
        to_lanes[marks][byte] = u8(taken++);
      }
    }
  }
};
inline constexpr HalfShuffles kHalfShuffles;

GPUZARR_INLINE size_t bytes_of_halves(u32 marks) {
#ifdef __AVX2__
  return 2 * count_bits(marks);
#else
  return kHalfShuffles.bytes[marks];  // aarch64 counts bits only in vector registers
#endif
}

// Gives the next halves to the lanes of `mask`, in order.
template <class V>
GPUZARR_INLINE V take_halves(V mask, const u8*& next) {
  const u32 marks = marks_of(mask);
  const Lanes halves =
      widen_shorts(shuffle_bytes(load<Quad>(next), load<Quad>(kHalfShuffles.to_lanes[marks])));
  next += bytes_of_halves(marks);
  if constexpr (sizeof(V) == sizeof(Quad)) return low_half(halves);
  else return halves;
}

// Writes the low halves of the lanes of `mask`, in order, so that they end at `start`.
template <class V>
GPUZARR_INLINE void put_halves(V words, V mask, u8*& start) {
  const u32 marks = marks_of(mask);
  Quad halves;
  if constexpr (sizeof(V) == sizeof(Quad)) halves = low_shorts(join_halves(words, words));
  else halves = low_shorts(words);
  store(start - 16, shuffle_bytes(halves, load<Quad>(kHalfShuffles.to_end[marks])));
  start -= bytes_of_halves(marks);
}

#else

template <class V>
GPUZARR_INLINE V take_halves(V mask, const u8*& next) {
  return from_each_lane<V>([&](u32 lane) GPUZARR_LAMBDA {
    const u32 half = load<u16>(next);
    next += 2 & mask[lane];
    return half;
  });
}

template <class V>
GPUZARR_INLINE void put_halves(V words, V mask, u8*& start) {
  GPUZARR_UNROLL
  for (u32 i = kLanesOf<V>; i-- > 0;) store(start - 2, u16(words[i])), start -= 2 & mask[i];
}

#endif

// The lanes whose states have run low take the next halves.
template <class V>
GPUZARR_INLINE void refill(V& state, const u8*& next) {
  const auto is_low = (state >> 16) == 0;
  state = select(is_low, state << 16 | take_halves(V(is_low), next), state);
}

// The lanes that are full give up their low halves, which are written down from `start`.
template <class V, class Mask>
GPUZARR_INLINE void spill(V& state, Mask is_full, u8*& start) {
  put_halves(state, V(is_full), start);
  state = select(is_full, state >> 16, state);
}

#ifdef __AVX512F__

GPUZARR_INLINE void refill(Sixteen& state, const u8*& next) {
  const __m512i words = __m512i(state);
  const __mmask16 is_low = _mm512_cmplt_epu32_mask(words, _mm512_set1_epi32(kLowState));
  const __m512i halves =
      _mm512_maskz_expand_epi32(is_low, _mm512_cvtepu16_epi32(load<__m256i>(next)));
  state = Sixteen(_mm512_mask_or_epi32(words, is_low, __m512i(state << 16), halves));
  next += 2 * count_bits(is_low);
}

template <class Mask>
GPUZARR_INLINE void spill(Sixteen& state, Mask is_full, u8*& start) {
  const __m512i words = __m512i(state);
  const __mmask16 full = _mm512_movepi32_mask(__m512i(is_full));
  const u32 count = count_bits(full);
  // Merging into `words` spares AMD's cores a false dependency.
  const __m256i halves = _mm512_cvtepi32_epi16(_mm512_mask_compress_epi32(words, full, words));
  _mm256_mask_storeu_epi16(start -= 2 * count, __mmask16((1u << count) - 1), halves);
  state = Sixteen(_mm512_mask_srli_epi32(words, full, words, 16));
}

#endif

// Loads the word `at(lane)` into each lane. Plain loads beat the gather instruction on AMD's cores,
// and on Intel's since their mitigations.
template <class V, class At>
GPUZARR_INLINE V gather(At at) {
#ifdef __AVX2__
  const auto pair = [&](u32 i) GPUZARR_LAMBDA {
    return _mm256_blend_epi32(_mm256_set1_epi32(at(i)), _mm256_set1_epi32(at(i + 1)), 0xAA);
  };
  const auto four = [&](u32 i)
                        GPUZARR_LAMBDA { return _mm256_blend_epi32(pair(i), pair(i + 2), 0xCC); };
  const auto eight = [&](u32 i) GPUZARR_LAMBDA {
    return Lanes(_mm256_blend_epi32(four(i), four(i + 4), 0xF0));
  };
  if constexpr (kLanesOf<V> == 4) return low_half(Lanes(four(0)));
  else if constexpr (kLanesOf<V> == 8) return eight(0);
  else return join_halves(eight(0), eight(8));
#else
  return from_each_lane<V>(at);
#endif
}

// The quotient is under 2^22, so a float's estimate of it is off by 1 at most.
template <class V>
GPUZARR_INLINE V divide(V number, V divisor) {
  using Floats = std::conditional_t<kIsPair<V>, FloatLanes, Native<float, sizeof(V)>>;
  using Signed = decltype(number < divisor);
  const Floats inverse = 2.0f / Floats(float_bits(divisor));
  const V estimate = V(convert_lanes<Signed>(Floats(float_bits(number >> 1)) * inverse));
  const Signed rest = Signed(number - estimate * divisor);
  return estimate + V(rest >> 31) - V(rest > Signed(divisor - 1));
}

// Calls `work` with a plane's number of vectors as a constant. Only Lanes serve every count of
// tiles: a Quad takes up to 4, and vectors of 16 lanes take over 16.
template <class V, class Work>
GPUZARR_INLINE auto with_vectors(u32 vectors, Work work) {
  if constexpr (kLanesOf<V> == 4) {
    return work(std::integral_constant<u32, 1>());
  } else {
    if constexpr (kLanesOf<V> == 8) {
      if (vectors == 1) return work(std::integral_constant<u32, 1>());
      if (vectors == 2) return work(std::integral_constant<u32, 2>());
      if (vectors == 3) return work(std::integral_constant<u32, 3>());
    }
    return work(std::integral_constant<u32, kSpanTiles / kLanesOf<V>>());
  }
}

}  // namespace gpuzarr::GPUZARR_ISA
