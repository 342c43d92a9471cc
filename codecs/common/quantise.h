// Stage "quantise": the fixed grid, and which values it cannot serve.
//
// Every operation here is one IEEE operation, rounded to nearest, with denormals. Contraction
// into fused multiply-adds or flushing to zero would change the bytes.
#pragma once

#include "elements.h"
#include "pack.h"
#include "plan.h"

namespace gpuzarr {

// Whether a value must be stored exactly, in rising order of its claim to a mask.
enum Standing : u8 { kServed = 0, kNear = 1, kFar = 2, kSpecial = 3 };

// A value that is not kSpecial earns a mask by filling at least this many slots.
constexpr u32 kMinMaskSlots = 16;

template <class Real>
struct Precision;

// Adding kRounder rounds to an integer and leaves it in the low bits. Below kServedLimit, grid
// points are over two units in the last place apart, which makes decoding a fixed point.
template <>
struct Precision<float> {
  static constexpr float kRounder = 0x1.8p23f, kServedLimit = 0x1p22f, kNearLimit = 0x1p30f;
};
template <>
struct Precision<double> {
  static constexpr double kRounder = 0x1.8p52, kServedLimit = 0x1p51, kNearLimit = 0x1p51;
};

template <class E>
GPUZARR_INLINE typename E::Bits grid_value(Halves code, typename E::Real step) {
  if constexpr (E::kIsPointwise) {
    using U = typename E::UnsignedCode;
    const U negative = U(join<E>(code) >> (8 * sizeof(U) - 1));
    const U size = (U(join<E>(code)) ^ negative) * U(typename E::Code(step));
    return typename E::Bits((size & E::kMagnitude) | (negative & ~U(E::kMagnitude)));
  } else if constexpr (E::kPlanes == 1) {
    return E::narrow(float(i32(code.low)) * step);
  } else {
    return E::narrow((double(i32(code.high)) * 0x1p32 + double(i32(code.low))) * step);
  }
}

template <class E>
GPUZARR_INLINE bool is_finite(typename E::Bits bits) {
  return (bits & E::kMagnitude) < E::kInfinity;
}

// A patch is the distance from a grid value to the true one, in representable values.
template <class E>
GPUZARR_INLINE typename E::UnsignedCode patch_of(typename E::Bits value, typename E::Bits grid) {
  using U = typename E::UnsignedCode;
  return zigzag(U(E::rank(value)) - U(E::rank(grid)));
}

template <class E>
GPUZARR_INLINE typename E::Bits patched(typename E::Bits grid, typename E::UnsignedCode patch) {
  using U = typename E::UnsignedCode;
  return E::from_rank(typename E::Code(U(E::rank(grid)) + unzigzag(patch)));
}

// What holds under any kind of bound. Here and in each Grid, conditions are joined with & and |, so
// that loops over these functions have no branches.
template <class E>
class GridRules {
  using Bits = typename E::Bits;
  using Real = typename E::Real;

 public:
  struct Glance {
    typename E::Code code;
    u32 served;  // 0 says only that `judge` must decide; a bool would not vectorise
  };

  struct Verdict {
    typename E::Code code;
    Bits nearest;  // the grid value of `code`
    u32 standing;
  };

  // A kept value is special, and nothing else may decode to it.
  static GPUZARR_INLINE u32 with_keep(u32 standing, Bits bits, Bits nearest, Real keep) {
    const u32 collides = E::widen(nearest) == keep ? kNear : kServed;
    return E::widen(bits) == keep ? u32(kSpecial) : greater(standing, collides);
  }

 protected:
  GPUZARR_INLINE explicit GridRules(const Plan& plan)
      : clear_{Real(plan.clear[0]), Real(plan.clear[1])},
        guarded_{Real(plan.guarded[0]), Real(plan.guarded[1])},
        allowed_{Real(plan.allowed[0]), Real(plan.allowed[1])} {}

  GPUZARR_INLINE bool is_clear(Real value) const {
    return (value >= clear_[0]) & (value <= clear_[1]);
  }

  GPUZARR_INLINE bool is_allowed(Real value, Real decoded) const {
    const bool guarded = (value >= guarded_[0]) & (value < guarded_[1]);
    return ((decoded >= allowed_[0]) & (decoded < allowed_[1])) | !guarded;
  }

