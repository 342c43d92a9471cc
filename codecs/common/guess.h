// Stage "guess": a dense slot's prediction, its context, and the number that it is coded as.
// `U` is u32, or a vector of them. All arithmetic wraps.
#pragma once

#include "pack.h"

#ifdef __AVX2__
#include <immintrin.h>
#elif defined(GPUZARR_NEON)
#include <arm_neon.h>
#endif

namespace gpuzarr {

constexpr u32 kContexts = 80;
constexpr u32 kSymbols = 64;

// Contexts of this many lowest levels come in four kinds, by the prediction's fraction.
constexpr u32 kQuietLevels = 8;

template <class U>
GPUZARR_INLINE U shift_signed(U x, u32 count) {
  using Signed = decltype(x < U{});
  if constexpr (sizeof(U) == 4) return u32(i32(x) >> count);
  else return U(Signed(x) >> count);
}

// For numbers under 2^31, which a processor compares faster.
template <class U>
GPUZARR_INLINE auto is_below(U a, U b) {
  using Signed = decltype(a < b);
  if constexpr (sizeof(U) == 4) return a < b;
  else return Signed(a) < Signed(b);
}

template <class U>
GPUZARR_INLINE U absolute(U x) {
#ifdef __AVX2__
  if constexpr (sizeof(U) == sizeof(__m128i)) return U(_mm_abs_epi32(__m128i(x)));
  if constexpr (sizeof(U) == sizeof(__m256i)) return U(_mm256_abs_epi32(__m256i(x)));
#elif defined(GPUZARR_NEON)
  if constexpr (sizeof(U) == sizeof(int32x4_t)) return U(vabsq_s32(int32x4_t(x)));
#endif
#ifdef __AVX512F__
  if constexpr (sizeof(U) == sizeof(__m512i)) return U(_mm512_abs_epi32(__m512i(x)));
#endif
  return lesser(x, -x);
}

// The bits of the float32 that is nearest to a number under 2^31.
template <class U>
GPUZARR_INLINE U float_bits(U x) {
#ifndef __CUDACC__
  if constexpr (sizeof(U) != 4) {
    typedef float Floats __attribute__((vector_size(sizeof(U))));
    return bit_cast<U>(__builtin_convertvector(bit_cast<decltype(x < U{})>(x), Floats));
  } else
#endif
    return bit_cast<u32>(float(i32(x)));
}

// On a very smooth field the rounding is all that is left to code, and the fraction foretells it.
template <class U>
struct Guess {
  U value;
  U fraction;  // the prediction less `value`, times 2^32

  // `sum` is the prediction less `reference`, with `shift` fractional bits.
  GPUZARR_INLINE Guess(U reference, U sum, u32 shift)
      : value(reference + shift_signed(sum + (1u << shift >> 1), shift)),
        fraction(sum << (32 - shift)) {}
  Guess() = default;

  // Negative on the side where the prediction was.
  GPUZARR_INLINE U residual(U code) const { return oriented(value - code); }
  GPUZARR_INLINE U code(U residual) const { return value - oriented(residual); }

  // Of the prediction itself, in eighths.
  GPUZARR_INLINE U error(U residual) const {
    return lesser(absolute((residual << 3) + eighths()), U{} + (1u << 26));
  }

  // Two levels to an octave. `activity` is about eight errors' worth.
  GPUZARR_INLINE U context(U activity) const {
    const U level = (float_bits(activity + 8) >> 22) - 2 * (127 + 3);
    return lesser((level << 2) + eighths(), level + 3 * kQuietLevels);
  }

 private:
  GPUZARR_INLINE U below() const { return shift_signed(fraction, 31); }
  GPUZARR_INLINE U oriented(U x) const { return (x ^ below()) - below(); }
  GPUZARR_INLINE U eighths() const { return (fraction ^ below()) >> 29; }
};

// Each slot leaves a trail: a fading sum of its own error and those to its left. The first row has
// nothing else to go by, so there it fades more slowly.
GPUZARR_INLINE u32 fading(bool first_row) { return first_row ? 2 : 1; }

template <class U>
GPUZARR_INLINE U trail_of(U left, U error, U fading) {
  return error + (left - (left >> fading));
}

// From the trails of three neighbours.
template <class U>
GPUZARR_INLINE U activity(U left, U above_right, U behind) {
  return left + left + (above_right + behind);
}

// A number under 4 is its own symbol. Others have one for their length and second bit, and their
// remaining bits follow as they are.
template <class U>
GPUZARR_INLINE U symbol_of(U number) {
  const U top = (number & ~(number >> 2)) >> 1;  // with no third bit, it cannot round up
  return (number >> 2) == 0 ? number : (float_bits(top) >> 22) - 2 * (127 - 1);
}

GPUZARR_INLINE u32 plain_bits_of(u32 symbol) { return greater(symbol / 2, 1u) - 1; }
GPUZARR_INLINE u32 leading_bits_of(u32 symbol) { return symbol - 2 * plain_bits_of(symbol); }

}  // namespace gpuzarr
