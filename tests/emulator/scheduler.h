// What the kernels and their driver may ask of the scheduler, which runs a grid on the CPU.
//
// It is compiled with every module, so it includes none of the C++ library.
#pragma once

#include <stddef.h>
#include <stdint.h>

struct Coordinates {
  unsigned x, y;
};
extern Coordinates threadIdx, blockIdx, gridDim;

namespace simt {

// In the first two, one end of the block gets as far ahead of the other as the barriers allow.
enum Schedule { kLowestFirst, kHighestFirst, kShuffled };

// A place in the source.
struct Site {
  const char* file;
  int line;
};

using Combine = uint64_t (*)(uint64_t, uint64_t);
using Entry = void (*)(void** arguments);

// Runs a kernel on a grid. Returns what went wrong, or an empty string.
const char* launch(Coordinates grid, unsigned threads, Schedule schedule, uint64_t seed,
                   Entry kernel, void** arguments);

// Waits for the whole block, or the whole warp, and returns what each thread of it brought.
// With `combine`, the first value is all of them combined.
const uint64_t* meet(bool whole_block, uint64_t value, Site site, Combine combine = nullptr);

// Ends the launch with an error.
void fail(const char* why, Site site);

// The block's shared memory: exactly that large, for AddressSanitizer, and full of junk.
void* block_memory(size_t bytes);

}  // namespace simt