 private:
  Real clear_[2], guarded_[2], allowed_[2];
};

template <class E>
class Grid : public GridRules<E> {
  using Bits = typename E::Bits;
  using Code = typename E::Code;
  using Real = typename E::Real;
  using Glance = typename GridRules<E>::Glance;
  using Verdict = typename GridRules<E>::Verdict;

 public:
  GPUZARR_INLINE explicit Grid(const Plan& plan)
      : GridRules<E>(plan),
        step_(Real(plan.step)),
        prescale_(Real(plan.prescale)),
        inverse_(Real(plan.inverse)),
        bound_(Real(plan.bound)) {}

  // The cheap test that nearly all values pass. When it says served, `judge` agrees.
  GPUZARR_INLINE Glance glance(Bits bits) const {
    using U = typename E::UnsignedCode;
    const Real value = E::widen(bits);
    const Real shifted = scale(value) + P::kRounder;
    const Bits nearest = E::narrow((shifted - P::kRounder) * step_);
    const bool clear = this->is_clear(value);
    const bool close = stands_for(nearest, value);
    return {Code(bit_cast<U>(shifted) - bit_cast<U>(P::kRounder)), u32(clear & close)};
  }

  // The part of `glance` that has to see every value, where the prescale is 1. It leaves kRounder
  // in `shifted`. If all values are close, a glance at the least and the greatest decides for all.
  GPUZARR_INLINE bool is_close(Real value, Real& shifted) const {
    shifted = value * inverse_ + P::kRounder;
    return stands_for(E::narrow((shifted - P::kRounder) * step_), value);
  }

  // The whole rule, but for `with_keep`.
  GPUZARR_INLINE Verdict judge(Bits bits) const {
    const Real value = E::widen(bits);
    const Real scaled = scale(value);
    const bool on_grid = magnitude(scaled) < P::kServedLimit;
    const bool near = magnitude(scaled) < P::kNearLimit;
    const Real rounded = round(scaled);
    const Real position = on_grid ? rounded : near ? scaled : Real(0);
    Verdict verdict;
    if constexpr (E::kPlanes == 1) verdict.code = i32(position);
    else verdict.code = bit_cast<i64>(position + P::kRounder) - bit_cast<i64>(P::kRounder);
    verdict.nearest = grid_value<E>(split(verdict.code), step_);

    const bool allowed = this->is_allowed(value, E::widen(verdict.nearest));
    const bool served = on_grid & stands_for(verdict.nearest, value) & allowed;
    verdict.standing = u32(!served) + u32(!near) + u32(!is_finite<E>(bits));
    return verdict;
  }

 private:
  using P = Precision<Real>;

  // The prescale is 1 unless the step is so small that its inverse would overflow.
  GPUZARR_INLINE Real scale(Real value) const { return value * prescale_ * inverse_; }

  static GPUZARR_INLINE Real round(Real scaled) { return (scaled + P::kRounder) - P::kRounder; }

  // The subtraction is exact wherever its rounding could matter (FORMAT.md, "Why the bound
  // holds"). A 16-bit float can be coarser than the grid, so it must also be seen to decode to
  // itself.
  GPUZARR_INLINE bool stands_for(Bits nearest, Real value) const {
    const Real decoded = E::widen(nearest);
    bool holds = magnitude(value - decoded) <= bound_;
    if constexpr (sizeof(Bits) < sizeof(Real)) {
      holds &= E::narrow(round(scale(decoded)) * step_) == nearest;
    }
    return holds;
  }

  Real step_, prescale_, inverse_, bound_;
};

// A tile's planes hold ranks in place of grid codes when most values would need a patch.
GPUZARR_INLINE bool prefers_bits(u32 patches, u32 unmasked) { return 2 * patches > unmasked; }

// A mask must leave at least one slot, whose code its own slots then borrow.
GPUZARR_INLINE bool earns_mask(u32 standing, u32 slots, u32 unmasked) {
  return slots < unmasked && (standing == kSpecial || slots >= kMinMaskSlots);
}

}  // namespace gpuzarr
