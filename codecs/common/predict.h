// Stage "predict": the candidate predictors, and what a sample says that each would cost.
#pragma once

#include "pack.h"

namespace gpuzarr {

constexpr u32 kSampledGroups = 16;
constexpr u32 kCandidates = 13;

// Small enough that the costs of all sampled slots add up in 32 bits.
constexpr u32 kMaxSlotCost = (1u << 25) - 1;

// Golden-ratio steps, which fall into no rhythm with the tile's rows or slices.
GPUZARR_INLINE u32 sampled_group(u32 sample, u32 groups) {
  return ((sample * 40503 + 20251) & 0xFFFF) * groups >> 16;
}

// Candidates 0-8 have every order up to 2 within a slice; 9-12 difference the slices too.
GPUZARR_INLINE u32 candidate_predictor(u32 candidate) {
  if (candidate < 9) return predictor_of(0, candidate / 3, candidate % 3);
  return predictor_of(1, (candidate - 9) / 2, (candidate - 9) % 2);
}

// All ones where a slot has one, or two, slots before it along an axis.
template <class U>
struct Reach {
  U one, two;

  GPUZARR_INLINE U first(U here, U back) const { return here - (back & one); }
  GPUZARR_INLINE U second(U here, U back, U back2) const {
    return first(here, back) - ((back - back2) & two);
  }
};

// Adds what each candidate would store for one slot (U = u32) or one group (U = a vector).
// `at(z, y, x)` is the code that far back, or anything where the tile has no such slot.
// The plain sum predicts sizes better than a sum of logarithms does, at this few samples.
template <class U, class At>
GPUZARR_INLINE void add_costs(U (&cost)[kCandidates], At at, u32 first_code, u32 least_code,
                              Reach<U> z, Reach<U> y, Reach<U> x) {
  U along_x[3][3];  // [rows back][order]
  GPUZARR_UNROLL
  for (u32 row = 0; row < 3; ++row) {
    const U here = at(0, row, 0) - first_code, back = at(0, row, 1) - first_code;
    along_x[row][0] = here;
    along_x[row][1] = x.first(here, back);
    along_x[row][2] = x.second(here, back, at(0, row, 2) - first_code);
  }
  U residual[kCandidates];
  GPUZARR_UNROLL
  for (u32 order = 0; order < 3; ++order) {
    residual[order] = along_x[0][order];
    residual[3 + order] = y.first(along_x[0][order], along_x[1][order]);
    residual[6 + order] = y.second(along_x[0][order], along_x[1][order], along_x[2][order]);
  }
  const U below = at(1, 0, 0) - first_code, below_up = at(1, 1, 0) - first_code;
  const U below_x = x.first(below, at(1, 0, 1) - first_code);
  const U below_up_x = x.first(below_up, at(1, 1, 1) - first_code);
  residual[9] = z.first(residual[0], below);
  residual[10] = z.first(residual[1], below_x);
  residual[11] = z.first(residual[3], y.first(below, below_up));
  residual[12] = z.first(residual[4], y.first(below_x, below_up_x));

  const U cap = U{} + kMaxSlotCost;
  cost[0] += lesser(residual[0] + (first_code - least_code), cap);
  GPUZARR_UNROLL
  for (u32 c = 1; c < kCandidates; ++c) cost[c] += lesser(zigzag(residual[c]), cap);
}

}  // namespace gpuzarr
