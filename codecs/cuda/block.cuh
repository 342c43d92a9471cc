// Reductions and scans over a warp and over a block. All threads call each of them together.
#pragma once

#include "../common/scalars.h"

// The emulator in the tests gives each block fresh, poisoned memory in place of this.
#ifndef GPUZARR_BLOCK_MEMORY
#define GPUZARR_BLOCK_MEMORY(Type, name) __shared__ Type name
#endif

namespace gpuzarr {

constexpr u32 kLanes = 32;
constexpr u32 kAllLanes = ~0u;

GPUZARR_INLINE u32 lane() { return threadIdx.x % kLanes; }
GPUZARR_INLINE u32 warp() { return threadIdx.x / kLanes; }

// Tells the compiler that an address from a record is in global memory, where generic and global
// addresses are equal. __builtin_assume(__isGlobal(...)) would too, but can crash CUDA 13.0.
template <class T>
GPUZARR_INLINE T* global(u64 address) {
  return static_cast<T*>(__cvta_global_to_generic(address));
}

// The value, which all lanes share, in a form that the compiler knows nothing about. It then stays
// in a register, and is neither computed again nor folded into longer code.
template <class T>
GPUZARR_INLINE T opaque(T value) {
  return __shfl_sync(kAllLanes, value, 0);
}

template <class Op, class T>
GPUZARR_INLINE T butterfly(T value) {
  GPUZARR_UNROLL
  for (u32 apart = kLanes / 2; apart; apart /= 2) {
    value = Op::combine(value, __shfl_xor_sync(kAllLanes, value, apart));
  }
  return value;
}

#if __CUDA_ARCH__ >= 800
#define GPUZARR_WARP_REDUCE(Op, intrinsic, value) intrinsic(kAllLanes, value)
#else
#define GPUZARR_WARP_REDUCE(Op, intrinsic, value) butterfly<Op>(value)
#endif

struct Sum {
  using Value = u32;
  static constexpr u32 kIdentity = 0;
  static GPUZARR_INLINE u32 combine(u32 a, u32 b) { return a + b; }
  // What a scan found before this lane, given what it found with this lane's value.
  static GPUZARR_INLINE u32 before_lane(u32 through, u32 own) { return through - own; }
  static GPUZARR_INLINE u32 of_warp(u32 v) {
    return GPUZARR_WARP_REDUCE(Sum, __reduce_add_sync, v);
  }
};

struct Min {
  using Value = i32;
  template <class T>
  static GPUZARR_INLINE T combine(T a, T b) {
    return lesser(a, b);
  }
  template <class T>
  static GPUZARR_INLINE T of_warp(T v) {
    return GPUZARR_WARP_REDUCE(Min, __reduce_min_sync, v);
  }
};

struct Max {
  using Value = i32;
  static constexpr i32 kIdentity = -0x7FFFFFFF - 1;
  template <class T>
  static GPUZARR_INLINE T combine(T a, T b) {
    return greater(a, b);
  }
  static GPUZARR_INLINE i32 before_lane(i32 through, i32) {
    const i32 previous = __shfl_up_sync(kAllLanes, through, 1);
    return lane() ? previous : kIdentity;
  }
  static GPUZARR_INLINE i32 of_warp(i32 v) {
    return GPUZARR_WARP_REDUCE(Max, __reduce_max_sync, v);
  }
  static GPUZARR_INLINE u32 of_warp_unsigned(u32 v) {
    return GPUZARR_WARP_REDUCE(Max, __reduce_max_sync, v);
  }
};

// Combines this lane's value with those of all earlier lanes.
template <class Op, class T>
GPUZARR_INLINE T warp_scan(T value) {
  GPUZARR_UNROLL
  for (u32 apart = 1; apart < kLanes; apart *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, value, apart);
    if (lane() >= apart) value = Op::combine(value, earlier);
  }
  return value;
}

// Each operation is one barrier. Two buffers take turns: a thread can write to one again only
// after the next barrier, which no thread reaches before it has finished reading.
template <u32 kThreads>
class Block {
 public:
  static constexpr u32 kWarps = kThreads / kLanes;

  struct alignas(16) Memory {
    u32 words[2 * kThreads];
  };

  template <class T>
  struct Scanned {
    T before, total;
  };

  GPUZARR_INLINE explicit Block(Memory& memory) : memory_(memory) {}

  // A word for each thread, for one round of write, barrier and read.
  GPUZARR_INLINE u32* next_buffer() { return memory_.words + (turn_ ^= kThreads); }

  template <class Op>
  GPUZARR_INLINE typename Op::Value reduce(typename Op::Value value) {
    using T = typename Op::Value;
    u32* of_warps = next_buffer();
    value = Op::of_warp(value);
    if (lane() == 0) of_warps[warp()] = u32(value);
    __syncthreads();
    value = T(of_warps[0]);
    GPUZARR_UNROLL
    for (u32 w = 1; w < kWarps; ++w) value = Op::combine(value, T(of_warps[w]));
    return value;
  }

  template <class Op>
  GPUZARR_INLINE Scanned<typename Op::Value> scan(typename Op::Value value) {
    using T = typename Op::Value;
    u32* of_warps = next_buffer();
    const T through = warp_scan<Op>(value);
    const T previous = Op::before_lane(through, value);
    if (lane() == kLanes - 1) of_warps[warp()] = u32(through);
    __syncthreads();
    Scanned<T> result{previous, T(Op::kIdentity)};
    GPUZARR_UNROLL
    for (u32 w = 0; w < kWarps; ++w) {
      const T of_warp = T(of_warps[w]);
      if (w + 1 < kWarps && w < warp()) result.before = Op::combine(result.before, of_warp);
      result.total = Op::combine(result.total, of_warp);
    }
    return result;
  }

  // This thread's number, counted from a warp that differs between neighbouring blocks. Work for
  // only the first few threads then falls on each of a multiprocessor's schedulers in turn.
  static GPUZARR_INLINE u32 rotated_thread() {
    return (threadIdx.x + blockIdx.x * kLanes) % kThreads;
  }

  // The result of `compute()`, which only one warp calls. Its lanes must agree. That spares the
  // other warps the instructions, for the price of a barrier.
  template <class Compute>
  GPUZARR_INLINE auto from_one_warp(Compute compute) {
    using Result = decltype(compute());
    static_assert(sizeof(Result) <= kThreads * sizeof(u32));
    Result* shared = reinterpret_cast<Result*>(next_buffer());
    if (rotated_thread() < kLanes) {
      const Result result = compute();
      if (lane() == 0) *shared = result;
    }
    __syncthreads();
    return *shared;
  }

  // The value that another thread passed.
  GPUZARR_INLINE u32 fetch(u32 value, u32 thread) {
    u32* of_threads = next_buffer();
    of_threads[threadIdx.x] = value;
    __syncthreads();
    return of_threads[thread % kThreads];
  }

 private:
  Memory& memory_;
  u32 turn_ = 0;
};

}  // namespace gpuzarr
