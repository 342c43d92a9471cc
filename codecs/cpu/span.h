// A dense span, from its tiles' fast form to its own, and back to the array.
#pragma once

#include <new>

#include "decode.h"
#include "encode.h"
#include "frames.h"
#include "kernels.h"
#include "planes.h"
#include "weave.h"

namespace gpuzarr::GPUZARR_ISA {

// What lies before the Scratch in a thread's dense memory.
struct SpanMemory {
  alignas(64) unsigned char frames[2][4 * kSpanTiles * kApart];
  alignas(64) unsigned char tiles[sizeof(Codes<F64>) * (kVectorLanes + 1)];  // one vector's worth
  alignas(64) unsigned char coder[kPlaneMemoryBytes];
};
static_assert(sizeof(SpanMemory) <= kSpanMemoryBytes && kSpanOverrunWords <= kMaxModelWords);

class SpanCoder {
 public:
  SpanCoder(const Plan& plan, const View& view, Span span, Workspace workspace)
      : plan_(plan),
        view_(view),
        span_(span),
        frame_(plan),
        layout_(plan),
        memory_(*new (workspace.span) SpanMemory),
        scratch_(reinterpret_cast<u32*>(workspace.span) + kSpanMemoryBytes / 4),
        coder_(coder_for(span.count, workspace.wide_planes)),
        planes_{plane_at(0), plane_at(1)} {}

  // Writes the span as fast tiles, and then in their place as a dense one if that is shorter.
  template <class E>
  u64 encode(Slots<E>& slots, PackedGroups& packed, u16* lengths, u32* out) {
    Codes<E>* const tiles = new (memory_.tiles) Codes<E>[kVectorLanes + 1];
    u32 total = 0;
    for (u32 lane = 0; lane < span_.count; ++lane) {
      const auto share = [&](u32 plane, const Tile& tile, Descriptor descriptor, i32 least,
                             i32 most) {
        const bool has_gap = may_have_gap<E>(descriptor);
        stage(plane, lane, tile, slots.codes.plane[plane].slots(),
              tiles[lane % kVectorLanes].plane[plane].slots(), has_gap, least, most);
        if (descriptor.masks()) add_holes(lane, tile, slots.masked);
      };
      u32* words = out + total;
      total += lengths[lane] =
          u16(encode_tile(plan_, view_, span_.first + lane, slots, packed, words, share));
      for (u32 plane = 0; plane < E::kPlanes; ++plane) {
        if (words[0] == kRawTile) planes_[plane].drop_lane(lane);
        if (lane % kVectorLanes == kVectorLanes - 1 || lane == span_.count - 1) {
          transfer<false>(planes_[plane], lane & -kVectorLanes, tiles[0].plane + plane, E::kPlanes);
        }
      }
    }
    u32* const words = scratch_ + layout_.words;
    const u32* end = write_span(words, words + total - 2, out, lengths, E::kPlanes);
    if (!end) return total;
    const u32 length = u32(end - words) + 1;
    std::memcpy(out, words, 4 * (length - 1));
    out[length - 1] = checksum(words, length - 1, tile_seed(span_.first));
    for (u32 i = 0; i < span_.count; ++i) lengths[i] = u16(index_share(length, span_.count, i));
    return length;
  }

  template <class E>
  u64 decode(Slots<E>& slots, Strands<typename E::Bits>& strands, Picks picks, const u8* stored,
             u32 length) {
    u32* const words = scratch_ + layout_.words;
    if (length > layout_.most_span_words()) return damage(kTileLayout, span_.first);
    std::memcpy(words, stored, 4 * size_t(length));
    std::memset(words + length, 0, 4 * kSpanOverrunWords);
    if (checksum(words, length - 1, tile_seed(span_.first)) != words[length - 1]) {
      return damage(kTileChecksum, span_.first);
    }
    if (!read_span(Reader(words, length - 1), E::kPlanes)) return damage(kTileLayout, span_.first);

    Codes<E>* const tiles = new (memory_.tiles) Codes<E>[kVectorLanes + 1];
    const auto finish = [&](u32 lane, const Window& window, const Pick& pick) {
      for (u32 plane = 0; lane % kVectorLanes == 0 && plane < E::kPlanes; ++plane) {
        transfer<true>(planes_[plane], lane, tiles[0].plane + plane, E::kPlanes);
      }
      if (pick.offset == Pick::kUnwanted) return kIntact;
      const Tile tile = locate_tile(plan_, window, pick.number, &pick);
      const bool sound = decode_values<true>(plan_, tile, window, stubs_[lane], stub_words_[lane],
                                             slots, tiles[lane % kVectorLanes]);
      return sound ? kIntact : damage(kTileLayout, pick.number);
    };
    return for_each_pick(plan_, view_, picks, strands, finish);
  }

