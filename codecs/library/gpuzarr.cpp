// The C interface. It checks arguments, and turns exceptions into codes and messages.
#include "gpuzarr.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "../cpu/memory.h"
#include "../cpu/regions.h"
#include "../cpu/streams.h"
#include "../cpu/threads.h"
#include "../stream/errors.h"
#include "../stream/grid.h"

namespace gpuzarr {
namespace {

static_assert(GPUZARR_MAX_RANK == kMaxRank && GPUZARR_MAX_KEEP == kMaxKeep);
static_assert(GPUZARR_COMPLEX128 == std::size(kArrayTypes));

// It has a fixed size, so that reporting a lack of memory takes none.
thread_local char last_error[512];

template <class Work>
int status_of(Work work) {
  const auto fail = [](int status, const char* message) {
    std::snprintf(last_error, sizeof last_error, "%s", message);
    return status;
  };
  try {
    const DefaultFloatRules rules;
    work();
    return GPUZARR_OK;
  } catch (const UsageError& error) {
    return fail(GPUZARR_BAD_ARGUMENT, error.what());
  } catch (const CorruptStream& error) {
    return fail(GPUZARR_CORRUPT_STREAM, error.what());
  } catch (const NeedsUpgrade& error) {
    return fail(GPUZARR_NEEDS_UPGRADE, error.what());
  } catch (const std::bad_alloc&) {
    return fail(GPUZARR_OUT_OF_MEMORY, "there is not enough memory");
  } catch (const std::exception& error) {
    return fail(GPUZARR_INTERNAL_ERROR, error.what());
  }
}

// A pointer may be null only if it points to nothing.
void check_pointer(const char* name, const void* pointer, size_t count = 1) {
  if (!pointer && count) throw UsageError(std::string(name) + " must not be NULL");
}

const ArrayType& checked_type(int code) {
  if (const ArrayType* type = find_type(u64(code))) return *type;
  throw UsageError("type must be a constant such as GPUZARR_FLOAT32, not " + std::to_string(code));
}

Processor checked_processor(int threads) {
  if (threads < 0) throw UsageError("threads must be 1 or more, or 0 for the default");
  return {default_kernels(), u32(threads)};
}

Shape checked_shape(const char* name, const size_t* lengths, size_t rank) {
  if (rank > kMaxRank) {
    throw UsageError("rank is " + std::to_string(rank) + ", over gpuzarr's limit of " +
                     std::to_string(kMaxRank));
  }
  check_pointer(name, lengths, rank);
  return {lengths, lengths + rank};
}

// All but `range_error`, which needs the values.
Settings checked_settings(const gpuzarr_settings* given, const ArrayType& type) {
  check_pointer("settings", given);
  if (std::any_of(given->reserved, std::end(given->reserved), [](u64 word) { return word; })) {
    throw UsageError("the reserved fields of the settings must be zero: start from = {0}");
  }
  if (given->mode < GPUZARR_FAST || given->mode > GPUZARR_ARCHIVE) {
    throw UsageError("mode must be GPUZARR_FAST, GPUZARR_DENSE or GPUZARR_ARCHIVE");
  }
  check_pointer("keep", given->keep, given->keep_count);
  Settings settings{given->abs_error,
                    given->pointwise_error,
                    Mode(given->mode),
                    std::vector<double>(given->keep, given->keep + given->keep_count),
                    {}};
  if (given->limits) settings.limits = {given->limits[0], given->limits[1]};
  check_settings(settings);
  if (!(0 <= given->range_error && given->range_error < HUGE_VAL)) {
    throw UsageError("range_error must be a positive, finite number, or 0 for none");
  }
  const int bounds = (given->abs_error != 0 || given->pointwise_error != 0) +
                     (given->range_error != 0) + (given->lossless != 0);
  if (bounds > 1) {
    throw UsageError("give only one bound, or else pointwise_error with abs_error as its floor");
  }
  if (bounds == 0 && type.is_float()) {
    throw UsageError(std::string(type.name) +
                     " data needs an error bound: set abs_error, range_error, pointwise_error or "
                     "lossless");
  }
  return settings;
}

// The absolute bound that is a share of the range of the finite values that are not kept.
double bound_for_range(double share, Processor processor, const Header& exact, const void* values) {
  const auto [least, most] =
      rank_range(processor.job(make_plan(exact), c_order_view(values, exact)));
  if (least > most) return 0;
  const FloatFormat format = exact.type->stored;
  return share_of_range(share, value_of_rank(least, format), value_of_rank(most, format));
}

Header header_of(const void* stream, size_t stream_bytes) {
  check_pointer("stream", stream, stream_bytes);
  return read_header(static_cast<const u8*>(stream), stream_bytes);
}

void decode(const Header& header, const void* stream, size_t stream_bytes, const Shape& start,
            const Shape& count, int threads, int type, void* values, size_t values_bytes) {
  if (&checked_type(type) != header.type) {
    throw UsageError(std::string("the stream holds ") + header.type->name + ", not " +
                     checked_type(type).name);
  }
  if (const u64 bytes = volume(count) * header.type->item_size(); bytes != values_bytes) {
    throw UsageError("values of shape " + shape_text(count) + " take " + std::to_string(bytes) +
                     " bytes, but values_bytes is " + std::to_string(values_bytes));
  }
  check_pointer("values", values, values_bytes);
  const u64 to = reinterpret_cast<u64>(values), from = reinterpret_cast<u64>(stream);
  if (values_bytes && to < from + stream_bytes && from < to + values_bytes) {
    throw UsageError("values must not overlap the stream");
  }
  const size_t skipped = header.encoded_bytes();
  decode_region(checked_processor(threads), header, static_cast<const u8*>(stream) + skipped,
                stream_bytes - skipped, start, count, static_cast<u8*>(values));
}

}  // namespace
}  // namespace gpuzarr

