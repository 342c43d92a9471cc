// A shared plane, from its words to its frame.
#pragma once

#include "../common/rans.h"
#include "guess.cuh"

namespace gpuzarr {

// Finds the symbol that one of a context's 1024 slots belongs to, in two dependent loads. A bitmap
// marks the slots where a symbol starts, and the number of marks up to a slot is its place in a
// list of the symbols in use. A byte for each slot would leave room for only two warps.
struct SymbolTable {
  u32 marks[kTableSlots / 32];
  u8 marks_before[kTableSlots / 32];
  u16 list[kSymbols + 1];  // symbol << kTableBits | start, and then 0. Before `build`, the roots
  SymbolRange range;

  // Makes the table from the roots in `list`.
  GPUZARR_INLINE void build() {
    roots_to_frequencies(list, range);
    for (u32& word : marks) word = 0;
    u32 count = 0;
#pragma unroll 1
    for (u32 symbol = range.first, start = 0; symbol <= range.last; ++symbol) {
      const u32 frequency = list[symbol];
      if (!frequency) continue;
      list[count++] = u16(symbol << kTableBits | start);
      marks[start / 32] |= 1u << start % 32;
      start += frequency;
    }
    list[count] = 0;
    for (u32 word = 0, before = 0; word < kTableSlots / 32; before += count_bits(marks[word++])) {
      marks_before[word] = u8(before);
    }
  }

  // Takes a symbol off a state, and returns it.
  GPUZARR_INLINE u32 pop(u32& state) const {
    const u32 slot = state % kTableSlots, word = slot / 32, rest = state >> kTableBits;
    const u16* next = list + marks_before[word] + count_bits(marks[word] << ~slot % 32);
    const u32 own = next[-1], frequency_less_1 = (next[0] - own - 1) % kTableSlots;
    state = frequency_less_1 * rest + (rest + slot - own % kTableSlots);
    return own >> kTableBits;
  }
};
static_assert(sizeof(SymbolTable) / 4 % 2 == 1, "so that contexts start in different banks");

// The words of a ring of halves. It has room for what a group can take at most, and for one refill.
constexpr u32 kRingWords = 512;

// The shared memory of a warp that decodes a span.
struct DecoderMemory {
  Stencil stencils[kKinds];
  SymbolTable tables[kContexts + 1];  // the one after the last context's leaves a state as it is
  u32 roots[kSymbols];
  union {
    Filters filters;
    u32 ring[kRingWords];
  };
};

// Reads the filters and the roots. Returns their length in words, or 0 if they are malformed.
GPUZARR_INLINE u32 read_model(FieldReader fields, const LanePlane& plane, DecoderMemory& memory,
                              u32& last_context) {
  memory.filters.read(fields, plane.frame, plane.lanes);
  last_context = read_roots(fields, memory.roots, [&](u32 context, SymbolRange range, bool) {
    SymbolTable& table = memory.tables[context];
    table.range = range;
    for (u32 s = range.first; s <= range.last; ++s) table.list[s] = u16(memory.roots[s]);
  });
  if (!fields.sound()) return 0;
  SymbolTable& idle = memory.tables[last_context + 1];
  idle.range = {0, 0}, idle.list[0] = 1;
  return fields.words_read();
}

// Decodes each lane's numbers for `walk`. The halves reach the lanes through a ring in shared
// memory, and its next refill waits in registers. Past the last half it has zeros.
class NumberDecoder {
 public:
  GPUZARR_INLINE NumberDecoder(u32 state, const u32* halves, u32 half_count, u32 last_context,
                               DecoderMemory& memory)
      : state_(state),
        halves_(halves),
        half_count_(half_count),
        last_context_(last_context),
        memory_(memory) {
    load_refill();
  }

