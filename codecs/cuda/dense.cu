// The kernels that the dense mode adds to the fast mode's. A launch takes a wave of the batch's
// spans, from number `wave` on; blockIdx.y is the span in it, and each has a Scratch.
//
//   compress:    (stage_tiles -> fit_spans -> code_spans) for each wave -> measure_index -> ...
//   decompress:  check_index -> (open_spans -> restore_tiles) for each wave
#include "batch.cuh"
#include "decode.cuh"
#include "encode.cuh"
#include "index.cuh"
#include "span.cuh"

namespace gpuzarr {

// The blocks of a tile kernel that fit one multiprocessor, which caps a thread's registers.
// Plain float32 needs the fewest, and sm_100 takes a few more for the same code.
#if __CUDA_ARCH__ >= 800
constexpr u32 kResidentDenseTiles = kResidentTiles < 7 ? 3 : __CUDA_ARCH__ >= 1000 ? 4 : 5;
#else
constexpr u32 kResidentDenseTiles = 1;
#endif

// The span of a wave that this block works on.
struct WaveSpan {
  u64 number, chunk;  // in the batch
  u32 first_tile;     // in the chunk
  u32* scratch;
  const Pick* picks;  // for a region, whose spans are those of its picks

  GPUZARR_INLINE WaveSpan(const Plan& plan, u32 wave, u32* scratches, u32 scratch_words,
                          const Pick* all_picks = nullptr) {
    const u32 spans = u32(span_count(plan.tile_count)), own = wave + blockIdx.y;
    picks = all_picks ? all_picks + u64(own) * kSpanTiles : nullptr;
    number = own, chunk = own / spans;
    first_tile = picks ? u32(picks->number) : own % spans * kSpanTiles;
    scratch = scratches + u64(blockIdx.y) * scratch_words;
  }

  // Its tiles' drafts. Those in `drafts` start with that of the batch's tile `first`.
  GPUZARR_INLINE u32* own_drafts(const Plan& plan, u32 first, u32* drafts, u32 draft_words) const {
    return drafts + (chunk * plan.tile_count + first_tile - first) * draft_words;
  }

  // Its tiles' entries in their chunk's index.
  GPUZARR_INLINE u16* own_lengths(const Plan& plan, u32* indexes) const {
    return reinterpret_cast<u16*>(indexes + chunk * index_words(plan.tile_count)) + first_tile;
  }

  GPUZARR_INLINE StagedSpan staged(const Plan& plan, u32 first, u32* drafts, u32 draft_words,
                                   u32* indexes) const {
    return {Frame(plan),
            Scratch(plan),
            SpanLane(plan, first_tile),
            own_drafts(plan, first, drafts, draft_words),
            draft_words,
            own_lengths(plan, indexes),
            scratch};
  }

