// A libFuzzer target for the CPU decoder. It adds the index and the checksums itself, so that
// mutations reach the parser. An input is a Case, then tiles or dense spans: a u16 count of words,
// and the words.
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "../../codecs/common/checksum.h"
#include "../../codecs/common/elements.h"
#include "../../codecs/cpu/body.h"

namespace {

using namespace gpuzarr;

// Mirrored in tests/fuzz/run.py.
constexpr u8 kSealed = 1, kDense = 2, kSteps = 4;
struct Case {
  u8 element, flags;
  u16 extent[4], tile_shape[3];
  double step;
  float floor_step;
  u32 seam_code, seam_steps;
};

struct Element {
  u32 size;
  bool is_pointwise, has_floor;
  double step_limit;  // no header gives a step this large
};

template <class E>
constexpr Element describe() {
  if constexpr (E::kIsFloat) {
    if (E::kIsPointwise) return {E::kSize, true, E::kHasFloor, double(u64(2) << E::kFractionBits)};
  }
  return {E::kSize, false, false, 1e38};
}

#define DESCRIBE(E) describe<E>(),
constexpr Element kElements[] = {GPUZARR_ELEMENTS(DESCRIBE)};

// GPUZARR_ELEMENTS lists the floats, and then their pointwise twins in the same order. It ends
// with those that have a floor.
constexpr u32 kFloatTypes = 4;
static_assert(!kElements[kFloatTypes - 1].is_pointwise && kElements[kFloatTypes].is_pointwise);

void require(bool condition) {
  if (!condition) std::abort();
}

bool make_plan(const Case& given, Plan& plan) {
  if (given.element >= std::size(kElements)) return false;
  const Element element = kElements[given.element];
  if (!(given.step >= 0 && given.step < element.step_limit)) return false;
  if (element.is_pointwise &&
      (given.step < (element.has_floor ? 1 : 3) || given.step != double(u64(given.step))))
    return false;

  plan = {};
  u64 values = plan.tile_count = plan.extent[kComponent] = given.extent[kComponent];
  for (const Axis axis : {kZ, kY, kX}) {
    if (given.tile_shape[axis] == 0) return false;
    values *= plan.extent[axis] = given.extent[axis];
    plan.tile_shape[axis] = given.tile_shape[axis];
    plan.tile_count *= plan.tiles[axis] = ceil_div(given.extent[axis], given.tile_shape[axis]);
  }
  plan.element = given.element;
  plan.item_size = element.size;
  plan.is_dense = (given.flags & kDense) != 0;
  plan.step = element.size == 8 ? given.step : float(given.step);
  if (given.flags & kSteps) plan.stepping = kSignedSteps;
  if (element.has_floor) {
    if (!(given.floor_step >= 0 && given.floor_step < 1e38 && given.seam_code < 1 << 22))
      return false;
    plan.floor_step = given.floor_step;
    plan.seam_code = given.seam_code, plan.seam_steps = given.seam_steps;
  }
  return is_valid(plan) && values <= 20000 && plan.tile_count <= 70;
}

Plan with_every_value_exact(Plan plan) {
  if (kElements[plan.element].has_floor) plan.element -= std::size(kElements) - kFloatTypes;
  else if (kElements[plan.element].is_pointwise) plan.element -= kFloatTypes;
  plan.bound = -1;
  return plan;
}

std::vector<u8> seal(const Plan& plan, const u8* next, const u8* end) {
  const auto checksum = portable::kKernels.checksum;
  std::vector<u32> body(index_words(plan.tile_count));
  for (u64 tile = 0; tile < plan.tile_count && end - next >= 2;) {
    const size_t words = lesser<size_t>(next[0] | next[1] << 8, (end - next - 2) / 4),
                 start = body.size();
    body.resize(start + words + 1);
    std::memcpy(&body[start], next + 2, 4 * words);
    body.back() = checksum(&body[start], words, tile_seed(tile));
    const bool is_span = plan.is_dense && tile % kSpanTiles == 0 && body[start] == kDenseSpan;
    const u32 tiles = is_span ? u32(lesser<u64>(kSpanTiles, plan.tile_count - tile)) : 1;
    for (u32 i = 0; i < tiles; ++i, ++tile) {
      body[tile / 2] |= u32(u16(index_share(u32(words + 1), tiles, i))) << tile % 2 * 16;
    }
    next += 2 + 4 * words;
  }
  const u64 last = index_words(plan.tile_count) - 1;
  body[last] = checksum(body.data(), last, kIndexSeed);
  const u8* bytes = reinterpret_cast<const u8*>(body.data());
  return {bytes, bytes + 4 * body.size()};
}

// Exactly as large as the array, so that AddressSanitizer sees any stray access.
struct Array {
  std::vector<u8> bytes;
  View view;

