// The operations that lanes.h lists, for AVX2.
#pragma once

#include <immintrin.h>

#include "vectors.h"

namespace gpuzarr::GPUZARR_ISA {

GPUZARR_INLINE Lanes join_halves(Quad low, Quad high) {
  return Lanes(_mm256_set_m128i(__m128i(high), __m128i(low)));
}
GPUZARR_INLINE Quad low_half(Lanes v) { return Quad(_mm256_castsi256_si128(__m256i(v))); }
GPUZARR_INLINE Quad high_half(Lanes v) { return Quad(_mm256_extracti128_si256(__m256i(v), 1)); }

GPUZARR_INLINE u32 marks_of(Quad mask) { return _mm_movemask_ps(__m128(mask)); }
GPUZARR_INLINE u32 marks_of(Lanes mask) { return _mm256_movemask_ps(__m256(mask)); }

GPUZARR_INLINE bool any_set(Quad v) { return !_mm_testz_si128(__m128i(v), __m128i(v)); }
GPUZARR_INLINE bool any_set(Lanes v) { return !_mm256_testz_si256(__m256i(v), __m256i(v)); }

GPUZARR_INLINE Lanes permute(Lanes v, Lanes sources) {
  return Lanes(_mm256_permutevar8x32_epi32(__m256i(v), __m256i(sources)));
}

GPUZARR_INLINE Lanes load_bytes(const u8* bytes) {
  return Lanes(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<i64>(bytes))));
}

GPUZARR_INLINE Lanes one_back(Lanes before, Lanes v) {
  const __m256i middle = _mm256_permute2x128_si256(__m256i(before), __m256i(v), 0x21);
  return Lanes(_mm256_alignr_epi8(__m256i(v), middle, 12));
}

GPUZARR_INLINE Lanes load_thirds(const u8* first) {
  const __m256i early = _mm256_blend_epi32(load<__m256i>(first), load<__m256i>(first + 28), 0x24);
  const __m256i all = _mm256_blend_epi32(early, load<__m256i>(first + 56), 0x92);
  return permute(Lanes(all), Lanes{0, 3, 6, 2, 5, 1, 4, 7});
}

class RunningSum {
 public:
  GPUZARR_INLINE Lanes operator()(Lanes v) {
    v += Lanes(_mm256_slli_epi64(__m256i(v), 32));
    v += Lanes(_mm256_shuffle_epi8(__m256i(v), _mm256_set_epi32(0x07060504, 0x07060504, -1, -1,
                                                                0x07060504, 0x07060504, -1, -1)));
    const __m256i halves = _mm256_shuffle_epi32(__m256i(v), 0xFF);
    const __m256i swapped = _mm256_permute2x128_si256(halves, halves, 1);
    v += Lanes(_mm256_blend_epi32(_mm256_setzero_si256(), swapped, 0xF0)) + carry_;
    carry_ += Lanes(halves) + Lanes(swapped);
    return v;
  }

 private:
  Lanes carry_{};
};

GPUZARR_INLINE void transpose(Lanes (&square)[kGroupSlots]) {
  __m256i pairs[8], quads[8];
  GPUZARR_UNROLL
  for (u32 i = 0; i < 8; i += 2) {
    pairs[i] = _mm256_unpacklo_epi32(__m256i(square[i]), __m256i(square[i + 1]));
    pairs[i + 1] = _mm256_unpackhi_epi32(__m256i(square[i]), __m256i(square[i + 1]));
  }
  GPUZARR_UNROLL
  for (u32 i = 0; i < 4; ++i) {
    const u32 from = i / 2 * 4 + i % 2;
    quads[2 * i] = _mm256_unpacklo_epi64(pairs[from], pairs[from + 2]);
    quads[2 * i + 1] = _mm256_unpackhi_epi64(pairs[from], pairs[from + 2]);
  }
  GPUZARR_UNROLL
  for (u32 i = 0; i < 4; ++i) {
    square[i] = Lanes(_mm256_permute2x128_si256(quads[i], quads[i + 4], 0x20));
    square[i + 4] = Lanes(_mm256_permute2x128_si256(quads[i], quads[i + 4], 0x31));
  }
}

GPUZARR_INLINE ShortLanes narrow(Lanes v) {
  const __m256i both = __m256i(v);
  return ShortLanes(
      _mm_packs_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
}

GPUZARR_INLINE std::pair<u32, u32> byte_range(const u8* bytes) {
  const auto least = [](__m128i a, __m128i b) GPUZARR_LAMBDA {
    const __m128i both = _mm_min_epu8(a, b);
    return u8(_mm_cvtsi128_si32(_mm_minpos_epu16(_mm_min_epu8(both, _mm_srli_epi16(both, 8)))));
  };
  const __m128i front = load<__m128i>(bytes), back = load<__m128i>(bytes + 16);
  return {least(front, back), u8(~least(~front, ~back))};
}

GPUZARR_INLINE u32 gather_bits(const u8* bytes, u32 bit) {
  return _mm256_movemask_epi8(__m256i(load<Lanes>(bytes) << (7 - bit)));
}

GPUZARR_INLINE Lanes load_twice(const u8* bytes) {
  return Lanes(_mm256_broadcastsi128_si256(load<__m128i>(bytes)));
}

GPUZARR_INLINE Quad shuffle_bytes(Quad v, Quad sources) {
  return Quad(_mm_shuffle_epi8(__m128i(v), __m128i(sources)));
}
GPUZARR_INLINE Lanes shuffle_bytes(Lanes v, Lanes sources) {
  return Lanes(_mm256_shuffle_epi8(__m256i(v), __m256i(sources)));
}

GPUZARR_INLINE Quad low_shorts(Lanes v) {
  const Lanes low = v & 0xFFFF;
  return Quad(_mm_packus_epi32(__m128i(low_half(low)), __m128i(high_half(low))));
}
GPUZARR_INLINE Lanes widen_shorts(Quad v) { return Lanes(_mm256_cvtepu16_epi32(__m128i(v))); }

GPUZARR_INLINE SignedLanes nearest_integers(FloatLanes v) {
  return SignedLanes(_mm256_cvtps_epi32(v));
}
GPUZARR_INLINE Quad nearest_integers(DoubleQuad v) { return Quad(_mm256_cvtpd_epi32(v)); }
GPUZARR_INLINE DoubleQuad to_doubles(Quad v) { return _mm256_cvtepi32_pd(__m128i(v)); }

#ifdef __AVX512F__

// Two groups, for dense planes.
using Sixteen = Native<u32, 64>;

GPUZARR_INLINE Sixteen join_halves(Lanes low, Lanes high) {
  return Sixteen(_mm512_inserti32x8(_mm512_castsi256_si512(__m256i(low)), __m256i(high), 1));
}
GPUZARR_INLINE bool any_set(Sixteen v) { return _mm512_test_epi32_mask(__m512i(v), __m512i(v)); }

#endif

}  // namespace gpuzarr::GPUZARR_ISA
