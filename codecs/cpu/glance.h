// Stage "quantise", the inner part: `Grid::glance` on a group at a time. The common types have
// their own forms of it, which keep all that they learn of a tile in registers.
#pragma once

#include <cstdint>

#include "../common/pointwise.h"
#include "tiles.h"

namespace gpuzarr::GPUZARR_ISA {

struct CodeRange {
  i32 least, most;
};

inline CodeRange range_of(const u32* codes, size_t count) {
  i32 least = i32(codes[0]), most = least;
  for (size_t i = 0; i < count; ++i) {
    least = lesser(least, i32(codes[i]));
    most = greater(most, i32(codes[i]));
  }
  return {least, most};
}

template <class E>
void find_ranges(Codes<E>& codes, size_t count, CodeRange (&ranges)[E::kPlanes]) {
  for (u32 p = 0; p < E::kPlanes; ++p) ranges[p] = range_of(codes.plane[p].slots(), count);
}

// Sets a group's codes, and returns all ones in the lanes that are plainly served.
template <class E>
class GroupGlance {
 public:
  GPUZARR_INLINE explicit GroupGlance(const Plan& plan) : grid_(plan) {}

  GPUZARR_INLINE Lanes operator()(const void* group, Codes<E>& codes, size_t slot) const {
    u32 served[kGroupSlots];
    for_each_lane([&](size_t i) GPUZARR_LAMBDA {
      const auto seen =
          grid_.glance(load<typename E::Bits>(static_cast<const u8*>(group) + i * E::kSize));
      codes.set(slot + i, split(seen.code));
      served[i] = -seen.served;
    });
    return load<Lanes>(served);
  }

 private:
  Grid<E> grid_;
};

template <class E>
class TileGlance {
 public:
  GPUZARR_INLINE explicit TileGlance(const Plan& plan) : glance_(plan) {}

  GPUZARR_INLINE void add(const u8* group, Codes<E>& codes, size_t slot) {
    served_ &= glance_(group, codes, slot);
  }

  GPUZARR_INLINE bool finish(Codes<E>& codes, size_t count, CodeRange (&ranges)[E::kPlanes]) const {
    if (marks_of(served_) != 255) return false;
    find_ranges(codes, count, ranges);
    return true;
  }

 private:
  GroupGlance<E> glance_;
  Lanes served_ = ~Lanes{};
};

#ifdef GPUZARR_SIMD

// Codes rise with the values. So if the largest error is in bound, and the least and greatest codes
// are well inside the clear stretch, every value is served. A prescale is left to `sift`.
template <class E>
class AbsoluteGlance {
  using Real = typename E::Real;

 public:
  GPUZARR_INLINE explicit AbsoluteGlance(const Plan& plan)
      : plan_(plan), step_(Real(plan.step)), inverse_(Real(plan.inverse)) {}

  GPUZARR_INLINE bool finish(Codes<E>&, size_t, CodeRange (&ranges)[E::kPlanes]) const {
    i32 least = least_[0], most = most_[0];
    for (u32 i = 1; i < kGroupSlots; ++i)
      least = lesser(least, least_[i]), most = greater(most, most_[i]);
    ranges[E::kPlanes - 1] = {0, 0}, ranges[0] = {least, most};
    const bool is_clear =
        (least - 1.0) * plan_.step >= plan_.clear[0] && (most + 1.0) * plan_.step <= plan_.clear[1];
    const bool fits = least > INT32_MIN && most < INT32_MAX;
    return is_clear && fits && plan_.prescale == 1 && marks_of(is_close()) == 255;
  }

 protected:
  GPUZARR_INLINE void keep(SignedLanes code, Codes<E>& codes, size_t slot) {
    store(codes.plane[0].slots() + slot, code);
    least_ = lesser(least_, code), most_ = greater(most_, code);
  }

  GPUZARR_INLINE Lanes is_close() const {
    if constexpr (E::kPlanes == 2) return ~misses_;
    else return Lanes(misses_ <= bit_cast<u32>(float(plan_.bound)));
  }

  const Plan& plan_;
  const Real step_, inverse_;
  Lanes misses_ = {};  // for float32 the bits of the largest errors, among which NaN is largest
  SignedLanes least_ = SignedLanes{} + INT32_MAX, most_ = SignedLanes{} + INT32_MIN;
};

template <>
struct TileGlance<F32> : AbsoluteGlance<F32> {
  using AbsoluteGlance::AbsoluteGlance;

  GPUZARR_INLINE void add(const u8* group, Codes<F32>& codes, size_t slot) {
    const FloatLanes values = load<FloatLanes>(group);
    const SignedLanes code = nearest_integers(values * inverse_);
    const FloatLanes error = values - convert_lanes<FloatLanes>(code) * step_;
    misses_ = greater(misses_, Lanes(error) & F32::kMagnitude);
    keep(code, codes, slot);
  }
};

// A code that needs the high plane comes out as INT32_MIN or INT32_MAX, and fails the glance. So
// that plane is flat, and is not set.
template <>
struct TileGlance<F64> : AbsoluteGlance<F64> {
  GPUZARR_INLINE explicit TileGlance(const Plan& plan) : AbsoluteGlance(plan), bound_(plan.bound) {}

  GPUZARR_INLINE void add(const u8* group, Codes<F64>& codes, size_t slot) {
    const auto half = [&](const u8* four) GPUZARR_LAMBDA {
      const DoubleQuad values = load<DoubleQuad>(four);
      const Quad code = nearest_integers(values * inverse_);
      const auto error = Wide<u64>(values - to_doubles(code) * step_);
      misses_ |= ~Lanes(DoubleQuad(error & F64::kMagnitude) <= bound_);
      return code;
    };
    const Quad front = half(group), back = half(group + 32);
    keep(SignedLanes(join_halves(front, back)), codes, slot);
  }

 private:
  const double bound_;
};

#endif

GPUZARR_INLINE void store_grid_values(u8* out, Lanes codes, double step) {
  store(out, to_doubles(low_half(codes)) * step);
  store(out + 32, to_doubles(high_half(codes)) * step);
}

GPUZARR_INLINE void store_grid_values(u8* out, Lanes codes, float step) {
  store(out, convert_lanes<FloatLanes>(SignedLanes(codes)) * step);
}

// Integers of 32 bits are their own codes, and have a step of this type.
struct NoStep {};

GPUZARR_INLINE void store_grid_values(u8* out, Lanes codes, NoStep) { store(out, codes); }

}  // namespace gpuzarr::GPUZARR_ISA
