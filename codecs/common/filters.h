// Stage "filters": the linear predictors of a dense plane, one for each kind of position.
#pragma once

#include "bits.h"
#include "span.h"

namespace gpuzarr {

// A position's kind has bit 0 set if its column is not the first, bit 1 for its row, and bit 2 for
// its slice. Kind 0 is stored as it is.
constexpr u32 kKinds = 8;
constexpr u32 kMaxTaps = 17;
constexpr u32 kMinShift = 2, kMaxShift = 10;

GPUZARR_INLINE u32 kind_at(u32 z, u32 y, u32 x) { return (z > 0) << 2 | (y > 0) << 1 | (x > 0); }

struct Position {
  u32 z, y, x;

  // Whether a lane has this slot, and all its neighbours.
  GPUZARR_INLINE bool is_well_inside(const Frame& frame, const Extent& extent) const {
    return lesser(x + 3, frame.columns - 1) < extent.columns_at(z, lesser(y + 1, frame.rows - 1));
  }
};

// A neighbour, by its distance. One beyond the frame is taken from the frame's edge.
struct Tap {
  i8 z, y, x;

  GPUZARR_INLINE u32 row(const Frame& frame, u32 from_z, u32 from_y) const {
    return frame.row(from_z + z, lesser<u32>(greater(i32(from_y) + y, 0), frame.rows - 1));
  }
  GPUZARR_INLINE u32 column(const Frame& frame, u32 from_x) const {
    return lesser<u32>(greater(i32(from_x) + x, 0), frame.columns - 1);
  }
};

// The neighbour that the others are measured from.
GPUZARR_INLINE Tap reference_of(u32 kind) {
  return kind & 1 ? Tap{0, 0, -1} : kind & 2 ? Tap{0, -1, 0} : Tap{-1, 0, 0};
}

struct Filter {
  u32 count, shift;
  i32 weights[kMaxTaps];
  Tap taps[kMaxTaps];

  // Lists all the taps that a kind may use, most useful first, and returns how many they are.
  GPUZARR_INLINE u32 list_taps(u32 kind) {
    // Each is its three distances plus 3. Past the first slice, the slice before is worth more.
    return kind & 4 ? list_taps(kind, "332 323 322 233 232 223 222 324 234 243 331 313 ")
                    : list_taps(kind,
                                "332 323 322 324 331 313 321 312 314 325 330 303 "
                                "311 315 320 326 302 304 ");
  }

 private:
  // Once this is unrolled the digits are constants, so a GPU does not wait for each from memory.
  template <u32 kLength>
  GPUZARR_INLINE u32 list_taps(u32 kind, const char (&list)[kLength]) {
    const Tap reference = reference_of(kind);
    u32 listed = 0;
    GPUZARR_UNROLL
    for (u32 i = 0; i < kLength / 4; ++i) {
      const char* digits = list + 4 * i;
      const Tap tap{i8(digits[0] - '3'), i8(digits[1] - '3'), i8(digits[2] - '3')};
      const bool exists = (tap.x >= 0 || kind & 1) && (tap.y >= 0 || kind & 2);
      const bool repeats = tap.z == reference.z && tap.y == reference.y && tap.x == reference.x;
      if (exists && !repeats) taps[listed++] = tap;
    }
    return listed;
  }
};

// How many positions of the frame are of that kind.
GPUZARR_INLINE u32 positions_of(const Frame& frame, u32 kind) {
  return (kind & 4 ? frame.slices - 1 : 1) * (kind & 2 ? frame.rows - 1 : 1) *
         (kind & 1 ? frame.columns - 1 : 1);
}

struct Filters {
  Filter of_kind[kKinds];
  u32 first[kSpanTiles];  // each lane's first code

  GPUZARR_INLINE void write(FieldWriter& out, const Frame& frame, u32 lanes) const {
    u32 previous = first[lowest_bit(lanes)], any = 0;
    for (u32 rest = lanes; rest; previous = first[lowest_bit(rest)], rest &= rest - 1) {
      any |= zigzag(first[lowest_bit(rest)] - previous);
    }
    out.put(previous = first[lowest_bit(lanes)], 32);
    out.put(bit_length(any), 6);
    for (u32 rest = lanes; (rest &= rest - 1); previous = first[lowest_bit(rest)]) {
      out.put(zigzag(first[lowest_bit(rest)] - previous), bit_length(any));
    }
    for (u32 kind = 1; kind < kKinds; ++kind) {
      if (positions_of(frame, kind) == 0) continue;
      const Filter& filter = of_kind[kind];
      out.put(filter.count, 5);
      out.put(filter.shift, 4);
      for (u32 i = 0; i < filter.count; ++i) out.put_signed(filter.weights[i], filter.shift - 2);
    }
  }

  // Whatever it reads, what it leaves is safe to use.
  GPUZARR_INLINE void read(FieldReader& in, const Frame& frame, u32 lanes) {
    for (u32 lane = 0; lane < kSpanTiles; ++lane) first[lane] = 0;
    u32 code = first[lowest_bit(lanes)] = in.get(32);
    const u32 width = in.get(6);
    in.require(width <= 32);
    for (u32 rest = lanes; (rest &= rest - 1);) {
      first[lowest_bit(rest)] = code += unzigzag(in.get(lesser(width, 32u)));
    }
    for (u32 kind = 0; kind < kKinds; ++kind) {
      Filter& filter = of_kind[kind];
      filter.count = 0, filter.shift = kMaxShift;
      if (kind == 0 || positions_of(frame, kind) == 0) continue;
      const u32 count = in.get(5), shift = in.get(4);
      in.require(count <= filter.list_taps(kind) && shift >= kMinShift && shift <= kMaxShift);
      if (!in.sound()) continue;
      filter.count = count, filter.shift = shift;
      for (u32 i = 0; i < count; ++i) filter.weights[i] = in.get_signed(shift - 2);
    }
  }
};

}  // namespace gpuzarr
