// The archive mode's way from values to integer codes and back. The grid is 63 times finer than the
// stream's step, so that the pyramid can spend nearly all of the bound. ARCHIVE.md is the
// authority.
#pragma once

#include "pyramid.h"

namespace gpuzarr {

// What a value is before its patch. From kZero on, it has no code. An odd class under kKept has the
// sign bit set.
enum ValueClass : u32 { kCoded = 0, kZero = 2, kNan = 4, kInfinite = 6, kKept = 8 };

template <class E>
constexpr bool kHasBricks = E::kIsFloat && !E::kHasFloor;

// A brick's highest class is stored as 1 and the other way round, as a mask of ones costs least.
GPUZARR_INLINE u8 swap_top_class(u8 kind, u8 top) {
  return kind == top ? 1 : kind == 1 ? top : kind;
}

template <class E>
class FineGrid {
  using Bits = typename E::Bits;
  using Real = typename E::Real;
  using Size = typename E::Code;
  static constexpr u32 kSignBit = 8 * E::kSize - 1;
  static constexpr Size kSizeOfOne = Size(E::kInfinity >> 1 & E::kInfinity);

 public:
  GPUZARR_INLINE explicit FineGrid(const Plan& plan)
      : unit_(plan.step / 63.125),
        inverse_(1.0 / unit_),
        reach_(E::kIsPointwise ? Size(plan.step) / 2 : 0),
        bound_(Real(plan.bound)),
        guarded_{Real(plan.guarded[0]), Real(plan.guarded[1])},
        allowed_{Real(plan.allowed[0]), Real(plan.allowed[1])} {}

  // kHole if the value has none. Kept values are the caller's to leave out.
  GPUZARR_INLINE i32 code_of(Bits bits) const {
    const Size size = Size(bits & E::kMagnitude);
    const double scaled =
        (E::kIsPointwise ? double(size - kSizeOfOne) : double(E::widen(bits))) * inverse_;
    bool has_code = magnitude(scaled) < 0x1p29;
    if constexpr (E::kIsPointwise) has_code &= is_finite<E>(bits) & (size >> E::kFractionBits != 0);
    return has_code ? i32(bit_cast<u64>(scaled + Precision<double>::kRounder)) : kHole;
  }

  static GPUZARR_INLINE u32 class_of(Bits bits, i32 code) {
    const Bits size = bits & E::kMagnitude;
    const u32 sign = u32(bits >> kSignBit);
    const u32 kind = size > E::kInfinity ? kNan : size == E::kInfinity ? kInfinite : kZero;
    return code == kHole ? kind + sign : E::kIsPointwise ? sign : u32(kCoded);
  }

  // The value of a code whose class is 0.
  GPUZARR_INLINE Bits value_of(i32 code) const {
    const double real = double(code) * unit_;
    if constexpr (!E::kIsPointwise) {
      return E::narrow(Real(real));
    } else {
      constexpr double kFarthest = double(kSizeOfOne);
      const double inside = lesser(greater(real, -kFarthest), kFarthest);
      const Size offset = Size(inside + (inside < 0 ? -0.5 : 0.5));
      return Bits((Bits(kSizeOfOne) + Bits(offset)) & E::kMagnitude);
    }
  }

  // The value of any class, given that of the code.
  static GPUZARR_INLINE Bits with_class(const Plan& plan, Bits coded, u32 kind) {
    if (kind >= kKept) {
      return kind - kKept < plan.keep_count ? E::narrow(Real(plan.keep[kind - kKept])) : Bits(0);
    }
    constexpr Bits kQuiet = E::kInfinity | Bits(1) << (E::kFractionBits - 1);
    const Bits rest = kind < kZero       ? coded
                      : kind < kNan      ? Bits(0)
                      : kind < kInfinite ? kQuiet
                                         : E::kInfinity;
    return rest | Bits(Bits(kind & 1) << kSignBit);
  }

  // Whether a value with a code may decode so, kept values aside. Rounding never brings a
  // difference under the bound, so the test is strict. The pipeline's limits of (-inf, 0) also mean
  // that nothing turns negative, which the fixed grid gives for free.
  GPUZARR_INLINE bool serves(Bits bits, Bits decoded) const {
    const Real value = E::widen(bits), result = E::widen(decoded);
    bool holds = magnitude(value - result) < bound_;
    if constexpr (E::kIsPointwise) {
      const Size apart = Size(bits & E::kMagnitude) - Size(decoded & E::kMagnitude);
      holds = (apart <= reach_) & (-apart <= reach_) & is_finite<E>(decoded);
    }
    const bool guarded = (value >= guarded_[0]) & (value < guarded_[1]);
    const bool allowed = (result >= allowed_[0]) & (result < allowed_[1]);
    const bool turns_negative = (guarded_[1] == 0) & (value >= 0) & (result < 0);
    return holds & (allowed | !guarded) & !turns_negative;
  }

  // What to add to the decoded bits, or 0 if they will do. Kept values are the caller's to avoid.
  GPUZARR_INLINE Bits patch_for(Bits bits, Bits decoded, u32 kind) const {
    return (kind < kZero) & serves(bits, decoded) ? Bits(0) : Bits(bits - decoded);
  }

 private:
  double unit_, inverse_;
  Size reach_;
  Real bound_, guarded_[2], allowed_[2];
};

}  // namespace gpuzarr
