// Stage "tiles": global memory to registers and back. Threads take consecutive runs of slots, so
// a warp's accesses are coalesced, and each is 16 bytes for types of 32 bits or more.
#pragma once

#include "slots.cuh"

namespace gpuzarr {

template <class E>
struct Runs {
  using Bits = typename E::Bits;
  static constexpr u32 kSlots = E::kSize == 8 ? 2 : 4;
  static constexpr u32 kSweep = kTileThreads * kSlots;
  static constexpr u32 kSweeps = kTileSlots / kSweep;
  static constexpr u32 kInFlight = 8;
  using Run = Vector<Bits, kSlots>;

  static GPUZARR_INLINE u32 first_slot() { return threadIdx.x % kTileThreads * kSlots; }

  // The compiler may split an assignment into a store for each value, but not this intrinsic.
  static GPUZARR_INLINE void store(Run& target, Run run) {
    const auto as = [&](auto whole) {
      __stwb(reinterpret_cast<decltype(whole)*>(&target), bit_cast<decltype(whole)>(run));
    };
    if constexpr (sizeof(Run) == 16) as(uint4{});
    else if constexpr (sizeof(Run) == 8) as(u64{});
    else as(u32{});
  }

  // Whether every run is whole, contiguous and aligned.
  static GPUZARR_INLINE bool are_vectors(const Tile& tile, const View& view) {
    const u32 offsets = u32(tile.address) | u32(view.stride[kZ]) | u32(view.stride[kY]);
    return view.stride[kX] == E::kSize && offsets % sizeof(Run) == 0 &&
           tile.columns % kGroupSlots == 0;
  }

  // Finds whole runs as if the tile were contiguous, plus a skip for each row and slice before.
  class Vectors {
   public:
    GPUZARR_INLINE Vectors(const TileLayout& tile, const View& view)
        : tile_(tile),
          outermost_stride_(tile.slices > 1 ? view.stride[kZ] : view.stride[kY]),
          row_skip_(view.stride[kY] - i64(tile.columns * E::kSize)),
          slice_skip_(view.stride[kZ] - view.stride[kY] * tile.rows) {}

    GPUZARR_INLINE u64 offset(u32 slot) const {
      const u32 row = tile_.per_row(slot / kGroupSlots), slice = tile_.per_slice(row);
      return slot * E::kSize + row * row_skip_ + slice * slice_skip_;
    }
    GPUZARR_INLINE Run& at(u32 slot) const { return *global<Run>(tile_.address + offset(slot)); }

    // Whether each of a thread's runs lies `spacing()` after the last. The sides of a full tile
    // are powers of two, so that is so if a sweep moves along its outermost axis alone.
    GPUZARR_INLINE bool are_evenly_spaced() const {
      return tile_.slots() == kTileSlots && (outermost() == 1 || outermost() >= kSweeps);
    }
    GPUZARR_INLINE u64 spacing() const {
      return outermost() == 1 ? kSweep * E::kSize : outermost() / kSweeps * outermost_stride_;
    }

   private:
    GPUZARR_INLINE u32 outermost() const { return tile_.slices > 1 ? tile_.slices : tile_.rows; }

    const TileLayout& tile_;
    u64 outermost_stride_, row_skip_, slice_skip_;
  };

  // Finds the values of one run, with any strides.
  struct Values {
    u64 row;
    u32 column;

    GPUZARR_INLINE Values(const TileLayout& tile, const View& view, u32 slot) {
      const Place place = tile.place(slot / kGroupSlots);
      row = tile.address + place.z * u64(view.stride[kZ]) + place.y * u64(view.stride[kY]);
      column = place.group * kGroupSlots + slot % kGroupSlots;
    }
    GPUZARR_INLINE Bits& value(const View& view, u32 x) const {
      return *global<Bits>(row + x * u64(view.stride[kX]));
    }
  };

