// Stage "quantise" for a pointwise bound with a floor. Below a size called the seam the grid is the
// even one of the floor, and from there up it is one of ranks. FORMAT2.md has the proof.
#pragma once

#include "pointwise.h"

namespace gpuzarr {

// The grid's two parts. A code is a count of grid points from zero, with the value's sign.
template <class E>
struct FlooredStep {
  using U = typename E::UnsignedCode;
  using Real = typename E::Real;

  Real even_step;
  U rank_step;
  U seam_code, seam_steps;  // the seam's code, and its size in rank steps

  GPUZARR_INLINE explicit FlooredStep(const Plan& plan)
      : even_step(Real(plan.floor_step)),
        rank_step(U(plan.step)),
        seam_code(U(plan.seam_code)),
        seam_steps(U(plan.seam_steps)) {}
};

template <class E>
GPUZARR_INLINE typename E::Bits grid_value(Halves code, const FlooredStep<E> grid) {
  using U = typename E::UnsignedCode;
  constexpr auto kRounder = Precision<typename E::Real>::kRounder;
  const U negative = U(join<E>(code) >> (8 * sizeof(U) - 1));
  const U count = (U(join<E>(code)) ^ negative) - negative, is_even = -U(count < grid.seam_code);
  const auto real =
      bit_cast<typename E::Real>((count & is_even) + bit_cast<U>(kRounder)) - kRounder;
  const U ranked = (count - grid.seam_code + grid.seam_steps) * grid.rank_step & ~is_even;
  const U size = E::narrow(real * grid.even_step) | (ranked & E::kMagnitude);
  return typename E::Bits(size | (negative & ~U(E::kMagnitude)));
}

// What `grid_value` takes besides a code.
template <class E>
GPUZARR_INLINE auto step_of(const Plan& plan) {
  if constexpr (E::kHasFloor) return FlooredStep<E>(plan);
  else return typename E::Real(plan.step);
}

template <class Float>
class Grid<Floored<Float>> : public GridRules<Float> {
  using E = Floored<Float>;
  using Rules = GridRules<Float>;
  using Bits = typename E::Bits;
  using Code = typename E::Code;
  using U = typename E::UnsignedCode;
  using Real = typename E::Real;

 public:
  GPUZARR_INLINE explicit Grid(const Plan& plan)
      : Rules(plan),
        step_(plan),
        seam_(step_.seam_steps * step_.rank_step),
        real_seam_code_(Real(plan.seam_code)),
        rank_inverse_(Real(plan.inverse)),
        even_inverse_(Real(plan.floor_inverse)),
        floor_(Real(plan.bound)) {}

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

  struct EvenPoint {
    U count, size;
  };

  // The even grid's nearest point, or the seam if that point would lie beyond it.
  GPUZARR_INLINE EvenPoint nearest_even(U size) const {
    constexpr Real kRounder = Precision<Real>::kRounder;
    const Real shifted = lesser(E::widen(Bits(size)) * even_inverse_, real_seam_code_) + kRounder;
    const U count = bit_cast<U>(shifted) - bit_cast<U>(kRounder);
    const U is_even = -U(count < step_.seam_code);
    return {count,
            (E::narrow((shifted - kRounder) * step_.even_step) & is_even) | (seam_ & ~is_even)};
  }

  GPUZARR_INLINE Point nearest_point(Bits bits) const {
    const U size = lesser<U>(bits & E::kMagnitude, E::kInfinity);
    const EvenPoint even = nearest_even(size);
    u32 is_close = magnitude(E::widen(Bits(size)) - E::widen(Bits(even.size))) <= floor_;
    // A 16-bit float can be coarser than the grid, so it must also be seen to decode to itself.
    if constexpr (sizeof(Bits) < sizeof(Real)) {
      is_close &= u32(even.size == seam_) | u32(nearest_even(even.size).size == even.size);
    }
    const auto ranked = nearest_rank<E>(size, step_.rank_step, rank_inverse_);
    const U below = -U(size < seam_), negative = -U(bits >> (8 * sizeof(Bits) - 1));
    const U count =
        (even.count & below) | ((ranked.steps - step_.seam_steps + step_.seam_code) & ~below);
    return {Code((count ^ negative) - negative),
            (is_close & u32(below)) | (ranked.close & ~u32(below))};
  }

  FlooredStep<E> step_;
  U seam_;
  Real real_seam_code_, rank_inverse_, even_inverse_, floor_;
};

}  // namespace gpuzarr
