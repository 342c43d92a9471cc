// Stage "steps": finds what the values of a lossless tile share, and takes it out of their codes.
// Data that was not rounded is told from its first few slots.
#pragma once

#include "../common/steps.h"
#include "exact.h"

namespace gpuzarr::GPUZARR_ISA {

// Passes that may stop early take this many slots at a time, so that they vectorise.
constexpr u32 kStrideSlots = 128;

template <class E>
GPUZARR_INLINE typename E::UnsignedCode code_at(const Codes<E>& codes, size_t slot) {
  return typename E::UnsignedCode(join<E>(codes.get(slot)));
}

template <class E, class Change>
GPUZARR_INLINE void change_codes(Codes<E>& codes, size_t count, Change change) {
  for (size_t i = 0; i < count; ++i) {
    codes.set(i, split(typename E::Code(change(code_at(codes, i)))));
  }
}

// For a stride that starts at slot 2 of a group, whether each of its slots can be a bend.
struct CountedSlots {
  u32 at[kStrideSlots];

  constexpr CountedSlots() : at() {
    for (u32 i = 0; i < kStrideSlots; ++i) at[i] = may_be_bend(i + 2);
  }
};

template <class E>
bool has_enough_bends(const Codes<E>& codes, u32 count) {
  static constexpr CountedSlots kCounted;
  u32 bends = 0;
  for (u32 first = 2; first < count && bends < kMinBends; first += kStrideSlots) {
    const size_t length = lesser(kStrideSlots, count - first);
    for (size_t i = 0, slot = first; i < length; ++i, ++slot) {
      bends +=
          is_off_line(codes.get(slot - 2), codes.get(slot - 1), codes.get(slot)) & kCounted.at[i];
    }
  }
  return bends >= kMinBends;
}

template <class E>
bool find_integer_steps(const Plan& plan, const Codes<E>& codes, u32 count, Steps<E>& steps) {
  using U = typename E::UnsignedCode;
  const U bias = order_bias<U>(plan), first = code_at(codes, 0) + bias;
  const auto apart = [&](size_t i)
                         GPUZARR_LAMBDA { return distance<U>(code_at(codes, i) + bias, first); };
  U step = 0;
  for (u32 i = 1; i < kGroupSlots; ++i) {
    if ((step = common_divisor(step, apart(i))) == 1) return false;
  }
  if (!has_enough_bends(codes, count)) return false;
  Divisor<U> divisor(step);
  for (u32 start = 0; start < count; start += kStrideSlots) {
    const size_t end = lesser(start + kStrideSlots, count);
    U misses = 0;
    for (size_t i = start; i < end; ++i) misses |= U(!divisor.divides(apart(i)));
    for (size_t i = start; misses && i < end; ++i) {
      if (divisor.divides(apart(i))) continue;
      if ((step = common_divisor(step, apart(i))) == 1) return false;
      divisor = Divisor<U>(step);
    }
  }
  U least = first;
  for (size_t i = 0; i < count; ++i) least = lesser<U>(least, code_at(codes, i) + bias);
  steps.offset = least - bias, steps.step = step;
  return true;
}

// A quick look at slots all over the tile. False is certain.
template <class E>
bool may_have_float_steps(const Codes<E>& codes, u32 count) {
  using U = typename E::UnsignedCode;
  U older = 0, newer = 0;
  for (u32 i = 0; i < count; i += count / kStrideSlots + 1) {
    const U rank = code_at(codes, i);
    if (rule_out_steps<E>(older, newer, rank)) return false;
    if (Steps<E>::size_of(rank) & 1 && rank != newer) older = newer, newer = rank;
  }
  return true;
}

template <class E>
u32* add_stray_mask(const Tile tile, typename E::Code rank, Slots<E>& slots, Descriptor& descriptor,
                    u32* out) {
  const auto value = E::from_rank(rank);
  Bitmap mask(tile);
  for (u32 g = 0; g < tile.groups; ++g) {
    u32 equal[kGroupSlots];
    const auto* group = slots.values + g * kGroupSlots;
    for_each_lane([&](size_t i) { equal[i] = -u32(group[i] == value); });
    mask[g] = u8(marks_of(load<Lanes>(equal)));
  }
  mask.trim();
  slots.masked.add(mask);
  descriptor.add_mask();
  return mask.changes().write(append_bytes(out, &value, sizeof value));
}

// Also writes the masks that the steps need, from `out` on.
template <class E>
bool find_float_steps(const Tile tile, Slots<E>& slots, Descriptor& descriptor, u32*& out,
                      Steps<E>& steps) {
  using Code = typename E::Code;
  using U = typename E::UnsignedCode;
  const Codes<E>& codes = slots.codes;
  const u32 count = tile.slots();
  if (!may_have_float_steps(codes, count) || !has_enough_bends(codes, count)) return false;
  Code least = Code(code_at(codes, 0)), most = least;
  for (size_t i = 0; i < count; ++i) {
    const Code rank = Code(code_at(codes, i));
    least = lesser(least, rank), most = greater(most, rank);
  }
  RankSummary<E> inner;
  for (size_t i = 0; i < count; ++i) {
    const Code rank = Code(code_at(codes, i));
    inner.add(rank, -U(rank != least) & -U(rank != most));
  }
  const FloatSteps<E> found(least, most, inner, kMaxMasks - descriptor.masks());
  if (found.steps.shift == 0) return false;
  if (found.masks_least) out = add_stray_mask(tile, least, slots, descriptor, out);
  if (found.masks_most) out = add_stray_mask(tile, most, slots, descriptor, out);
  for (u32 plane = 0; (found.masks_least || found.masks_most) && plane < E::kPlanes; ++plane) {
    fill_masked(slots.masked, slots.codes.plane[plane].slots());
  }
  steps = found.steps;
  return true;
}

// Turns a bits tile into a shifted or stepped one, if it has steps, and returns whether it did.
// Its draft starts at `words`, and has been written up to `out`.
template <class E>
bool take_steps(const Plan& plan, const Tile tile, Slots<E>& slots, Descriptor& descriptor,
                u32* words, u32*& out) {
  using U = typename E::UnsignedCode;
  u32* end = greater(out, words + 2);
  Steps<E> found;
  if constexpr (E::kIsFloat) {
    if (!find_float_steps(tile, slots, descriptor, end, found)) return false;
    change_codes(slots.codes, tile.slots(), [found](U rank) { return found.code(rank); });
  } else {
    if (!find_integer_steps(plan, slots.codes, tile.slots(), found)) return false;
    change_codes(slots.codes, tile.slots(), [found, divisor = Divisor<U>(found.step)](U rank) {
      return divisor.quotient(rank - found.offset);
    });
  }
  found.describe(descriptor);
  if (found.is_stored()) found.write(end), end += found.kStoredWords;
  if (descriptor.has_exact_section()) words[1] = u32(end - (words + 2)), out = end;
  return true;
}

// Turns the codes of a shifted or stepped tile into ranks.
template <class E>
void undo_steps(const Steps<E> steps, Codes<E>& codes, size_t count) {
  change_codes(codes, count, [steps](typename E::UnsignedCode code) { return steps.rank(code); });
}

}  // namespace gpuzarr::GPUZARR_ISA
