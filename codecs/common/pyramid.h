// Stage "pyramid" of the archive mode: each code of a brick is guessed by interpolation from
// coarser levels that are already decoded, and the difference is quantised. ARCHIVE.md is the
// authority.
//
// A pass doubles the resolution along one axis. Passes are numbered from the finest, and run from
// the coarsest. All points of a pass are independent, and codes are updated in place.
#pragma once

#include "quantise.h"

namespace gpuzarr {

constexpr u32 kMaxBrickValues = 1 << 21, kMaxPasses = 24, kStencils = 6, kPyramidTaps = 6;
constexpr u32 kRoughnessSamples = 96;
// In place of the code of a value that has none. The encoder gives such a point its guess.
constexpr i32 kHole = -0x7FFFFFFF - 1;

// What the planner in codecs/stream/passes.cpp and the kernels exchange about a brick.
struct Brick {
  u32 extent[3];
  u32 passes;
  u32 own;  // how many of the finest passes have a part of their own
  i32 least, most, first;
  u32 top_class, has_patches;
  u32 axis[kMaxPasses], step[kMaxPasses], stencil[kMaxPasses];
  u32 roughness[3][kMaxPasses];  // by axis and level
  u32 costs[kMaxPasses][kStencils];

  GPUZARR_INLINE u32 values() const { return extent[kZ] * extent[kY] * extent[kX]; }
};

// A brick's working memory. Each array has an entry for each value.
template <class Bits>
struct Layers {
  i32 *codes, *residuals;
  u8* classes;
  Bits* patches;

  GPUZARR_INLINE Layers(i32* memory, u32 values)
      : codes(memory),
        residuals(memory + values),
        classes(reinterpret_cast<u8*>(memory + 2 * values)),
        patches(reinterpret_cast<Bits*>(classes + 8 * ceil_div(values, 8))) {}
};

// A number for each axis, with no array that a GPU would have to keep in memory.
struct Triple {
  u32 z, y, x;

  GPUZARR_INLINE u32 on(u32 axis) const { return axis == kZ ? z : axis == kY ? y : x; }
  GPUZARR_INLINE Triple with(u32 axis, u32 n) const {
    return {axis == kZ ? n : z, axis == kY ? n : y, axis == kX ? n : x};
  }
  GPUZARR_INLINE u32 volume() const { return z * y * x; }
  GPUZARR_INLINE Triple strides() const { return {y * x, x, 1}; }
  GPUZARR_INLINE u32 dot(Triple other) const { return z * other.z + y * other.y + x * other.x; }
  GPUZARR_INLINE Triple point(u32 number) const {
    return {number / x / y, number / x % y, number % x};
  }

  // One of a sequence of points that spreads evenly over this shape.
  GPUZARR_INLINE Triple sample(u32 number) const {
    const auto along = [=](u32 n, u32 turn) { return u32(u64((number + 1) * turn) * n >> 32); };
    return {along(z, 0xD1B54A33), along(y, 0xABC98389), along(x, 0x8CB92BA7)};
  }
};

// The weights, in 256ths, of the known points from two before a gap's left end to three after it.
struct Weights {
  i32 of[kPyramidTaps];
};

// For the gap after known point `j` of `known`. Taps beyond the ends have no weight.
GPUZARR_INLINE Weights weights_for(u32 stencil, u32 j, u32 known) {
  const bool is_curved = stencil >= 2;
  if (j + 1 == known) {
    return is_curved && j > 0 ? Weights{{0, -128, 384, 0, 0, 0}} : Weights{{0, 0, 256, 0, 0, 0}};
  }
  if (j == 0 || j + 2 == known) {
    if (!is_curved || known == 2) return {{0, 0, 128, 128, 0, 0}};
    return j == 0 ? Weights{{0, 0, 96, 192, -32, 0}} : Weights{{0, -32, 192, 96, 0, 0}};
  }
  if (stencil >= 4 && j >= 2 && j + 3 < known) {
    return stencil == 4 ? Weights{{3, -25, 150, 150, -25, 3}} : Weights{{8, -37, 157, 157, -37, 8}};
  }
  const i32 outer = stencil == 0 ? 24 : stencil == 1 ? 0 : stencil == 2 ? -8 : -16;
  return {{0, outer, 128 - outer, 128 - outer, outer, 0}};
}

// Where the taps of one gap lie, from its new point. Those beyond the ends are moved inside.
struct Reach {
  i32 of[kPyramidTaps];

