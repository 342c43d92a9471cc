// Stage "steps": finds what the values of a lossless tile share, and takes it out of their codes.
// Data that was not rounded is told from a few slots of each thread, with one barrier.
#pragma once

#include "../common/steps.h"
#include "exact.cuh"

namespace gpuzarr {

template <class E>
GPUZARR_INLINE typename E::UnsignedCode code_of(Halves halves) {
  return typename E::UnsignedCode(join<E>(halves));
}

template <class E, class Change>
GPUZARR_INLINE void change_codes(Slots<E>& slots, Change change) {
  slots.template for_each_own<true>(
      [&](u32, Halves& own) { own = split(typename E::Code(change(code_of<E>(own)))); });
}

// Calls `visit(0..31, code)` for those of this thread's slots that the tile has.
template <class E, class Visit>
GPUZARR_INLINE void for_each_code(const TileLayout& tile, Slots<E>& slots, Visit visit) {
  const u32 live = tile.own_live();
  slots.template for_each_own<false>([&](u32 i, Halves own) {
    if (live >> i & 1) visit(i, code_of<E>(own));
  });
}

// Combines all threads' numbers of 32 or 64 bits, in one barrier.
template <class T, class Combine>
GPUZARR_INLINE T combine_threads(TileBlock& block, T value, Combine combine) {
#pragma unroll 1
  for (u32 apart = kLanes / 2; apart; apart /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, apart));
  }
  T* of_warps = reinterpret_cast<T*>(block.next_buffer());
  if (lane() == 0) of_warps[warp()] = value;
  __syncthreads();
  value = of_warps[0];
#pragma unroll 1
  for (u32 w = 1; w < TileBlock::kWarps; ++w) value = combine(value, of_warps[w]);
  return value;
}

template <class T>
GPUZARR_INLINE T least_of_threads(TileBlock& block, T value) {
  return combine_threads(block, value, [](T a, T b) { return lesser(a, b); });
}

template <class T>
GPUZARR_INLINE T most_of_threads(TileBlock& block, T value) {
  return combine_threads(block, value, [](T a, T b) { return greater(a, b); });
}

template <class E>
GPUZARR_INLINE bool has_enough_bends(TileBlock& block, const TileLayout& tile, Slots<E>& slots) {
  Halves first{}, second{};
  u32 bends = 0;
  slots.template for_each_own<false>([&](u32 i, Halves third) {
    bends |= (may_be_bend(i) & is_off_line(first, second, third)) << i;
    first = second, second = third;
  });
  return block.reduce<Sum>(count_bits(bends & tile.own_live())) >= kMinBends;
}

// The greatest common divisor of the lanes' numbers, or 0 if all are. It is Euclid's algorithm,
// in which the least of 32 remainders falls so fast that one or two rounds are usual.
GPUZARR_INLINE u32 divisor_of_lanes(u32 number) {
  u32 divisor = 0;
  for (;;) {
    const u32 least = Min::of_warp(number - 1) + 1;
    if (least == divisor || least == 1) return least;
    divisor = least;
    if (number != least) number %= least;
  }
}

template <class E>
GPUZARR_INLINE bool find_integer_steps(const Plan& plan, TileBlock& block, const TileLayout& tile,
                                       Slots<E>& slots, Steps<E>& steps) {
  using U = typename E::UnsignedCode;
  const U bias = order_bias<U>(plan);
  const auto key_at = [&](u32 slot) { return U(code_of<E>(slots.get(slot)) + bias); };
  const u32 own = tile.own_live() ? threadIdx.x * kOwnSlots : 0;
  const U sample = distance(key_at(own), key_at(own + 1));
  U step = divisor_of_lanes(sample == u32(sample) ? u32(sample) : 0);
  if (__syncthreads_or(step == 1) || !has_enough_bends(block, tile, slots)) return false;

  const U first = key_at(0);
  U least = first;
  Divisor<U> divisor(step);
#pragma unroll 1
  for (u32 i = 0, count = count_bits(tile.own_live()); i < count && step != 1; ++i) {
    const U key = key_at(own + i), apart = distance(key, first);
    least = lesser(least, key);
    if (!divisor.divides(apart)) divisor = Divisor<U>(step = common_divisor(step, apart));
  }
  steps.step = combine_threads(block, step, [](U a, U b) { return common_divisor(a, b); });
  if (steps.step == 1) return false;
  steps.offset = least_of_threads(block, least) - bias;
  return true;
}

