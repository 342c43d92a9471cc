// What the kernels of both modes take. They are compiled once for each type, GPUZARR_ELEMENT.
#pragma once

#include "../common/elements.h"
#include "slots.cuh"

namespace gpuzarr {

using E = GPUZARR_ELEMENT;

struct TileMemory {
  Slots<E> slots;
  TileBlock::Memory exchange;
};

// A stream's index and tiles.
struct Body {
  u64 address, words;
};

}  // namespace gpuzarr