  GPUZARR_INLINE void start_group(u32) {
#pragma unroll 1
    while (filled_ < taken_ + kMostHalves) {
      __syncthreads();
      u32* const words = memory_.ring + filled_ / 2 % kRingWords + lane();
      GPUZARR_UNROLL
      for (u32 i = 0; i < kOwnWords; ++i) words[i * kLanes] = refill_[i];
      filled_ += 2 * kOwnWords * kLanes;
      load_refill();
      __syncthreads();
    }
  }

  GPUZARR_INLINE u32 code(const Step& step) {
    const u32 context = step.is_present ? lesser(step.context, last_context_) : last_context_ + 1;
    const u32 symbol = memory_.tables[context].pop(state_), plain = plain_bits_of(symbol);
    const bool is_long = __ballot_sync(kAllLanes, plain > kFirstRoundBits);
    u32 number = leading_bits_of(symbol) << plain | pop_bits(state_, round_bits(plain, 0));
    take_halves();
    if (is_long) {
      GPUZARR_UNROLL
      for (u32 round = 1; round <= 2; ++round) {
        number |= pop_bits(state_, round_bits(plain, round)) << round_start(plain, round);
        take_halves();
      }
    }
    return unzigzag(number);
  }

  // Whether all lanes have ended as they must.
  GPUZARR_INLINE bool is_finished() const {
    return !__ballot_sync(kAllLanes, state_ != kLowState) && taken_ == half_count_;
  }

 private:
  static constexpr u32 kOwnWords = 4, kMostHalves = 3 * kGroupSlots * kLanes;
  static_assert(kMostHalves / 2 + kOwnWords * kLanes <= kRingWords);

  GPUZARR_INLINE void load_refill() {
    GPUZARR_UNROLL
    for (u32 i = 0; i < kOwnWords; ++i) {
      const u32 word = filled_ / 2 + i * kLanes + lane();
      refill_[i] = 2 * word < half_count_ ? __ldg(halves_ + word) : 0;
    }
  }

  GPUZARR_INLINE void take_halves() {
    const u32 marks = __ballot_sync(kAllLanes, state_ < kLowState);
    const u32 own = (taken_ + lanes_before(marks)) % (2 * kRingWords);
    const u32 half = reinterpret_cast<const u16*>(memory_.ring)[own];
    if (state_ < kLowState) state_ = state_ << 16 | half;
    taken_ += count_bits(marks);
  }

  u32 state_;
  const u32* halves_;
  u32 half_count_, last_context_;
  DecoderMemory& memory_;
  u32 taken_ = 0, filled_ = 0;  // in halves
  u32 refill_[kOwnWords];
};

// Decodes one plane into its frame. Returns false, to every thread, if it is malformed.
GPUZARR_INLINE bool decode_shared(Reader& reader, const LanePlane& plane, DecoderMemory& memory) {
  const u32* first_word = reader.take(1);
  if (!first_word) return false;
  u32 model_words = 0, last_context = 0;
  __syncthreads();
  if (lane() == 0) {
    model_words =
        read_model(FieldReader(first_word + 1, reader.remaining()), plane, memory, last_context);
  }
  __syncthreads();
  model_words = __shfl_sync(kAllLanes, model_words, 0);
  last_context = __shfl_sync(kAllLanes, last_context, 0);
  reader.take(model_words);
  const u32 half_count = *first_word;
  const u32* states = reader.take(count_bits(plane.lanes));
  const u32* halves = reader.take(half_count / 2 + half_count % 2);
  if (!model_words || !halves) return false;
  const u32 state = plane.in_use() ? states[lanes_before(plane.lanes)] : kLowState;
  if (__ballot_sync(kAllLanes, state < kLowState)) return false;

#pragma unroll 1
  for (u32 context = lane(); context <= last_context + 1; context += kLanes) {
    memory.tables[context].build();
  }
  const u32 first_code = memory.filters.first[lane()];
  set_stencils(memory.stencils, memory.filters);
  NumberDecoder decoder(state, halves, half_count, last_context, memory);
  walk<false>(plane, memory.stencils, first_code, decoder);
  return decoder.is_finished();
}

}  // namespace gpuzarr
