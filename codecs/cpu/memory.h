// Memory for whole arrays and streams, and copies of values between strided runs of it.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

#include "../common/scalars.h"

namespace gpuzarr {

struct Freer {
  void operator()(void* memory) const { std::free(memory); }
};
// It comes from malloc, so that C programs and HDF5 can take it over.
using Allocation = std::unique_ptr<u8, Freer>;

// The memory is not initialised. Throws std::bad_alloc.
inline Allocation allocate(size_t bytes) {
  Allocation memory(static_cast<u8*>(std::malloc(greater<size_t>(bytes, 1))));
  if (!memory) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  // Faults on small pages would take about as long as decoding into them does.
  constexpr size_t kHugePage = 2 << 20;
  if (bytes >= 2 * kHugePage) {
    const size_t lead = -reinterpret_cast<size_t>(memory.get()) % kHugePage;
    madvise(memory.get() + lead, (bytes - lead) / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
#endif
  return memory;
}

template <size_t kSize>
void copy_strided(u8* to, i64 to_stride, const u8* from, i64 from_stride, i64 count) {
  for (i64 i = 0; i < count; ++i) std::memcpy(to + i * to_stride, from + i * from_stride, kSize);
}

// Copies `count` values of 1, 2, 4 or 8 bytes.
inline void copy_values(u8* to, i64 to_stride, const u8* from, i64 from_stride, u64 count,
                        u32 size) {
  if (to_stride == size && from_stride == size) return void(std::memcpy(to, from, count * size));
  const auto copy = size == 1   ? copy_strided<1>
                    : size == 2 ? copy_strided<2>
                    : size == 4 ? copy_strided<4>
                                : copy_strided<8>;
  copy(to, to_stride, from, from_stride, i64(count));
}

}  // namespace gpuzarr