  // Calls `visit(slot, later, run)` for all 4096 slots, where the run starts at `slot` + `later`.
  // Padding repeats the last value of its row, and slots past the tile's end repeat its last run,
  // so neither brings in a new value.
  template <class Visit>
  static GPUZARR_INLINE void read(const TileLayout& tile, const View& view, Visit visit) {
    if (!are_vectors(tile, view)) return read_by_value(tile, view, visit);
    const Vectors vectors(tile, view);
#pragma unroll 1
    for (u32 sweep = 0; sweep < kSweeps; sweep += kInFlight) {
      const u32 first = first_slot() + sweep * kSweep;
      Run runs[kInFlight];
      if (E::kSize == 4 && vectors.are_evenly_spaced()) {  // other types lack the registers
        u64 address = tile.address + vectors.offset(first);
        GPUZARR_UNROLL
        for (Run& run : runs) run = *global<Run>(address), address += vectors.spacing();
      } else {
        GPUZARR_UNROLL
        for (u32 i = 0; i < kInFlight; ++i) {
          runs[i] = vectors.at(lesser(first + i * kSweep, tile.slots() - kSlots));
        }
      }
      GPUZARR_UNROLL
      for (u32 i = 0; i < kInFlight; ++i) visit(first, i * kSweep, runs[i]);
    }
  }

  template <class Visit>
  static GPUZARR_INLINE void read_by_value(const TileLayout& tile, const View& view, Visit visit) {
#pragma unroll 2
    for (u32 slot = first_slot(); slot < kTileSlots; slot += kSweep) {
      const Values source(tile, view, lesser(slot, tile.slots() - kSlots));
      Run run;
      GPUZARR_UNROLL
      for (u32 i = 0; i < kSlots; ++i) {
        run.at[i] = source.value(view, lesser(source.column + i, tile.columns - 1));
      }
      visit(slot, 0, run);
    }
  }

  // Stores `convert(halves)` for each slot that is not padding.
  template <class Convert>
  static GPUZARR_INLINE void write(const TileLayout& tile, const View& view, Slots<E>& slots,
                                   Convert convert) {
    const auto run_at = [&](u32 slot, u32 later = 0) {
      Halves halves[kSlots];
      slots.get(slot, halves, later);
      Run run;
      GPUZARR_UNROLL
      for (u32 i = 0; i < kSlots; ++i) run.at[i] = convert(halves[i]);
      return run;
    };
    if (are_vectors(tile, view)) {
      const Vectors vectors(tile, view);
      if (vectors.are_evenly_spaced()) {
        u64 address = tile.address + vectors.offset(first_slot());
        GPUZARR_UNROLL
        for (u32 i = 0; i < kSweeps; ++i, address += vectors.spacing()) {
          store(*global<Run>(address), run_at(first_slot(), i * kSweep));
        }
        return;
      }
#pragma unroll 8
      for (u32 later = 0; later < kTileSlots; later += kSweep) {
        if (first_slot() + later >= tile.slots()) break;
        store(vectors.at(first_slot() + later), run_at(first_slot(), later));
      }
      return;
    }
#pragma unroll 1
    for (u32 slot = first_slot(); slot < tile.slots(); slot += kSweep) {
      const Run run = run_at(slot);
      const Values target(tile, view, slot);
      GPUZARR_UNROLL
      for (u32 i = 0; i < kSlots; ++i) {
        if (target.column + i < tile.columns) target.value(view, target.column + i) = run.at[i];
      }
    }
  }

  static GPUZARR_INLINE void write_bits(const TileLayout& tile, const View& view, Slots<E>& slots) {
    write(tile, view, slots, [](Halves value) { return Slots<E>::to_bits(value); });
  }

  // Stores `convert(value)` in each slot.
  template <bool kTryVectors = true, class Convert>
  static GPUZARR_INLINE void stage(const TileLayout& tile, const View& view, Slots<E>& slots,
                                   Convert convert) {
    const auto keep = [&](u32 slot, u32 later, Run run) {
      Halves halves[kSlots];
      GPUZARR_UNROLL
      for (u32 i = 0; i < kSlots; ++i) halves[i] = convert(run.at[i]);
      slots.set(slot, halves, later);
    };
    if constexpr (kTryVectors) read(tile, view, keep);
    else read_by_value(tile, view, keep);
  }
};

}  // namespace gpuzarr
