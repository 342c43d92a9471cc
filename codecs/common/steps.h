// Stage "steps": in a lossless tile of data that was rounded before, codes count the steps that its
// values share. FORMAT2.md has the rules, and each device makes the passes over the slots.
#pragma once

#include "elements.h"
#include "format.h"
#include "plan.h"

namespace gpuzarr {

// A tile with fewer bends is left alone: it is small already, and its stream can stay in format 1.
constexpr u32 kMinBends = 64;

// The first two slots of a group are never bends, so that the ends of rows do not count.
GPUZARR_INLINE constexpr u32 may_be_bend(u32 slot) { return slot % kGroupSlots >= 2; }

// Whether, in either plane, the third of three slots is off the line through the other two.
GPUZARR_INLINE u32 is_off_line(Halves first, Halves second, Halves third) {
  return ((first.low + third.low - 2 * second.low) | (first.high + third.high - 2 * second.high)) !=
         0;
}

GPUZARR_INLINE u32 lowest_bit(u64 x) {
  return u32(x) ? lowest_bit(u32(x)) : 32 + lowest_bit(u32(x >> 32));
}

// The greatest common divisor, by Stein's algorithm.
template <class U>
GPUZARR_INLINE U common_divisor(U a, U b) {
  if (a == 0 || b == 0) return a | b;
  const u32 twos = lowest_bit(U(a | b));
  a >>= lowest_bit(a);
  while (b) {
    b >>= lowest_bit(b);
    const U least = lesser(a, b);
    b = greater(a, b) - least, a = least;
  }
  return a << twos;
}

// Tests for multiples of a number, and divides them, with one multiplication. Zero divides only 0.
template <class U>
class Divisor {
 public:
  GPUZARR_INLINE explicit Divisor(U number)
      : twos_(number ? lowest_bit(number) : 0), most_(number ? ~U(0) / number : 0) {
    // Each round of Newton's method doubles the correct bits, from three.
    const U odd = inverse_ = number >> twos_ | 1;
    for (u32 bits = 3; bits < kBits; bits *= 2) inverse_ *= 2 - odd * inverse_;
  }

  GPUZARR_INLINE U quotient(U multiple) const { return (multiple >> twos_) * inverse_; }
  GPUZARR_INLINE bool divides(U x) const {
    return ((x & ((U(1) << twos_) - 1)) == 0) & (quotient(x) <= most_);
  }

 private:
  static constexpr u32 kBits = 8 * sizeof(U);
  u32 twos_;
  U most_, inverse_;
};

// How the codes of a shifted or stepped tile stand for ranks.
template <class E>
struct Steps {
  using U = typename E::UnsignedCode;
  static constexpr u32 kStoredWords = E::kPlanes * (E::kIsFloat ? 1 : 2);

  U offset = 0, step = 0;  // a float's step is given by `shift`
  u32 shift = 0;

  static GPUZARR_INLINE U sign_of(U rank) { return -(rank >> (8 * sizeof(U) - 1)); }
  static GPUZARR_INLINE U size_of(U rank) { return rank ^ sign_of(rank); }

  GPUZARR_INLINE U rank(U code) const {
    if constexpr (!E::kIsFloat) return offset + code * step;
    const U size = size_of(code);
    return ((offset + (size << shift)) & -U(size != 0)) ^ sign_of(code);
  }

  // For floats. An integer's code is the quotient of `rank - offset`.
  GPUZARR_INLINE U code(U rank) const {
    const U size = size_of(rank);
    return ((size - offset) >> shift & -U(size != 0)) ^ sign_of(rank);
  }

  GPUZARR_INLINE bool is_stored() const { return !E::kIsFloat || offset != 0; }

  GPUZARR_INLINE void describe(Descriptor& descriptor) const {
    descriptor.set_kind(is_stored() ? kSteppedTile : kShiftedTile);
    descriptor.set_shift(shift);
  }

  // Writes kStoredWords, which end the exact section.
  GPUZARR_INLINE void write(u32* words) const {
    for (u32 i = 0; i < E::kPlanes; ++i) {
      words[i] = u32(u64(offset) >> 32 * i);
      if constexpr (!E::kIsFloat) words[E::kPlanes + i] = u32(u64(step) >> 32 * i);
    }
  }

