// Compiled once for each instruction set, into the namespace GPUZARR_ISA.
#include "kernels.h"

#include <new>

#include "../common/codes.h"
#include "../common/sum.h"
#include "span.h"

namespace gpuzarr::GPUZARR_ISA {
namespace {

template <class E>
struct Memory {
  Slots<E> slots;
  Strands<typename E::Bits> strands;
  union {
    PackedGroups packed;
    u32 words[kMaxTileWords + kGroupOverrun / 4];
  };
};

// Calls `work(E{}, memory)` for the plan's element type.
template <class Work>
void with_element(const Plan& plan, Workspace workspace, Work work) {
  u32 position = 0;
#define GPUZARR_TRY(E)                                  \
  static_assert(sizeof(Memory<E>) <= kTileMemoryBytes); \
  if (plan.element == position++) work(E{}, *new (workspace.tile) Memory<E>);
  GPUZARR_ELEMENTS(GPUZARR_TRY)
#undef GPUZARR_TRY
}

EncodedSpan encode_span(const Plan& plan, const View& view, Span span, Workspace workspace,
                        u16* lengths, u32* out) {
  EncodedSpan encoded{};
  with_element(plan, workspace, [&](auto, auto& memory) {
    u64& total = encoded.words;
    if (plan.is_dense) {
      total =
          SpanCoder(plan, view, span, workspace).encode(memory.slots, memory.packed, lengths, out);
    } else {
      for (u32 i = 0; i < span.count; ++i) {
        total += lengths[i] =
            u16(encode_tile(plan, view, span.first + i, memory.slots, memory.packed, out + total));
      }
    }
    encoded.has_steps = memory.slots.has_steps;
  });
  return encoded;
}

u64 decode_picks(const Plan& plan, const View& view, Picks picks, Workspace workspace,
                 const u8* stored) {
  u64 verdict = kIntact;
  const Pick &first = picks.at[0], &last = picks.at[picks.count - 1];
  const u32 length = u32(last.start + last.words - first.start);
  const u8* const words = stored + 4 * first.start;
  const bool is_dense = plan.is_dense && length >= kMinSpanWords && load<u32>(words) == kDenseSpan;
  with_element(plan, workspace, [&](auto, auto& memory) {
    if (is_dense) {
      verdict = SpanCoder(plan, view, {first.number, u32(picks.count)}, workspace)
                    .decode(memory.slots, memory.strands, picks, words, length);
      return;
    }
    const auto decode = [&](u32, const Window& window, const Pick& pick) {
      if (pick.offset == Pick::kUnwanted) return kIntact;
      return decode_tile(plan, window, pick, stored, memory.slots, memory.words);
    };
    verdict = for_each_pick(plan, view, picks, memory.strands, decode);
  });
  return verdict;
}

void widen_range_by_span(const Plan& plan, const View& view, Span span, Workspace workspace,
                         i64& least, i64& most) {
  with_element(plan, workspace, [&](auto element, auto& memory) {
    if constexpr (decltype(element)::kIsFloat) {
      for (u32 i = 0; i < span.count; ++i) {
        const Tile tile = locate_tile(plan, view, span.first + i);
        read_tile(tile, Window(plan, view, tile, span.first + i), memory.slots.values);
        widen_range(plan, memory.slots, tile.slots(), least, most);
      }
    }
  });
}

template <class E>
void add_as(const Plan& plan, u8* __restrict total, const u8* __restrict other, size_t count,
            u64* measures) {
  if constexpr (!E::kIsPointwise) {
    using Bits = typename E::Bits;
    Adder<E> add(plan);
    for (size_t i = 0; i < count; ++i) {
      const size_t at = i * E::kSize;
      store(total + at, add(load<Bits>(total + at), load<Bits>(other + at)));
    }
    GPUZARR_UNROLL
    for (u32 which = 0; which < kMeasures; ++which) measures[which] = add.measure(which);
  }
}

void add_values(const Plan& plan, u8* total, const u8* other, size_t count, u64* measures) {
#define GPUZARR_ADD(E) add_as<E>,
  constexpr decltype(&add_values) kByElement[] = {GPUZARR_ELEMENTS(GPUZARR_ADD)};
#undef GPUZARR_ADD
  kByElement[plan.element](plan, total, other, count, measures);
}

template <class E>
u32 convert_as(const Plan& plan, u8* __restrict values, u8* __restrict codes, size_t count,
               u32 limit_bits) {
  u32 left_out = 0;
  if constexpr (E::kIsFloat && !E::kIsPointwise) {
    using Code = typename E::Code;
    const CodeScale<E> scale(plan, limit_bits);
    u32 missed = 0;
    const auto to_values = [&](auto value_of) GPUZARR_LAMBDA {
      for (size_t i = 0; i < count; ++i) {
        store(values + i * E::kSize, value_of(load<Code>(codes + i * sizeof(Code))));
      }
    };
    const auto to_codes = [&](auto code_of) GPUZARR_LAMBDA {
      for (size_t i = 0; i < count; ++i) {
        store(codes + i * sizeof(Code), code_of(load<typename E::Bits>(values + i * E::kSize)));
      }
    };
    if (limit_bits == kToValues) {
      to_values([&](Code code) GPUZARR_LAMBDA { return scale.quick_value(code, missed); });
      if (missed) to_values([&](Code code) GPUZARR_LAMBDA { return scale.value(code); });
    } else {
      to_codes([&](auto bits) GPUZARR_LAMBDA { return scale.quick_code(bits, missed); });
      if (missed) to_codes([&](auto bits) GPUZARR_LAMBDA { return scale.code(bits, left_out); });
    }
  }
  return left_out;
}

u32 convert(const Plan& plan, u8* values, u8* codes, size_t count, u32 limit_bits) {
#define GPUZARR_CONVERT(E) convert_as<E>,
  constexpr decltype(&convert) kByElement[] = {GPUZARR_ELEMENTS(GPUZARR_CONVERT)};
#undef GPUZARR_CONVERT
  return kByElement[plan.element](plan, values, codes, count, limit_bits);
}

}  // namespace

const Kernels kKernels = {GPUZARR_ISA_NAME, encode_span, decode_picks, widen_range_by_span,
                          add_values,       convert,     checksum};

}  // namespace gpuzarr::GPUZARR_ISA
