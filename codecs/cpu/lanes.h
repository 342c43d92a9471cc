// One group as a vector, and the few operations that a compiler cannot vectorise by itself.
// The stages are otherwise flat loops over a tile, compiled once for each instruction set.
#pragma once

#include <cstring>

#include "../common/pack.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "gpuzarr needs a little-endian processor");

namespace gpuzarr::GPUZARR_ISA {

using Lanes = u32 __attribute__((vector_size(4 * kGroupSlots)));
using ShortLanes = i16 __attribute__((vector_size(2 * kGroupSlots)));

template <class T>
GPUZARR_INLINE T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
GPUZARR_INLINE void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// All ones in the lanes from `first` on, for first <= 2.
GPUZARR_INLINE Lanes lanes_from(u32 first) {
  static constexpr u32 kRamp[] = {0, 0, ~0u, ~0u, ~0u, ~0u, ~0u, ~0u, ~0u, ~0u};
  return load<Lanes>(kRamp + 2 - first);
}

GPUZARR_INLINE u32 lane_sum(Lanes v) {
  return v[0] + v[1] + v[2] + v[3] + v[4] + v[5] + v[6] + v[7];
}

#ifdef __AVX2__

// Running sums along a row, a group at a time.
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

// Each lane fits a signed half.
GPUZARR_INLINE ShortLanes narrow(Lanes v) {
  const __m256i both = __m256i(v);
  return ShortLanes(
      _mm_packs_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
}

// Bit `bit` of each of 32 bytes.
GPUZARR_INLINE u32 gather_bits(const u8* bytes, u32 bit) {
  return _mm256_movemask_epi8(__m256i(load<Lanes>(bytes) << (7 - bit)));
}

#else

class RunningSum {
 public:
  GPUZARR_INLINE Lanes operator()(Lanes v) {
    GPUZARR_UNROLL
    for (u32 lane = 0; lane < kGroupSlots; ++lane) v[lane] = carry_ += v[lane];
    return v;
  }

 private:
  u32 carry_ = 0;
};

GPUZARR_INLINE void transpose(Lanes (&square)[kGroupSlots]) {
  for (u32 i = 0; i < kGroupSlots; ++i) {
    for (u32 k = 0; k < i; ++k) {
      const u32 held = square[i][k];
      square[i][k] = square[k][i], square[k][i] = held;
    }
  }
}

GPUZARR_INLINE ShortLanes narrow(Lanes v) { return __builtin_convertvector(v, ShortLanes); }

GPUZARR_INLINE u32 gather_bits(const u8* bytes, u32 bit) {
  u32 word = 0;
  for (u32 i = 0; i < 8; ++i) word |= gather_nibble(load<u32>(bytes + 4 * i) >> bit) << 4 * i;
  return word;
}

#endif

}  // namespace gpuzarr::GPUZARR_ISA
