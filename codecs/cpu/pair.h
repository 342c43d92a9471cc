// A vector made of two narrower ones, for processors whose registers hold only four words. It has
// the operators of the compilers' own vectors, except ?: and assignment to a lane. GCC would keep
// one of its own wide vectors in memory there, and compare it a lane at a time.
#pragma once

#include <type_traits>
#include <utility>

#include "../common/guess.h"

namespace gpuzarr::GPUZARR_ISA {

template <class Half>
struct Pair {
  using Lane = std::decay_t<decltype(Half{}[0])>;
  using Mask = Pair<decltype(Half{} < Half{})>;
  static constexpr u32 kHalfLanes = sizeof(Half) / sizeof(Lane);

  Half low, high;

  Pair() = default;
  GPUZARR_INLINE Pair(Half low, Half high) : low(low), high(high) {}
  GPUZARR_INLINE Pair(Lane a, Lane b, Lane c, Lane d, Lane e, Lane f, Lane g, Lane h)
      : low{a, b, c, d}, high{e, f, g, h} {}

  // The same bits as another type, as a cast between the compilers' vectors gives.
  template <class Other>
  GPUZARR_INLINE explicit Pair(Pair<Other> other) : low(Half(other.low)), high(Half(other.high)) {}

  GPUZARR_INLINE Lane operator[](u32 lane) const {
    return lane < kHalfLanes ? low[lane] : high[lane - kHalfLanes];
  }
  GPUZARR_INLINE Pair operator-() const { return {-low, -high}; }
  GPUZARR_INLINE Pair operator~() const { return {~low, ~high}; }

#define GPUZARR_OPERATOR(Result, OP)                                                             \
  friend GPUZARR_INLINE Result operator OP(Pair a, Pair b) {                                     \
    return {a.low OP b.low, a.high OP b.high};                                                   \
  }                                                                                              \
  friend GPUZARR_INLINE Result operator OP(Pair a, Lane b) { return {a.low OP b, a.high OP b}; } \
  friend GPUZARR_INLINE Result operator OP(Lane a, Pair b) { return {a OP b.low, a OP b.high}; }
#define GPUZARR_ARITHMETIC(OP)                                                 \
  GPUZARR_OPERATOR(Pair, OP)                                                   \
  GPUZARR_INLINE Pair& operator OP## = (Pair b) { return *this = *this OP b; } \
  GPUZARR_INLINE Pair& operator OP## = (Lane b) { return *this = *this OP b; }
#define GPUZARR_BY_HALVES(function) \
  friend GPUZARR_INLINE Pair function(Pair v) { return {function(v.low), function(v.high)}; }

  GPUZARR_ARITHMETIC(+)
  GPUZARR_ARITHMETIC(-)
  GPUZARR_ARITHMETIC(*)
  GPUZARR_ARITHMETIC(/)
  GPUZARR_ARITHMETIC(%)
  GPUZARR_ARITHMETIC(&)
  GPUZARR_ARITHMETIC(|)
  GPUZARR_ARITHMETIC(^)
  GPUZARR_ARITHMETIC(<<)
  GPUZARR_ARITHMETIC(>>)
  GPUZARR_OPERATOR(Mask, ==)
  GPUZARR_OPERATOR(Mask, !=)
  GPUZARR_OPERATOR(Mask, <)
  GPUZARR_OPERATOR(Mask, <=)
  GPUZARR_OPERATOR(Mask, >)
  GPUZARR_OPERATOR(Mask, >=)

  // The functions of codecs/common that need a vector of the compiler's own.
  GPUZARR_BY_HALVES(absolute)
  GPUZARR_BY_HALVES(float_bits)
  GPUZARR_BY_HALVES(symbol_of)
  friend GPUZARR_INLINE Pair lesser(Pair a, Pair b) {
    return {lesser(a.low, b.low), lesser(a.high, b.high)};
  }
  friend GPUZARR_INLINE Pair greater(Pair a, Pair b) {
    return {greater(a.low, b.low), greater(a.high, b.high)};
  }

#undef GPUZARR_OPERATOR
#undef GPUZARR_ARITHMETIC
#undef GPUZARR_BY_HALVES
};

template <class T>
constexpr bool kIsPair = false;
template <class Half>
constexpr bool kIsPair<Pair<Half>> = true;

}  // namespace gpuzarr::GPUZARR_ISA
