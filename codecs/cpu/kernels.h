// What each instruction set provides: work on a span of consecutive tiles, on the calling thread.
#pragma once

#include <cstddef>

#include "plane.h"

namespace gpuzarr {

// No tile is longer than this, and no draft of one that is then stored raw.
constexpr u32 kMaxTileWords = 2 * kTileSlots + 2;
constexpr u32 kDraftWords = 4 * kTileSlots;

struct Span {
  u64 first;
  u32 count;
};

struct EncodedSpan {
  u64 words;
  bool has_steps;  // whether a tile of it is shifted or stepped
};

struct Picks {
  const Pick* at;
  size_t count;
};

constexpr size_t kTileMemoryBytes = 288 << 10, kSpanMemoryBytes = 2720 << 10;

// One thread's working memory. It is not initialised.
struct Workspace {
  unsigned char* tile;
  unsigned char* span;              // for the dense mode: kSpanMemoryBytes, and then a Scratch
  const PlaneKernels* wide_planes;  // those of the Kernels
};

struct Kernels {
  const char* name;

  // Writes the tiles to `out` and their lengths to `lengths`.
  // `out` has room for every tile's raw form, and kDraftWords more.
  EncodedSpan (*encode)(const Plan&, const View&, Span, Workspace, u16* lengths, u32* out);

  // Takes up to a span's worth of picks. Returns kIntact or the first damage.
  u64 (*decode)(const Plan&, const View&, Picks, Workspace, const u8* stored);

  // Widens [least, most] to the ranks of the finite values that are not kept. Floats only.
  void (*widen_range)(const Plan&, const View&, Span, Workspace, i64& least, i64& most);

  // Adds `count` values to those of `total`, and sets each Measure.
  void (*add)(const Plan&, u8* total, const u8* other, size_t count, u64* measures);

  // Fills `codes` or, for kToValues, `values`. Returns whether a value was left out. Floats only.
  u32 (*convert)(const Plan&, u8* values, u8* codes, size_t count, u32 limit_bits);

  u32 (*checksum)(const void* words, u64 count, u32 seed);

  // A coder of dense planes whose vectors are wider than those of the other stages, or null.
  const PlaneKernels* wide_planes = nullptr;
};

namespace portable {
extern const Kernels kKernels;
}
namespace neon {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const PlaneKernels kWidePlanes;
}

}  // namespace gpuzarr
