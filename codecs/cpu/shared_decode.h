// A shared plane, from its words to its frame.
#pragma once

#include "guess.h"
#include "rans.h"

namespace gpuzarr::GPUZARR_ISA {

// How far past a span's end its decoder may read.
constexpr u32 kSpanOverrunWords = (3 * kSpanTiles + kHalvesOverrun) / 2;

class PlaneDecoder {
 public:
  // Returns false if the plane is malformed.
  bool decode(Reader& reader, const SharedPlane& plane, Lanes* trails) {
    const u32* half_count = reader.take(1);
    if (!half_count) return false;
    FieldReader fields(half_count + 1, reader.remaining());
    filters_.read(fields, plane.frame, plane.lanes);
    u32 table[kSymbols];
    last_context_ = read_tables(fields, table, [&](u32 context, u32 first, u32 last) {
      u32* slot = slots_ + context * kTableSlots;
      u32 beyond[kVectorLanes];
      std::memcpy(beyond, slot + kTableSlots, sizeof beyond);
      for (u32 s = first; s <= last; slot += table[s++]) fill(slot, entry_of(s, 0, table[s]));
      std::memcpy(slot, beyond, sizeof beyond);
    });
    if (!fields.sound()) return false;
    fill(slots_ + kContexts * kTableSlots, kIdleEntry);

    reader.take(fields.words_read());
    const u32* states = reader.take(count_bits(plane.lanes));
    const u8* halves = reinterpret_cast<const u8*>(reader.take(*half_count / 2 + *half_count % 2));
    return halves && with_vectors(plane.vectors, [&](auto vectors) {
             return code<vectors>(plane, trails, states, halves, halves + 2 * size_t(*half_count));
           });
  }

 private:
  // Gives each of a symbol's slots its entry, with the slot's own place among them as the start.
  // It runs over by up to a vector.
  static GPUZARR_INLINE void fill(u32* slots, u32 entry) {
    Lanes entries = entry + (Lanes{0, 1, 2, 3, 4, 5, 6, 7} << 11);
#pragma GCC unroll 1
    for (u32 i = 0; i < Entry<u32>{entry}.frequency(); i += kVectorLanes) {
      store(slots + i, entries);
      entries += kVectorLanes << 11;
    }
  }

  template <u32 kVectors>
  __attribute__((noinline)) bool code(const SharedPlane& plane, Lanes* trails, const u32* stored,
                                      const u8* next, const u8* const end) const {
    u32 of_lanes[kSpanTiles];
    for (u32 lane = 0; lane < kSpanTiles; ++lane) {
      of_lanes[lane] = plane.lanes >> lane & 1 ? *stored++ : kLowState;
      if (of_lanes[lane] < kLowState) return false;
    }
    Lanes states[kVectors];
    GPUZARR_UNROLL
    for (u32 v = 0; v < kVectors; ++v) states[v] = load<Lanes>(of_lanes + kVectorLanes * v);
    const Lanes last = Lanes{} + last_context_;

    walk<kVectors>(
        plane, filters_, trails,
        [&](Step<kVectors>& step, size_t, const Lanes*, auto look_ahead,
            auto settle) GPUZARR_LAMBDA {
          Entry<Lanes> entries[kVectors];
          alignas(Lanes) u32 places[kVectors * kVectorLanes];
          Lanes numbers[kVectors], widest = {};
          GPUZARR_UNROLL
          for (u32 v = 0; v < kVectors; ++v) {
            const Lanes context =
                greater(lesser(step.context[v], last), step.absent[v] & kContexts);
            store(places + kVectorLanes * v, context * kTableSlots + states[v] % kTableSlots);
          }
          asm("" : "+m"(places));  // or the compiler would extract each from its register
          GPUZARR_UNROLL
          for (u32 v = 0; v < kVectors; ++v)
            entries[v] = {gather(slots_, places + kVectorLanes * v)};
          look_ahead();
          GPUZARR_UNROLL
          for (u32 v = 0; v < kVectors; ++v) {
            const Lanes plain = entries[v].plain_bits();
            states[v] = entries[v].frequency() * (states[v] >> kTableBits) + entries[v].start();
            numbers[v] = entries[v].leading() << plain | pop_bits(states[v], round_bits(plain, 0));
            refill(states[v], next);
            widest |= numbers[v];
          }
          if (marks_of(Lanes((widest >> (kFirstRoundBits + 2)) != 0))) {
            const bool is_huge = marks_of(Lanes((widest >> (kFirstRoundBits + 18)) != 0));
#pragma GCC unroll 1
            for (u32 round = 1; round <= 1u + is_huge; ++round) {
              GPUZARR_UNROLL
              for (u32 v = 0; v < kVectors; ++v) {
                const Lanes plain = entries[v].plain_bits();
                numbers[v] |= pop_bits(states[v], round_bits(plain, round))
                              << round_start(plain, round);
                refill(states[v], next);
              }
            }
          }
          GPUZARR_UNROLL
          for (u32 v = 0; v < kVectors; ++v) settle(v, unzigzag(numbers[v]), true);
          next = lesser(next, end + 1);  // once past the end, it stays just so
        });

    Lanes unfinished = {};
    GPUZARR_UNROLL
    for (u32 v = 0; v < kVectors; ++v) unfinished |= Lanes(states[v] != kLowState);
    return next == end && !marks_of(unfinished);
  }

  Filters filters_;
  u32 last_context_;
  alignas(64) u32 slots_[(kContexts + 1) * kTableSlots + kVectorLanes];
};

}  // namespace gpuzarr::GPUZARR_ISA