  explicit Array(const Plan& plan) {
    i64 size = plan.item_size;
    for (int axis = 3; axis >= 0; --axis) view.stride[axis] = size, size *= plan.extent[axis];
    bytes.resize(size);
    view.address = reinterpret_cast<u64>(bytes.data());
  }
};

// Decodes the even tiles as one region, and then the odd ones.
u64 decode_by_picks(const Job& job, const std::vector<u8>& body, u64 array_bytes) {
  const u64 tiles = job.plan.tile_count;
  if (body.size() < 4 * index_words(tiles)) return damage(kWrongLength);
  u64 verdict = kIntact;
  for (const u64 parity : {0, 1}) {
    std::vector<Pick> picks;
    for (u64 number = 0; number < tiles; ++number) {
      const i64 offset = locate_tile(job.plan, job.view, number).address - job.view.address;
      if (number % 2 == parity) picks.push_back({number, 0, 0, offset});
      else if (job.plan.is_dense) picks.push_back({number, 0, 0, Pick::kUnwanted});
    }
    const u64 words = find_picks(job.kernels, job.plan, body.data(), picks.data(), picks.size());
    if (words == 0) return damage(kIndexChecksum);
    if (4 * words != body.size()) return damage(kWrongLength);
    require(are_valid(job, {picks.data(), picks.size()}, body.size(), array_bytes));
    verdict = lesser(verdict, decode_picks(job, {picks.data(), picks.size()}, body.data()));
  }
  return verdict;
}

}  // namespace

// Every instruction set must agree, and so must regions. Whatever decodes must survive a lossless
// round trip.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Case given;
  Plan plan;
  if (size < sizeof given) return 0;
  std::memcpy(&given, data, sizeof given);
  if (!make_plan(given, plan)) return 0;
  const u8 *begin = data + sizeof given, *end = data + size;
  const std::vector<u8> body =
      given.flags & kSealed ? seal(plan, begin, end) : std::vector<u8>(begin, end);

  const Array expected(plan);
  const u64 verdict =
      decode_body({portable::kKernels, plan, expected.view, 1}, body.data(), body.size());
  const Plan exact = with_every_value_exact(plan);
  std::vector<u8> first_stream;
  for (const Kernels* kernels : usable_kernels()) {
    const Array array(plan), again(plan);
    const Job job{*kernels, plan, array.view, 1};
    require(verdict == (kernels == &portable::kKernels
                            ? decode_by_picks(job, body, array.bytes.size())
                            : decode_body(job, body.data(), body.size())));
    if (verdict != kIntact) continue;
    require(array.bytes == expected.bytes);

    EncodedBody encoded({*kernels, exact, array.view, 1}, size % 2);
    std::vector<u8> stream(encoded.bytes());
    encoded.move_to(stream.data());
    if (first_stream.empty()) first_stream = stream;
    require(stream == first_stream);
    require(decode_body({*kernels, exact, again.view, 1}, stream.data(), stream.size()) == kIntact);
    require(again.bytes == expected.bytes);
  }
  return 0;
}