  // Takes what a tile stores off the end of its exact section, and leaves the descriptor that of a
  // bits tile. Returns false if the section is malformed.
  GPUZARR_INLINE bool take(Descriptor& descriptor, const u32* exact, u32& exact_words) {
    shift = descriptor.shift();
    if (descriptor.kind() == kSteppedTile) {
      if (exact_words < kStoredWords) return false;
      exact += exact_words -= kStoredWords;
      for (u32 i = 0; i < E::kPlanes; ++i) {
        offset |= U(u64(exact[i]) << 32 * i);
        if constexpr (!E::kIsFloat) step |= U(u64(exact[E::kPlanes + i]) << 32 * i);
      }
    }
    descriptor.drop_steps();
    return descriptor.masks() || exact_words == 0;
  }
};

// Adding this to integers' codes puts them in the order of their values, as unsigned numbers.
template <class U>
GPUZARR_INLINE U order_bias(const Plan& plan) {
  return plan.stepping == kUnsignedSteps ? 0 : ~(~U(0) >> 1);
}

template <class U>
GPUZARR_INLINE U distance(U a, U b) {
  return greater(a, b) - lesser(a, b);
}

// What a set of floats' ranks have in common.
template <class E>
struct RankSummary {
  using Code = typename E::Code;
  using U = typename E::UnsignedCode;
  static constexpr Code kMost = Code(~U(0) >> 1);

  Code least = kMost, most = ~kMost;
  U size_bits = 0;        // those that some size has
  U below_sizes = ~U(0);  // one less than the least size that is not zero

  // Takes the rank in if `counts` is all ones, and not if it is 0.
  GPUZARR_INLINE void add(Code rank, U counts = ~U(0)) {
    const U size = Steps<E>::size_of(U(rank)) & counts;
    least = lesser(least, Code((U(rank) & counts) | (U(kMost) & ~counts)));
    most = greater(most, Code((U(rank) & counts) | (~U(kMost) & ~counts)));
    size_bits |= size;
    below_sizes = lesser<U>(below_sizes, size - 1);
  }
};

// Of three such ranks one is neither the least nor the greatest, so their tile has no steps.
template <class E>
GPUZARR_INLINE bool rule_out_steps(typename E::UnsignedCode a, typename E::UnsignedCode b,
                                   typename E::UnsignedCode c) {
  using S = Steps<E>;
  return (S::size_of(a) & S::size_of(b) & S::size_of(c) & 1) && a != b && b != c && a != c;
}

// The steps of a tile of floats, which has none if `steps.shift` is 0. A fill value that nobody
// declared is the least or the greatest value, and was not rounded or lies far out. It gets a mask.
template <class E>
struct FloatSteps {
  using Code = typename E::Code;
  using U = typename E::UnsignedCode;

  Steps<E> steps;
  bool masks_least, masks_most;

  // `inner` is of the ranks other than `least` and `most`.
  GPUZARR_INLINE FloatSteps(Code least, Code most, const RankSummary<E> inner, u32 free_masks) {
    const auto is_stray = [&](Code rank, U apart) {
      constexpr U kFourBinades = U(4) << E::kFractionBits;
      const U unused_bits = (inner.size_bits & -inner.size_bits) - 1;
      return inner.size_bits && (Steps<E>::size_of(U(rank)) & unused_bits || apart >= kFourBinades);
    };
    masks_least = free_masks > 0 && is_stray(least, U(inner.least) - U(least));
    masks_most = free_masks > u32(masks_least) && is_stray(most, U(most) - U(inner.most));
    RankSummary<E> all = inner;
    all.add(least, -U(!masks_least)), all.add(most, -U(!masks_most));
    if (all.size_bits == 0) return;
    steps.shift = lowest_bit(all.size_bits);
    // Sizes that no value has lie between those of either sign. The offset leaves them out.
    if (all.least <= 0 && all.most >= -1)
      steps.offset = all.below_sizes + 1 - (U(1) << steps.shift);
  }
};

}  // namespace gpuzarr