using namespace gpuzarr;

int gpuzarr_compress(const void* values, int type, size_t rank, const size_t* shape,
                     const gpuzarr_settings* settings, int threads, void** stream,
                     size_t* stream_bytes) {
  return status_of([&] {
    check_pointer("stream", stream);
    *stream = nullptr;
    check_pointer("stream_bytes", stream_bytes);
    *stream_bytes = 0;
    const ArrayType& array_type = checked_type(type);
    const Processor processor = checked_processor(threads);
    Settings checked = checked_settings(settings, array_type);
    Header header = make_header(array_type, checked_shape("shape", shape, rank), checked);
    check_pointer("values", values, header.array_bytes());
    if (settings->range_error != 0 && array_type.is_float()) {
      checked.abs_error = bound_for_range(settings->range_error, processor, header, values);
      header = make_header(array_type, header.shape, checked);
    }
    EncodedStream encoded(processor, header, c_order_view(values, header));
    const size_t bytes = encoded.bytes();
    Allocation memory = allocate(bytes);
    encoded.move_to(memory.get());
    *stream = memory.release(), *stream_bytes = bytes;
  });
}

void gpuzarr_free(void* stream) { Freer()(stream); }

int gpuzarr_inspect(const void* stream, size_t stream_bytes, gpuzarr_info* info) {
  return status_of([&] {
    check_pointer("info", info);
    *info = {};
    const Header header = header_of(stream, stream_bytes);
    const Shape shape = header.array_shape();
    info->type = header.type->code;
    info->mode = int(header.mode);
    info->format_version = int(header.version());
    info->rank = shape.size();
    std::copy(shape.begin(), shape.end(), info->shape);
    info->value_bytes = header.type->item_size();
    info->array_bytes = header.array_bytes();
    info->abs_error = header.is_pointwise ? header.floor : header.bound;
    info->pointwise_error = header.is_pointwise ? header.bound : 0;
    info->keep_count = header.keep.size();
    std::copy(header.keep.begin(), header.keep.end(), info->keep);
    info->has_limits = header.limits.has_value();
    if (header.limits) info->limits[0] = header.limits->low, info->limits[1] = header.limits->high;
  });
}

int gpuzarr_decompress(const void* stream, size_t stream_bytes, int threads, int type, void* values,
                       size_t values_bytes) {
  return status_of([&] {
    const Header header = header_of(stream, stream_bytes);
    decode(header, stream, stream_bytes, Shape(header.shape.size()), header.array_shape(), threads,
           type, values, values_bytes);
  });
}

int gpuzarr_decompress_region(const void* stream, size_t stream_bytes, size_t rank,
                              const size_t* start, const size_t* count, int threads, int type,
                              void* values, size_t values_bytes) {
  return status_of([&] {
    const Header header = header_of(stream, stream_bytes);
    const Shape shape = header.array_shape();
    if (rank != shape.size()) {
      throw UsageError("the region has " + std::to_string(rank) + " axes, but the array has " +
                       std::to_string(shape.size()));
    }
    const Shape corner = checked_shape("start", start, rank);
    const Shape lengths = checked_shape("count", count, rank);
    for (size_t axis = 0; axis < rank; ++axis) {
      if (corner[axis] <= shape[axis] && lengths[axis] <= shape[axis] - corner[axis]) continue;
      throw UsageError("the region is outside axis " + std::to_string(axis) + ", whose length is " +
                       std::to_string(shape[axis]));
    }
    decode(header, stream, stream_bytes, corner, lengths, threads, type, values, values_bytes);
  });
}

const char* gpuzarr_last_error(void) { return last_error; }

const char* gpuzarr_version(void) { return GPUZARR_VERSION; }
