// The kernels that compress a batch of chunks with one plan. blockIdx.y is the chunk.
//
//   encode_tiles -> measure_index -> (the host allocates) -> gather_tiles
//
// No block ever waits for another, so no result depends on the order in which blocks run.
#include "batch.cuh"
#include "encode.cuh"
#include "index.cuh"

namespace gpuzarr {

// Floats of 16 bits, and those under a pointwise bound, need up to 168 registers to be encoded.
[[maybe_unused]] constexpr bool kIsCostly = E::kIsFloat && (E::kSize == 2 || E::kIsPointwise);
// With a floor they need more still.
[[maybe_unused]] constexpr u32 kResidentCostly = E::kHasFloor ? 2 : 3;
#if __CUDA_ARCH__ >= 1000  // where the same code takes a few more
constexpr u32 kResidentEncoders = kIsCostly ? kResidentCostly : kResidentTiles - 1;
#elif __CUDA_ARCH__ >= 800
constexpr u32 kResidentEncoders = kIsCostly ? kResidentCostly : E::kIsFloat ? kResidentTiles : 4;
#else
constexpr u32 kResidentEncoders = 1;
#endif

// A block to a tile, from `first` on. Each gets `draft_words` of `drafts`, and its entry in
// `indexes`. `has_steps` has a word for each chunk, which is set if one of its tiles has steps.
extern "C" __global__ void __launch_bounds__(kTileThreads, kResidentEncoders)
    encode_tiles(const __grid_constant__ Plan plan, const View* __restrict__ views, u32 first,
                 u32* drafts, u32 draft_words, u32* indexes, u32* has_steps) {
  GPUZARR_BLOCK_MEMORY(TileMemory, memory);
  TileBlock block(memory.exchange);
  const u32 number = first + blockIdx.x;
  const View& view = views[chunk()];
  u32* draft = drafts + opaque((chunk() * gridDim.x + blockIdx.x) * draft_words);
  const u32 length =
      encode_tile(plan, block, view, number, memory.slots, draft, has_steps + chunk());
  if (threadIdx.x == 0) {
    u16* lengths = reinterpret_cast<u16*>(indexes + chunk() * index_words(plan.tile_count));
    lengths[number] = u16(length);
    if (number + 1 == plan.tile_count && number % 2 == 0) lengths[number + 1] = 0;
  }
}

// A block to a chunk. Completes its index, and reports the length of its body.
extern "C" __global__ void __launch_bounds__(kIndexThreads)
    measure_index(u32 tiles, u32* indexes, u64* starts, u64* body_words) {
  GPUZARR_BLOCK_MEMORY(IndexBlock::Memory, memory);
  IndexBlock block(memory);
  u32* index = indexes + chunk() * index_words(tiles);
  const IndexSummary summary =
      scan_index(block, index, tiles, starts + chunk() * span_count(tiles));
  if (threadIdx.x == 0) {
    index[index_words(tiles) - 1] = summary.checksum;
    body_words[chunk()] = summary.body_words;
  }
}

// A warp to each of `count` tiles from `first`, which starts a span. It copies the tile into the
// stream and checksums it. One more warp in each chunk writes the header, just before the body.
// `headers` has that of a chunk without steps, that of one with them, and then `has_steps`.
extern "C" __global__ void __launch_bounds__(kTileThreads)
    gather_tiles(u32 tiles, u32 first, u32 count, const u32* __restrict__ drafts, u32 draft_words,
                 const u32* __restrict__ indexes, const u64* __restrict__ starts,
                 const u32* __restrict__ headers, u32 header_words,
                 const Body* __restrict__ bodies) {
  const u32 own = blockIdx.x * TileBlock::kWarps + warp(), number = first + own;
  if (own > count) return;
  const u32* index = indexes + chunk() * index_words(tiles);
  u32* body = global<u32>(bodies[chunk()].address);
  if (own == count) {
    const u32* header = headers + header_words * headers[2 * header_words + chunk()];
    for (u32 i = lane(); i < header_words; i += kLanes) (body - header_words)[i] = header[i];
    if (lane() == 0) body[index_words(tiles) - 1] = index[index_words(tiles) - 1];
    return;
  }
  if (lane() == 0 && number % 2 == 0) body[number / 2] = index[number / 2];

  const TileExtent tile = find_tile(index, starts + chunk() * span_count(tiles), number);
  const u32* draft = drafts + (chunk() * count + own) * draft_words;
  const u32* span_draft = draft - number % kSpanTiles * draft_words;
  if (__ldg(span_draft) == kDenseSpan) {  // its words lie together there, checksum and all
    span_draft += tile.start - starts[chunk() * span_count(tiles) + number / kSpanTiles];
    for (u32 i = lane(); i < tile.length; i += kLanes) body[tile.start + i] = __ldg(span_draft + i);
    return;
  }
  u32 sum = 0;
  const u32* source = draft + lane();
  u32* target = body + tile.start + lane();
  const auto copy = [&](u32 position, u32 later) {
    const u32 word = __ldg(source + later);
    target[later] = word;
    sum += checksum_term(word, position + later, tile_seed(number));
  };
  constexpr u32 kAtOnce = 4 * kLanes;
  u32 first_word = 0;
#pragma unroll 1
  for (; first_word + kAtOnce < tile.length; first_word += kAtOnce) {
    GPUZARR_UNROLL
    for (u32 later = 0; later < kAtOnce; later += kLanes) copy(first_word + lane(), later);
    source += kAtOnce, target += kAtOnce;
  }
  GPUZARR_UNROLL
  for (u32 later = 0; later < kAtOnce; later += kLanes) {
    if (first_word + lane() + later + 1 < tile.length) copy(first_word + lane(), later);
  }
  sum = Sum::of_warp(sum);
  if (lane() == 0) body[tile.start + tile.length - 1] = sum;
}

}  // namespace gpuzarr
