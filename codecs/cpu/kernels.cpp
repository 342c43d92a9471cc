// Compiled once for each instruction set, into the namespace GPUZARR_ISA.
#include "kernels.h"

#include <new>
#include <numeric>

#include "span.h"

namespace gpuzarr::GPUZARR_ISA {
namespace {

template <class E>
struct Memory {
  Slots<E> slots;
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

u64 encode_span(const Plan& plan, const View& view, Span span, Workspace workspace, u16* lengths,
                u32* out) {
  u64 total = 0;
  with_element(plan, workspace, [&](auto, auto& memory) {
    if (plan.is_dense) {
      total = SpanCoder(plan, view, span, workspace.span)
                  .encode(memory.slots, memory.packed, lengths, out);
      return;
    }
    for (u32 i = 0; i < span.count; ++i) {
      total += lengths[i] =
          u16(encode_tile(plan, view, span.first + i, memory.slots, memory.packed, out + total));
    }
  });
  return total;
}

u64 decode_span(const Plan& plan, const View& view, Span span, Workspace workspace,
                const u16* lengths, const u8* stored) {
  u64 verdict = kIntact;
  const u32 length = std::accumulate(lengths, lengths + span.count, 0u);
  const bool is_dense = plan.is_dense && length >= kMinSpanWords && load<u32>(stored) == kDenseSpan;
  with_element(plan, workspace, [&](auto, auto& memory) {
    if (is_dense) {
      verdict = SpanCoder(plan, view, span, workspace.span).decode(memory.slots, stored, length);
      return;
    }
    for (u32 i = 0; i < span.count && verdict == kIntact; stored += 4 * lengths[i++]) {
      verdict =
          decode_tile(plan, view, span.first + i, stored, lengths[i], memory.slots, memory.words);
    }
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

}  // namespace

const Kernels kKernels = {GPUZARR_ISA_NAME, encode_span, decode_span, widen_range_by_span,
                          checksum};

}  // namespace gpuzarr::GPUZARR_ISA
