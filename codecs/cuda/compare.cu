// Measures decoded values against their originals, for `verify`. It is compiled once for all
// types, and launched from gpuzarr/backends/cuda/compare.py:
//
//   compare_values -> combine_blocks
//
// It uses none of the codec's conversions or arithmetic, so a fault there cannot hide here. Every
// result equals that of gpuzarr/pipelines/measures/comparison.py, but for the rounding of the sum
// of squares. That is added up in a fixed order, so it is the same from run to run.
#include "block.cuh"

namespace gpuzarr {

constexpr u32 kCompareThreads = 256;
constexpr u32 kCompareWarps = kCompareThreads / kLanes;
constexpr u32 kResidentBlocks = 3;  // on a multiprocessor. With more, registers spill
constexpr u32 kMostAxes = 64;
constexpr u32 kBins = 64;

enum class Number : u32 { kBool, kSigned, kUnsigned, kFloat16, kBfloat16, kFloat32, kFloat64 };
enum class Bound : u32 { kLossless, kAbsolute, kPointwise };

// What is measured. All are doubles, in which counts are exact. Those from kMaxError to kMost
// combine as maxima, and the others as sums.
enum Field : u32 {
  kCounted,
  kOverBound,
  kMasked,
  kMaskChanges,
  kSquares,
  kMaxError,
  kMaxShare,
  kMinusLeast,
  kMost,
  kFirstBin,
  kFields = kFirstBin + kBins,
};

struct Rule {
  double bound;
  double floor, least_size;  // of a pointwise bound, or 0. Shares are of at least that size
  Number number;
  u32 size;  // of a value, or of each part of a complex number, in bytes
  Bound kind;
  u32 with_histogram;
  u64 keep_count;
};

struct Axis {
  u64 length;
  i64 original_stride, decoded_stride;
};

// Two arrays of one shape. The innermost axis comes first, and there is at least one.
struct Operands {
  u64 original, decoded, count, axis_count;
  Axis axes[kMostAxes];
};

// A place in both arrays. It takes divisions to move only when it leaves its row.
class Cursor {
 public:
  u64 index, original, decoded;

  GPUZARR_INLINE Cursor(const Operands& operands, u64 first) : index(first) { locate(operands); }

  GPUZARR_INLINE void advance(const Operands& operands, u32 steps) {
    const Axis& row = operands.axes[0];
    index += steps, column_ += steps;
    original += steps * row.original_stride, decoded += steps * row.decoded_stride;
    if (column_ >= row.length) locate(operands);
  }

 private:
  GPUZARR_INLINE void locate(const Operands& operands) {
    original = operands.original, decoded = operands.decoded;
    u64 rest = index;
    for (u32 a = 0; a < operands.axis_count; ++a) {
      const Axis& axis = operands.axes[a];
      const u64 outer = a + 1 < operands.axis_count ? rest / axis.length : 0;
      const u64 place = rest - outer * axis.length;
      original += place * axis.original_stride, decoded += place * axis.decoded_stride;
      if (a == 0) column_ = place;
      rest = outer;
    }
  }

