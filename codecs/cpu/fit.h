// Stage "fit": samples a plane, and adds up the products that its filters are solved from.
#pragma once

#include "../common/fit.h"
#include "lanes.h"
#include "plane.h"

namespace gpuzarr::GPUZARR_ISA {

// The products of this many terms add up in 32 bits.
constexpr u32 kBatchSamples = 256;

class Fitter {
 public:
  // `holes` has a bit for each lane whose slot is masked, or is null if none is.
  Fitter(const SharedPlane& plane, const u32* holes)
      : plane_(plane), holes_(holes), ragged_(plane.ragged_lanes()) {}

  void fit(Filter& filter, u32 kind) {
    const Frame& frame = plane_.frame;
    const u32 taps = filter.list_taps(kind);
    const Sampler sampler(frame, kind);
    fit_ = {};
    Lanes samples = {}, loud_samples = {}, loud_bits = {};
    for (u32 sample = 0; sample < sampler.count(); ++sample) {
      const Position at = sampler[sample];
      const auto slot_of = [&](Tap tap) {
        return size_t(tap.row(frame, at.z, at.y) + tap.column(frame, at.x)) * plane_.width;
      };
      size_t terms[kMaxTerms];
      for (u32 i = 0; i < taps; ++i) terms[i] = slot_of(filter.taps[i]);
      terms[taps] = slot_of({0, 0, 0});
      const size_t reference = slot_of(reference_of(kind));
      const u32 usable = usable_lanes(at);
      for (u32 lane = 0; lane < kSpanTiles; lane += kLanesOf<Lanes>) {
        if (!(usable >> lane & 255)) continue;
        const Lanes live = lanes_marked(usable >> lane);
        const u32* const words = plane_.words_of(lane);
        const Lanes bits = add_sample(words, terms, taps, load<Lanes>(words + reference), live);
        const Lanes loud = Lanes(bits > 2) & live;
        samples -= live, loud_samples -= loud, loud_bits += bits & loud;
        if (filled_ == kBatchSamples) add_batch(taps);
      }
    }
    add_batch(taps);
    fit_.samples = lane_sum(samples);
    fit_.loud_samples = lane_sum(loud_samples), fit_.loud_bits = lane_sum(loud_bits);
    fit_.solve(filter, taps, positions_of(frame, kind) * count_bits(plane_.lanes));
  }

 private:
  u32 usable_lanes(Position at) const {
    const Frame& frame = plane_.frame;
    u32 lanes = plane_.lanes & ~ragged_;
    for (u32 rest = ragged_; rest; rest &= rest - 1) {
      const u32 lane = lowest_bit(rest);
      lanes |= u32(at.is_well_inside(frame, plane_.extents[lane])) << lane;
    }
    return holes_ ? lanes & ~holes_[(at.z * frame.rows + at.y) * frame.columns + at.x] : lanes;
  }

  GPUZARR_INLINE Lanes add_sample(const u32* words, const size_t* terms, u32 taps, Lanes reference,
                                  Lanes live) {
    Lanes differences[kMaxTerms], sizes = {};
    for (u32 i = 0; i <= taps; ++i) {
      const Lanes difference = differences[i] = (load<Lanes>(words + terms[i]) - reference) & live;
      sizes |= difference ^ shift_signed(difference, 31);
    }
    const Lanes bits = sample_bits(sizes);
    for (u32 i = 0; i <= taps; ++i) {
      store(batch_[i] + filled_, narrow(scaled_term(differences[i], bits)));
    }
    filled_ += kLanesOf<Lanes>;
    return bits;
  }

  void add_batch(u32 taps) {
    if (filled_ == 0) return;
    for (u32 i = 0; i <= taps; ++i) {
      std::memset(batch_[i] + filled_, 0, sizeof(i16) * (kBatchSamples - filled_));
      for (u32 k = 0; k <= i; ++k) {
        i32 sum = 0;
        for (size_t s = 0; s < kBatchSamples; ++s) sum += batch_[i][s] * batch_[k][s];
        fit_.sums[i][k] += sum;
      }
    }
    filled_ = 0;
  }

  const SharedPlane& plane_;
  const u32* holes_;
  u32 ragged_;
  Fit fit_;
  alignas(64) i16 batch_[kMaxTerms][kBatchSamples];
  u32 filled_ = 0;
};

}  // namespace gpuzarr::GPUZARR_ISA
