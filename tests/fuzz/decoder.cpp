// A libFuzzer target for the CPU decoder. It adds the index and the checksums itself, so that
// mutations reach the parser. An input is a Case, then tiles: a u16 count of words, and the words.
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
struct Case {
  u8 element, sealed;
  u16 extent[4], tile_shape[3];
  float step;
};

#define SIZE_OF(E) E::kSize,
constexpr u32 kItemSizes[] = {GPUZARR_ELEMENTS(SIZE_OF)};

void require(bool condition) {
  if (!condition) std::abort();
}

bool make_plan(const Case& given, Plan& plan) {
  plan = {};
  u64 values = plan.tile_count = plan.extent[kComponent] = given.extent[kComponent];
  for (const Axis axis : {kZ, kY, kX}) {
    if (given.tile_shape[axis] == 0) return false;
    values *= plan.extent[axis] = given.extent[axis];
    plan.tile_shape[axis] = given.tile_shape[axis];
    plan.tile_count *= plan.tiles[axis] = ceil_div(given.extent[axis], given.tile_shape[axis]);
  }
  plan.element = given.element;
  plan.step = given.step;
  plan.bound = -1;  // for encoding: every value exact
  return given.element < std::size(kItemSizes) && is_valid(plan, kItemSizes[given.element]) &&
         values <= 20000 && plan.tile_count <= 40 && given.step >= 0 && given.step < 1e38f;
}

std::vector<u8> seal(const Plan& plan, const u8* next, const u8* end) {
  const auto checksum = portable::kKernels.checksum;
  std::vector<u32> body(index_words(plan.tile_count));
  for (u64 tile = 0; tile < plan.tile_count && end - next >= 2; ++tile) {
    const size_t words = lesser<size_t>(next[0] | next[1] << 8, (end - next - 2) / 4),
                 start = body.size();
    body.resize(start + words + 1);
    std::memcpy(&body[start], next + 2, 4 * words);
    body.back() = checksum(&body[start], words, tile_seed(tile));
    body[tile / 2] |= u32(u16(words + 1)) << tile % 2 * 16;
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
    i64 size = kItemSizes[plan.element];
    for (int axis = 3; axis >= 0; --axis) view.stride[axis] = size, size *= plan.extent[axis];
    bytes.resize(size);
    view.address = reinterpret_cast<u64>(bytes.data());
  }
};

}  // namespace

// Every instruction set must agree, and whatever decodes must survive a lossless round trip.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Case given;
  Plan plan;
  if (size < sizeof given) return 0;
  std::memcpy(&given, data, sizeof given);
  if (!make_plan(given, plan)) return 0;
  const u8 *begin = data + sizeof given, *end = data + size;
  const std::vector<u8> body = given.sealed ? seal(plan, begin, end) : std::vector<u8>(begin, end);

  const Array expected(plan);
  const u64 verdict =
      decode_body({portable::kKernels, plan, expected.view, 1}, body.data(), body.size());
  for (const Kernels* kernels : usable_kernels()) {
    const Array array(plan), again(plan);
    require(decode_body({*kernels, plan, array.view, 1}, body.data(), body.size()) == verdict);
    if (verdict != kIntact) continue;
    require(array.bytes == expected.bytes);

    const EncodedBody encoded({*kernels, plan, array.view, 1});
    std::vector<u8> stream(encoded.bytes());
    encoded.copy_to(stream.data());
    require(decode_body({*kernels, plan, again.view, 1}, stream.data(), stream.size()) == kIntact);
    require(again.bytes == expected.bytes);
  }
  return 0;
}
