// A tile in shared memory. One block of 128 threads works on one tile, and thread t owns slots
// 32t to 32t + 31: four groups, or one word of a bitmap.
#pragma once

#include "../common/elements.h"
#include "../common/tiles.h"
#include "block.cuh"

namespace gpuzarr {

constexpr u32 kTileThreads = 128;
constexpr u32 kOwnSlots = kTileSlots / kTileThreads;
constexpr u32 kOwnGroups = kOwnSlots / kGroupSlots;
using TileBlock = Block<kTileThreads>;

// Values that move in one load or store.
template <class T, u32 kCount>
struct alignas(sizeof(T) * kCount) Vector {
  T at[kCount];
};
using Quad = Vector<u32, 4>;

// Four spare words follow every 32. Eight neighbouring threads, each reading 16 bytes of its own
// slots, then cover all 32 banks once; so do eight that read consecutive quads.
// After the tile come 32 more slots, which stand in for neighbours that lie outside it.
struct alignas(16) Plane {
  static constexpr u32 kWords = kTileSlots + kTileSlots / 8 + kOwnSlots;
  u32 words[kWords];

  GPUZARR_INLINE u32& slot(u32 slot) { return words[slot + slot / 32 * 4]; }

  // From the slot `first_slot` + `later`. If that multiple of 32 is a constant, it costs nothing.
  template <u32 kCount>
  GPUZARR_INLINE Vector<u32, kCount>& vector(u32 first_slot, u32 later = 0) {
    return *reinterpret_cast<Vector<u32, kCount>*>(&slot(first_slot) + later / 32 * 36);
  }

  GPUZARR_INLINE Quad& quad(u32 quad) { return reinterpret_cast<Quad*>(words)[quad + quad / 8]; }
  GPUZARR_INLINE Quad* group(u32 group) {
    return reinterpret_cast<Quad*>(words) + 2 * group + group / 4;
  }
  GPUZARR_INLINE Quad* own() { return reinterpret_cast<Quad*>(words) + 9 * threadIdx.x; }
};

// A thread's own slots of one plane, in registers. Every index must be a constant once unrolled.
struct OwnSlots {
  u32 at[kOwnSlots];

  GPUZARR_INLINE void load(Plane& plane) {
    GPUZARR_UNROLL
    for (u32 q = 0; q < kOwnSlots / 4; ++q) {
      const Quad quad = plane.own()[q];
      GPUZARR_UNROLL
      for (u32 i = 0; i < 4; ++i) at[4 * q + i] = quad.at[i];
    }
  }

  GPUZARR_INLINE void add(u32 number) {
    GPUZARR_UNROLL
    for (u32& slot : at) slot += number;
  }

  GPUZARR_INLINE void store(Plane& plane) const {
    GPUZARR_UNROLL
    for (u32 q = 0; q < kOwnSlots / 4; ++q) {
      plane.own()[q] = {{at[4 * q], at[4 * q + 1], at[4 * q + 2], at[4 * q + 3]}};
    }
  }
};

// The least and the greatest word of a plane, as signed integers.
struct Extremes {
  i32 least, most;

  // Combines those of all threads, in one barrier.
  GPUZARR_INLINE Extremes of_block(TileBlock& block) const {
    static_assert(TileBlock::kWarps == 4);
    Quad* of_warps = reinterpret_cast<Quad*>(block.next_buffer());
    const i32 warp_least = Min::of_warp(least), warp_most = Max::of_warp(most);
    if (lane() == 0) of_warps[0].at[warp()] = warp_least, of_warps[1].at[warp()] = warp_most;
    __syncthreads();
    const Quad low = of_warps[0], high = of_warps[1];
    Extremes all{i32(low.at[0]), i32(high.at[0])};
    GPUZARR_UNROLL
    for (u32 w = 1; w < TileBlock::kWarps; ++w) {
      all = {lesser(all.least, i32(low.at[w])), greater(all.most, i32(high.at[w]))};
    }
    return all;
  }
};

// The planes hold codes, or, while exact values are dealt with, the values' own bits.
template <class E>
struct Slots {
  using Bits = typename E::Bits;
  Plane plane[E::kPlanes];