  GPUZARR_INLINE Reach(u32 j, u32 known, u32 half_gap) {
    GPUZARR_UNROLL
    for (i32 tap = 0; tap < i32(kPyramidTaps); ++tap) {
      const i32 place = lesser(greater(i32(j) + tap - 2, 0), i32(known) - 1);
      of[tap] = (2 * (place - i32(j)) - 1) * i32(half_gap);
    }
  }
};

GPUZARR_INLINE i32 interpolate(const i32* point, const Reach& reach, const Weights& weights) {
  const u32 left = u32(point[reach.of[2]]);
  u32 sum = 128;
  GPUZARR_UNROLL
  for (u32 tap = 0; tap < kPyramidTaps; ++tap) {
    if (tap != 2) sum += u32(weights.of[tap]) * (u32(point[reach.of[tap]]) - left);
  }
  return i32(left + u32(i32(sum) >> 8));
}

// About 64 times the binary logarithm of a miss, which levels off below half of `step`.
GPUZARR_INLINE u32 cost_of_miss(i32 code, i32 guess, u32 step) {
  const float miss = float(i32(u32(code) - u32(guess))), floor = float(step * step);
  return (bit_cast<u32>(4 * miss * miss + floor) - bit_cast<u32>(floor)) >> 18;
}

// The points that lie a stride apart along each axis.
struct Lattice {
  Triple shape, strides;

  GPUZARR_INLINE explicit Lattice(const Brick& brick)
      : shape{brick.extent[kZ], brick.extent[kY], brick.extent[kX]}, strides(shape.strides()) {}

  GPUZARR_INLINE void halve(u32 axis) {
    shape = shape.with(axis, (shape.on(axis) + 1) / 2);
    strides = strides.with(axis, 2 * strides.on(axis));
  }
};

// Whether the passes halve the brick down to one point, and all else is in range.
GPUZARR_INLINE bool is_valid(const Brick& brick) {
  if (brick.passes > kMaxPasses || brick.own > brick.passes) return false;
  Lattice lattice(brick);
  for (u32 i = 0; i < brick.passes; ++i) {
    if (brick.axis[i] > kX || lattice.shape.on(brick.axis[i]) < 2) return false;
    if (brick.step[i] == 0 || brick.stencil[i] >= kStencils) return false;
    lattice.halve(brick.axis[i]);
  }
  return lattice.shape.volume() == 1;
}

// How badly the original codes are interpolated along an axis, between points 2^(level+1) apart.
GPUZARR_INLINE u32 roughness_of(const Brick& brick, const i32* codes, u32 axis, u32 level) {
  Lattice lattice(brick);
  for (u32 i = 0; i < level && lattice.shape.on(axis) > 1; ++i) lattice.halve(axis);
  const u32 length = lattice.shape.on(axis), half_gap = lattice.strides.on(axis);
  const Triple gaps = lattice.shape.with(axis, length / 2);
  const u32 known = length - length / 2;
  u32 sum = 0, count = 0;
  for (u32 i = 0; i < lesser(gaps.volume(), kRoughnessSamples); ++i) {
    const Triple at = gaps.sample(i);
    const i32* point = codes + at.with(axis, 2 * at.on(axis) + 1).dot(lattice.strides);
    const Reach reach(at.on(axis), known, half_gap);
    bool has_hole = *point == kHole;
    GPUZARR_UNROLL
    for (u32 tap = 1; tap < 5; ++tap) has_hole |= point[reach.of[tap]] == kHole;
    if (has_hole) continue;
    sum += cost_of_miss(*point, interpolate(point, reach, weights_for(3, at.on(axis), known)), 1);
    ++count;
  }
  return count ? sum / count : 0;
}

// The new points of one pass, where their codes and residuals lie, and the rule for each.
struct Pass {
  u32 axis, known, half_gap;
  Triple shape, code_strides, residual_strides;
  u32 first_residual;
  i32 least, most;
  u32 step;
  double inverse;

