// Stage "fit": a filter's weights, by least squares on a sample.
//
// The sums are of small integers, so any number of lanes may add them in any order. One thread then
// solves them, in IEEE operations whose order is fixed.
#pragma once

#include "filters.h"
#include "guess.h"

namespace gpuzarr {

constexpr u32 kMaxSampledPositions = 72;
constexpr u32 kMaxTerms = kMaxTaps + 1;  // the taps, and then the code itself
constexpr u32 kTermBits = 11;

// The same positions are sampled in every lane.
class Sampler {
 public:
  GPUZARR_INLINE Sampler(const Frame& frame, u32 kind)
      : frame_(frame), kind_(kind), positions_(positions_of(frame, kind)) {}

  GPUZARR_INLINE u32 count() const {
    const bool is_common = 4 * positions_ >= frame_.steps();
    return lesser(positions_, is_common ? kMaxSampledPositions : kMaxSampledPositions / 6);
  }

  GPUZARR_INLINE Position operator[](u32 sample) const {
    u32 rest = count() < positions_ ? (sample * 40503 + 20251) % 65536 * positions_ >> 16 : sample;
    Position at{0, 0, 0};
    if (kind_ & 1) at.x = 1 + rest % (frame_.columns - 1), rest /= frame_.columns - 1;
    if (kind_ & 2) at.y = 1 + rest % (frame_.rows - 1), rest /= frame_.rows - 1;
    if (kind_ & 4) at.z = 1 + rest;
    return at;
  }

 private:
  const Frame& frame_;
  u32 kind_, positions_;
};

// Each sample is scaled to fill kTermBits, so that quiet ones count as much as wild ones: bits go
// by the logarithm of an error. `sizes` is the OR of the sizes of its terms.
template <class U>
GPUZARR_INLINE U sample_bits(U sizes) {
  return (float_bits((sizes & ~(sizes >> 1)) | 2) >> 23) - 126;
}

template <class U>
GPUZARR_INLINE U scaled_term(U difference, U bits) {
  return shift_signed(difference << (31 - bits), 31 - kTermBits);
}

struct Fit {
  double sums[kMaxTerms][kMaxTerms];  // of the products of two terms; the lower half
  u32 samples;
  u32 loud_samples, loud_bits;  // how many have over 2 `sample_bits`, and the sum of those

  // `filter` has its `taps` listed. `uses` is how many slots it is for.
  GPUZARR_INLINE void solve(Filter& filter, u32 taps, u32 uses) {
    // The weighted sum of a loud sample has to fit 32 bits.
    const u32 usual_bits = loud_bits / greater(loud_samples, 1u);
    filter.shift = lesser(greater(27 - lesser(usual_bits, 27u), kMinShift), kMaxShift);
    filter.count = samples ? eliminate(taps, uses) : 0;

    // Each weight makes up for the rounding of those after it.
    const double unit = double(1u << filter.shift);
    for (u32 j = filter.count; j-- > 0;) {
      double sum = sums[taps][j] * unit;
      for (u32 i = j + 1; i < filter.count; ++i) sum -= sums[i][j] * double(filter.weights[i]);
      const double weight = sum / sums[j][j];
      const bool is_sane = magnitude(weight) < 64 * unit;
      filter.weights[j] = is_sane ? i32((weight + 0x1.8p52) - 0x1.8p52) : 0;
    }
  }

 private:
  // Returns how many taps are worth their bits, their time, and the risk of fitting noise.
  GPUZARR_INLINE u32 eliminate(u32 taps, u32 uses) {
    for (u32 j = 0; j <= taps; ++j) sums[j][j] += sums[j][j] * 0x1p-24 + 4096;
    const double price = 1.02 + 16 / double(uses) + 1.5 / double(samples);
    double least = sums[taps][taps], factor = 1;
    u32 best = 0;
    for (u32 j = 0; j < taps; ++j) {
      for (u32 i = j + 1; i <= taps; ++i) {
        const double share = sums[i][j] / sums[j][j];
        for (u32 k = j + 1; k <= i; ++k) sums[i][k] -= share * sums[k][j];
      }
      factor *= price;
      if (sums[taps][taps] * factor < least) least = sums[taps][taps] * factor, best = j + 1;
    }
    return best;
  }
};

}  // namespace gpuzarr
