// Stage "rans": the operations on eight states that a compiler cannot vectorise by itself.
#pragma once

#include "../common/rans.h"
#include "frames.h"

namespace gpuzarr::GPUZARR_ISA {

// A vector may touch this many halves, before the last that it wrote or after the last that it
// read.
constexpr u32 kHalvesOverrun = kVectorLanes;

#ifdef GPUZARR_SIMD

// For each set of lanes, the byte shuffles between them and consecutive halves.
struct HalfShuffles {
  alignas(16) u8 to_lanes[256][16], to_end[256][16];
  u8 bytes[256];  // of the halves

  constexpr HalfShuffles() : to_lanes(), to_end(), bytes() {
    for (u32 marks = 0; marks < 256; ++marks) {
      const u32 count = __builtin_popcount(marks);
      bytes[marks] = u8(2 * count);
      for (u32 byte = 0, taken = 0; byte < 16; ++byte) {
        to_lanes[marks][byte] = 0x80;
        if (!(marks >> byte / 2 & 1)) continue;
        to_end[marks][16 - 2 * count + taken] = u8(byte);
        to_lanes[marks][byte] = u8(taken++);
      }
    }
  }
};
inline constexpr HalfShuffles kHalfShuffles;

GPUZARR_INLINE size_t bytes_of_halves(u32 marks) {
#ifdef __AVX2__
  return 2 * count_bits(marks);
#else
  return kHalfShuffles.bytes[marks];  // aarch64 counts bits only in vector registers
#endif
}

GPUZARR_INLINE void refill(Lanes& state, const u8*& next) {
  const Lanes low = Lanes((state >> 16) == 0);
  const u32 marks = marks_of(low);
  const Quad halves = shuffle_bytes(load<Quad>(next), load<Quad>(kHalfShuffles.to_lanes[marks]));
  state = state << (low & 16) | widen_shorts(halves);
  next += bytes_of_halves(marks);
}

GPUZARR_INLINE void spill(Lanes& state, Lanes full, u8*& start) {
  const u32 marks = marks_of(full);
  store(start - 16, shuffle_bytes(low_shorts(state), load<Quad>(kHalfShuffles.to_end[marks])));
  start -= bytes_of_halves(marks);
  state >>= full & 16;
}

#else

GPUZARR_INLINE void refill(Lanes& state, const u8*& next) {
  const Lanes low = Lanes((state >> 16) == 0);
  u32 halves[kVectorLanes];
  GPUZARR_UNROLL
  for (u32 i = 0; i < kVectorLanes; ++i) halves[i] = load<u16>(next), next += 2 & low[i];
  state = select(low != 0, state << 16 | load<Lanes>(halves), state);
}

GPUZARR_INLINE void spill(Lanes& state, Lanes full, u8*& start) {
  GPUZARR_UNROLL
  for (u32 i = kVectorLanes; i-- > 0;) store(start - 2, u16(state[i])), start -= 2 & full[i];
  state = select(full != 0, state >> 16, state);
}

#endif

// Plain loads beat the gather instruction on AMD's cores, and on Intel's since their mitigations.
template <class Index>
GPUZARR_INLINE Lanes gather(const u32* table, const Index* index) {
#ifdef __AVX2__
  const auto at = [=](u32 i) GPUZARR_LAMBDA { return _mm256_set1_epi32(table[index[i]]); };
  const auto pair = [=](u32 i)
                        GPUZARR_LAMBDA { return _mm256_blend_epi32(at(i), at(i + 1), 0xAA); };
  return Lanes(_mm256_blend_epi32(_mm256_blend_epi32(pair(0), pair(2), 0xCC),
                                  _mm256_blend_epi32(pair(4), pair(6), 0xCC), 0xF0));
#else
  const auto at = [=](u32 i) GPUZARR_LAMBDA { return table[index[i]]; };
  return Lanes{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
#endif
}

// The quotient is under 2^22, so a float's estimate of it is off by 1 at most.
GPUZARR_INLINE Lanes divide(Lanes number, Lanes divisor) {
  using Floats = FloatLanes;
  using Signed = decltype(number < divisor);
  const Floats inverse = 2.0f / Floats(float_bits(divisor));
  const Lanes estimate = Lanes(convert_lanes<Signed>(Floats(float_bits(number >> 1)) * inverse));
  const Signed rest = Signed(number - estimate * divisor);
  return estimate + Lanes(rest >> 31) - Lanes(rest > Signed(divisor - 1));
}

}  // namespace gpuzarr::GPUZARR_ISA
