// A shared plane, from its words to its frame.
#pragma once

#include "guess.h"
#include "rans.h"

namespace gpuzarr::GPUZARR_ISA {

// How far past a span's end its decoder may read.
constexpr u32 kSpanOverrunWords = (3 * kSpanTiles + kHalvesOverrun) / 2;

template <class V>
class PlaneDecoder {
  static constexpr u32 kLanes = kLanesOf<V>;

 public:
  // Returns false if the plane is malformed.
  bool decode(Reader& reader, const SharedPlane& plane, V* trails) {
    const u32* half_count = reader.take(1);
    if (!half_count) return false;
    FieldReader fields(half_count + 1, reader.remaining());
    filters_.read(fields, plane.frame, plane.lanes);
    u32 table[kSymbols];
    last_context_ = read_tables(fields, table, [&](u32 context, u32 first, u32 last) {
      u32* slot = slots_ + context * kTableSlots;
      u32 beyond[kLanesOf<Lanes>];
      std::memcpy(beyond, slot + kTableSlots, sizeof beyond);
      for (u32 s = first; s <= last; slot += table[s++]) fill(slot, entry_of(s, 0, table[s]));
      std::memcpy(slot, beyond, sizeof beyond);
    });
    if (!fields.sound()) return false;
    fill(slots_ + kContexts * kTableSlots, kIdleEntry);
    placed_.place(plane, filters_);

    reader.take(fields.words_read());
    const u32* states = reader.take(count_bits(plane.lanes));
    const u8* halves = reinterpret_cast<const u8*>(reader.take(*half_count / 2 + *half_count % 2));
    return halves && with_vectors<V>(plane.vectors, [&](auto vectors) {
             return code<vectors>(plane, trails, states, halves, halves + 2 * size_t(*half_count));
           });
  }

 private:
  // Gives each of a symbol's slots its entry, with the slot's own place among them as the start.
  // It runs over by up to a vector.
  static GPUZARR_INLINE void fill(u32* slots, u32 entry) {
    Lanes entries = entry + (Lanes{0, 1, 2, 3, 4, 5, 6, 7} << 11);
    const u32 frequency = Entry<u32>{entry}.frequency();
#pragma GCC unroll 1
    for (u32 i = 0; i < frequency; i += kGroupSlots) {
      store(slots + i, entries);
      entries += kLanesOf<Lanes> << 11;
    }
  }

  // For each vector, all ones in the lanes that lack a slot. Only the last tile along an axis is
  // short, so they change at three places, which `least` gives.
  template <u32 kVectors>
  struct Absences {
    Extent least;
    V at_corner[8][kVectors];

    GPUZARR_INLINE explicit Absences(const SharedPlane& plane)
        : least{plane.frame.slices, plane.frame.rows, plane.frame.columns} {
#pragma GCC unroll 1
      for (u32 rest = plane.lanes; rest; rest &= rest - 1) {
        const Extent& own = plane.extents[lowest_bit(rest)];
        least = {lesser(least.slices, own.slices), lesser(least.rows, own.rows),
                 lesser(least.columns, own.columns)};
      }
#pragma GCC unroll 1
      for (u32 corner = 0; corner < 8; ++corner) {
        const u32 z = corner & 4 ? least.slices : 0, y = corner & 2 ? least.rows : 0;
        const u32 x = corner & 1 ? least.columns : 0;
        u32 absent = 0;
#pragma GCC unroll 1
        for (u32 lane = 0; lane < kVectors * kLanes; ++lane) {
          absent |= u32(x >= plane.extents[lane].columns_at(z, y)) << lane;
        }
        for (u32 v = 0; v < kVectors; ++v)
          at_corner[corner][v] = lanes_marked<V>(absent >> kLanes * v);
      }
    }

    GPUZARR_INLINE const V* at(u32 z, u32 y, size_t x) const {
      return at_corner[(z >= least.slices) << 2 | (y >= least.rows) << 1 | (x >= least.columns)];
    }
  };

  // Reads one slot's numbers, given each lane's context. It calls `meanwhile()` where it would
  // otherwise wait for the tables.
  template <u32 kVectors, class Meanwhile>
  GPUZARR_INLINE void read_numbers(const V (&contexts)[kVectors], V (&states)[kVectors],
                                   const u8*& next, V (&numbers)[kVectors],
                                   Meanwhile meanwhile) const {
    alignas(V) u32 places[kVectors * kLanes];
    GPUZARR_UNROLL
    for (u32 v = 0; v < kVectors; ++v) {
      store(places + kLanes * v, contexts[v] * kTableSlots + states[v] % kTableSlots);
    }
    // Or the compiler would extract each from its register, which suits only a few.
    if constexpr (kLanes > 4) asm("" : "+m"(places));
    Entry<V> entries[kVectors];
    GPUZARR_UNROLL
    for (u32 v = 0; v < kVectors; ++v) {
      entries[v] = {
          gather<V>([&](u32 lane) GPUZARR_LAMBDA { return slots_[places[kLanes * v + lane]]; })};
    }
    meanwhile();
    V widest = {};
    GPUZARR_UNROLL
    for (u32 v = 0; v < kVectors; ++v) {
      const V plain = entries[v].plain_bits();
      states[v] = entries[v].frequency() * (states[v] >> kTableBits) + entries[v].start();
      numbers[v] = entries[v].leading() << plain | pop_bits(states[v], round_bits(plain, 0));
      refill(states[v], next);
      widest |= numbers[v];
    }
    if (!any_set(widest >> (kFirstRoundBits + 2))) return;
    const bool is_huge = any_set(widest >> (kFirstRoundBits + 18));
#pragma GCC unroll 1
    for (u32 round = 1; round <= 1u + is_huge; ++round) {
      GPUZARR_UNROLL
      for (u32 v = 0; v < kVectors; ++v) {
        const V plain = entries[v].plain_bits();
        numbers[v] |= pop_bits(states[v], round_bits(plain, round)) << round_start(plain, round);
        refill(states[v], next);
      }
    }
  }

