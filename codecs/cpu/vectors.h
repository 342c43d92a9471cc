// The vector types, and the operations on them that are the same for every instruction set.
#pragma once

#include <cstring>

#include "pair.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "gpuzarr needs a little-endian processor");

#define GPUZARR_LAMBDA __attribute__((always_inline))

namespace gpuzarr::GPUZARR_ISA {

// One of the compiler's own vectors.
template <class T, size_t kBytes>
struct NativeVector {
  typedef T Type __attribute__((vector_size(kBytes)));
};
template <class T, size_t kBytes>
using Native = typename NativeVector<T, kBytes>::Type;

// A vector of 32 bytes.
#ifdef __AVX2__
template <class T>
using Wide = Native<T, 32>;
#else
template <class T>
using Wide = Pair<Native<T, 16> >;
#endif

// One group of slots.
using Lanes = Wide<u32>;
using SignedLanes = Wide<i32>;
using FloatLanes = Wide<float>;
using ShortLanes = Native<i16, 2 * kGroupSlots>;

// Half a group.
using Quad = Native<u32, 16>;
using DoubleQuad = Wide<double>;

// The number of words in a vector.
template <class V>
constexpr u32 kLanesOf = sizeof(V) / 4;
static_assert(kLanesOf<Lanes> == kGroupSlots);

// Reads a value or a vector from any address.
template <class T>
GPUZARR_INLINE T load(const void* from) {
  if constexpr (kIsPair<T>) {
    using Half = decltype(T::low);
    return {load<Half>(from), load<Half>(static_cast<const u8*>(from) + sizeof(Half))};
  } else {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
  }
}

// Writes a value or a vector to any address.
template <class T>
GPUZARR_INLINE void store(void* to, T value) {
  if constexpr (kIsPair<T>) {
    store(to, value.low), store(static_cast<u8*>(to) + sizeof value.low, value.high);
  } else {
    std::memcpy(to, &value, sizeof value);
  }
}

// Takes `a` in the lanes where a comparison held, and `b` in the others.
template <class Mask, class V>
GPUZARR_INLINE V select(Mask mask, V a, V b) {
  if constexpr (kIsPair<V>) return {mask.low ? a.low : b.low, mask.high ? a.high : b.high};
  else return mask ? a : b;
}

// Converts each lane to the lane type of `To`, which has the same size, as a cast of a number does.
template <class To, class V>
GPUZARR_INLINE To convert_lanes(V v) {
  if constexpr (kIsPair<V>) {
    using Half = decltype(To::low);
    return {convert_lanes<Half>(v.low), convert_lanes<Half>(v.high)};
  } else {
    return __builtin_convertvector(v, To);
  }
}

// Picks four of eight lanes: 0 to 3 are those of `a`, and 4 to 7 those of `b`.
template <u32... kSources>
GPUZARR_INLINE Quad shuffle(Quad a, Quad b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kSources...);
#else
  return __builtin_shuffle(a, b, Quad{kSources...});
#endif
}

GPUZARR_INLINE void transpose(Quad (&square)[4]) {
  const auto [a, b, c, d] = square;
  const Quad early[] = {shuffle<0, 4, 1, 5>(a, b), shuffle<0, 4, 1, 5>(c, d)};
  const Quad late[] = {shuffle<2, 6, 3, 7>(a, b), shuffle<2, 6, 3, 7>(c, d)};
  square[0] = shuffle<0, 1, 4, 5>(early[0], early[1]);
  square[1] = shuffle<2, 3, 6, 7>(early[0], early[1]);
  square[2] = shuffle<0, 1, 4, 5>(late[0], late[1]);
  square[3] = shuffle<2, 3, 6, 7>(late[0], late[1]);
}

// All ones in the lanes from `first` on, for first <= 2.
GPUZARR_INLINE Lanes lanes_from(u32 first) {
  static constexpr u32 kRamp[] = {0, 0, ~0u, ~0u, ~0u, ~0u, ~0u, ~0u, ~0u, ~0u};
  return load<Lanes>(kRamp + 2 - first);
}

template <class V>
GPUZARR_INLINE u32 lane_sum(V v) {
  if constexpr (kIsPair<V>) return lane_sum(v.low + v.high);
  u32 sum = 0;
  GPUZARR_UNROLL
  for (u32 lane = 0; lane < kLanesOf<V>; ++lane) sum += v[lane];
  return sum;
}

// A Quad or Lanes of `at(0)`, `at(1)` and so on, which it calls in that order.
template <class V, class At>
GPUZARR_INLINE V from_each_lane(At at) {
  if constexpr (kLanesOf<V> == 4) return V{at(0), at(1), at(2), at(3)};
  else return V{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
}

// 0, 1, 2 and so on.
template <class V>
GPUZARR_INLINE V lane_numbers() {
  static constexpr u32 kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<V>(kNumbers);
}

// All ones in the lanes whose bits are set.
template <class V = Lanes>
GPUZARR_INLINE V lanes_marked(u32 marks) {
  static constexpr u32 kBits[] = {1,   2,   4,    8,    16,   32,   64,    128,
                                  256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
  const V bits = load<V>(kBits);
  return V(((V{} + marks) & bits) == bits);
}

}  // namespace gpuzarr::GPUZARR_ISA
