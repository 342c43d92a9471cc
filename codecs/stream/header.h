// A stream's header, to and from bytes. FORMAT.md gives the layout.
#pragma once

#include <optional>
#include <string>

#include "bytes.h"
#include "tiling.h"
#include "types.h"

namespace gpuzarr {

// The newest that this release reads. A stream is written in the oldest that can hold it.
constexpr u32 kFormatVersion = 2;
// docs/guarantees.md states these, so they may rise but not fall.
constexpr size_t kMaxRank = 64;
constexpr u64 kMaxStreamBytes = 1ull << 44;

enum class Mode : u8 { kFast = 0, kDense = 1, kArchive = 2 };

struct Interval {
  double low, high;
};

// How an array is to be compressed. With neither bound, every value is exact. With both,
// `abs_error` is the floor of `pointwise_error`.
struct Settings {
  double abs_error = 0, pointwise_error = 0;
  Mode mode = Mode::kFast;
  std::vector<double> keep;
  std::optional<Interval> limits;
};

// Throws UsageError if a bound or the limits make no sense.
void check_settings(const Settings& settings);

// All that a stream says of its array, and of how that is coded.
struct Header {
  const ArrayType* type;
  Shape shape;
  Tiling tiling;
  Mode mode;
  double bound = 0;  // 0 if every value is exact
  bool is_pointwise = false;
  double floor = 0;  // the absolute error that a pointwise bound allows to any value
  double step = 0;
  std::vector<double> keep{};
  std::optional<Interval> limits{};
  bool big_endian = false;
  bool transposed = false;  // the array is the transpose of the one stored
  bool has_steps = false;   // the stream has shifted or stepped tiles

  // No stream records these two.
  bool rounds = true;     // if not, the encoder stores exactly each value that is off the grid
  bool may_step = false;  // the kernels may write and read shifted or stepped tiles

  bool has_bricks() const { return mode == Mode::kArchive; }
  // The first version of the format that has all that this header uses.
  u32 version() const { return has_bricks() || floor != 0 || has_steps ? 2 : 1; }
  Kernel kernel() const;

  Shape array_shape() const { return transposed ? Shape(shape.rbegin(), shape.rend()) : shape; }
  u64 array_bytes() const { return volume(shape) * type->item_size(); }
  // The shape as slices, rows, columns and components. The parts of a complex number count among
  // the components.
  FourAxes view() const;
  FourAxes tile_counts() const;
  u64 tile_count() const;

  size_t encoded_bytes() const;
  u64 index_bytes() const;
  u64 least_body_bytes() const;
  Bytes encode() const;

  // The header of the same array and settings in the dense mode.
  Header dense() const;
  // The header that an encoder takes if a tile turns out to have steps. It is equally long.
  Header stepped() const;
};

// The header for an array, whose settings have been checked. Without `may_step`, data that was
// rounded before is coded as version 0.1.0 did. Throws UsageError for an array past a limit.
Header make_header(const ArrayType& type, const Shape& shape, const Settings& settings,
                   bool may_step = true);

// How many bytes a stream's header takes, judging by the first few. Those may be too few to tell,
// and then the result is more than their count.
size_t header_length(const u8* start, size_t count);

// Parses the header that these bytes start with. Throws CorruptStream or NeedsUpgrade.
Header parse_header(const u8* start, size_t count);

// Throws CorruptStream unless a stream of that length has room for every tile, which makes its
// shape safe to allocate.
void check_length(const Header& header, u64 stream_bytes);

// Does both, for a whole stream.
Header read_header(const u8* stream, size_t stream_bytes);

// A shape as Python writes it, for messages.
std::string shape_text(const Shape& shape);

}  // namespace gpuzarr
