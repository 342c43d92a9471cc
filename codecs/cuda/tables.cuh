// Stage "tables", for an encoder: `write_tables`, shared out among a warp. Only the fields
// themselves are left to one thread.
#pragma once

#include "../common/tables.h"
#include "block.cuh"

namespace gpuzarr {

// A word for each symbol of each context: first its count, then its root, and at last its Entry.
class EncoderTables {
 public:
  // The index of a symbol's word. A spare word after each table spreads them over the banks.
  static GPUZARR_INLINE constexpr u32 index(u32 context, u32 symbol) {
    return context * (kSymbols + 1) + symbol;
  }
  // The index for a slot that a lane lacks.
  static constexpr u32 kIdle = kContexts * (kSymbols + 1);

  GPUZARR_INLINE u32& operator[](u32 index) { return words_[index]; }

  GPUZARR_INLINE void clear() {
    for (u32 i = lane(); i <= kIdle; i += kLanes) words_[i] = 0;
  }

  // Turns the counts into entries. Thread 0 writes the tables to its `fields`.
  GPUZARR_INLINE void write(FieldWriter& fields) {
    for_each_own(kContexts, [&](u32 context) {
      u32 uses = 0;
      for (u32 s = 0; s < kSymbols; ++s) uses += table(context)[s];
      uses_[context] = uses;
    });
    const u32 last = last_used_context(uses_), places = place_count(last);
    merge_counts(places);
    for_each_own(places, [&](u32 context) {
      if (owners_[context] == context) ranges_[context] = counts_to_roots(table(context));
    });
    if (lane() == 0) write_fields(fields, last);
    __syncthreads();
    for_each_own(places, [&](u32 context) {
      if (owners_[context] == context) roots_to_entries(table(context), ranges_[context]);
    });
    if (lane() == 0) words_[kIdle] = kIdleEntry;
    for_each_own(places, [&](u32 context) {
      const u32 owner = owners_[context];
      if (owner == context) return;
      for (u32 s = ranges_[owner].first; s <= ranges_[owner].last; ++s) {
        table(context)[s] = table(owner)[s];
      }
    });
  }

 private:
  GPUZARR_INLINE u32* table(u32 context) { return words_ + index(context, 0); }

  // Shares out the first `count` contexts among the threads, and ends with a barrier.
  template <class Visit>
  static GPUZARR_INLINE void for_each_own(u32 count, Visit visit) {
#pragma unroll 1
    for (u32 context = lane(); context < count; context += kLanes) visit(context);
    __syncthreads();
  }

  // Adds the counts of contexts that share a table to those of the first, which owns it.
  GPUZARR_INLINE void merge_counts(u32 places) {
#pragma unroll 1
    for (u32 place = 0; place < places;) {
      const u32 owner = context_at(place), end = end_of_table(uses_, place, places);
#pragma unroll 1
      for (; place < end; ++place) {
        const u32 context = context_at(place);
        if (lane() == 0) owners_[context] = u8(owner);
        if (context == owner) continue;
        for (u32 s = lane(); s < kSymbols; s += kLanes) table(owner)[s] += table(context)[s];
      }
    }
    __syncthreads();
  }

  GPUZARR_INLINE void write_fields(FieldWriter& fields, u32 last) {
    fields.put(last, 7);
#pragma unroll 1
    for (u32 place = 0; place < place_count(last); ++place) {
      const u32 context = context_at(place);
      const bool is_new = owners_[context] == context;
      if (place > 0) fields.put(is_new, 1);
      if (is_new) write_roots(fields, table(context), ranges_[context]);
    }
  }

  u32 words_[kIdle + 1];
  u32 uses_[kContexts];
  SymbolRange ranges_[kContexts];
  u8 owners_[kContexts];  // the context whose table each one has
};

}  // namespace gpuzarr
