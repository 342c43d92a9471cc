// Stage "quantise" for a pointwise bound. A float's rank is a piecewise-linear logarithm, so a grid
// of ranks bounds the error as a share of the value. FORMAT.md has the proof.
#pragma once

#include "quantise.h"

namespace gpuzarr {

template <class U>
struct RankPoint {
  U steps;
  u32 close;  // a bool would not vectorise
};

// The multiple of `step` that is nearest to a value's size, and whether it is in bound. There is no
// integer division in SIMD: a rough quotient is corrected by a rounded one.
template <class E, class U, class Real>
GPUZARR_INLINE RankPoint<U> nearest_rank(U size, U step, Real inverse) {
  using Code = typename E::Code;
  constexpr Real kRounder = Precision<Real>::kRounder;
  const U rough = U(Code(Real(Code(size)) * inverse));
  const Real rest = Real(Code(size - rough * step)) * inverse + kRounder;
  const U steps = rough + (bit_cast<U>(rest) - bit_cast<U>(kRounder));
  const U nearest = steps * step;
  // Denormals are evenly spaced, so the bound on ranks says nothing of them.
  const U reach = size >> E::kFractionBits ? step / 2 : 0;
  return {steps,
          u32((nearest - size + reach <= 2 * reach) & (greater(nearest, size) < E::kInfinity))};
}

template <class Float>
class Grid<Pointwise<Float>> : public GridRules<Float> {
  using E = Pointwise<Float>;
  using Rules = GridRules<Float>;
  using Bits = typename E::Bits;
  using Code = typename E::Code;
  using U = typename E::UnsignedCode;
  using Real = typename E::Real;

 public:
  GPUZARR_INLINE explicit Grid(const Plan& plan)
      : Rules(plan), step_(Real(plan.step)), inverse_(Real(plan.inverse)) {}

  GPUZARR_INLINE typename Rules::Glance glance(Bits bits) const {
    const Point point = nearest_point(bits);
    return {point.code, u32(point.close & this->is_clear(E::widen(bits)))};
  }

  GPUZARR_INLINE typename Rules::Verdict judge(Bits bits) const {
    const Point point = nearest_point(bits);
    const bool finite = is_finite<E>(bits);
    const Code code = finite ? point.code : 0;
    const Bits nearest = grid_value<E>(split(code), step_);
    const u32 served = point.close & this->is_allowed(E::widen(bits), E::widen(nearest));
    return {code, nearest, finite ? served ^ 1 : u32(kSpecial)};
  }

 private:
  struct Point {
    Code code;
    u32 close;  // a bool would not vectorise
  };

  GPUZARR_INLINE Point nearest_point(Bits bits) const {
    const U size = bits & E::kMagnitude;
    const auto nearest = nearest_rank<E>(size, U(Code(step_)), inverse_);
    return {Code(bits == size ? nearest.steps : ~nearest.steps), nearest.close};
  }

  Real step_, inverse_;
};

}  // namespace gpuzarr
