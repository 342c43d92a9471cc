// A shared plane, from its frame and filters to its words: guess, tables, and then rANS, backwards.
#pragma once

#include "../common/rans.h"
#include "guess.cuh"
#include "tables.cuh"

namespace gpuzarr {

// The shared memory of a warp that encodes a span.
struct EncoderMemory {
  union {
    Stencil stencils[kKinds];
    u32 reciprocals[kTableSlots + 1];  // (2^32 - 1) / frequency
  };
  Filters filters[2];  // of each plane
  EncoderTables tables;
};

// What `walk` leaves for the rANS coder: a number and a symbol for each slot and lane.
struct SymbolList {
  u32* numbers;
  u16* symbols;  // as indexes into `tables`
  EncoderTables& tables;
  u32* group_numbers = nullptr;
  u16* group_symbols = nullptr;

  GPUZARR_INLINE void start_group(u32 first) {
    group_numbers = numbers + first * kLanes, group_symbols = symbols + first * kLanes;
  }

  // Notes and counts one slot's symbol.
  GPUZARR_INLINE u32 code(const Step& step) {
    const u32 number = zigzag(step.residual), own = tables.index(step.context, symbol_of(number));
    const u32 symbol = step.is_present ? own : tables.kIdle;
    atomicAdd(&tables[symbol], 1u);
    if (step.is_in_frame) {
      group_numbers[step.place * kLanes] = number;
      group_symbols[step.place * kLanes] = u16(symbol);
    }
    return step.residual;
  }
};

// Puts each lane's numbers on its state, last first, and writes halves down from `start`.
class NumberEncoder {
 public:
  GPUZARR_INLINE NumberEncoder(u16* halves, i32 start, EncoderMemory& memory)
      : halves_(halves), start_(start), memory_(memory) {}

  // Codes the first `steps` slots of a list. One batch is loaded while the one after it is coded.
  GPUZARR_INLINE void encode(const SymbolList& list, u32 steps) {
    u32 numbers[kBatch], symbols[kBatch];
    const auto load = [&](i32 first, u32 count) {
      const u32* own_numbers = list.numbers + first * kLanes;
      const u16* own_symbols = list.symbols + first * kLanes;
      GPUZARR_UNROLL
      for (u32 i = 0; i < kBatch; ++i) {
        numbers[i] = i < count ? own_numbers[i * kLanes] : 0;
        symbols[i] = i < count ? own_symbols[i * kLanes] : EncoderTables::kIdle;
      }
    };
    i32 first = (steps - 1) / kBatch * kBatch;
    load(first, steps - first);
#pragma unroll 1
    for (; first >= 0 && start_ >= 0; first -= kBatch) {
      u32 own[kBatch], any = 0;
      Entry<u32> entries[kBatch];
      GPUZARR_UNROLL
      for (u32 i = 0; i < kBatch; ++i) {
        any |= own[i] = numbers[i];
        entries[i] = {memory_.tables[symbols[i]]};
      }
      if (first > 0) load(first - kBatch, kBatch);
      if (__ballot_sync(kAllLanes, any >> (kFirstRoundBits + 2))) put_batch<true>(own, entries);
      else put_batch<false>(own, entries);
    }
  }

  GPUZARR_INLINE u32 state() const { return state_; }

  // The lowest half that was written, which is negative if they did not fit.
  GPUZARR_INLINE i32 start() const { return start_; }

 private:
  static constexpr u32 kBatch = 8;

  // Without `kIsLong`, no number has more plain bits than the first round takes.
  template <bool kIsLong>
  GPUZARR_INLINE void put_batch(const u32 (&numbers)[kBatch], const Entry<u32> (&entries)[kBatch]) {
    GPUZARR_UNROLL
    for (i32 i = kBatch - 1; i >= 0; --i) {
      const u32 plain = entries[i].plain_bits(), frequency = entries[i].frequency();
      if (kIsLong && __ballot_sync(kAllLanes, plain > kFirstRoundBits)) {
        GPUZARR_UNROLL
        for (u32 round = 2; round > 0; --round) {
          const u32 count = round_bits(plain, round);
          spill(is_full(state_, count));
          state_ = state_ << count | lowest(numbers[i] >> round_start(plain, round), count);
        }
      }
      const u32 count = kIsLong ? round_bits(plain, 0) : plain;
      spill(is_full(state_, count, frequency));
      state_ = state_ << count | lowest(numbers[i], count);
      state_ += entries[i].start() + divide(state_, frequency) * (kTableSlots - frequency);
    }
  }

