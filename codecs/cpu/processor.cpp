#include "processor.h"

#include <sched.h>

#include <cstdlib>
#include <cstring>
#include <thread>

#include "../stream/errors.h"

namespace gpuzarr {
namespace {

constexpr u64 kTilesAThread = 256;

u32 usable_cores() {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return u32(CPU_COUNT(&cores));
#endif
  return greater(std::thread::hardware_concurrency(), 1u);
}

// The list is never destroyed, because HDF5 still encodes while a program exits.
const std::vector<const Kernels*>& all_kernels() {
  static const auto* const usable = new std::vector<const Kernels*>(usable_kernels());
  return *usable;
}

}  // namespace

u32 default_threads(u64 tiles) {
  const u64 wanted = tiles / kTilesAThread;
  return wanted > 1 ? u32(lesser<u64>(wanted, usable_cores())) : 1;
}

const Kernels* find_kernels(const char* name) {
  for (const Kernels* kernels : all_kernels()) {
    if (std::strcmp(kernels->name, name) == 0) return kernels;
  }
  return nullptr;
}

const Kernels& default_kernels() {
  const char* name = std::getenv("GPUZARR_CPU");
  if (!name || !*name) return *all_kernels().front();
  if (const Kernels* kernels = find_kernels(name)) return *kernels;
  throw UsageError("GPUZARR_CPU is '" + std::string(name) +
                   "', which this machine lacks: unset it");
}

}  // namespace gpuzarr
