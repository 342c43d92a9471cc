// A shared library that launches the kernels as the CUDA driver does: by name, from untyped
// arguments. The compiler is told to include intrinsics.h first, and then the sources under test.
#include <map>

#include "intrinsics.h"

namespace {

struct Kernel {
  std::vector<size_t> argument_sizes;
  std::function<void(void**)> call;
};

template <class T>
T argument(const void* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class... Parameters, size_t... kPositions>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<kPositions...>) {
  kernel(argument<Parameters>(arguments[kPositions])...);
}

template <class... Parameters>
Kernel describe(void (*kernel)(Parameters...)) {
  return {{sizeof(Parameters)...}, [=](void** arguments) {
            call(kernel, arguments, std::index_sequence_for<Parameters...>());
          }};
}

}  // namespace

// Returns what went wrong, or an empty string.
extern "C" __attribute__((visibility("default"))) const char* simt_launch(
    const char* name, unsigned blocks_x, unsigned blocks_y, unsigned threads, unsigned count,
    void** arguments, const size_t* sizes, int schedule, unsigned seed) {
  using namespace gpuzarr;
#define SIMT_KERNEL(name) {#name, describe(name)},
  static const std::map<std::string, Kernel> kernels{SIMT_KERNELS};
  const auto found = kernels.find(name);
  if (found == kernels.end()) return "no such kernel";
  if (found->second.argument_sizes != std::vector<size_t>(sizes, sizes + count)) {
    return "the arguments do not match the kernel's parameters";
  }
  static std::string failure;
  failure = simt::machine.launch({blocks_x, blocks_y}, threads, simt::Schedule(schedule), seed,
                                 [&] { found->second.call(arguments); });
  return failure.c_str();
}