 private:
  // The narrowest vectors that hold the span in one, or else the widest that it fills two of.
  static const PlaneKernels& coder_for(u32 tiles, const PlaneKernels* wide) {
    if (tiles <= kLanesOf<Quad>) return kPlaneKernels<Quad>;
    return wide && tiles > wide->width ? *wide : kPlaneKernels<Lanes>;
  }

  SharedPlane plane_at(u32 plane) const {
    return {frame_, coder_.width, ceil_div(span_.count, coder_.width),
            reinterpret_cast<u32*>(memory_.frames[plane])};
  }

  void stage(u32 plane, u32 lane, const Tile& tile, const u32* __restrict codes,
             u32* __restrict copy, bool has_gap, i32 least, i32 most) {
    u32 least_size = ~0u;
    for (size_t i = 0, count = has_gap ? tile.slots() : 0; i < count; ++i) {
      least_size = lesser(least_size, size_of(codes[i]) - 1);
    }
    const u32 gap = gaps_[plane][lane] = choose_gap(least, most, least_size);
    if (gap == 0) std::memcpy(copy, codes, 4 * tile.slots());
    for (size_t i = 0, count = gap ? tile.slots() : 0; i < count; ++i)
      copy[i] = widen_gap(codes[i], -gap);
    planes_[plane].add_lane(lane, tile);
  }

  void add_holes(u32 lane, const Tile& tile, const Bitmap& masked) {
    if (!holes_) std::memset(holes_ = scratch_ + layout_.holes, 0, 4 * frame_.steps());
    for (u32 z = 0, group = 0; z < tile.slices; ++z) {
      for (u32 y = 0; y < tile.rows; ++y) {
        u32* row = holes_ + (z * frame_.rows + y) * frame_.columns;
        for (u32 x = 0; x < tile.columns; x += kGroupSlots) {
          const u32 marks = masked[group++] & low_bits(tile.columns - x);
          store(row + x, load<Lanes>(row + x) | (lanes_marked(marks) & 1u << lane));
        }
      }
    }
  }

  // All but the checksum. Returns the word after the last, or null if that would be past `end`.
  u32* write_span(u32* const words, u32* end, const u32* tile, const u16* lengths, u32 planes) {
    words[0] = kDenseSpan, words[1] = 0;
    u32* out = words + kSpanHeadWords;
    u32 before[3] = {kDenseSpan};
    for (u32 lane = 0; lane < span_.count; tile += lengths[lane++]) {
      const Stub stub(tile, lengths[lane], planes, gaps_[0][lane], gaps_[1][lane]);
      if (stub.repeats(before[0], before[1], before[2])) continue;
      before[0] = stub.descriptor.word, before[1] = stub.plane[0], before[2] = stub.plane[1];
      words[1] |= 1u << lane;
      out[0] = stub.descriptor.word;
      std::memcpy(out + 1, tile + 1, 4 * stub.body);
      std::memcpy(out + 1 + stub.body, stub.plane, 4 * stub.planes);
      out += stub.length();
    }
    for (u32 plane = 0; plane < planes && out && out <= end; ++plane) {
      if (!planes_[plane].lanes) continue;
      out = coder_.encode(planes_[plane], memory_.coder, scratch_, layout_, holes_, out, end);
    }
    return out && out <= end ? out : nullptr;
  }

  bool read_span(Reader reader, u32 planes) {
    const u32 stored = reader.take(kSpanHeadWords)[1];
    if (!(stored & 1) || stored & ~low_bits(span_.count)) return false;
    for (u32 lane = 0; lane < span_.count; ++lane) {
      const Tile tile = locate_tile(plan_, view_, span_.first + lane);
      const bool repeats = !(stored >> lane & 1);
      stubs_[lane] = repeats ? stubs_[lane - 1] : reader.take(0);
      stub_words_[lane] = repeats ? stub_words_[lane - 1]
                                  : take_stub(reader, tile.raw_words(plan_.item_size), planes);
      if (stub_words_[lane] == 0) return false;
      for (u32 plane = 0; plane < planes; ++plane) {
        if (Descriptor{*stubs_[lane]}.predictor(plane) == kShared)
          planes_[plane].add_lane(lane, tile);
      }
    }
    for (u32 plane = 0; plane < planes; ++plane) {
      if (!planes_[plane].lanes) continue;
      if (!coder_.decode(planes_[plane], memory_.coder, scratch_, layout_, reader)) return false;
    }
    return reader.finished();
  }

  const Plan& plan_;
  const View& view_;
  const Span span_;
  const Frame frame_;
  const Scratch layout_;
  SpanMemory& memory_;
  u32* const scratch_;
  const PlaneKernels& coder_;
  SharedPlane planes_[2];
  u32* holes_ = nullptr;
  u32 gaps_[2][kSpanTiles] = {};
  const u32* stubs_[kSpanTiles];
  u32 stub_words_[kSpanTiles];
};

}  // namespace gpuzarr::GPUZARR_ISA