  GPUZARR_INLINE u64 start(const u64* starts) const {
    return picks ? picks->start : starts[number];
  }
};

// A block to a tile. It does the work of `encode_tiles`, and copies the codes to the span's frames.
extern "C" __global__ void __launch_bounds__(kTileThreads, kResidentDenseTiles)
    stage_tiles(const __grid_constant__ Plan plan, u32 wave, u32* scratches, u32 scratch_words,
                const View* __restrict__ views, u32 first, u32* drafts, u32 draft_words,
                u32* indexes, u32* has_steps) {
  const WaveSpan span(plan, wave, scratches, scratch_words);
  const u32 own = blockIdx.x, number = span.first_tile + own;
  if (number >= plan.tile_count) return;
  GPUZARR_BLOCK_MEMORY(TileMemory, memory);
  TileBlock block(memory.exchange);
  const auto share = [&](const TileLayout& tile, Descriptor descriptor, u32 masked) {
    const Scratch layout(plan);
    if (descriptor.masks()) span.scratch[layout.holes + own * kTileThreads + threadIdx.x] = masked;
#pragma unroll 1
    for (u32 plane = 0; plane < E::kPlanes; ++plane) {
      const u32 gap =
          share_plane(block, tile, memory.slots.plane[plane], may_have_gap<E>(descriptor),
                      Frame(plan), lane_codes(span.scratch, layout, plane, own));
      if (threadIdx.x == 0) span.scratch[layout.places + plane * kSpanTiles + own] = gap;
    }
  };
  u32* draft = span.own_drafts(plan, first, drafts, draft_words) + own * draft_words;
  const u32 length = encode_tile(plan, block, views[span.chunk], number, memory.slots, draft,
                                 has_steps + span.chunk, share);
  if (threadIdx.x == 0) {
    u16* lengths = span.own_lengths(plan, indexes);
    lengths[own] = u16(length);
    if (number + 1 == plan.tile_count && number % 2 == 0) lengths[own + 1] = 0;
  }
}

// A warp to each kind of position in a span: blockIdx.x is the kind.
extern "C" __global__ void __launch_bounds__(kLanes, 16)
    fit_spans(const __grid_constant__ Plan plan, u32 wave, u32* scratches, u32 scratch_words,
              u32 first, u32* drafts, u32 draft_words, u32* indexes) {
  GPUZARR_BLOCK_MEMORY(FitMemory, memory);
  const WaveSpan span(plan, wave, scratches, scratch_words);
  fit_span(span.staged(plan, first, drafts, draft_words, indexes), E::kPlanes, blockIdx.x, memory);
}

// A warp to a span.
extern "C" __global__ void __launch_bounds__(kLanes, 1)
    code_spans(const __grid_constant__ Plan plan, u32 wave, u32* scratches, u32 scratch_words,
               u32 first, u32* drafts, u32 draft_words, u32* indexes) {
  GPUZARR_BLOCK_MEMORY(EncoderMemory, memory);
  const WaveSpan span(plan, wave, scratches, scratch_words);
  encode_span(span.staged(plan, first, drafts, draft_words, indexes), E::kPlanes, memory);
}

// A warp to a span. It leaves a StubPlace for each tile.
extern "C" __global__ void __launch_bounds__(kLanes, 1)
    open_spans(const __grid_constant__ Plan plan, u32 wave, u32* scratches, u32 scratch_words,
               const Body* __restrict__ bodies, const u64* __restrict__ starts,
               const Pick* __restrict__ picks, u32 is_region, u64* verdicts) {
  const WaveSpan span(plan, wave, scratches, scratch_words, is_region ? picks : nullptr);
  if (verdicts[2 * span.chunk] != kIntact) return;
  GPUZARR_BLOCK_MEMORY(DecoderMemory, memory);
  const SpanLane own(plan, span.first_tile);
  const u32* body = global<u32>(bodies[span.chunk].address);
  const u16* lengths = reinterpret_cast<const u16*>(body) + span.first_tile;
  u32 length = 0;
  if (own.is_live()) length = span.picks ? u32(span.picks[lane()].words) : lengths[lane()];
  length = Sum::of_warp(length);
  const u32* words = body + span.start(starts);
  StubPlace place{0, StubPlace::kNotDense};
  if (length >= kMinSpanWords && words[0] == kDenseSpan) {
    const u64 verdict =
        open_span(plan, own, E::kPlanes, words, length, span.scratch, memory, place);
    if (verdict != kIntact) place.length = StubPlace::kDamaged;
    if (verdict != kIntact && lane() == 0) atomicMin(verdicts + 2 * span.chunk + 1, verdict);
  }
  reinterpret_cast<StubPlace*>(span.scratch + Scratch(plan).places)[lane()] = place;
}

// A block to a tile.
extern "C" __global__ void __launch_bounds__(kTileThreads, kResidentDenseTiles)
    restore_tiles(const __grid_constant__ Plan plan, u32 wave, u32* scratches, u32 scratch_words,
                  const Body* __restrict__ bodies, const u64* __restrict__ starts,
                  const Pick* __restrict__ picks, u32 is_region, const View* __restrict__ views,
                  u64* verdicts) {
  const WaveSpan span(plan, wave, scratches, scratch_words, is_region ? picks : nullptr);
  const u32 own = blockIdx.x, number = span.first_tile + own;
  if (number >= plan.tile_count || verdicts[2 * span.chunk] != kIntact) return;
  const Pick* pick = span.picks ? span.picks + own : nullptr;
  if (pick && pick->offset == Pick::kUnwanted) return;
  const Scratch layout(plan);
  const StubPlace place = reinterpret_cast<const StubPlace*>(span.scratch + layout.places)[own];
  if (place.length == StubPlace::kDamaged) return;
  GPUZARR_BLOCK_MEMORY(TileMemory, memory);
  TileBlock block(memory.exchange);
  const View& view = views[span.chunk];
  const u32* body = global<u32>(bodies[span.chunk].address);
  const TileLayout tile(locate_tile(plan, view, number, pick));
  u64 verdict = kIntact;
  if (place.length == StubPlace::kNotDense) {
    const TileExtent stored =
        find_tile(body, starts + span.number - number / kSpanTiles, number, pick);
    verdict = decode_tile(plan, block, tile, view, number, body + stored.start, stored.length,
                          memory.slots);
  } else {
    const auto fetch = [&](u32 plane, u32 gap) {
      fetch_plane(tile, memory.slots.plane[plane], gap, Frame(plan),
                  lane_codes(span.scratch, layout, plane, own));
    };
    const u32* stub = body + span.start(starts) + place.start;
    if (!decode_values(plan, block, tile, view, stub, place.length, memory.slots, fetch)) {
      verdict = damage(kTileLayout, number);
    }
  }
  if (threadIdx.x == 0 && verdict != kIntact) atomicMin(verdicts + 2 * span.chunk + 1, verdict);
}

}  // namespace gpuzarr
