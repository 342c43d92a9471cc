// A shared plane, from its frame to its words: fit, guess, tables, and then rANS, backwards.
#pragma once

#include "../common/rans.h"
#include "fit.cuh"
#include "guess.cuh"

namespace gpuzarr {

struct EncoderMemory {
  Filters filters;
  PlacedFilter placed;
  union {
    FitMemory fitting;
    u32 tables[kContexts][kSymbols];
  };
  u32 uses[kContexts];
};

class PlaneEncoder {
 public:
  // `holes` marks the masked slots of this lane's tile, or is null if it has none.
  GPUZARR_INLINE PlaneEncoder(const LanePlane& plane, const u32* holes, u32* scratch,
                              const Scratch& layout, EncoderMemory& memory)
      : plane_(plane),
        holes_(holes),
        numbers_{scratch + layout.numbers + lane()},
        symbols_(reinterpret_cast<u16*>(scratch + layout.entries) + lane()),
        memory_(memory) {}

  // Returns the word after its last, or null if that would be past `end`. There are kMaxModelWords
  // of room beyond that.
  GPUZARR_INLINE u32* encode(u32* out, u32* end) {
    const Frame& frame = plane_.frame;
    __syncthreads();
    memory_.filters.first[lane()] = plane_.in_use() ? plane_.codes[frame.row(0, 0)] : 0;
#pragma unroll 1
    for (u32 kind = 1; kind < kKinds; ++kind) {
      if (positions_of(frame, kind) == 0) continue;
      const auto masked = [&](Position at) { return is_masked(at); };
      fit_filter(plane_, kind, masked, memory_.fitting, memory_.filters.of_kind[kind]);
    }
    find_symbols();
    u32* const states = out + 1 + write_model(out + 1);
    u32* const halves = states + count_bits(plane_.lanes);
    if (halves >= end) return nullptr;

    u16* const room = reinterpret_cast<u16*>(halves);
    const i32 top = 2 * i32(end - halves), start = code(states, room, top);
    if (start < 0) return nullptr;
    const u32 count = top - start;
    if (lane() == 0) *out = count;
#pragma unroll 1
    for (u32 first = 0; first < count; first += kLanes) {
      const u32 i = first + lane();
      __syncthreads();
      const u16 half = i < count ? room[start + i] : 0;
      __syncthreads();
      if (i < count + count % 2) room[i] = half;
    }
    return halves + ceil_div(count, 2);
  }

 private:
  static constexpr u16 kIdleSymbol = kContexts * kSymbols;

  GPUZARR_INLINE bool is_masked(Position at) const {
    const Extent& own = plane_.extent;
    const u32 slot =
        (at.z * own.rows + at.y) * ceil_div(own.columns, kGroupSlots) * kGroupSlots + at.x;
    return holes_ && holes_[slot / 32] >> slot % 32 & 1;
  }

  // A masked slot's code is of no account, so it becomes the guess.
  GPUZARR_INLINE void find_symbols() {
    u32* const counts = memory_.tables[0];
#pragma unroll 1
    for (u32 i = lane(); i < kIdleSymbol; i += kLanes) counts[i] = 0;
    u32 step = 0;
    walk(plane_, memory_.filters, memory_.placed,
         [&](Guess<u32> guess, u32 context, Position at, bool present, const u32* word) {
           const u32 residual = present && !is_masked(at) ? guess.residual(*word) : 0;
           const u32 number = numbers_[++step] = zigzag(residual);
           const u32 symbol = context * kSymbols + symbol_of(number);
           if (present) atomicAdd(counts + symbol, 1u);
           symbols_[step * kSpanTiles] = present ? u16(symbol) : kIdleSymbol;
           return residual;
         });
    __syncthreads();
  }

  // Returns its length in words.
  GPUZARR_INLINE u32 write_model(u32* out) {
#pragma unroll 1
    for (u32 context = lane(); context < kContexts; context += kLanes) {
      u32 uses = 0;
#pragma unroll 1
      for (u32 s = 0; s < kSymbols; ++s) uses += memory_.tables[context][(s + lane()) % kSymbols];
      memory_.uses[context] = uses;
    }
    __syncthreads();
    FieldWriter fields(out);
    if (lane() == 0) {
      memory_.filters.write(fields, plane_.frame, plane_.lanes);
      write_tables(fields, memory_.tables, memory_.uses);
    }
    const u32 length = fields.finish();
    __syncthreads();
    return __shfl_sync(kAllLanes, length, 0);
  }

  // Writes halves down from `start`. Returns the lowest, which is negative if they did not fit.
  GPUZARR_INLINE i32 code(u32* states, u16* halves, i32 start) const {
    u32 state = kLowState;
    const auto spill = [&](bool full) {
      const u32 marks = __ballot_sync(kAllLanes, full);
      start -= count_bits(marks);
      if (full && start >= 0) halves[start + lanes_before(marks)] = u16(state);
      if (full) state >>= 16;
    };
    const u32* const entries = memory_.tables[0];
#pragma unroll 1
    for (u32 step = plane_.frame.steps() - 1; step > 0 && start >= 0; --step) {
      const u32 number = numbers_[step], symbol = symbols_[step * kSpanTiles];
      const Entry<u32> entry{symbol == kIdleSymbol ? kIdleEntry : entries[symbol]};
      const u32 plain = entry.plain_bits(), frequency = entry.frequency();
      if (__ballot_sync(kAllLanes, plain > kFirstRoundBits)) {
        GPUZARR_UNROLL
        for (u32 round = 2; round > 0; --round) {
          const u32 count = round_bits(plain, round);
          spill(is_full(state, count));
          state = state << count | lowest(number >> round_start(plain, round), count);
        }
      }
      const u32 count = round_bits(plain, 0);
      spill(is_full(state, count, frequency));
      state = state << count | lowest(number, count);
      state += entry.start() + state / frequency * (kTableSlots - frequency);
    }
    if (plane_.in_use()) states[lanes_before(plane_.lanes)] = state;
    return start;
  }

  const LanePlane& plane_;
  const u32* holes_;
  Strand numbers_;
  u16* symbols_;  // context * kSymbols + symbol
  EncoderMemory& memory_;
};

}  // namespace gpuzarr
