// Which of the CPU's kernels do a piece of work, and on how many threads.
#pragma once

#include "body.h"

namespace gpuzarr {

constexpr u32 kMostThreads = 1024;

// A thread has to earn its start, so by default each gets a few MiB.
u32 default_threads(u64 tiles);

// The kernels of that name, or null if this build or this processor lacks them.
const Kernels* find_kernels(const char* name);

// The best kernels, unless GPUZARR_CPU names others. Throws UsageError if those cannot run here.
const Kernels& default_kernels();

struct Processor {
  const Kernels& kernels;
  u32 threads;  // 0 for as many as the work is worth

  u32 threads_for(u64 tiles) const {
    return lesser(threads ? threads : default_threads(tiles), kMostThreads);
  }
  Job job(const Plan& plan, const View& view) const {
    return {kernels, plan, view, threads_for(plan.tile_count)};
  }
};

// The view of an array in C order, which has the four lengths that `extent` points to.
inline View c_order_view(const void* values, const u64* extent, u32 part_size) {
  View view{reinterpret_cast<u64>(values), {}};
  u64 stride = part_size;
  for (int axis = kComponent; axis >= 0; --axis) {
    view.stride[axis] = i64(stride), stride *= extent[axis];
  }
  return view;
}

}  // namespace gpuzarr
