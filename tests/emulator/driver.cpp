// A shared library that launches the kernels as the CUDA driver does: by name, from untyped
// arguments. The compiler is told to include intrinsics.h first, and then the sources under test.
#include <string.h>

#include <utility>

#include "intrinsics.h"

namespace {

template <class T>
T argument(const void* bytes) {
  T value;
  memcpy(&value, bytes, sizeof value);
  return value;
}

template <class... Parameters, size_t... kPositions>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<kPositions...>) {
  kernel(argument<Parameters>(arguments[kPositions])...);
}

// Returns a function that calls the kernel, or null if its parameters have other sizes than these.
template <auto kKernel, class... Parameters>
simt::Entry entry_of(void (*)(Parameters...), unsigned count, const size_t* sizes) {
  const size_t expected[] = {sizeof(Parameters)...};
  if (count != sizeof...(Parameters) || memcmp(sizes, expected, sizeof expected)) return nullptr;
  return
      [](void** arguments) { call(kKernel, arguments, std::index_sequence_for<Parameters...>()); };
}

}  // namespace

// Returns what went wrong, or an empty string.
extern "C" __attribute__((visibility("default"))) const char* simt_launch(
    const char* name, unsigned blocks_x, unsigned blocks_y, unsigned threads, unsigned count,
    void** arguments, const size_t* sizes, int schedule, unsigned seed) {
  using namespace gpuzarr;
  const auto launch = [&](simt::Entry entry) {
    if (!entry) return "the arguments do not match the kernel's parameters";
    return simt::launch({blocks_x, blocks_y}, threads, simt::Schedule(schedule), seed, entry,
                        arguments);
  };
#define SIMT_KERNEL(kernel) \
  if (!strcmp(name, #kernel)) return launch(entry_of<kernel>(kernel, count, sizes));
  SIMT_KERNELS
  return "no such kernel";
}