  u64 column_ = 0;
};

GPUZARR_INLINE double infinity() { return bit_cast<double>(0x7FFull << 52); }
GPUZARR_INLINE bool has_sign(double x) { return bit_cast<u64>(x) >> 63; }

GPUZARR_INLINE u64 load_bits(u64 address, u32 size) {
  if (size == 4) return __ldg(global<const u32>(address));
  if (size == 8) return __ldg(global<const u64>(address));
  if (size == 2) return __ldg(global<const u16>(address));
  return __ldg(global<const u8>(address));
}

// Exact, except that all NaNs are alike.
GPUZARR_INLINE double float_value(u64 bits, Number number) {
  if (number == Number::kFloat32) return bit_cast<float>(u32(bits));
  if (number == Number::kFloat64) return bit_cast<double>(bits);
  if (number == Number::kBfloat16) return bit_cast<float>(u32(bits) << 16);
  // With a float16's fields in those of a double, only the exponent's bias is wrong.
  const u64 moved = (bits & 0x8000) << 48 | (bits & 0x7FFF) << 42;
  if ((bits & 0x7C00) == 0x7C00) return bit_cast<double>(moved | 0x7FFull << 52);
  return bit_cast<double>(moved) * 0x1p1008;
}

GPUZARR_INLINE double integer_value(u64 bits, const Rule& rule) {
  const u32 unused = 64 - 8 * rule.size;
  return rule.number == Number::kSigned ? double(i64(bits << unused) >> unused) : double(bits);
}

// What rounding took from a + b. Knuth's two-sum.
GPUZARR_INLINE double lost_from_sum(double a, double b) {
  const double sum = a + b, share = sum - a;
  return (a - (sum - share)) + (b - share);
}

GPUZARR_INLINE double upper_half(double x) {
  const double spread = x * (0x1p27 + 1);
  return spread - (spread - x);
}

// What rounding took from a * b, if nothing overflows or underflows. Dekker's two-product.
GPUZARR_INLINE double lost_from_product(double a, double b) {
  const double a_high = upper_half(a), a_low = a - a_high;
  const double b_high = upper_half(b), b_low = b - b_high;
  return (((a_high * b_high - a * b) + a_high * b_low) + a_low * b_high) + a_low * b_low;
}

// |decoded - original| > bound, in exact arithmetic.
GPUZARR_INLINE bool is_over(double original, double decoded, double bound) {
  const double error = decoded - original;
  if (magnitude(error) != bound) return magnitude(error) > bound;
  const double lost = lost_from_sum(decoded, -original);
  return lost != 0 && has_sign(lost) == has_sign(error);
}

// The sign has changed, or |decoded - original| > bound * |original| in exact arithmetic.
// Rounding keeps order, so the two sides need more digits only when they round to one number.
GPUZARR_INLINE bool is_over_share(double original, double decoded, double bound) {
  if (has_sign(original) != has_sign(decoded)) return true;
  double size = magnitude(original), other = magnitude(decoded);
  const double error = magnitude(other - size), allowed = bound * size;
  if (error != allowed || error == 0) return error > allowed;

  const double scale = size < 0x1p-400 ? 0x1p600 : size > 0x1p400 ? 0x1p-600 : 1.0;
  size *= scale, other *= scale;
  const double high = greater(size, other), low = lesser(size, other);
  if (high - low != bound * size) return high - low > bound * size;
  return lost_from_sum(high, -low) > lost_from_product(bound, size);
}

// One thread's measures. Its histogram is the warp's, in shared memory.
class Tally {
 public:
  u32 counted = 0, over_bound = 0, masked = 0, mask_changes = 0;
  double squares = 0, max_error = 0, max_share = 0, least = infinity(), most = -infinity();

  GPUZARR_INLINE explicit Tally(u32* histogram) : histogram_(histogram) {}

  GPUZARR_INLINE void add_integers(const Rule& rule, u64 original, u64 decoded) {
    ++counted;
    if (original == decoded) return;
    ++over_bound;
    if (rule.number == Number::kBool) return;
    add_error(rule, integer_value(decoded, rule) - integer_value(original, rule));
  }

  GPUZARR_INLINE void add_floats(const Rule& rule, const double* keep, u64 original_bits,
                                 u64 decoded_bits) {
    const double original = float_value(original_bits, rule.number);
    const double decoded = float_value(decoded_bits, rule.number);
    bool was_masked = !(magnitude(original) < infinity());
    bool is_masked = !(magnitude(decoded) < infinity());
    for (u32 k = 0; k < rule.keep_count; ++k) {
      const double kept = __ldg(keep + k);
      was_masked |= original == kept, is_masked |= decoded == kept;
    }
    if (was_masked || is_masked) {
      masked += was_masked;
      mask_changes += original_bits != decoded_bits && original != decoded;
      return;
    }

    ++counted;
    least = lesser(least, original), most = greater(most, original);
    const double error = decoded - original, in_units = add_error(rule, error);
    if (rule.kind == Bound::kLossless) {
      over_bound += original_bits != decoded_bits;
    } else if (rule.kind == Bound::kAbsolute) {
      over_bound += is_over(original, decoded, rule.bound);
      if (rule.with_histogram) add_to_histogram(in_units);
    } else {
      const double share = error == 0 ? 0 : error / greater(magnitude(original), rule.least_size);
      max_share = greater(max_share, magnitude(share));
      const bool is_over_floor = rule.floor == 0 || is_over(original, decoded, rule.floor);
      over_bound += is_over_floor && is_over_share(original, decoded, rule.bound);
      if (rule.with_histogram) add_to_histogram(share / rule.bound);
    }
  }

