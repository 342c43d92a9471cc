// One group as a vector, and the few operations that a compiler cannot vectorise by itself.
// The stages are otherwise flat loops over a tile, compiled once for each instruction set.
//
//   join_halves, low_half, high_half   between Lanes and its two Quads
//   marks_of(mask)         a bit for each lane that is all ones
//   any_set(v)             whether any bit is set
//   permute(v, sources)    for each lane, the lane of `v` that `sources` names
//   load_bytes(bytes)      eight bytes, one to a lane
//   load_thirds(first)     every third word; it reads none past the last of them
//   one_back(before, v)    the values one slot back, given the group before
//   RunningSum             running sums along a row, a group at a time
//   transpose(square)      swaps the rows and columns of eight vectors
//   narrow(v)              each lane, which must fit, as a signed half
//   byte_range(bytes)      the least and greatest of 32 bytes
//   gather_bits(bytes, n)  bit `n` of each of 32 bytes
//   to_doubles(v)          four signed integers as doubles
//
// AVX2 and NEON define GPUZARR_SIMD, and have these too:
//
//   load_twice(bytes)          16 bytes, in both halves
//   shuffle_bytes(v, sources)  the bytes that `sources` names, within each half; 0x80 gives zero
//   low_shorts, widen_shorts   from the low 16 bits of each lane to eight in a row, and back
//   nearest_integers(v)        rounds to even; out of range, it gives INT32_MIN or INT32_MAX
#pragma once

#if defined(__AVX2__)
#define GPUZARR_SIMD
#include "lanes_avx2.h"
#elif defined(GPUZARR_NEON)
#define GPUZARR_SIMD
#include "lanes_neon.h"
#else
#include "lanes_portable.h"
#endif
