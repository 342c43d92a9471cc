// A shared plane, from its frame to its words: fit, guess, tables, and then rANS, backwards.
#pragma once

#include "fit.h"
#include "rans.h"
#include "symbols.h"

namespace gpuzarr::GPUZARR_ISA {

template <class V>
class PlaneEncoder {
  static constexpr u32 kLanes = kLanesOf<V>;

 public:
  PlaneEncoder(const SharedPlane& plane, u32* scratch, const Scratch& layout, const u32* holes)
      : plane_(plane),
        holes_(holes),
        trails_(reinterpret_cast<V*>(scratch + layout.trails)),
        records_(plane.frame, scratch, layout) {}

  // Returns the word after its last, or null if that would be past `end`. There are kMaxModelWords
  // of room beyond that.
  u32* encode(u32* out, u32* end) {
    fit_filters();
    std::memset(tables_, 0, sizeof tables_);
    for (u32 v = 0; v < plane_.vectors; ++v) {
      SymbolFinder<V>(plane_, placed_, holes_, v).find(records_, trails_, tables_);
    }
    FieldWriter fields(out + 1);
    filters_.write(fields, plane_.frame, plane_.lanes);
    add_up_counts();
    write_tables(fields, tables_[0], uses_);
    u32* states = out + 1 + fields.finish();
    u32* halves = states + count_bits(plane_.lanes);
    if (halves >= end) return nullptr;

    // The room beyond `end` lets the coder check only once a slot.
    u8* const top = reinterpret_cast<u8*>(end + kSpanTiles * 2);
    const u8* start = with_vectors<V>(plane_.vectors, [&](auto vectors) {
      return code<vectors>(states, top, reinterpret_cast<u8*>(halves + kSpanTiles * 2));
    });
    if (!start) return nullptr;
    const u32 bytes = u32(top - start);
    *out = bytes / 2;
    std::memmove(halves, start, bytes);
    std::memset(reinterpret_cast<u8*>(halves) + bytes, 0, bytes % 4);
    return halves + ceil_div(bytes, 4);
  }

 private:
  void fit_filters() {
    for (u32 lane = 0; lane < plane_.vectors * kLanes; lane += kLanes) {
      const u32* const words = plane_.words_of(lane) + plane_.frame.row(0, 0) * kLanes;
      store(filters_.first + lane, load<V>(words));
    }
    Fitter fitter(plane_, holes_);
    for (u32 kind = 1; kind < kKinds; ++kind) {
      if (positions_of(plane_.frame, kind)) fitter.fit(filters_.of_kind[kind], kind);
    }
    placed_.place(plane_, filters_);
  }

  void add_up_counts() {
    for (u32 context = 0; context < kContexts; ++context) {
      u32 uses = 0;
      for (u32 s = 0; s < kSymbols; ++s) {
        for (u32 i = 1; i < kCountCopies; ++i) tables_[0][context][s] += tables_[i][context][s];
        uses += tables_[0][context][s];
      }
      uses_[context] = uses;
    }
    for (u32& entry : tables_[0][kContexts]) entry = kIdleEntry;
  }

  // Writes halves down from `start`. Returns the lowest, or null if that would be under `floor`.
  template <u32 kVectors>
  __attribute__((noinline)) u8* code(u32* out_states, u8* start, const u8* floor) const {
    V states[kVectors];
    for (V& state : states) state = V{} + kLowState;
    const Records<V> records = records_;
    const u32* const table = tables_[0][0];
#pragma GCC unroll 1
    for (size_t slot = records.slots - 1; slot > 0; --slot) {
      Entry<V> entries[kVectors], widest = {};
      GPUZARR_UNROLL
      for (u32 v = 0; v < kVectors; ++v) {
        const V* const record = records.of(v) + slot;
        entries[v] = {gather<V>(
            [&](u32 lane) GPUZARR_LAMBDA { return table[records.symbol_at(record, lane)]; })};
        widest.word = greater(widest.word, entries[v].word);
      }
      if (any_set(round_bits(widest.plain_bits(), 1))) {
        const bool is_huge = any_set(round_bits(widest.plain_bits(), 2));
#pragma GCC unroll 1
        for (u32 round = 1 + is_huge; round > 0; --round) {
          GPUZARR_UNROLL
          for (i32 v = kVectors - 1; v >= 0; --v) {
            const V plain = entries[v].plain_bits(), count = round_bits(plain, round);
            const V number = select(is_below(plain, V{} + records.kLargePlainBits),
                                    records.of(v)[slot] >> 16, records.numbers_of(v)[slot]);
            spill(states[v], is_full(states[v], count), start);
            states[v] = states[v] << count | lowest(number >> round_start(plain, round), count);
          }
        }
      }
      GPUZARR_UNROLL
      for (i32 v = kVectors - 1; v >= 0; --v) {
        const V count = round_bits(entries[v].plain_bits(), 0), frequency = entries[v].frequency();
        spill(states[v], is_full(states[v], count, frequency), start);
        const V state = states[v] << count | lowest(records.of(v)[slot] >> 16, count);
        states[v] =
            state + entries[v].start() + divide(state, frequency) * (kTableSlots - frequency);
      }
      if (start < floor) return nullptr;
    }
    u32 of_lanes[kVectors * kLanes];
    GPUZARR_UNROLL
    for (u32 v = 0; v < kVectors; ++v) store(of_lanes + kLanes * v, states[v]);
    for (u32 rest = plane_.lanes; rest; rest &= rest - 1)
      *out_states++ = of_lanes[lowest_bit(rest)];
    return start;
  }

  const SharedPlane& plane_;
  const u32* holes_;
  V* const trails_;
  const Records<V> records_;
  Filters filters_{};
  PlacedFilters placed_;
  u32 uses_[kContexts];
  alignas(64) SymbolCounts tables_;
};

}  // namespace gpuzarr::GPUZARR_ISA
