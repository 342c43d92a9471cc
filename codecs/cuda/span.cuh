// A dense span, by one warp: from its tiles' drafts to its own words, and from those to its frames.
#pragma once

#include "../common/checksum.h"
#include "fit.cuh"
#include "shared_decode.cuh"
#include "shared_encode.cuh"

namespace gpuzarr {

// One thread's place in a span.
struct SpanLane {
  u32 first, count;  // the span's tiles
  Tile tile;         // only its shape; a lane past the last has the last one's

  GPUZARR_INLINE SpanLane(const Plan& plan, u32 first)
      : first(first),
        count(lesser(u32(plan.tile_count) - first, kSpanTiles)),
        tile(locate_tile(plan, View{}, first + lesser(lane(), count - 1))) {}

  GPUZARR_INLINE bool is_live() const { return lane() < count; }
};

// Returns the checksum of a span's words, and calls `visit(position, word)` for each on the way.
template <class Visit>
GPUZARR_INLINE u32 span_checksum(const u32* words, u32 count, u32 first_tile, Visit visit) {
  constexpr u32 kInFlight = 8;
  u32 sum = 0;
#pragma unroll 1
  for (u32 first = lane(); first < count; first += kInFlight * kLanes) {
    u32 loaded[kInFlight];
    GPUZARR_UNROLL
    for (u32 k = 0; k < kInFlight; ++k) loaded[k] = words[lesser(first + k * kLanes, count - 1)];
    GPUZARR_UNROLL
    for (u32 k = 0; k < kInFlight; ++k) {
      const u32 i = first + k * kLanes;
      if (i < count) sum += checksum_term(loaded[k], i, tile_seed(first_tile)), visit(i, loaded[k]);
    }
  }
  return Sum::of_warp(sum);
}

// Writes the span's first two words and its stubs, and returns the word after them.
GPUZARR_INLINE u32* write_stubs(const SpanLane& span, const Stub& stub, const u32* drafts,
                                u32 draft_words, u32* words) {
  const u32 word = __shfl_up_sync(kAllLanes, stub.descriptor.word, 1);
  const u32 low = __shfl_up_sync(kAllLanes, stub.plane[0], 1);
  const u32 high = __shfl_up_sync(kAllLanes, stub.plane[1], 1);
  const bool is_stored = span.is_live() && (lane() == 0 || !stub.repeats(word, low, high));
  const u32 stored = __ballot_sync(kAllLanes, is_stored), length = is_stored ? stub.length() : 0;
  const u32 end = kSpanHeadWords + warp_scan<Sum>(length), start = end - length;
  if (lane() == 0) words[0] = kDenseSpan, words[1] = stored;
  if (is_stored) {
    words[start] = stub.descriptor.word;
    if (stub.planes > 0) words[start + 1 + stub.body] = stub.plane[0];
    if (stub.planes > 1) words[start + 2 + stub.body] = stub.plane[1];
  }
#pragma unroll 1
  for (u32 rest = __ballot_sync(kAllLanes, is_stored && stub.body); rest; rest &= rest - 1) {
    const u32 owner = lowest_bit(rest);
    const u32 to = __shfl_sync(kAllLanes, start, owner),
              body = __shfl_sync(kAllLanes, stub.body, owner);
    for (u32 i = 1 + lane(); i <= body; i += kLanes)
      words[to + i] = drafts[owner * draft_words + i];
  }
  return words + __shfl_sync(kAllLanes, end, kLanes - 1);
}

// A span as `stage_tiles` leaves it: its tiles' drafts and lengths, and its scratch memory.
struct StagedSpan {
  const Frame frame;
  const Scratch layout;
  const SpanLane span;
  u32 *drafts, draft_words;
  u16* lengths;
  u32* scratch;

  GPUZARR_INLINE u32 own_tile() const { return lesser(lane(), span.count - 1); }

  // This thread's share of a plane. A tile's is in the span's unless it is flat or raw.
  GPUZARR_INLINE LanePlane plane(u32 number) const {
    Descriptor descriptor{drafts[own_tile() * draft_words]};
    const bool in_use =
        span.is_live() && descriptor.kind() != kRawTile && descriptor.share_plane(number);
    const u32* holes = scratch + layout.holes + own_tile() * kTileThreads;
    return {frame,
            span.tile,
            in_use,
            scratch,
            layout,
            number,
            in_use && descriptor.masks() ? reinterpret_cast<const u8*>(holes) : nullptr};
  }

