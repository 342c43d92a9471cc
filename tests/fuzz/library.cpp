// A libFuzzer target for the C interface's decoder, headers and all. An input is a Case and then a
// stream, whose checksums the target repairs if asked to, so that mutations reach the parsers.
//
// The sources are included, as one unit builds several times faster than many.
#include <cstdint>
#include <cstdlib>

#include "../../codecs/cpu/body.cpp"
#include "../../codecs/cpu/brick_device.cpp"
#include "../../codecs/cpu/processor.cpp"
#include "../../codecs/cpu/pyramid.cpp"
#include "../../codecs/cpu/regions.cpp"
#include "../../codecs/cpu/streams.cpp"
#include "../../codecs/library/gpuzarr.cpp"
#include "../../codecs/stream/archive.cpp"
#include "../../codecs/stream/bricks.cpp"
#include "../../codecs/stream/grid.cpp"
#include "../../codecs/stream/header.cpp"
#include "../../codecs/stream/passes.cpp"
#include "../../codecs/stream/rounding.cpp"
#include "../../codecs/stream/step.cpp"
#include "../../codecs/stream/tiling.cpp"

namespace fuzzing {

// Mirrored in tests/fuzz/library.py.
constexpr u8 kRepairs = 1, kEncodesAgain = 2;
struct Case {
  u8 flags;
  u8 box[7];  // where a region starts and ends along each axis, in turn
};

constexpr size_t kMostArrayBytes = 1 << 18;

void require(bool condition) {
  if (!condition) std::abort();
}

void put(u8* place, u32 word) { std::memcpy(place, &word, sizeof word); }

void repair_crc(u8* bytes, size_t count, u32 seed = 0) {
  put(bytes + count - 4, crc_of(bytes, count - 4, seed));
}

void repair_tiles(const Header& header, u8* body, u64 bytes) {
  const auto repair = [&](u64 start, u64 words, u32 seed) {
    const u32 checksum = portable::kKernels.checksum(body + start, words - 1, seed);
    put(body + start + 4 * (words - 1), checksum);
  };
  const auto words_of = [&](u64 tile) { return ByteReader(body + 2 * tile).take<u16>(); };
  u64 start = header.index_bytes();
  repair(0, start / 4, kIndexSeed);
  for (u64 tile = 0, tiles = header.tile_count(); tile < tiles && start + 4 <= bytes;) {
    const bool is_span = header.mode == Mode::kDense && tile % kSpanTiles == 0 &&
                         ByteReader(body + start).take<u32>() == kDenseSpan;
    const u64 first = tile, end = std::min<u64>(tile + (is_span ? kSpanTiles : 1), tiles);
    u64 words = 0;
    while (tile < end) words += words_of(tile++);
    if (words == 0 || start + 4 * words > bytes) return;
    repair(start, words, tile_seed(first));
    start += 4 * words;
  }
}

void repair_bricks(const Header& header, u8* body, u64 bytes) {
  repair_crc(body, header.index_bytes());
  const std::vector<u64> starts = read_brick_index(header, body, header.index_bytes());
  for (u64 n = 0; n + 1 < starts.size() && starts[n + 1] <= bytes; ++n) {
    u8* const stored = body + starts[n];
    const u64 size = starts[n + 1] - starts[n];
    Brick brick = new_brick(brick_box(header, n).shape);
    if (size < 16) return;
    const u64 parts = 1 + stored[12] + (stored[13] > 0) + stored[14];
    const u64 head = 16 + 4 * brick.passes + 12 * parts + 4;
    if (head > size) return;
    repair_crc(stored, head, u32(n));
    const Bytes start(stored, stored + head);
    for (const Part& part : read_head(n, start, size, header.type->part_size, brick)) {
      repair_tiles(part.header, stored + part.stored_start, part.stored_bytes);
    }
  }
}

// Goes as far as the stream can be followed.
void repair(Bytes& stream) {
  try {
    const size_t length = header_length(stream.data(), stream.size());
    if (length > stream.size()) return;
    repair_crc(stream.data(), length);
    const Header header = read_header(stream.data(), stream.size());
    const auto repair_body = header.has_bricks() ? repair_bricks : repair_tiles;
    repair_body(header, stream.data() + length, stream.size() - length);
  } catch (const std::runtime_error&) {
  }
}

// A region must decode if the whole does, and to the same values.
void check_region(const Case& given, const Bytes& stream, const gpuzarr_info& info,
                  const Bytes* whole) {
  std::vector<size_t> start(info.rank), count(info.rank);
  size_t values = 1;
  for (size_t axis = 0; axis < info.rank; ++axis) {
    const size_t length = info.shape[axis];
    start[axis] = length ? given.box[2 * axis % 7] % length : 0;
    values *= count[axis] = length ? 1 + given.box[(2 * axis + 1) % 7] % (length - start[axis]) : 0;
  }
  if (values * info.value_bytes > kMostArrayBytes) return;
  Bytes box(values * info.value_bytes);
  const int status =
      gpuzarr_decompress_region(stream.data(), stream.size(), info.rank, start.data(), count.data(),
                                1, info.type, box.data(), box.size());
  require(status == GPUZARR_OK || (status == GPUZARR_CORRUPT_STREAM && !whole));
  for (size_t i = 0; whole && i < values; ++i) {
    size_t place = 0;
    for (size_t axis = info.rank, rest = i, stride = info.value_bytes; axis--;) {
      place += (start[axis] + rest % count[axis]) * stride;
      rest /= count[axis], stride *= info.shape[axis];
    }
    require(std::memcmp(&box[i * info.value_bytes], &(*whole)[place], info.value_bytes) == 0);
  }
}

// Whatever settings a header may hold must also serve the encoder, whose stream must then decode.
void check_encoder(const gpuzarr_info& info, Bytes values) {
  gpuzarr_settings settings{};
  settings.abs_error = info.abs_error, settings.pointwise_error = info.pointwise_error;
  settings.lossless = info.abs_error == 0 && info.pointwise_error == 0;
  settings.mode = info.mode;
  settings.keep = info.keep, settings.keep_count = info.keep_count;
  settings.limits = info.has_limits ? info.limits : nullptr;
  void* stream;
  size_t bytes;
  require(!gpuzarr_compress(values.data(), info.type, info.rank, info.shape, &settings, 1, &stream,
                            &bytes));
  require(!gpuzarr_decompress(stream, bytes, 1, info.type, values.data(), values.size()));
  gpuzarr_free(stream);
}

}  // namespace fuzzing

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace fuzzing;
  if (size < sizeof(Case)) return 0;
  const Case given = ByteReader(data).take<Case>();
  Bytes stream(data + sizeof given, data + size);
  if (given.flags & kRepairs) repair(stream);

  gpuzarr_info info;
  if (const int status = gpuzarr_inspect(stream.data(), stream.size(), &info)) {
    require(status == GPUZARR_CORRUPT_STREAM || status == GPUZARR_NEEDS_UPGRADE);
    return 0;
  }
  require(info.array_bytes <= 16400 * stream.size());
  if (info.array_bytes > kMostArrayBytes) return 0;
  Bytes whole(info.array_bytes);
  const int status =
      gpuzarr_decompress(stream.data(), stream.size(), 1, info.type, whole.data(), whole.size());
  require(status == GPUZARR_OK || status == GPUZARR_CORRUPT_STREAM);
  check_region(given, stream, info, status ? nullptr : &whole);
  if (!status && given.flags & kEncodesAgain) check_encoder(info, whole);
  return 0;
}
