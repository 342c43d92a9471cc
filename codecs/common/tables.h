// Stage "tables": how often each symbol comes in each context. Each function is for one thread.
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

// The first and the last symbol of a table. The words for all others are of no account.
struct SymbolRange {
  u8 first, last;
};

// Turns a table's roots into frequencies that add up to kTableSlots. A table is stored as the
// square roots of its counts, whose error is then about the same for all.
template <class Word>
GPUZARR_INLINE void roots_to_frequencies(Word* table, SymbolRange range) {
  const u32 first = range.first, last = range.last;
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

// Turns a table's counts, of which at least one is not 0, into roots.
GPUZARR_INLINE SymbolRange counts_to_roots(u32* table) {
  u32 first = 0, last = kSymbols - 1, most = 0;
  while (!table[first]) ++first;
  while (!table[last]) --last;
  for (u32 s = first; s <= last; ++s) most = greater(most, table[s]);
  const u32 scale = lesser(512u, (kTableSlots * 2048) / most);  // of 2048
  for (u32 s = first; s <= last; ++s) {
    if (table[s]) table[s] = root_of(table[s] * scale / 2048);
  }
  return {u8(first), u8(last)};
}

// Writes one table, as the differences between its roots.
GPUZARR_INLINE void write_roots(FieldWriter& out, const u32* table, SymbolRange range) {
  out.put(range.first | range.last << 6, 12);
  for (u32 s = range.first, previous = 0; s <= range.last; previous = table[s++]) {
    out.put_signed(i32(table[s] - previous), previous > 3 || s == range.first ? 2 : 0);
  }
}

// Turns a table's roots into the words of an Entry.
GPUZARR_INLINE void roots_to_entries(u32* table, SymbolRange range) {
  roots_to_frequencies(table, range);
  for (u32 s = range.first, start = 0; s <= range.last; ++s) {
    const u32 frequency = table[s];
    table[s] = entry_of(s, start, frequency);
    start += frequency;
  }
}

// Tables are stored by fraction and then by level, so that neighbours are alike.
GPUZARR_INLINE u32 context_at(u32 place) {
  return place < 4 * kQuietLevels ? place % kQuietLevels * 4 + place / kQuietLevels : place;
}

// How many places a model has.
GPUZARR_INLINE u32 place_count(u32 last_context) {
  return greater(last_context + 1, 4 * kQuietLevels);
}

// The highest context in use. `uses` has each one's number of slots, and they are not all 0.
GPUZARR_INLINE u32 last_used_context(const u32* uses) {
  u32 last = kContexts - 1;
  while (!uses[last]) --last;
  return last;
}

// Finds the places that share the table of `place`, and returns the first that does not.
GPUZARR_INLINE u32 end_of_table(const u32* uses, u32 place, u32 places) {
  u32 total = uses[context_at(place)], end = place + 1;
  for (bool is_open = total < kMinTableUses; end < places; ++end) {
    // The quietest level of the next fraction is nothing like the context before it.
    if (total && end % kQuietLevels == 0 && end < 4 * kQuietLevels) is_open = false;
    const u32 own = uses[context_at(end)];
    if (!own) continue;
    if (!is_open) break;
    is_open = (total += own) < kMinTableUses;
  }
  return end;
}

// Writes all tables, and replaces their counts by entries. A GPU shares this work out among a warp.
GPUZARR_INLINE void write_tables(FieldWriter& out, u32 (*tables)[kSymbols], const u32* uses) {
  const u32 last = last_used_context(uses), places = place_count(last);
  out.put(last, 7);
  for (u32 place = 0; place < places;) {
    u32* const own = tables[context_at(place)];
    const u32 end = end_of_table(uses, place, places);
    for (u32 other = place + 1; other < end; ++other) {
      const u32 context = context_at(other);
      for (u32 s = 0; uses[context] && s < kSymbols; ++s) own[s] += tables[context][s];
    }
    if (place > 0) out.put(1, 1);
    const SymbolRange range = counts_to_roots(own);
    write_roots(out, own, range);
    roots_to_entries(own, range);
    while (++place < end) {
      out.put(0, 1);
      const u32 context = context_at(place);
      for (u32 s = 0; uses[context] && s < kSymbols; ++s) tables[context][s] = own[s];
    }
  }
}

// Reads all tables, and returns the last context. It calls `keep(context, range, is_new)` for each
// place, after putting sound roots in `table` if that one is new. It stops if `in` is not sound.
template <class Keep>
GPUZARR_INLINE u32 read_roots(FieldReader& in, u32* table, Keep keep) {
  const u32 last_context = in.get(7);
  in.require(last_context < kContexts);
  SymbolRange range{};
  for (u32 place = 0; in.sound() && place < place_count(last_context); ++place) {
    const bool is_new = place == 0 || in.get(1);
    if (is_new) {
      range.first = u8(in.get(6)), range.last = u8(in.get(6));
      u32 root = 0, any = 0;
      for (u32 s = range.first; s <= range.last; ++s) {
        any |= table[s] = root += in.get_signed(root > 3 || s == range.first ? 2 : 0);
      }
      in.require(any != 0 && any <= kMaxRoot);
      if (!in.sound()) break;
    }
    keep(context_at(place), range, is_new);
  }
  return last_context;
}

// The same, but it calls `keep(context, first symbol, last symbol)` with frequencies in `table`.
template <class Keep>
GPUZARR_INLINE u32 read_tables(FieldReader& in, u32* table, Keep keep) {
  return read_roots(in, table, [&](u32 context, SymbolRange range, bool is_new) {
    if (is_new) roots_to_frequencies(table, range);
    keep(context, range.first, range.last);
  });
}

}  // namespace gpuzarr
