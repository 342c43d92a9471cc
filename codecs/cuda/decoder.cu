// The kernels that decompress a batch of chunks with one plan. blockIdx.y is the chunk.
//
//   whole chunks:  check_index -> decode_tiles
//   a region:      (the host reads the index) -> decode_tiles
#include "batch.cuh"
#include "decode.cuh"
#include "index.cuh"

namespace gpuzarr {

// A block to a chunk, whose body is at least as long as its index. `verdicts` has two entries for
// each chunk: that of the index, and the lowest of the tiles'.
extern "C" __global__ void __launch_bounds__(kIndexThreads)
    check_index(u32 tiles, const Body* __restrict__ bodies, u64* starts, u64* verdicts) {
  GPUZARR_BLOCK_MEMORY(IndexBlock::Memory, memory);
  IndexBlock block(memory);
  const u32* index = global<u32>(bodies[chunk()].address);
  const IndexSummary summary =
      scan_index(block, index, tiles, starts + chunk() * span_count(tiles));
  if (threadIdx.x == 0) {
    u64 verdict = kIntact;
    if (summary.body_words != bodies[chunk()].words) verdict = damage(kWrongLength);
    if (summary.checksum != index[index_words(tiles) - 1]) verdict = damage(kIndexChecksum);
    verdicts[2 * chunk()] = verdict;
    verdicts[2 * chunk() + 1] = kIntact;
  }
}

// For sm_100 the decoder needs 80 registers.
constexpr u32 kResidentDecoders = __CUDA_ARCH__ >= 1000 && kResidentTiles > 6 ? 6 : kResidentTiles;

// What a block needs to know about its tile.
struct TileTask {
  TileLayout tile;
  u64 words;  // the address of its stored form
  u32 length, number;
};

// A block to a tile: each of the chunk's, or for a region each of the picks.
extern "C" __global__ void __launch_bounds__(kTileThreads, kResidentDecoders)
    decode_tiles(const __grid_constant__ Plan plan, const Body* __restrict__ bodies,
                 const u64* __restrict__ starts, const Pick* __restrict__ picks, u32 is_region,
                 const View* __restrict__ views, u64* verdicts) {
  if (verdicts[2 * chunk()] != kIntact) return;
  GPUZARR_BLOCK_MEMORY(TileMemory, memory);
  TileBlock block(memory.exchange);
  const View& view = views[chunk()];
  const TileTask task = block.from_one_warp([&] {
    const Pick* pick = is_region ? picks + blockIdx.x : nullptr;
    const u32 number = pick ? u32(pick->number) : blockIdx.x;
    const u64 body = bodies[chunk()].address;
    const u64* own_starts = starts + chunk() * span_count(u32(plan.tile_count));
    const TileExtent stored = find_tile(global<u32>(body), own_starts, number, pick);
    const TileLayout tile(locate_tile(plan, view, number, pick));
    return TileTask{tile, body + 4 * stored.start, stored.length, number};
  });
  const u64 verdict = decode_tile(plan, block, task.tile, view, task.number,
                                  global<u32>(task.words), task.length, memory.slots);
  if (threadIdx.x == 0 && verdict != kIntact) atomicMin(verdicts + 2 * chunk() + 1, verdict);
}

}  // namespace gpuzarr
