// Stage "guess": each thread walks its own lane of the frame, in step with the others, eight slots
// at a time. What a group needs of earlier rows is loaded while the group before it is coded, so
// within a row no step waits for global memory. A thread reads no word but its own.
#pragma once

#include "../common/guess.h"
#include "stencil.cuh"

namespace gpuzarr {

// What a coder is told of one slot.
struct Step {
  Guess<u32> guess;
  u32 context;
  bool is_present;   // whether the lane has a number here, which none has for the very first slot
  bool is_in_frame;  // false for the padding of a row's last group
  i32 place;         // in its group
  u32 residual;      // for an encoder; 0 for a masked slot, whose code becomes the guess
};

// Calls `coder.start_group(its first slot's number in C order)` before each group, and for each of
// its slots `coder.code(step)`, which returns the residual. The frame is left with the codes that
// those stand for, and each row's padding repeats its end. `first_code` is the lane's very first.
template <bool kEncodes, class Coder>
GPUZARR_INLINE void walk(const LanePlane& plane, const Stencil (&stencils)[kKinds], u32 first_code,
                         Coder& coder) {
  const Frame& frame = plane.frame;
  const u32 groups = frame.row_groups(), trails_apart = frame.slices > 1 ? groups * kGroupApart : 0;
  Neighbours neighbours;
  Window<0, 1> above;  // trails, which are 0 for the first row
  Window<0, 0> behind;
  Window<0, 0> given;  // an encoder's codes
  Window<3, 0> codes;  // these two are what it works out
  Window<0, 0> trails;
  u32 masked = 0, number = 0;
#pragma unroll 1
  for (u32 z = 0, y = 0; z < frame.slices; y = y + 1 < frame.rows ? y + 1 : 0, z += y == 0) {
    const bool first_row = z == 0 && y == 0;
    const bool last_row = z + 1 == frame.slices && y + 1 == frame.rows;
    const u32 row = row_offset(frame, z, y), columns = plane.extent.columns_at(z, y);
    const u32 own_trails = y * trails_apart, trails_above = own_trails - (y ? trails_apart : 0);
    const u32 trails_behind = z ? own_trails : trails_above;
    above.point_at(plane.trails + trails_above);
    behind.point_at(plane.trails + trails_behind);
    trails.point_at(plane.trails + own_trails);
    given.point_at(plane.codes + row);
    codes.point_at(plane.codes + row);
    const auto load = [&](u32 group) {
      const bool has_trails = !first_row && group < groups;
      above.load_or_clear(has_trails, group + 1 == groups);
      behind.load_or_clear(has_trails);
      if constexpr (kEncodes) {
        const bool has_codes = group * kGroupSlots < columns;
        given.load_or_clear(has_codes);
        masked = has_codes ? plane.masked(z, y, group) : 0;
      }
    };
    const Stencil& first_stencil = stencils[kind_at(z, y, 0)];
    const Stencil stencil = stencils[kind_at(z, y, 1)];
    load(0);
    neighbours.start_row(plane, z, y, first_stencil.rows | stencil.rows, groups == 1);
    if (groups == 1) neighbours.clamp_right();
    const u32 first_sum = neighbours.first_sum(first_stencil), first_shift = first_stencil.shift;
    codes[-1] = first_row ? first_code : neighbours.first_reference(y);
    u32 left = above[0];

#pragma unroll 1
    for (u32 group = 0; group < groups; ++group) {
      const bool is_first = group == 0, is_last = group + 1 == groups;
      const u32 x = group * kGroupSlots, in_frame = frame.columns - x;
      if (is_last) neighbours.clamp_right(), above.clamp_right();
      u32 sums[kGroupSlots] = {}, around[kGroupSlots];
      if (stencil.rows) neighbours.add_sums(sums, stencil, z);
      GPUZARR_UNROLL
      for (u32 i = 0; i < kGroupSlots; ++i) around[i] = above[i + 1] + behind[i];
      const u32 present = low_bits(columns - lesser(columns, x)) & ~u32(first_row && is_first);
      const u32 coded = present & ~masked;
      Window<0, 0> values = given;
      load(group + 1);
      neighbours.move_on(is_last ? 0 : stencil.rows, group + 2 == groups);

      coder.start_group(number + x);
      GPUZARR_UNROLL
      for (i32 i = 0; i < i32(kGroupSlots); ++i) {
        u32 sum = sums[i], shift = stencil.shift;
        GPUZARR_UNROLL
        for (i32 tap = -3; tap < 0; ++tap) sum += stencil.weight(kOwnRow, tap) * codes[i + tap];
        if (i == 0 && is_first) sum = first_sum, shift = first_shift;
        const Guess<u32> guess(codes[i - 1], sum, shift);
        const u32 residual = coder.code(Step{guess, guess.context(activity(left, around[i], 0u)),
                                             (present >> i & 1) != 0, u32(i) < in_frame, i,
                                             coded >> i & 1 ? guess.residual(values[i]) : 0});
        codes[i] = guess.code(residual);
        trails[i] = left = trail_of(left, guess.error(residual), fading(first_row));
        if (i == 0 && is_first) codes.clamp_left();
      }

      if (in_frame < kGroupSlots) codes.clamp_right(in_frame), trails.clamp_right(in_frame);
      codes.store(!kEncodes || u8(coded) != 0xFF);
      trails.store(!last_row);
      codes.move_on();
    }
    number += frame.columns;
  }
}

}  // namespace gpuzarr
