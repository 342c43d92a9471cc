// A shared plane, from its words to its frame.
#pragma once

#include "../common/rans.h"
#include "guess.cuh"

namespace gpuzarr {

// A symbol is found by bisection. A table of all slots would leave room for few warps.
struct DecoderMemory {
  Filters filters;
  PlacedFilter placed;
  u32 table[kSymbols];
  u16 starts[kContexts][kSymbols + 2];  // and the end; the spare one spreads rows over the banks
};

// Returns the model's length in words, or 0 if it is malformed.
GPUZARR_INLINE u32 read_model(FieldReader fields, const LanePlane& plane, DecoderMemory& memory,
                              u32& last_context) {
  memory.filters.read(fields, plane.frame, plane.lanes);
  last_context = read_tables(fields, memory.table, [&](u32 context, u32 first, u32 last) {
#pragma unroll 1
    for (u32 s = 0, start = 0; s <= kSymbols; ++s) {
      memory.starts[context][s] = u16(start);
      if (s >= first && s <= last) start += memory.table[s];
    }
  });
  return fields.sound() ? fields.words_read() : 0;
}

// Returns false, to every thread, if the plane is malformed.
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
  const u16* halves = reinterpret_cast<const u16*>(reader.take(half_count / 2 + half_count % 2));
  if (!model_words || !halves) return false;
  u32 state = plane.in_use() ? states[lanes_before(plane.lanes)] : kLowState, taken = 0;
  if (__ballot_sync(kAllLanes, state < kLowState)) return false;

  const auto refill = [&] {
    const u32 marks = __ballot_sync(kAllLanes, state < kLowState),
              own = taken + lanes_before(marks);
    if (state < kLowState) state = state << 16 | (own < half_count ? __ldg(halves + own) : 0);
    taken += count_bits(marks);
  };
  walk(plane, memory.filters, memory.placed,
       [&](Guess<u32>, u32 context, Position, bool present, const u32*) {
         u32 symbol = 0;
         if (present) {
           const u16* starts = memory.starts[lesser(context, last_context)];
           const u32 slot = state % kTableSlots;
           GPUZARR_UNROLL
           for (u32 half = kSymbols / 2; half; half /= 2) {
             if (starts[symbol + half] <= slot) symbol += half;
           }
           state = (starts[symbol + 1] - starts[symbol]) * (state >> kTableBits) + slot -
                   starts[symbol];
         }
         const u32 plain = plain_bits_of(symbol);
         u32 number = leading_bits_of(symbol) << plain | pop_bits(state, round_bits(plain, 0));
         refill();
         if (__ballot_sync(kAllLanes, plain > kFirstRoundBits)) {
           GPUZARR_UNROLL
           for (u32 round = 1; round <= 2; ++round) {
             number |= pop_bits(state, round_bits(plain, round)) << round_start(plain, round);
             refill();
           }
         }
         return unzigzag(number);
       });
  return !__ballot_sync(kAllLanes, state != kLowState) && taken == half_count;
}

}  // namespace gpuzarr