  // The codes are those of lattice `held` alone, in C order.
  GPUZARR_INLINE Pass(const Brick& brick, u32 number, u32 held = 0)
      : axis(brick.axis[number]), least(brick.least), most(brick.most), step(brick.step[number]) {
    Lattice lattice(brick);
    Triple core = lattice.shape;
    for (u32 i = 0; i < number; ++i) {
      lattice.halve(brick.axis[i]);
      if (i < brick.own) core = lattice.shape;
      if (i < held) lattice.strides = lattice.shape.strides();
    }
    shape = lattice.shape.with(axis, lattice.shape.on(axis) / 2);
    half_gap = lattice.strides.on(axis);
    lattice.halve(axis);
    known = lattice.shape.on(axis), code_strides = lattice.strides;
    const bool is_own = number < brick.own;
    residual_strides = is_own ? shape.strides() : core.strides();
    first_residual = is_own ? lattice.shape.volume() : known * residual_strides.on(axis);
    inverse = 1.0 / double(step);
  }

  GPUZARR_INLINE u32 code_at(Triple at) const { return half_gap + at.dot(code_strides); }
  GPUZARR_INLINE u32 residual_at(Triple at) const {
    return first_residual + at.dot(residual_strides);
  }
  GPUZARR_INLINE i32 clamp(i32 code) const { return lesser(greater(code, least), most); }

  // Steps are odd, so no quotient is near a tie and this is exact division to the nearest.
  GPUZARR_INLINE i32 residual_of(i32 code, i32 guess) const {
    const double quotient = double(i32(u32(code) - u32(guess))) * inverse;
    const i32 residual = i32(bit_cast<u64>(quotient + Precision<double>::kRounder));
    return code == kHole ? 0 : residual;
  }

  // Encoding fills in the residual, and decoding reads it. Both leave the decoded code.
  template <bool kEncodes>
  GPUZARR_INLINE void refine(i32* point, i32* residual, const Reach& reach,
                             const Weights& weights) const {
    const i32 guess = clamp(interpolate(point, reach, weights));
    const i32 steps = kEncodes ? residual_of(*point, guess) : *residual;
    if constexpr (kEncodes) *residual = steps;
    *point = clamp(i32(u32(guess) + u32(steps) * step));
  }

  GPUZARR_INLINE u32 samples() const { return lesser(shape.volume() / 24 + 4, 512u); }

  // Calls `add(stencil, cost)` for each stencil, at one sampled point. The coarser passes have run.
  template <class Add>
  GPUZARR_INLINE void try_stencils(const i32* codes, u32 sample, Add add) const {
    const Triple at = shape.sample(sample);
    const i32* point = codes + code_at(at);
    if (*point == kHole) return;
    const Reach reach(at.on(axis), known, half_gap);
    GPUZARR_UNROLL
    for (u32 stencil = 0; stencil < kStencils; ++stencil) {
      const i32 guess = interpolate(point, reach, weights_for(stencil, at.on(axis), known));
      add(stencil, cost_of_miss(*point, clamp(guess), step));
    }
  }
};

GPUZARR_INLINE u32 cheapest_stencil(const u32* costs) {
  u32 best = 0;
  for (u32 stencil = 1; stencil < kStencils; ++stencil) {
    if (costs[stencil] < costs[best]) best = stencil;
  }
  return best;
}

}  // namespace gpuzarr