// Also writes the masks that the steps need, and adds their slots to this thread's `masked`.
template <class E>
GPUZARR_INLINE bool find_float_steps(TileBlock& block, const TileLayout& tile, Slots<E>& slots,
                                     Writer& writer, Descriptor& descriptor, u32& masked,
                                     Steps<E>& steps) {
  using Code = typename E::Code;
  using U = typename E::UnsignedCode;
  Halves quad[4];
  slots.get(tile.own_live() ? threadIdx.x * kOwnSlots : 0, quad);
  const bool is_ruled_out =
      rule_out_steps<E>(code_of<E>(quad[0]), code_of<E>(quad[1]), code_of<E>(quad[2]));
  if (__syncthreads_or(is_ruled_out) || !has_enough_bends(block, tile, slots)) return false;

  Code least = join<E>(quad[0]), most = least;
  for_each_code(tile, slots, [&](u32, U rank) {
    least = lesser(least, Code(rank)), most = greater(most, Code(rank));
  });
  least = least_of_threads(block, least), most = most_of_threads(block, most);
  RankSummary<E> inner;
  u32 at_least = 0, at_most = 0;
  for_each_code(tile, slots, [&](u32 i, U rank) {
    at_least |= u32(Code(rank) == least) << i, at_most |= u32(Code(rank) == most) << i;
    if (Code(rank) != least && Code(rank) != most) inner.add(Code(rank));
  });
  inner.least = least_of_threads(block, inner.least);
  inner.most = most_of_threads(block, inner.most);
  inner.size_bits = combine_threads(block, inner.size_bits, [](U a, U b) { return a | b; });
  inner.below_sizes = least_of_threads(block, inner.below_sizes);
  const FloatSteps<E> found(least, most, inner, kMaxMasks - descriptor.masks());
  if (found.steps.shift == 0) return false;

#pragma unroll 1
  for (u32 is_most = 0; is_most < 2; ++is_most) {
    if (!(is_most ? found.masks_most : found.masks_least)) continue;
    const u32 marks = (is_most ? at_most : at_least) & ~masked;
    const Halves value = slots.from_bits(E::from_rank(is_most ? most : least));
    write_mask<E>(block, tile, writer, descriptor, value, marks);
    masked |= marks;
  }
  if (found.masks_least || found.masks_most) fill_holes(block, slots, tile.own_live() & ~masked);
  steps = found.steps;
  return true;
}

// Turns a bits tile into a shifted or stepped one, if it has steps. The planes are ready for
// `predict` before and after.
template <class E>
GPUZARR_INLINE void take_steps(const Plan& plan, TileBlock& block, const TileLayout& tile,
                               Slots<E>& slots, Writer& writer, Descriptor& descriptor,
                               u32& masked) {
  using U = typename E::UnsignedCode;
  if (!descriptor.has_exact_section()) writer.reserve(1);  // for the section's length
  Steps<E> steps;
  bool is_found;
  if constexpr (E::kIsFloat) {
    is_found = find_float_steps(block, tile, slots, writer, descriptor, masked, steps);
    if (is_found) change_codes(slots, [&](U rank) { return steps.code(rank); });
  } else if ((is_found = find_integer_steps(plan, block, tile, slots, steps))) {
    const Divisor<U> divisor(steps.step);
    change_codes(slots, [&](U rank) { return divisor.quotient(rank - steps.offset); });
  }
  if (is_found) {
    steps.describe(descriptor);
    if (steps.is_stored() && writer.reserve(steps.kStoredWords) && threadIdx.x == 0) {
      steps.write(writer.last(steps.kStoredWords));
    }
    if (descriptor.has_exact_section() && !writer.overflowed() && threadIdx.x == 0) {
      *writer.last(writer.length() - 1) = writer.length() - 2;
    }
    __syncthreads();
  }
  if (!descriptor.has_exact_section()) writer.give_back(1);
}

}  // namespace gpuzarr
