#include "body.h"

#include <cstring>
#include <limits>
#include <memory>
#include <numeric>
#include <stdexcept>

#include "../common/checksum.h"
#include "../common/elements.h"
#include "shelf.h"
#include "threads.h"

namespace gpuzarr {
namespace {

u64 span_count(const Plan& plan) { return gpuzarr::span_count(plan.tile_count); }

Span span_at(const Plan& plan, u64 number) {
  const u64 first = number * kSpanTiles;
  return {first, u32(lesser<u64>(kSpanTiles, plan.tile_count - first))};
}

struct alignas(64) Line {
  unsigned char bytes[64];
};

// A thread keeps its memory for its next call: fresh pages cost a tenth of a dense call on 1 MiB.
// These two outlive the object that frees it, because HDF5 still encodes while a program exits.
thread_local Line* thread_memory = nullptr;
thread_local size_t thread_bytes = 0;

thread_local struct MemoryOwner {
  static void release() { delete[] std::exchange(thread_memory, nullptr), thread_bytes = 0; }
  ~MemoryOwner() { release(); }
} memory_owner;

unsigned char* own_memory(size_t bytes) {
  if (thread_bytes < bytes) {
    static_cast<void>(&memory_owner);  // its first use arranges for its destruction
    MemoryOwner::release();
    thread_memory = new Line[bytes / sizeof(Line) + 1];
    thread_bytes = bytes;
  }
  return thread_memory->bytes;
}

// A span's draft comes first, though only an encoder touches those pages.
constexpr size_t kDraftBytes = 4 * (kSpanTiles * kMaxTileWords + kDraftWords);
static_assert(kDraftBytes % 64 == 0);

Workspace own_workspace(const Job& job) {
  const Plan& plan = job.plan;
  const size_t for_spans = plan.is_dense ? kSpanMemoryBytes + 4 * size_t(Scratch(plan).end) : 0;
  unsigned char* memory = own_memory(kDraftBytes + kTileMemoryBytes + for_spans) + kDraftBytes;
  return {memory, memory + kTileMemoryBytes, job.kernels.wide_planes};
}

u32* draft_of(Workspace workspace) { return reinterpret_cast<u32*>(workspace.tile - kDraftBytes); }

u32 index_checksum(const Kernels& kernels, const std::vector<u16>& index) {
  return kernels.checksum(index.data(), index.size() / 2 - 1, kIndexSeed);
}

// Empty if it is damaged.
std::vector<u16> read_index(const Kernels& kernels, const Plan& plan, const u8* stored) {
  std::vector<u16> index(2 * index_words(plan.tile_count));
  std::memcpy(index.data(), stored, 2 * index.size());
  const u32 checksum = index_checksum(kernels, index);
  if (std::memcmp(&index[index.size() - 2], &checksum, sizeof checksum) != 0) index.clear();
  return index;
}

// Calls `decode(n, workspace)` for each of that many, and returns the lowest verdict.
template <class Decode>
u64 first_damage(const Job& job, u64 count, Decode decode) {
  std::mutex mutex;
  u64 verdict = kIntact;
  const auto make_worker = [&] {
    return [&, workspace = own_workspace(job)](u64 n) {
      const u64 found = decode(n, workspace);
      if (found == kIntact) return;
      const std::lock_guard<std::mutex> lock(mutex);
      verdict = lesser(verdict, found);
    };
  };
  run_jobs(count, job.threads, make_worker, true);
  return verdict;
}

std::vector<u64> span_starts(const Plan& plan, const std::vector<u16>& index) {
  std::vector<u64> starts(span_count(plan) + 1, index_words(plan.tile_count));
  for (u64 number = 0; number < span_count(plan); ++number) {
    const Span span = span_at(plan, number);
    const u16* lengths = &index[span.first];
    starts[number + 1] = starts[number] + std::accumulate(lengths, lengths + span.count, 0u);
  }
  return starts;
}

#ifdef GPUZARR_HAS_AVX512
// Returns AVX2's kernels with AVX-512's coder of dense planes, or null if the processor lacks that.
// Asking for VBMI2 leaves out the cores before Ice Lake, whose clocks drop with 512-bit vectors.
const Kernels* avx512_kernels() {
  static const Kernels kernels = [] {
    Kernels wide = avx2::kKernels;
    wide.name = "avx512", wide.wide_planes = &avx512::kWidePlanes;
    return wide;
  }();
  const bool is_usable = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                         __builtin_cpu_supports("avx512vbmi2");
  return is_usable ? &kernels : nullptr;
}
#endif

}  // namespace

std::vector<const Kernels*> usable_kernels() {
  std::vector<const Kernels*> usable;
#ifdef GPUZARR_HAS_AVX2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
      __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("popcnt")) {
#ifdef GPUZARR_HAS_AVX512
    if (const Kernels* wide = avx512_kernels()) usable.push_back(wide);
#endif
    usable.push_back(&avx2::kKernels);
  }
#endif
#ifdef GPUZARR_HAS_NEON
  usable.push_back(&neon::kKernels);
#endif
  usable.push_back(&portable::kKernels);
  return usable;
}

