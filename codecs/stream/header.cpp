#include "header.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "../common/span.h"
#include "errors.h"
#include "step.h"

namespace gpuzarr {
namespace {

// The magic, the version and the length start a header in every version, and a CRC ends it.
constexpr u8 kMagic[] = {0x89, 'G', 'P', 'Z'};
constexpr size_t kPreambleBytes = 8, kFieldBytes = 32;

enum BoundKind : u8 { kExactKind = 0, kAbsoluteKind = 1, kPointwiseKind = 2, kFlooredKind = 3 };
enum HeaderFlag : u8 { kBigEndian = 1, kTransposed = 2, kHasLimits = 4, kHasSteps = 8 };

// A shorter line is most often a coordinate. Steps would save it little, and put it in format 2.
constexpr u64 kShortestSteppedLine = 4096;
constexpr u64 kMinBrickBytes = 52;

size_t length_with(size_t numbers) {
  return kPreambleBytes + kFieldBytes + 8 * numbers + kCrcBytes;
}

// The array's size as if it had no axis of length 0, or the greatest u64 if that overflows.
u64 bytes_if_not_empty(const ArrayType& type, const Shape& shape) {
  u64 bytes = type.item_size();
  for (const u64 length : shape) {
    if (length && __builtin_mul_overflow(bytes, length, &bytes)) return ~0ull;
  }
  return bytes;
}

// Says how an array exceeds a limit. Empty if it does not, and then no product of lengths
// overflows.
std::string excess_of(const ArrayType& type, const Shape& shape) {
  if (shape.size() > kMaxRank) {
    return std::to_string(shape.size()) + " axes, over gpuzarr's limit of " +
           std::to_string(kMaxRank);
  }
  const u64 bytes = bytes_if_not_empty(type, shape);
  if (std::count(shape.begin(), shape.end(), 0u)) {
    return bytes >> 63 ? "an empty array whose other axes are too long to count" : "";
  }
  if (bytes <= kMaxStreamBytes) return "";
  return (bytes == ~0ull ? "at least " : "") + std::to_string(bytes) +
         " bytes, over gpuzarr's limit of " + std::to_string(kMaxStreamBytes >> 40) + " TiB";
}

// The finite values among these in the array's type, sorted and distinct.
std::vector<double> kept_values(const std::vector<double>& given, const ArrayType& type) {
  std::vector<double> keep;
  for (const double value : given) {
    const double stored = round_nearest(value, type.stored) + 0.0;  // which turns -0.0 into 0.0
    if (std::isfinite(stored)) keep.push_back(stored);
  }
  std::sort(keep.begin(), keep.end());
  keep.erase(std::unique(keep.begin(), keep.end()), keep.end());
  if (keep.size() > kMaxKeep) {
    throw UsageError("at most " + std::to_string(kMaxKeep) +
                     " values can be kept, counting the fill value");
  }
  return keep;
}

// Exact values leave no error to spend, and bricks know no floor.
bool can_have_bricks(const Header& header) {
  return header.step != 0 && header.floor == 0 && header.array_bytes() != 0;
}

[[noreturn]] void throw_malformed(const std::string& detail = "") {
  throw CorruptStream("the stream's header is malformed" + detail);
}

// Reads the fields of a header whose checksum is right. A brick's shape is left out.
Header unpack(const u8* start, size_t length) {
  if (length < length_with(0)) throw_malformed();
  ByteReader reader(start + kPreambleBytes);
  const auto [mode, code, kind, flags, rank, kept, rows, columns, components, spare] =
      reader.take<std::array<u8, 10>>();
  const auto lacks = [](const char* what, u8 number) {
    return NeedsUpgrade("the stream", what + std::to_string(number));
  };
  if (mode > u8(Mode::kArchive)) throw lacks("mode ", mode);
  if (!find_type(code)) throw lacks("element type ", code);
  if (kind > kFlooredKind) throw lacks("bound kind ", kind);
  const bool has_limits = flags & kHasLimits, has_floor = kind == kFlooredKind;
  if (length != length_with(rank + kept + 2 * has_limits + has_floor)) throw_malformed();

  Header header{find_type(code), Shape(rank), {{rows, columns, components}, {}}, Mode(mode)};
  for (u32& side : header.tiling.tile_shape) side = reader.take<u16>();
  header.bound = reader.take<double>();
  header.step = reader.take<double>();
  for (u64& axis : header.shape) axis = reader.take<u64>();
  header.keep.resize(kept);
  for (double& value : header.keep) value = reader.take<double>();
  if (has_limits) header.limits = reader.take<Interval>();
  if (has_floor) header.floor = reader.take<double>();
  header.is_pointwise = kind >= kPointwiseKind;
  header.big_endian = flags & kBigEndian;
  header.transposed = flags & kTransposed;
  header.has_steps = header.may_step = flags & kHasSteps;
  return header;
}

bool has_sound_step(const Header& header) {
  const double bound = header.bound, step = header.step;
  if (!header.is_pointwise) return 0 <= bound && bound < HUGE_VAL && 0 <= step && step <= 2 * bound;
  return 0 < bound && bound < 1 && 0 <= header.floor && header.floor < HUGE_VAL &&
         step == pointwise_step(bound, header.floor, *header.type);
}

bool is_consistent(const Header& header) {
  const ArrayType& type = *header.type;
  const std::vector<double>& keep = header.keep;
  const size_t rank = header.shape.size();
  const bool is_well_tiled = header.has_bricks()
                                 ? can_have_bricks(header) && header.tiling.suits(rank)
                                 : header.tiling.is_valid(rank);
  if (!is_well_tiled || (header.has_steps && header.bound != 0)) return false;
  if (!type.is_float()) {
    return header.bound == 0 && !header.is_pointwise && header.step == 0 && keep.empty() &&
           !header.limits;
  }
  const auto is_in = [](FloatFormat format) {
    return [=](double x) { return std::isfinite(x) && round_nearest(x, format) == x; };
  };
  return has_sound_step(header) && is_in(type.working())(header.step) && keep.size() <= kMaxKeep &&
         std::all_of(keep.begin(), keep.end(), is_in(type.stored)) &&
         std::adjacent_find(keep.begin(), keep.end(), std::greater_equal<>()) == keep.end() &&
         (!header.limits || header.limits->low < header.limits->high);
}

}  // namespace

void check_settings(const Settings& settings) {
  if (!(0 <= settings.abs_error && settings.abs_error < HUGE_VAL)) {
    throw UsageError("abs_error must be a positive, finite number, or 0 for none");
  }
  if (!(0 <= settings.pointwise_error && settings.pointwise_error < 1)) {
    throw UsageError("pointwise_error is a share of each value, so must be from 0 to under 1");
  }
  if (settings.limits && !(settings.limits->low < settings.limits->high)) {
    throw UsageError("limits must be (low, high) with low < high");
  }
}

Kernel Header::kernel() const {
  if (floor != 0) return type->floored_kernel;
  return is_pointwise && step > 0 ? type->pointwise_kernel : type->kernel;
}

FourAxes Header::view() const {
  FourAxes view = tiling.view(shape);
  view[kComponent] *= type->parts;
  return view;
}

FourAxes Header::tile_counts() const {
  FourAxes counts = view();
  for (const Axis axis : {kZ, kY, kX}) {
    counts[axis] = divide_up(counts[axis], tiling.tile_shape[axis]);
  }
  return counts;
}

u64 Header::tile_count() const {
  const FourAxes counts = tile_counts();
  return counts[kZ] * counts[kY] * counts[kX] * counts[kComponent];
}

size_t Header::encoded_bytes() const {
  return length_with(shape.size() + keep.size() + 2 * limits.has_value() + (floor != 0));
}

u64 Header::index_bytes() const {
  return 4 * (has_bricks() ? tile_count() + 1 : index_words(tile_count()));
}

u64 Header::least_body_bytes() const {
  if (has_bricks()) {  // their parts have an index entry for each of their own tiles
    const u64 entries = 2 * (volume(shape) * type->parts / kTileSlots);
    return index_bytes() + std::max(kMinBrickBytes * tile_count(), entries);
  }
  const u64 units = mode == Mode::kDense ? span_count(tile_count()) : tile_count();
  return index_bytes() + 4 * kMinTileWords * units;
}

Bytes Header::encode() const {
  const u8 kind = floor != 0     ? kFlooredKind
                  : is_pointwise ? kPointwiseKind
                  : bound != 0   ? kAbsoluteKind
                                 : kExactKind;
  const u8 flags = kBigEndian * big_endian | kTransposed * transposed |
                   kHasLimits * limits.has_value() | kHasSteps * has_steps;
  Bytes bytes;
  bytes.reserve(encoded_bytes());
  for (const u8 byte : kMagic) append(bytes, byte);
  append(bytes, u16(version()), u16(encoded_bytes()));
  append(bytes, mode, type->code, kind, flags, u8(shape.size()), u8(keep.size()));
  append(bytes, u8(tiling.merged[0]), u8(tiling.merged[1]), u8(tiling.merged[2]), u8(0));
  for (const u32 side : tiling.tile_shape) append(bytes, u16(has_bricks() ? 0 : side));
  append(bytes, bound, step);
  for (const u64 length : shape) append(bytes, length);
  for (const double value : keep) append(bytes, value);
  if (limits) append(bytes, *limits);
  if (floor != 0) append(bytes, floor);
  seal(bytes);
  return bytes;
}

Header Header::dense() const {
  Header header = *this;
  header.mode = Mode::kDense;
  header.tiling = choose_tiling(shape);
  return header;
}

Header Header::stepped() const {
  Header header = *this;
  header.has_steps = may_step;
  return header;
}

Header make_header(const ArrayType& type, const Shape& shape, const Settings& settings,
                   bool may_step) {
  if (const std::string excess = excess_of(type, shape); !excess.empty()) {
    throw UsageError("one stream would hold " + excess +
                     ": use smaller chunks, or gpuzarr.compress_store");
  }
  Header header{&type, shape, choose_tiling(shape), settings.mode};
  if (type.is_float()) {
    header.is_pointwise = settings.pointwise_error != 0;
    // Adding zero turns -0.0 into 0.0, so that equal settings give equal bytes.
    header.bound = header.is_pointwise ? settings.pointwise_error : settings.abs_error + 0.0;
    header.floor = header.is_pointwise ? settings.abs_error + 0.0 : 0;
    header.step = header.is_pointwise ? pointwise_step(header.bound, header.floor, type)
                                      : grid_step(header.bound, type);
    header.keep = kept_values(settings.keep, type);
    if (header.bound != 0 && settings.limits) {
      header.limits = {settings.limits->low + 0.0, settings.limits->high + 0.0};
    }
  }
  if (header.has_bricks()) {
    if (can_have_bricks(header)) header.tiling = in_bricks(header.tiling.merged, shape);
    else header.mode = Mode::kDense;
  }
  const bool is_short_line = shape.size() < 2 && volume(shape) < kShortestSteppedLine;
  header.may_step = may_step && header.bound == 0 && !is_short_line;
  return header;
}

size_t header_length(const u8* start, size_t count) {
  if (!std::equal(start, start + std::min(count, sizeof kMagic), kMagic)) {
    throw CorruptStream("this is no gpuzarr stream, or its first bytes are damaged");
  }
  if (count < kPreambleBytes) return kPreambleBytes;
  return std::max<size_t>(ByteReader(start + 6).take<u16>(), kPreambleBytes);
}

Header parse_header(const u8* start, size_t count) {
  const size_t length = header_length(start, count);
  if (count < length) {
    throw CorruptStream("the stream ends inside its header, after " + std::to_string(count) +
                        " bytes");
  }
  if (length < kPreambleBytes + kCrcBytes || !is_sealed(start, length)) {
    throw CorruptStream("the stream's header is damaged: its checksum does not match");
  }
  if (const u16 version = ByteReader(start + 4).take<u16>(); version > kFormatVersion) {
    throw NeedsUpgrade("the stream", "format version " + std::to_string(version));
  }
  Header header = unpack(start, length);
  if (const std::string excess = excess_of(*header.type, header.shape); !excess.empty()) {
    throw_malformed(": it claims " + excess);
  }
  // Encoding it again checks the version, the spare bits and the kind of bound at once.
  if (!is_consistent(header) || header.encode() != Bytes(start, start + length)) throw_malformed();
  if (header.has_bricks()) header.tiling = in_bricks(header.tiling.merged, header.shape);
  return header;
}

void check_length(const Header& header, u64 stream_bytes) {
  if (stream_bytes % 4 || stream_bytes < header.encoded_bytes() + header.least_body_bytes()) {
    throw CorruptStream(
        "the stream is truncated or has bytes added: " + std::to_string(stream_bytes) +
        " bytes cannot hold an array of shape " + shape_text(header.array_shape()));
  }
}

Header read_header(const u8* stream, size_t stream_bytes) {
  Header header = parse_header(stream, stream_bytes);
  check_length(header, stream_bytes);
  return header;
}

std::string shape_text(const Shape& shape) {
  std::string text;
  for (const u64 length : shape) text += (text.empty() ? "" : ", ") + std::to_string(length);
  return "(" + text + (shape.size() == 1 ? ",)" : ")");
}

}  // namespace gpuzarr
