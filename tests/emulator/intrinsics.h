// As much of CUDA C++ as the kernels use, and no more: anything else fails to compile.
#pragma once

#include "scheduler.h"

#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define GPUZARR_BLOCK_MEMORY(Type, name) \
  Type& name = *static_cast<Type*>(simt::block_memory(sizeof(Type)))
#define SIMT_SITE simt::Site site = {__builtin_FILE(), __builtin_LINE()}

namespace simt {

template <class T>
T least(T a, T b) {
  return b < a ? b : a;
}

template <class T>
T most(T a, T b) {
  return a < b ? b : a;
}

inline uint64_t either(uint64_t a, uint64_t b) { return a | b; }

inline const uint64_t* meet_warp(unsigned mask, uint64_t value, Site site,
                                 Combine combine = nullptr) {
  if (mask != ~0u) fail("only whole warps are emulated", site);
  return meet(false, value, site, combine);
}

template <class T>
T exchange(T* address, T value) {
  const T old = *address;
  *address = value;
  return old;
}

}  // namespace simt

extern "C" {
double fabs(double);
float fabsf(float), fminf(float, float), fmaxf(float, float);
}

inline void __syncthreads(SIMT_SITE) { simt::meet(true, 0, site); }

inline void __syncwarp(SIMT_SITE) { simt::meet_warp(~0u, 0, site); }

inline int __syncthreads_or(int vote, SIMT_SITE) {
  return *simt::meet(true, vote != 0, site, simt::either);
}

inline int __syncthreads_and(int vote, SIMT_SITE) { return !__syncthreads_or(!vote, site); }

template <class T>
T __shfl_sync(unsigned mask, T value, unsigned lane, SIMT_SITE) {
  return T(simt::meet_warp(mask, value, site)[lane % 32]);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, unsigned flip, SIMT_SITE) {
  return __shfl_sync(mask, value, threadIdx.x ^ flip, site);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned back, SIMT_SITE) {
  return __shfl_sync(mask, value, threadIdx.x - (threadIdx.x % 32 < back ? 0 : back), site);
}

inline unsigned __ballot_sync(unsigned mask, int vote, SIMT_SITE) {
  const unsigned bit = unsigned(vote != 0) << threadIdx.x % 32;
  return *simt::meet_warp(mask, bit, site, simt::either);
}

#if __CUDA_ARCH__ >= 800
inline unsigned __reduce_add_sync(unsigned mask, unsigned value, SIMT_SITE) {
  return *simt::meet_warp(mask, value, site, [](uint64_t a, uint64_t b) { return a + b; });
}

template <class T>
T __reduce_min_sync(unsigned mask, T value, SIMT_SITE) {
  const auto combine = [](uint64_t a, uint64_t b) { return T(b) < T(a) ? b : a; };
  return T(*simt::meet_warp(mask, value, site, combine));
}

template <class T>
T __reduce_max_sync(unsigned mask, T value, SIMT_SITE) {
  const auto combine = [](uint64_t a, uint64_t b) { return T(a) < T(b) ? b : a; };
  return T(*simt::meet_warp(mask, value, site, combine));
}
#endif

template <class T>
T atomicOr(T* address, T value) {
  return simt::exchange(address, *address | value);
}

template <class T>
T atomicAdd(T* address, T value) {
  return simt::exchange(address, *address + value);
}

template <class T>
T atomicMin(T* address, T value) {
  return simt::exchange(address, simt::least(*address, value));
}

template <class T>
T atomicMax(T* address, T value) {
  return simt::exchange(address, simt::most(*address, value));
}

template <class T>
T __ldg(const T* address) {
  return *address;
}

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

template <class T>
void __stwb(T* address, T value) {
  *address = value;
}

inline void* __cvta_global_to_generic(size_t address) { return reinterpret_cast<void*>(address); }

inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t(high) << 32 | low) << shift % 32 >> 32;
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return unsigned((uint64_t(high) << 32 | low) >> shift % 32);
}

inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return unsigned((uint64_t(high) << 32 | low) >> simt::least(shift, 32u));
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  unsigned result = 0;
  for (unsigned i = 0; i < 4; ++i) {
    result |= ((uint64_t(high) << 32 | low) >> 8 * (selectors >> 4 * i & 7) & 255) << 8 * i;
  }
  return result;
}

inline int __dp4a(int a, int b, int sum) {
  for (unsigned i = 0; i < 4; ++i) sum += int8_t(a >> 8 * i) * int8_t(b >> 8 * i);
  return sum;
}

inline int __viaddmax_s32(int a, int b, int c) { return simt::most(int(unsigned(a) + b), c); }