bool is_valid(const Plan& plan) {
#define GPUZARR_SIZE(E) E::kSize,
  constexpr u32 kSizes[] = {GPUZARR_ELEMENTS(GPUZARR_SIZE)};
#undef GPUZARR_SIZE
  if (plan.element >= std::size(kSizes) || kSizes[plan.element] != plan.item_size) return false;
  u64 tiles = plan.extent[kComponent], slots = 1;
  for (const Axis axis : {kZ, kY, kX}) {
    const u32 length = plan.tile_shape[axis];
    if (length == 0 || length > kTileSlots) return false;
    if (plan.tiles[axis] != (plan.extent[axis] + length - 1) / length) return false;
    tiles *= plan.tiles[axis];
    slots *= axis == kX ? ceil_div(length, kGroupSlots) * kGroupSlots : length;
  }
  if (plan.stepping && plan.step != 0) return false;
  return tiles == plan.tile_count && slots <= kTileSlots && plan.keep_count <= kMaxKeep;
}

EncodedBody::EncodedBody(const Job& job, bool is_lean)
    : threads_(job.threads),
      index_(2 * index_words(job.plan.tile_count)),
      spans_(span_count(job.plan)) {
  Shelf shelf(is_lean);
  run_jobs(spans_.size(), job.threads, [&] {
    return [&, workspace = own_workspace(job)](u64 n) {
      const Span span = span_at(job.plan, n);
      u32* const draft = draft_of(workspace);
      const auto [words, has_steps] =
          job.kernels.encode(job.plan, job.view, span, workspace, &index_[span.first], draft);
      if (has_steps) has_steps_ = true;
      std::memcpy((spans_[n] = shelf.take(words)).get(), draft, 4 * words);
    };
  });
  const u32 checksum = index_checksum(job.kernels, index_);
  std::memcpy(&index_[index_.size() - 2], &checksum, sizeof checksum);
  starts_ = span_starts(job.plan, index_);
}

void EncodedBody::move_to(u8* out) {
  std::memcpy(out, index_.data(), 2 * index_.size());
  run_jobs(spans_.size(), threads_, [&] {
    return [&](u64 n) {
      std::memcpy(out + 4 * starts_[n], spans_[n].get(), 4 * (starts_[n + 1] - starts_[n]));
      spans_[n].reset();
    };
  });
}

u64 decode_body(const Job& job, const u8* body, u64 bytes) {
  if (bytes < 4 * index_words(job.plan.tile_count)) return damage(kWrongLength);
  const std::vector<u16> index = read_index(job.kernels, job.plan, body);
  if (index.empty()) return damage(kIndexChecksum);
  const std::vector<u64> starts = span_starts(job.plan, index);
  if (4 * starts.back() != bytes) return damage(kWrongLength);

  return first_damage(job, span_count(job.plan), [&](u64 n, Workspace workspace) {
    const Span span = span_at(job.plan, n);
    Pick picks[kSpanTiles];
    for (u64 i = 0, start = starts[n]; i < span.count; start += picks[i++].words) {
      const u64 number = span.first + i, address = locate_tile(job.plan, job.view, number).address;
      picks[i] = {number, start, index[number], i64(address - job.view.address)};
    }
    return job.kernels.decode(job.plan, job.view, {picks, span.count}, workspace, body);
  });
}