  GPUZARR_INLINE void flush_histogram() {
    if (run_) atomicAdd(histogram_ + bin_, run_);
    run_ = 0;
  }

 private:
  // Returns the error in the units in which it is squared.
  GPUZARR_INLINE double add_error(const Rule& rule, double error) {
    max_error = greater(max_error, magnitude(error));
    const double in_units = rule.kind == Bound::kAbsolute ? error / rule.bound : error;
    squares += in_units * in_units;
    return in_units;
  }

  // A run in one bin is added at once, or a constant field would have all threads queue for it.
  GPUZARR_INLINE void add_to_histogram(double of_bound) {
    const u32 bin = u32(lesser(greater((of_bound + 1) * (kBins / 2), 0.0), kBins - 1.0));
    if (bin != bin_) flush_histogram();
    bin_ = bin, ++run_;
  }

  u32* histogram_;
  u32 bin_ = 0, run_ = 0;
};

GPUZARR_INLINE double combine(u32 field, double a, double b) {
  return field >= kMaxError && field <= kMost ? greater(a, b) : a + b;
}

GPUZARR_INLINE double combine_lanes(u32 field, double value) {
  for (u32 apart = kLanes / 2; apart; apart /= 2) {
    const u64 other = __shfl_xor_sync(kAllLanes, bit_cast<u64>(value), apart);
    value = combine(field, value, bit_cast<double>(other));
  }
  return value;
}

GPUZARR_INLINE double neutral(u32 field) {
  return field == kMinusLeast || field == kMost ? -infinity() : 0.0;
}

struct CompareMemory {
  double of_threads[kFirstBin][kCompareThreads + 1];  // padded, to lie in different banks
  u32 histograms[kCompareWarps][kBins];
};

// A block takes `block_values` values that follow each other, fewer than 2^32, and writes its
// measures to one column of `of_blocks`, which has a row for each field.
extern "C" __global__ void __launch_bounds__(kCompareThreads, kResidentBlocks)
    compare_values(const __grid_constant__ Rule rule, const __grid_constant__ Operands operands,
                   u32 block_values, const double* keep, double* of_blocks) {
  GPUZARR_BLOCK_MEMORY(CompareMemory, memory);
  for (u32 bin = lane(); bin < kBins; bin += kLanes) memory.histograms[warp()][bin] = 0;
  __syncthreads();

  Tally tally(memory.histograms[warp()]);
  const u64 first = u64(blockIdx.x) * block_values;
  const u64 end = lesser(first + block_values, operands.count);
  for (Cursor at(operands, first + threadIdx.x); at.index < end;
       at.advance(operands, kCompareThreads)) {
    const u64 original = load_bits(at.original, rule.size);
    const u64 decoded = load_bits(at.decoded, rule.size);
    if (rule.number < Number::kFloat16) tally.add_integers(rule, original, decoded);
    else tally.add_floats(rule, keep, original, decoded);
  }
  tally.flush_histogram();

  const double own[kFirstBin] = {double(tally.counted),
                                 double(tally.over_bound),
                                 double(tally.masked),
                                 double(tally.mask_changes),
                                 tally.squares,
                                 tally.max_error,
                                 tally.max_share,
                                 -tally.least,
                                 tally.most};
  GPUZARR_UNROLL
  for (u32 field = 0; field < kFirstBin; ++field)
    memory.of_threads[field][threadIdx.x] = own[field];
  __syncthreads();

  const u32 field = threadIdx.x;
  if (field >= kFields) return;
  double value = neutral(field);
  if (field < kFirstBin) {
    for (u32 t = 0; t < kCompareThreads; ++t) {
      value = combine(field, value, memory.of_threads[field][t]);
    }
  } else {
    for (u32 w = 0; w < kCompareWarps; ++w) value += memory.histograms[w][field - kFirstBin];
  }
  of_blocks[field * gridDim.x + blockIdx.x] = value;
}

// A block of one warp to each field.
extern "C" __global__ void __launch_bounds__(kLanes)
    combine_blocks(const double* of_blocks, u32 blocks, double* totals) {
  const u32 field = blockIdx.x;
  double value = neutral(field);
  for (u32 block = lane(); block < blocks; block += kLanes) {
    value = combine(field, value, of_blocks[field * blocks + block]);
  }
  value = combine_lanes(field, value);
  if (lane() == 0) totals[field] = value;
}

}  // namespace gpuzarr
