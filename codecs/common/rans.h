// Stage "rans": each lane's state, and what one number does to it. `U` is u32, or a vector.
//
// A number takes up to three rounds: its symbol with its first 6 plain bits, then 16 more bits,
// then the rest. After each round, the lanes whose states have run low take 16 bits each, in order.
#pragma once

#include "tables.h"

namespace gpuzarr {

constexpr u32 kLowState = 1 << 16;  // where a state begins and ends, and its least value
constexpr u32 kFirstRoundBits = 16 - kTableBits;

template <class U>
GPUZARR_INLINE U round_start(U plain_bits, u32 round) {
  return lesser(plain_bits, U{} + (round == 0 ? 0 : kFirstRoundBits + 16 * (round - 1)));
}

// How many plain bits go with a round.
template <class U>
GPUZARR_INLINE U round_bits(U plain_bits, u32 round) {
  return round_start(plain_bits, round + 1) - round_start(plain_bits, round);
}

template <class U>
GPUZARR_INLINE U lowest(U x, U count) {
  return x & ~(~U{} << count);
}

template <class U>
GPUZARR_INLINE U pop_bits(U& state, U count) {
  const U bits = lowest(state, count);
  state >>= count;
  return bits;
}

// Whether the encoder must first put 16 bits out, for a round that has no symbol.
template <class U>
GPUZARR_INLINE auto is_full(U state, U count) {
  return (state >> 16 >> (16 - count)) != 0;
}

// The same for the first round.
template <class U>
GPUZARR_INLINE auto is_full(U state, U count, U frequency) {
  return is_below(frequency - 1, state >> (32 - kTableBits - count));
}

}  // namespace gpuzarr
