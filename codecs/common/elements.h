// The element types. `Bits` is a value as stored in an array; a `Code` is the signed integer that
// stands for it in a tile.
#pragma once

#include "scalars.h"

namespace gpuzarr {

template <u32 kSize>
struct CodeOf {
  using Signed = i32;
  using Unsigned = u32;
};
template <>
struct CodeOf<8> {
  using Signed = i64;
  using Unsigned = u64;
};

template <class Stored>
struct Element {
  using Bits = Stored;
  using Code = typename CodeOf<sizeof(Bits)>::Signed;
  using UnsignedCode = typename CodeOf<sizeof(Bits)>::Unsigned;
  static constexpr u32 kSize = sizeof(Bits);
  static constexpr u32 kPlanes = sizeof(Code) / 4;
  static constexpr bool kIsPointwise = false;
  static constexpr bool kHasFloor = false;
};

template <class Stored, class Value>
struct Integer : Element<Stored> {
  using Code = typename Element<Stored>::Code;
  static constexpr bool kIsFloat = false;

  static GPUZARR_INLINE Code rank(Stored bits) { return Code(Value(bits)); }
  static GPUZARR_INLINE Stored from_rank(Code rank) { return Stored(rank); }
};

template <class Stored, class SignedStored>
struct Float : Element<Stored> {
  using Code = typename Element<Stored>::Code;
  static constexpr bool kIsFloat = true;
  static constexpr Stored kMagnitude = Stored(~Stored(0)) >> 1;

  // A float's rank counts representable values up or down from +0.
  static GPUZARR_INLINE Code rank(Stored bits) { return SignedStored(flip(bits)); }
  static GPUZARR_INLINE Stored from_rank(Code rank) { return flip(Stored(rank)); }

 private:
  static GPUZARR_INLINE Stored flip(Stored bits) {
    return bits ^ (Stored(SignedStored(bits) >> (8 * sizeof(Stored) - 1)) & kMagnitude);
  }
};

struct F64 : Float<u64, i64> {
  using Real = double;
  static constexpr u64 kInfinity = 0x7FF0000000000000;
  static constexpr u32 kFractionBits = 52;
  static GPUZARR_INLINE double widen(u64 bits) { return bit_cast<double>(bits); }
  static GPUZARR_INLINE u64 narrow(double real) { return bit_cast<u64>(real); }
};

struct F32 : Float<u32, i32> {
  using Real = float;
  static constexpr u32 kInfinity = 0x7F800000;
  static constexpr u32 kFractionBits = 23;
  static GPUZARR_INLINE float widen(u32 bits) { return bit_cast<float>(bits); }
  static GPUZARR_INLINE u32 narrow(float real) { return bit_cast<u32>(real); }
};

// Works in float32. The conversions are spelt out so that every device runs the same ones.
struct F16 : Float<u16, i16> {
  using Real = float;
  static constexpr u16 kInfinity = 0x7C00;
  static constexpr u32 kFractionBits = 10;

  static GPUZARR_INLINE float widen(u16 bits) {
    const u32 size = bits & kMagnitude;
    const u32 subnormal = bit_cast<u32>(float(i32(size)) * 0x1p-24f);
    const u32 normal = (size << 13) + (size >= kInfinity ? 2 * kRebias : kRebias);
    return bit_cast<float>((size < 0x400 ? subnormal : normal) | u32(bits >> 15) << 31);
  }

  // Rounds to nearest, ties to even. NaN, which no grid point is, becomes infinity.
  static GPUZARR_INLINE u16 narrow(float real) {
    const u32 size = bit_cast<u32>(real) & F32::kMagnitude;
    const u32 subnormal = bit_cast<u32>(magnitude(real) + 0.5f) - bit_cast<u32>(0.5f);
    const u32 normal = lesser<u32>((size - kRebias + 0xFFF + (size >> 13 & 1)) >> 13, kInfinity);
    const u32 sign = bit_cast<u32>(real) >> 31 << 15;
    return u16((size < kRebias + (1u << 23) ? subnormal : normal) | sign);
  }

 private:
  static constexpr u32 kRebias = (127u - 15u) << 23;
};

// The upper half of a float32, in which it works.
struct B16 : Float<u16, i16> {
  using Real = float;
  static constexpr u16 kInfinity = 0x7F80;
  static constexpr u32 kFractionBits = 7;

  static GPUZARR_INLINE float widen(u16 bits) { return bit_cast<float>(u32(bits) << 16); }

  // Rounds to nearest, ties to even. No grid point is NaN.
  static GPUZARR_INLINE u16 narrow(float real) {
    const u32 bits = bit_cast<u32>(real);
    return u16((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
  }
};

// A float under a pointwise bound, whose grid is one of ranks.
template <class Plain>
struct Pointwise : Plain {
  static constexpr bool kIsPointwise = true;
};
using PF16 = Pointwise<F16>;
using PB16 = Pointwise<B16>;
using PF32 = Pointwise<F32>;
using PF64 = Pointwise<F64>;

// A float under a pointwise bound with a floor, whose grid is a mixed one.
template <class Plain>
struct Floored : Pointwise<Plain> {
  static constexpr bool kHasFloor = true;
};
using MF16 = Floored<F16>;
using MB16 = Floored<B16>;
using MF32 = Floored<F32>;
using MF64 = Floored<F64>;

// Unsigned integers of 32 and 64 bits share the signed ones' code, and bool shares U8's.
using I8 = Integer<u8, i8>;
using U8 = Integer<u8, u8>;
using I16 = Integer<u16, i16>;
using U16 = Integer<u16, u16>;
using I32 = Integer<u32, i32>;
using I64 = Integer<u64, i64>;

// clang-format off
#define GPUZARR_ELEMENTS(X) \
  X(F16) X(B16) X(F32) X(F64) X(PF16) X(PB16) X(PF32) X(PF64) \
  X(I8) X(U8) X(I16) X(U16) X(I32) X(I64) X(MF16) X(MB16) X(MF32) X(MF64)
// clang-format on

// A code as the 32-bit planes hold it: high * 2^32 + low, both signed. `high` is 0 for small
// codes of either sign, so the high plane of a 64-bit tile is nearly always flat.
struct Halves {
  u32 low, high;
};

GPUZARR_INLINE Halves split(i32 code) { return {u32(code), 0}; }
GPUZARR_INLINE Halves split(i64 code) { return {u32(code), u32((u64(code) + (1u << 31)) >> 32)}; }

template <class E>
GPUZARR_INLINE typename E::Code join(Halves halves) {
  if constexpr (E::kPlanes == 1) return i32(halves.low);
  else return i64((u64(halves.high) << 32) + u64(i64(i32(halves.low))));
}

}  // namespace gpuzarr
