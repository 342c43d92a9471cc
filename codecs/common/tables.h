// Stage "tables": how often each symbol comes in each context. One thread writes or reads them.
#pragma once

#include "bits.h"
#include "guess.h"

namespace gpuzarr {

constexpr u32 kTableBits = 10;
constexpr u32 kTableSlots = 1 << kTableBits;

// A context is given a table of its own once the last one has this many slots to pay for it.
constexpr u32 kMinTableUses = 400;
constexpr u32 kMaxRoot = 127;

// What the coder needs of a symbol:
//
//    31 ... 27     22 21   20 ... 11   10 ... 0
//   | plain bits | leading | start | frequency |
template <class U>
struct Entry {
  U word;

  GPUZARR_INLINE U frequency() const { return word & 2047; }
  GPUZARR_INLINE U start() const { return word >> 11 & 1023; }
  GPUZARR_INLINE U plain_bits() const { return word >> 27; }
  GPUZARR_INLINE U leading() const { return word >> 21 & 3; }
};

// It leaves a state as it is.
constexpr u32 kIdleEntry = kTableSlots;

GPUZARR_INLINE u32 entry_of(u32 symbol, u32 start, u32 frequency) {
  return frequency | start << 11 | leading_bits_of(symbol) << 21 | plain_bits_of(symbol) << 27;
}

// A table is stored as the square roots of its counts, whose error is then about the same for all.
// Turns those of symbols `first` to `last` into frequencies that add up to kTableSlots.
GPUZARR_INLINE void roots_to_frequencies(u32* table, u32 first, u32 last) {
  u32 total = 0, spare = kTableSlots, largest = first;
  for (u32 s = first; s <= last; ++s) {
    total += table[s] * table[s];
    spare -= table[s] != 0;
    if (table[s] > table[largest]) largest = s;
  }
  u32 rest = kTableSlots;
  for (u32 s = first; s <= last; ++s) {
    if (table[s]) rest -= table[s] = 1 + table[s] * table[s] * spare / total;
  }
  table[largest] += rest;
}

// The nearest integer to a square root, from 1 to kMaxRoot.
GPUZARR_INLINE u32 root_of(u32 square) {
  u32 root = 0;
  for (u32 bit = 64; bit; bit /= 2) {
    if ((root + bit) * (root + bit - 1) < square) root += bit;
  }
  return greater(root, 1u);
}

// From counts, of which there is at least one, to entries.
GPUZARR_INLINE void write_table(FieldWriter& out, u32* table) {
  u32 first = 0, last = kSymbols - 1, most = 0;
  while (!table[first]) ++first;
  while (!table[last]) --last;
  for (u32 s = first; s <= last; ++s) most = greater(most, table[s]);
  out.put(first | last << 6, 12);
  const u32 scale = lesser(512u, (kTableSlots * 2048) / most);  // of 2048
  u32 previous = 0;
  for (u32 s = first; s <= last; previous = table[s++]) {
    if (table[s]) table[s] = root_of(table[s] * scale / 2048);
    out.put_signed(i32(table[s] - previous), previous > 3 || s == first ? 2 : 0);
  }
  roots_to_frequencies(table, first, last);
  for (u32 s = first, start = 0; s <= last; ++s) {
    const u32 frequency = table[s];
    table[s] = entry_of(s, start, frequency);
    start += frequency;
  }
}

// Tables are stored by fraction and then by level, so that neighbours are alike.
GPUZARR_INLINE u32 context_at(u32 place) {
  return place < 4 * kQuietLevels ? place % kQuietLevels * 4 + place / kQuietLevels : place;
}

// Replaces the counts by entries. `uses` has the sum for each context, and they are not all 0.
GPUZARR_INLINE void write_tables(FieldWriter& out, u32 (*tables)[kSymbols], const u32* uses) {
  u32 last = kContexts - 1;
  while (!uses[last]) --last;
  out.put(last, 7);
  const u32 places = greater(last + 1, 4 * kQuietLevels);
  for (u32 place = 0; place < places;) {
    u32* const own = tables[context_at(place)];
    u32 total = uses[context_at(place)], end = place + 1;
    for (bool is_open = total < kMinTableUses; end < places; ++end) {
      // The quietest level of the next fraction is nothing like the context before it.
      if (total && end % kQuietLevels == 0 && end < 4 * kQuietLevels) is_open = false;
      const u32 context = context_at(end);
      if (!uses[context]) continue;
      if (!is_open) break;
      for (u32 s = 0; s < kSymbols; ++s) own[s] += tables[context][s];
      is_open = (total += uses[context]) < kMinTableUses;
    }
    if (place > 0) out.put(1, 1);
    write_table(out, own);
    while (++place < end) {
      out.put(0, 1);
      const u32 context = context_at(place);
      for (u32 s = 0; uses[context] && s < kSymbols; ++s) tables[context][s] = own[s];
    }
  }
}

// Calls `keep(context, first symbol, last symbol)` for each context, with sound frequencies in
// `table`, and returns the last context. It stops if `in` is no longer sound.
template <class Keep>
GPUZARR_INLINE u32 read_tables(FieldReader& in, u32* table, Keep keep) {
  const u32 last_context = in.get(7);
  in.require(last_context < kContexts);
  u32 first = 0, last = 0;
  for (u32 place = 0; in.sound() && place < greater(last_context + 1, 4 * kQuietLevels); ++place) {
    if (place == 0 || in.get(1)) {
      first = in.get(6), last = in.get(6);
      u32 root = 0, any = 0;
      for (u32 s = first; s <= last; ++s) {
        any |= table[s] = root += in.get_signed(root > 3 || s == first ? 2 : 0);
      }
      in.require(any != 0 && any <= kMaxRoot);
      if (!in.sound()) break;
      roots_to_frequencies(table, first, last);
    }
    keep(context_at(place), first, last);
  }
  return last_context;
}

}  // namespace gpuzarr