  // Decodes every slot but the first, in order, and returns whether the halves came out even.
  template <u32 kVectors>
  __attribute__((noinline)) bool code(const SharedPlane& plane, V* trails, const u32* stored,
                                      const u8* next, const u8* const end) const {
    u32 of_lanes[kVectors * kLanes];
#pragma GCC unroll 1
    for (u32 lane = 0; lane < kVectors * kLanes; ++lane) {
      of_lanes[lane] = plane.lanes >> lane & 1 ? *stored++ : kLowState;
      if (of_lanes[lane] < kLowState) return false;
    }
    const auto each_vector = [](auto work) GPUZARR_LAMBDA {
      GPUZARR_UNROLL
      for (u32 v = 0; v < kVectors; ++v) work(v);
    };
    const Frame frame = plane.frame;
    const Absences<kVectors> absences(plane);
    const V last = V{} + last_context_;
    V* const words = reinterpret_cast<V*>(plane.words);
    V states[kVectors];
    each_vector([&](u32 v) GPUZARR_LAMBDA {
      states[v] = load<V>(of_lanes + kLanes * v);
      words[frame.row(0, 0) + v * kApart] = load<V>(filters_.first + kLanes * v);
    });
    std::memset(static_cast<void*>(trails), 0, sizeof(V) * kVectors * frame.stride);

    for (u32 z = 0; z < frame.slices; ++z) {
      for (u32 y = 0; y < frame.rows; ++y) {
        const bool is_first_row = z == 0 && y == 0;
        const V fade = V{} + fading(is_first_row);
        V* const row = words + frame.row(z, y);
        const TrailRows<V> trail(frame, trails, kVectors, z, y);
        V left[kVectors];
        each_vector([&](u32 v) GPUZARR_LAMBDA { left[v] = trail.above[v]; });

        // A stretch of a row has one filter, and the same lanes.
#pragma GCC unroll 1
        for (size_t x = 0; x < frame.columns;) {
          const size_t whole = absences.least.columns;
          const size_t stretch_end = x == 0 ? 1 : x < whole ? whole : frame.columns;
          const V* const absent = absences.at(z, y, x);
          const PlacedFilter& filter = placed_.of_row(z, y)[x > 0];
          const PlacedFilter::Reference reference = filter.reference;
          const u32 taps = filter.count;
          // All but the reference's share is known a slot in advance.
          V sums[kVectors];
          const auto add_taps = [&](const V* slot) GPUZARR_LAMBDA {
            each_vector([&](u32 v) GPUZARR_LAMBDA { sums[v] = V{}; });
            filter.add_taps<kApart>(slot, 0, taps, sums);
          };
          add_taps(row + x);
#pragma GCC unroll 1
          for (x += is_first_row && x == 0; x < stretch_end; ++x) {
            const size_t at = x * kVectors;
            Guess<V> guesses[kVectors];
            V contexts[kVectors], numbers[kVectors];
            each_vector([&](u32 v) GPUZARR_LAMBDA {
              guesses[v] = reference.guess(row + x + v * kApart, sums[v]);
              const V around =
                  activity(left[v], trail.above[at + kVectors + v], trail.behind[at + v]);
              contexts[v] =
                  greater(lesser(guesses[v].context(around), last), absent[v] & kContexts);
            });
            read_numbers(contexts, states, next, numbers,
                         [&]() GPUZARR_LAMBDA { add_taps(row + x + 1); });
            each_vector([&](u32 v) GPUZARR_LAMBDA {
              const V residual = unzigzag(numbers[v]);
              row[x + v * kApart] = guesses[v].code(residual);
              trail.own[at + v] = left[v] = trail_of(left[v], guesses[v].error(residual), fade);
            });
            next = lesser(next, end + 1);  // once past the end, it stays just so
          }
          if (x == 1)
            each_vector([&](u32 v) GPUZARR_LAMBDA { fill_left_margin(row + v * kApart); });
        }
        each_vector([&](u32 v) GPUZARR_LAMBDA {
          fill_right_margin(row + v * kApart + frame.columns);
          trail.own[frame.columns * kVectors + v] = left[v];
        });
      }
    }

    V unfinished = {};
    each_vector([&](u32 v) GPUZARR_LAMBDA { unfinished |= states[v] ^ kLowState; });
    return next == end && !any_set(unfinished);
  }

  Filters filters_;
  PlacedFilters placed_;
  u32 last_context_;
  alignas(64) u32 slots_[(kContexts + 1) * kTableSlots + kLanesOf<Lanes>];
};

}  // namespace gpuzarr::GPUZARR_ISA