  static GPUZARR_INLINE Halves from_bits(Bits bits) { return {u32(bits), u32(u64(bits) >> 32)}; }
  static GPUZARR_INLINE Bits to_bits(Halves h) { return Bits(u64(h.high) << 32 | h.low); }

  GPUZARR_INLINE Halves get(u32 slot) {
    return {plane[0].slot(slot), E::kPlanes == 2 ? plane[E::kPlanes - 1].slot(slot) : 0};
  }

  GPUZARR_INLINE void set(u32 slot, Halves halves) {
    plane[0].slot(slot) = halves.low;
    if constexpr (E::kPlanes == 2) plane[1].slot(slot) = halves.high;
  }

  template <u32 kCount>
  GPUZARR_INLINE void get(u32 first_slot, Halves (&halves)[kCount], u32 later = 0) {
    const auto low = plane[0].template vector<kCount>(first_slot, later);
    Vector<u32, kCount> high{};
    if constexpr (E::kPlanes == 2) high = plane[1].template vector<kCount>(first_slot, later);
    GPUZARR_UNROLL
    for (u32 i = 0; i < kCount; ++i) halves[i] = {low.at[i], high.at[i]};
  }

  template <u32 kCount>
  GPUZARR_INLINE void set(u32 first_slot, const Halves (&halves)[kCount], u32 later = 0) {
    Vector<u32, kCount> low, high;
    GPUZARR_UNROLL
    for (u32 i = 0; i < kCount; ++i) low.at[i] = halves[i].low, high.at[i] = halves[i].high;
    plane[0].template vector<kCount>(first_slot, later) = low;
    if constexpr (E::kPlanes == 2) plane[1].template vector<kCount>(first_slot, later) = high;
  }

  // Calls `visit(0..31, halves)` for this thread's slots in order. With kWrite, it may change them.
  template <bool kWrite, class Visit>
  GPUZARR_INLINE void for_each_own(Visit visit) {
#pragma unroll 1
    for (u32 first = 0; first < kOwnSlots; first += 4) {
      Halves quad[4];
      get(threadIdx.x * kOwnSlots + first, quad);
      GPUZARR_UNROLL
      for (u32 i = 0; i < 4; ++i) visit(first + i, quad[i]);
      if constexpr (kWrite) set(threadIdx.x * kOwnSlots + first, quad);
    }
  }
};

// Calls `visit(slot)` for those of this thread's slots whose bit is set.
template <class Visit>
GPUZARR_INLINE void for_each_marked(u32 marks, Visit visit) {
  for (; marks; marks &= marks - 1) visit(threadIdx.x * kOwnSlots + lowest_bit(marks));
}

// Divides numbers up to 2^15 by a divisor up to 2^15, with one multiplication.
class Divider {
 public:
  GPUZARR_INLINE explicit Divider(u32 divisor) : reciprocal_((1u << 31) / divisor + 1) {}
  GPUZARR_INLINE u32 operator()(u32 number) const { return __umulhi(2 * number, reciprocal_); }

 private:
  u32 reciprocal_;
};

struct Place {
  u32 z, y, group;  // the group's position in its row
};

struct alignas(16) TileLayout : Tile {
  Divider per_row, per_slice;

  GPUZARR_INLINE explicit TileLayout(const Tile& tile)
      : Tile(tile), per_row(tile.row_groups), per_slice(tile.rows) {}

  GPUZARR_INLINE Place place(u32 group) const {
    const u32 row = per_row(group), z = per_slice(row);
    return {z, row - z * rows, group - row * row_groups};
  }

  // Which of this thread's slots the tile has.
  GPUZARR_INLINE u32 own_live() const {
    return low_bits(slots() - lesser(slots(), threadIdx.x * kOwnSlots));
  }
};

}  // namespace gpuzarr