u64 find_picks(const Kernels& kernels, const Plan& plan, const u8* stored, Pick* picks,
               size_t count) {
  const std::vector<u16> index = read_index(kernels, plan, stored);
  if (index.empty()) return 0;
  u64 start = index_words(plan.tile_count), passed = 0;
  const auto go_to = [&](u64 number) {
    start = std::accumulate(&index[passed], &index[number], start), passed = number;
    return start;
  };
  for (Pick* pick = picks; pick < picks + count; ++pick) {
    if (pick->number < passed || pick->number >= plan.tile_count) {
      throw std::invalid_argument("the picks are not tiles of the plan, in order");
    }
    pick->start = go_to(pick->number), pick->words = index[pick->number];
  }
  return go_to(plan.tile_count);
}

bool are_valid(const Job& job, Picks picks, u64 stored_bytes, u64 view_bytes) {
  const Plan& plan = job.plan;
  const i64* stride = job.view.stride;
  for (size_t i = 0; i < picks.count; ++i) {
    const Pick& pick = picks.at[i];
    if (pick.number >= plan.tile_count || pick.words >> 16) return false;
    if (pick.start > stored_bytes / 4 || pick.start + pick.words > stored_bytes / 4) return false;
    if (plan.is_dense) {
      const Pick* next = i + 1 < picks.count ? &pick + 1 : nullptr;
      const bool ends_span =
          i % kSpanTiles == kSpanTiles - 1 || (pick.number + 1 == plan.tile_count && !next);
      const bool goes_on =
          next && next->number == pick.number + 1 && next->start == pick.start + pick.words;
      if (pick.number % kSpanTiles != i % kSpanTiles || !(ends_span || goes_on)) return false;
    }
    if (pick.offset == Pick::kUnwanted) continue;
    const Tile tile = locate_tile(plan, job.view, pick.number);
    const u64 reach = (tile.slices - 1) * stride[kZ] + (tile.rows - 1) * stride[kY] +
                      (tile.columns - 1) * stride[kX] + plan.item_size;
    if (pick.offset < 0 || pick.offset + reach > view_bytes) return false;
  }
  return true;
}

u64 decode_picks(const Job& job, Picks picks, const u8* stored) {
  return first_damage(job, gpuzarr::span_count(picks.count), [&](u64 n, Workspace workspace) {
    const size_t first = n * kSpanTiles, count = lesser<size_t>(picks.count - first, kSpanTiles);
    return job.kernels.decode(job.plan, job.view, {picks.at + first, count}, workspace, stored);
  });
}

std::array<u64, kMeasures> add_values(const Kernels& kernels, const Plan& plan, u8* total,
                                      const u8* other, size_t count) {
  const DefaultFloatRules rules;
  std::array<u64, kMeasures> measures{};
  kernels.add(plan, total, other, count, measures.data());
  return measures;
}

std::pair<i64, i64> rank_range(const Job& job) {
  const std::pair<i64, i64> none{std::numeric_limits<i64>::max(), std::numeric_limits<i64>::min()};
  std::vector<std::pair<i64, i64>> ranges(span_count(job.plan), none);
  run_jobs(ranges.size(), job.threads, [&] {
    return [&, workspace = own_workspace(job)](u64 n) {
      job.kernels.widen_range(job.plan, job.view, span_at(job.plan, n), workspace, ranges[n].first,
                              ranges[n].second);
    };
  });
  std::pair<i64, i64> all = none;
  for (const auto& [least, most] : ranges) {
    all = {lesser(all.first, least), greater(all.second, most)};
  }
  return all;
}

}  // namespace gpuzarr
