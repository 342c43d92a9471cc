// What a back end is told about a stream. When a record or a kernel's arguments change, raise
// kInterfaceVersion here and INTERFACE_VERSION in gpuzarr/format/native.py.
#pragma once

#include "scalars.h"

namespace gpuzarr {

constexpr u32 kInterfaceVersion = 6;
constexpr u32 kMaxKeep = 32;

enum Axis : u32 { kZ = 0, kY = 1, kX = 2, kComponent = 3 };

// Whether tiles may be shifted or stepped, and if so, how the encoder orders integers.
enum Stepping : u32 { kNoSteps = 0, kSignedSteps = 1, kUnsignedSteps = 2 };

struct Plan {
  u64 extent[4];  // of the array's view, by Axis
  u64 tiles[3];   // how many lie along each axis
  u64 tile_count;
  u32 tile_shape[3];
  u32 element;  // position in GPUZARR_ELEMENTS
  u32 item_size;
  u32 is_dense;

  // Each number below is exact in the element's working precision.
  double step;  // 0 if the stream has no grid; in ranks for a pointwise bound
  double prescale, inverse;
  double bound;       // negative if every value is to be exact
  double clear[2];    // in this closed interval, only the bound can make a value exact
  double guarded[2];  // a value in this half-open interval...
  double allowed[2];  // ...must decode into this one
  u64 keep_count;
  double keep[kMaxKeep];

  u64 stepping;

  // For a pointwise bound with a floor, which `bound` then holds. See floored.h.
  double floor_step, floor_inverse;
  u64 seam_code, seam_steps;
};

// An array in memory, seen through the plan's four axes.
struct View {
  u64 address;
  i64 stride[4];  // in bytes
};

// A tile to decode. In the dense mode they come in whole spans, which may have unwanted ones.
struct Pick {
  static constexpr i64 kUnwanted = -0x7FFFFFFFFFFFFFFF - 1;
  u64 number;
  u64 start, words;  // of its stored form, in the words at hand
  i64 offset;        // of its first value from the view's address, in bytes
};

}  // namespace gpuzarr