  // The reciprocal is short of 2^32 / frequency by at most 1, and so the product is by less than 1.
  GPUZARR_INLINE u32 divide(u32 state, u32 frequency) const {
    const u32 quotient = __umulhi(state, memory_.reciprocals[frequency]);
    return quotient + (state - quotient * frequency >= frequency);
  }

  GPUZARR_INLINE void spill(bool is_full) {
    const u32 marks = __ballot_sync(kAllLanes, is_full);
    start_ -= count_bits(marks);
    if (is_full && start_ >= 0) halves_[start_ + lanes_before(marks)] = u16(state_);
    if (is_full) state_ >>= 16;
  }

  u16* halves_;
  i32 start_;
  EncoderMemory& memory_;
  u32 state_ = kLowState;
};

// Encodes one plane of a span, whose filters have been fitted.
class PlaneEncoder {
 public:
  GPUZARR_INLINE PlaneEncoder(const LanePlane& plane, Filters& filters, u32* scratch,
                              const Scratch& layout, EncoderMemory& memory)
      : plane_(plane),
        filters_(filters),
        list_{scratch + layout.numbers + lane(),
              reinterpret_cast<u16*>(scratch + layout.entries) + lane(), memory.tables},
        memory_(memory) {}

  // Returns the word after its last, or null if that would be past `end`. There are kMaxModelWords
  // of room beyond that.
  GPUZARR_INLINE u32* encode(u32* out, u32* end) {
    find_symbols();
    u32* const states = out + 1 + write_model(out + 1);
    u32* const halves = states + count_bits(plane_.lanes);
    if (halves >= end) return nullptr;

#pragma unroll 1
    for (u32 frequency = 1 + lane(); frequency <= kTableSlots; frequency += kLanes) {
      memory_.reciprocals[frequency] = ~0u / frequency;
    }
    __syncthreads();
    u16* const room = reinterpret_cast<u16*>(halves);
    const i32 top = 2 * i32(end - halves);
    NumberEncoder encoder(room, top, memory_);
    encoder.encode(list_, plane_.frame.steps());
    if (encoder.start() < 0) return nullptr;
    if (plane_.in_use()) states[lanes_before(plane_.lanes)] = encoder.state();
    const u32 count = top - encoder.start();
    if (lane() == 0) *out = count;
    move_down(room + encoder.start(), count, halves);
    return halves + ceil_div(count, 2);
  }

 private:
  GPUZARR_INLINE void find_symbols() {
    __syncthreads();
    const u32 first_code = filters_.first[lane()] = plane_.in_use() ? plane_.codes[0] : 0;
    memory_.tables.clear();
    set_stencils(memory_.stencils, filters_);
    walk<true>(plane_, memory_.stencils, first_code, list_);
    __syncthreads();
  }

  // Returns its length in words.
  GPUZARR_INLINE u32 write_model(u32* out) {
    FieldWriter fields(out);
    if (lane() == 0) filters_.write(fields, plane_.frame, plane_.lanes);
    memory_.tables.write(fields);
    return __shfl_sync(kAllLanes, fields.finish(), 0);
  }

  // Moves halves to `words`, which is no higher but may overlap them, and pads them with 0.
  static GPUZARR_INLINE void move_down(const u16* halves, u32 count, u32* words) {
    constexpr u32 kInFlight = 16;
    __syncthreads();
#pragma unroll 1
    for (u32 first = 0; 2 * first < count; first += kInFlight * kLanes) {
      const u16* const from = halves + 2 * (first + lane());
      const i32 rest = i32(count - 2 * (first + lane()));
      u32 moved[kInFlight];
      GPUZARR_UNROLL
      for (i32 i = 0; i < i32(kInFlight); ++i) {
        const i32 at = 2 * i * kLanes;
        moved[i] = (at < rest ? from[at] : 0) | u32(at + 1 < rest ? from[at + 1] : 0) << 16;
      }
      __syncthreads();
      GPUZARR_UNROLL
      for (i32 i = 0; i < i32(kInFlight); ++i) {
        if (2 * i * i32(kLanes) < rest) (words + first + lane())[i * kLanes] = moved[i];
      }
    }
  }

  const LanePlane& plane_;
  Filters& filters_;
  SymbolList list_;
  EncoderMemory& memory_;
};

}  // namespace gpuzarr
