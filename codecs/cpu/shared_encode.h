// A shared plane, from its frame to its words: fit, guess, tables, and then rANS, backwards.
#pragma once

#include "fit.h"
#include "guess.h"
#include "rans.h"

namespace gpuzarr::GPUZARR_ISA {

class PlaneEncoder {
 public:
  PlaneEncoder(const SharedPlane& plane, u32* scratch, const Scratch& layout, const u32* holes)
      : plane_(plane),
        holes_(holes),
        trails_(reinterpret_cast<Lanes*>(scratch + layout.trails)),
        numbers_(reinterpret_cast<Lanes*>(scratch + layout.numbers)),
        symbols_(reinterpret_cast<u16*>(scratch + layout.entries)) {}

  // Returns the word after its last, or null if that would be past `end`. There are kMaxModelWords
  // of room beyond that.
  u32* encode(u32* out, u32* end) {
    fit_filters();
    with_vectors(plane_.vectors, [&](auto vectors) {
      if (holes_ || plane_.ragged_lanes()) find_symbols<vectors, true>();
      else find_symbols<vectors, false>();
    });
    FieldWriter fields(out + 1);
    filters_.write(fields, plane_.frame, plane_.lanes);
    add_up_counts();
    write_tables(fields, tables_[0], uses_);
    u32* states = out + 1 + fields.finish();
    u32* halves = states + count_bits(plane_.lanes);
    if (halves >= end) return nullptr;

    // The room beyond `end` lets the coder check only once a slot.
    u8* const top = reinterpret_cast<u8*>(end + kSpanTiles * 2);
    const u8* start = with_vectors(plane_.vectors, [&](auto vectors) {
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
  static constexpr u32 kIdleSymbol = kContexts * kSymbols;
  // Lanes count into separate copies, as neighbours often add to the same count.
  static constexpr u32 kCopies = 4;

  void fit_filters() {
    for (u32 v = 0; v < plane_.vectors; ++v) {
      store(filters_.first + kVectorLanes * v, plane_.codes[plane_.frame.row(0, 0) + v * kApart]);
    }
    Fitter fitter(plane_, holes_);
    for (u32 kind = 1; kind < kKinds; ++kind) {
      if (positions_of(plane_.frame, kind)) fitter.fit(filters_.of_kind[kind], kind);
    }
  }

  // A masked slot's code is of no account, so it becomes the guess.
  // Only then, or for a slot that a lane lacks, `kRewrites` codes.
  template <u32 kVectors, bool kRewrites>
  __attribute__((noinline)) void find_symbols() {
    Lanes* const numbers = numbers_;
    u16* const symbols = symbols_;
    const u32* const holes = holes_;
    std::memset(tables_, 0, sizeof tables_);
    u32* const counts = tables_[0][0];
    constexpr size_t kWidth = kVectors * kVectorLanes;
    for (size_t i = 0; i < kWidth; ++i) symbols[i] = kIdleSymbol;
    // Counting takes scalar units, which are idle here. It lags a slot, so as not to wait for it.
    const auto count = [=](size_t slot) GPUZARR_LAMBDA {
#pragma GCC unroll 32
      for (size_t i = 0; i < kWidth; ++i) {
        ++counts[i % kCopies * (kIdleSymbol + kSymbols) + symbols[slot * kWidth + i]];
      }
    };
    walk<kVectors>(plane_, filters_, trails_,
                   [=](Step<kVectors>& step, size_t slot, const Lanes* codes, auto look_ahead,
                       auto settle) GPUZARR_LAMBDA {
                     count(slot - 1);
                     look_ahead();
                     GPUZARR_UNROLL
                     for (u32 v = 0; v < kVectors; ++v) {
                       Lanes residual = step.guess[v].residual(codes[v * kApart]) & ~step.absent[v];
                       if (kRewrites && holes)
                         residual &= ~lanes_marked(holes[slot] >> kVectorLanes * v);
                       settle(v, residual, kRewrites);
                       const Lanes number = numbers[slot * kVectors + v] = zigzag(residual);
                       const Lanes symbol = step.context[v] * kSymbols + symbol_of(number);
                       store(symbols + slot * kWidth + v * kVectorLanes,
                             narrow(lesser(symbol | step.absent[v], Lanes{} + kIdleSymbol)));
                     }
                   });
    count(plane_.frame.steps() - 1);
  }

  void add_up_counts() {
    for (u32 context = 0; context < kContexts; ++context) {
      u32 uses = 0;
      for (u32 s = 0; s < kSymbols; ++s) {
        for (u32 i = 1; i < kCopies; ++i) tables_[0][context][s] += tables_[i][context][s];
        uses += tables_[0][context][s];
      }
      uses_[context] = uses;
    }
    tables_[0][kContexts][0] = kIdleEntry;
  }

  // Writes halves down from `start`. Returns the lowest, or null if that would be under `floor`.
  template <u32 kVectors>
  __attribute__((noinline)) u8* code(u32* out_states, u8* start, const u8* floor) const {
    Lanes states[kVectors];
    for (Lanes& state : states) state = Lanes{} + kLowState;
    const Lanes* const all_numbers = numbers_;
    const u16* const symbols = symbols_;
#pragma GCC unroll 1
    for (size_t slot = plane_.frame.steps() - 1; slot > 0; --slot) {
      const Lanes* numbers = all_numbers + slot * kVectors;
      Entry<Lanes> entries[kVectors];
      Lanes widest = {};
      GPUZARR_UNROLL
      for (u32 v = 0; v < kVectors; ++v) {
        entries[v] = {gather(tables_[0][0], symbols + (slot * kVectors + v) * kVectorLanes)};
        widest |= numbers[v];
      }
      if (marks_of(Lanes((widest >> (kFirstRoundBits + 2)) != 0))) {
        const bool is_huge = marks_of(Lanes((widest >> (kFirstRoundBits + 18)) != 0));
#pragma GCC unroll 1
        for (u32 round = 1 + is_huge; round > 0; --round) {
          GPUZARR_UNROLL
          for (i32 v = kVectors - 1; v >= 0; --v) {
            const Lanes plain = entries[v].plain_bits(), count = round_bits(plain, round);
            spill(states[v], Lanes(is_full(states[v], count)), start);
            states[v] = states[v] << count | lowest(numbers[v] >> round_start(plain, round), count);
          }
        }
      }
      GPUZARR_UNROLL
      for (i32 v = kVectors - 1; v >= 0; --v) {
        const Lanes count = round_bits(entries[v].plain_bits(), 0),
                    frequency = entries[v].frequency();
        spill(states[v], Lanes(is_full(states[v], count, frequency)), start);
        const Lanes state = states[v] << count | lowest(numbers[v], count);
        states[v] =
            state + entries[v].start() + divide(state, frequency) * (kTableSlots - frequency);
      }
      if (start < floor) return nullptr;
    }
    u32 of_lanes[kVectors * kVectorLanes];
    GPUZARR_UNROLL
    for (u32 v = 0; v < kVectors; ++v) store(of_lanes + kVectorLanes * v, states[v]);
    for (u32 rest = plane_.lanes; rest; rest &= rest - 1)
      *out_states++ = of_lanes[lowest_bit(rest)];
    return start;
  }

  const SharedPlane& plane_;
  const u32* holes_;
  Lanes *trails_, *numbers_;
  u16* symbols_;  // context * kSymbols + symbol, for each slot and lane
  Filters filters_{};
  u32 uses_[kContexts];
  alignas(64) u32 tables_[kCopies][kContexts + 1][kSymbols];
};

}  // namespace gpuzarr::GPUZARR_ISA
