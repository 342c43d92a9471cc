// What the kernels of both modes take. They are compiled once for each type, GPUZARR_ELEMENT.
#pragma once

#include "../common/elements.h"
#include "slots.cuh"

namespace gpuzarr {

using E = GPUZARR_ELEMENT;

// Blocks on one multiprocessor, which caps a thread's registers: at 72 for float32, and otherwise
// at 96. Under a lower cap the other types spill.
#if __CUDA_ARCH__ >= 800
constexpr u32 kResidentTiles = E::kIsFloat && E::kSize == 4 && !E::kIsPointwise ? 7 : 5;
#else
constexpr u32 kResidentTiles = 1;
#endif

GPUZARR_INLINE u64 chunk() { return blockIdx.y; }

struct TileMemory {
  Slots<E> slots;
  TileBlock::Memory exchange;
};

// A stream's index and tiles.
struct Body {
  u64 address, words;
};

}  // namespace gpuzarr
