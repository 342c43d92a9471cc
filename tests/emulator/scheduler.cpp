// Runs a grid, a block at a time. A thread runs until it waits at a barrier or a warp intrinsic.
//
// A missing barrier shows as a wrong result under a schedule that lets the wrong thread go first.
// Blocks never overlap here, so a kernel in which one waits for another would hang.
#include "scheduler.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "fiber.h"

Coordinates threadIdx, blockIdx, gridDim;

namespace simt {
namespace {

bool operator!=(const Site& a, const Site& b) {
  return a.line != b.line || (a.file != b.file && std::strcmp(a.file, b.file));
}

// Where a warp, or the whole block, waits and swaps values.
struct Meeting {
  Site site;
  unsigned waiting = 0;
  std::vector<uint64_t> brought, shared;
};

class Machine {
 public:
  const char* launch(Coordinates grid, unsigned threads, Schedule schedule, uint64_t seed,
                     Entry kernel, void** arguments) {
    if (!grid.x || !grid.y || grid.y > 65535 || !threads || threads > 1024 || threads % 32) {
      return "invalid launch configuration";
    }
    gridDim = grid, threads_ = threads, schedule_ = schedule, kernel_ = kernel;
    arguments_ = arguments;
    random_.seed(seed);
    failure_.clear();
    if (fibers_.size() < threads) fibers_.resize(threads);

    std::vector<unsigned> blocks(grid.x * grid.y);
    std::iota(blocks.begin(), blocks.end(), 0);
    if (schedule == kHighestFirst) std::reverse(blocks.begin(), blocks.end());
    if (schedule == kShuffled) std::shuffle(blocks.begin(), blocks.end(), random_);
    for (size_t i = 0; i < blocks.size() && failure_.empty(); ++i) {
      blockIdx = {blocks[i] % grid.x, blocks[i] / grid.x};
      run_block();
    }
    return failure_.c_str();
  }

  const uint64_t* meet(bool whole_block, uint64_t value, Site site, Combine combine) {
    const unsigned size = whole_block ? threads_ : 32, first = whole_block ? 0 : threadIdx.x & ~31u;
    Meeting& meeting = whole_block ? barrier_ : warps_[threadIdx.x / 32];
    if (meeting.waiting == 0) meeting.site = site, meeting.brought.resize(size);
    if (meeting.site != site) fail("threads wait at different places", site);
    meeting.brought[threadIdx.x - first] = value;
    if (++meeting.waiting == size) {
      meeting.waiting = 0;
      auto& values = meeting.shared;
      values.swap(meeting.brought);
      if (combine)
        values[0] = std::accumulate(values.begin() + 1, values.end(), values[0], combine);
      for (unsigned thread = first; thread < first + size; ++thread) make_ready(thread);
    }
    give_way();
    return meeting.shared.data();
  }

  void fail(const char* why, Site site) {
    failure_ = std::string(why) + " (" + site.file + ":" + std::to_string(site.line) + ")";
    fibers_[threadIdx.x].suspend();
  }

  void* block_memory(size_t bytes) {
    if (!memory_) {
      memory_ = std::malloc(bytes);
      std::memset(memory_, 1 + random_() % 255, bytes);
    }
    return memory_;
  }

 private:
  static void thread_main();

  void make_ready(unsigned thread) {
    if (schedule_ == kShuffled) {
      pool_[ready_] = thread;
    } else {
      ready_lanes_[thread / 32] |= 1u << thread % 32;
      ready_warps_ |= 1u << thread / 32;
    }
    ++ready_;
  }

  unsigned take_ready() {
    --ready_;
    if (schedule_ == kShuffled) {
      return std::exchange(pool_[unsigned(random_()) % (ready_ + 1)], pool_[ready_]);
    }
    const unsigned warp = first_of(ready_warps_), lane = first_of(ready_lanes_[warp]);
    if (!(ready_lanes_[warp] ^= 1u << lane)) ready_warps_ ^= 1u << warp;
    return 32 * warp + lane;
  }

  unsigned first_of(uint32_t bits) const {
    return schedule_ == kLowestFirst ? __builtin_ctz(bits) : 31 - __builtin_clz(bits);
  }

  // Ends the running thread's turn. If no thread is ready, the block's run ends too.
  void give_way() {
    Fiber& running = fibers_[threadIdx.x];
    if (!ready_) return running.suspend();
    threadIdx = {take_ready(), 0};
    running.hand_over(fibers_[threadIdx.x]);
  }

  void run_block() {
    barrier_ = {};
    warps_.assign(threads_ / 32, {});
    ready_lanes_ = {};
    ready_ = ready_warps_ = finished_ = 0;
    for (unsigned thread = 0; thread < threads_; ++thread) {
      fibers_[thread].reset(thread_main, thread);
      make_ready(thread);
    }
    threadIdx = {take_ready(), 0};
    fibers_[threadIdx.x].resume();
    if (failure_.empty() && finished_ < threads_)
      failure_ = "deadlock: not all threads reach a barrier or warp intrinsic";
    std::free(memory_);
    memory_ = nullptr;
  }

  unsigned threads_, finished_;
  Schedule schedule_;
  Entry kernel_;
  void** arguments_;
  std::minstd_rand random_;
  std::string failure_;
  std::vector<Fiber> fibers_;
  // The count of ready threads. A shuffled schedule lists them, and the others keep a bit for each.
  unsigned ready_;
  std::array<unsigned, 1024> pool_;
  std::array<uint32_t, 32> ready_lanes_;
  uint32_t ready_warps_;
  Meeting barrier_;
  std::vector<Meeting> warps_;
  void* memory_ = nullptr;
};

Machine machine;

void Machine::thread_main() {
  machine.fibers_[threadIdx.x].entered();
  machine.kernel_(machine.arguments_);
  ++machine.finished_;
  machine.give_way();
}

}  // namespace

const char* launch(Coordinates grid, unsigned threads, Schedule schedule, uint64_t seed,
                   Entry kernel, void** arguments) {
  return machine.launch(grid, threads, schedule, seed, kernel, arguments);
}

const uint64_t* meet(bool whole_block, uint64_t value, Site site, Combine combine) {
  return machine.meet(whole_block, value, site, combine);
}

void fail(const char* why, Site site) { machine.fail(why, site); }

void* block_memory(size_t bytes) { return machine.block_memory(bytes); }

}  // namespace simt
