// As much of CUDA C++ as the kernels use, and no more: anything else fails to compile.
#pragma once

#include <cmath>

#include "scheduler.h"

#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define GPUZARR_BLOCK_MEMORY(Type, name) \
  Type& name = *static_cast<Type*>(simt::machine.block_memory(sizeof(Type)))
#define SIMT_SITE simt::Site site = {__builtin_FILE(), __builtin_LINE()}

namespace simt {

template <class T>
const std::vector<uint64_t>& meet_warp(unsigned mask, T value, Site site) {
  if (mask != ~0u) machine.fail("only whole warps are emulated", site);
  return machine.meet(false, uint64_t(value), site);
}

template <class T, class Combine>
T fold(const std::vector<uint64_t>& values, Combine combine) {
  T result = T(values[0]);
  for (size_t i = 1; i < values.size(); ++i) result = combine(result, T(values[i]));
  return result;
}

template <class T>
T exchange(T* address, T value) {
  std::swap(*address, value);
  return value;
}

}  // namespace simt

inline void __syncthreads(SIMT_SITE) { simt::machine.meet(true, 0, site); }

inline void __syncwarp(SIMT_SITE) { simt::meet_warp(~0u, 0, site); }

inline int __syncthreads_or(int vote, SIMT_SITE) {
  return simt::fold<int>(simt::machine.meet(true, vote != 0, site), std::bit_or<>());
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
  return simt::fold<unsigned>(simt::meet_warp(mask, bit, site), std::bit_or<>());
}

#if __CUDA_ARCH__ >= 800
inline unsigned __reduce_add_sync(unsigned mask, unsigned value, SIMT_SITE) {
  return simt::fold<unsigned>(simt::meet_warp(mask, value, site), std::plus<>());
}

template <class T>
T __reduce_min_sync(unsigned mask, T value, SIMT_SITE) {
  return simt::fold<T>(simt::meet_warp(mask, value, site), [](T a, T b) { return std::min(a, b); });
}

template <class T>
T __reduce_max_sync(unsigned mask, T value, SIMT_SITE) {
  return simt::fold<T>(simt::meet_warp(mask, value, site), [](T a, T b) { return std::max(a, b); });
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
  return simt::exchange(address, std::min(*address, value));
}

template <class T>
T atomicMax(T* address, T value) {
  return simt::exchange(address, std::max(*address, value));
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
  return unsigned((uint64_t(high) << 32 | low) >> std::min(shift, 32u));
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

inline int __viaddmax_s32(int a, int b, int c) { return std::max(int(unsigned(a) + b), c); }