  // Where a plane's filters wait, until the span's words are written over them.
  GPUZARR_INLINE Filter* filters(u32 plane) const {
    static_assert(2 * kKinds * sizeof(Filter) <= 4 * kMaxModelWords);
    return reinterpret_cast<Filter*>(scratch + layout.words) + plane * kKinds;
  }
};

// Copies a filter, a word to a thread.
GPUZARR_INLINE void copy_filter(Filter& to, const Filter& from) {
  static_assert(sizeof(Filter) == 4 * kLanes);
  reinterpret_cast<u32*>(&to)[lane()] = reinterpret_cast<const u32*>(&from)[lane()];
}

// Fits each plane's filter for one kind of position, and leaves it for `encode_span`.
GPUZARR_INLINE void fit_span(const StagedSpan& staged, u32 planes, u32 kind, FitMemory& memory) {
#pragma unroll 1
  for (u32 plane = 0; plane < planes; ++plane) {
    const LanePlane shared = staged.plane(plane);
    if (lane() == 0) memory.filter.count = 0, memory.filter.shift = kMaxShift;
    if (shared.lanes && kind && positions_of(staged.frame, kind)) fit_filter(shared, kind, memory);
    __syncthreads();
    copy_filter(staged.filters(plane)[kind], memory.filter);
    __syncthreads();
  }
}

// Writes a span's dense form in place of its drafts and lengths, if that is shorter.
GPUZARR_INLINE void encode_span(const StagedSpan& staged, u32 planes, EncoderMemory& memory) {
  const SpanLane& span = staged.span;
  u32* const drafts = staged.drafts;
  for (u32 i = 0; i < planes * kKinds; ++i) {
    copy_filter(memory.filters[i / kKinds].of_kind[i % kKinds], staged.filters(0)[i]);
  }
  __syncthreads();
  const u32 own = staged.own_tile(), length = staged.lengths[own];
  const u32* gaps = staged.scratch + staged.layout.places + own;
  const Stub stub(drafts + own * staged.draft_words, length, planes, gaps[0],
                  gaps[(planes - 1) * kSpanTiles]);
  u32* const words = staged.scratch + staged.layout.words;
  u32* const end = words + Sum::of_warp(span.is_live() ? length : 0) - 2;
  u32* out = write_stubs(span, stub, drafts, staged.draft_words, words);

#pragma unroll 1
  for (u32 plane = 0; plane < planes && out && out <= end; ++plane) {
    const LanePlane shared = staged.plane(plane);
    if (!shared.lanes) continue;
    out = PlaneEncoder(shared, memory.filters[plane], staged.scratch, staged.layout, memory)
              .encode(out, end);
  }
  if (!out || out > end) return;

  __syncthreads();
  const u32 count = u32(out - words);
  const u32 checksum =
      span_checksum(words, count, span.first, [&](u32 i, u32 word) { drafts[i] = word; });
  if (lane() == 0) drafts[count] = checksum;
  if (span.is_live()) staged.lengths[lane()] = u16(index_share(count + 1, span.count, lane()));
}

// Where a lane's stub lies in its span, in words.
struct StubPlace {
  static constexpr u32 kNotDense = 0, kDamaged = ~0u;
  u32 start, length;
};

// Decodes the shared planes into their frames. Returns kIntact, or the damage, to every thread.
GPUZARR_INLINE u64 open_span(const Plan& plan, const SpanLane& span, u32 planes, const u32* words,
                             u32 length, u32* scratch, DecoderMemory& memory, StubPlace& place) {
  const Frame frame(plan);
  const Scratch layout(plan);
  const u64 malformed = damage(kTileLayout, span.first);
  if (length > layout.most_span_words()) return malformed;
  if (span_checksum(words, length - 1, span.first, [](u32, u32) {}) != words[length - 1]) {
    return damage(kTileChecksum, span.first);
  }
  Reader reader(words, length - 1);
  const u32 stored = reader.take(kSpanHeadWords)[1];
  if (!(stored & 1) || stored & ~low_bits(span.count)) return malformed;
#pragma unroll 1
  for (u32 rest = stored; rest; rest &= rest - 1) {
    const u32 owner = lowest_bit(rest), start = u32(reader.take(0) - words);
    const u32 raw_words = __shfl_sync(kAllLanes, span.tile.raw_words(plan.item_size), owner);
    const u32 stub_words = take_stub(reader, raw_words, planes);
    if (stub_words == 0) return malformed;
    if (lane() >= owner) place = {start, stub_words};
  }
#pragma unroll 1
  for (u32 plane = 0; plane < planes; ++plane) {
    const bool in_use =
        span.is_live() && Descriptor{words[place.start]}.predictor(plane) == kShared;
    const LanePlane shared(frame, span.tile, in_use, scratch, layout, plane);
    if (shared.lanes && !decode_shared(reader, shared, memory)) return malformed;
  }
  return reader.finished() ? kIntact : malformed;
}

}  // namespace gpuzarr
