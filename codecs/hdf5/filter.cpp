// The HDF5 filter plugin. Each chunk is one stream of the whole chunk shape.
#include <atomic>
#include <random>

#include "../cpu/memory.h"
#include "../cpu/regions.h"
#include "../cpu/streams.h"
#include "../cpu/threads.h"
#include "../stream/errors.h"
#include "datasets.h"
#include "rewrites.h"

namespace gpuzarr::hdf5 {
namespace {

// Both are mirrored in gpuzarr/format/hdf5_filter.py. HDF5 stores the name in the file, and shows
// it to a user who lacks the filter.
constexpr int kFilterId = 51024;
constexpr char kFilterName[] =
    "gpuzarr: install gpuzarr, then export HDF5_PLUGIN_PATH=$(gpuzarr doctor --plugin-path)";

constexpr unsigned kReverseFlag = 0x100;  // H5Z_FLAG_REVERSE
constexpr size_t kMostOptions = 256;      // that H5Pget_filter2 gives

// It is never destroyed, as HDF5 flushes its chunks while the program exits.
DecodedDatasets& decoded_datasets() {
  static auto* const datasets = new DecodedDatasets;
  return *datasets;
}

struct Chunk {
  Allocation memory;
  size_t bytes;
};

template <class Part, class Swap>
void swap_parts(const u8* from, u8* to, size_t bytes, Swap swap) {
  for (size_t i = 0; i < bytes; i += sizeof(Part)) {
    const Part part = swap(ByteReader(from + i).take<Part>());
    std::memcpy(to + i, &part, sizeof part);
  }
}

// Reverses the bytes of each part, which has 2, 4 or 8. `to` may be `from`.
void swap_bytes(const u8* from, u8* to, size_t bytes, u32 part_size) {
  if (part_size == 2) swap_parts<u16>(from, to, bytes, [](u16 x) { return __builtin_bswap16(x); });
  if (part_size == 4) swap_parts<u32>(from, to, bytes, [](u32 x) { return __builtin_bswap32(x); });
  if (part_size == 8) swap_parts<u64>(from, to, bytes, [](u64 x) { return __builtin_bswap64(x); });
}

bool is_swapped(const Dataset& dataset) {
  return dataset.big_endian && dataset.type->part_size > 1;
}

// The values stay as they are, since HDF5 stores them unfiltered if an optional filter fails.
Chunk encode_chunk(const Settings& settings, const Dataset& dataset, const u8* values,
                   size_t bytes) {
  Header header = chunk_header(settings, dataset);
  if (header.has_bricks() && decoded_datasets().must_be_exact(dataset.token)) {
    header = chunk_header({0, 0, Mode::kDense, {}, {}}, dataset);
  }
  if (bytes != header.array_bytes()) {
    throw UsageError("the filter was given " + std::to_string(bytes) + " bytes for a chunk of " +
                     std::to_string(header.array_bytes()));
  }
  Allocation swapped;
  if (is_swapped(dataset)) {
    swapped = allocate(bytes);
    swap_bytes(values, swapped.get(), bytes, dataset.type->part_size);
    values = swapped.get();
  }
  EncodedStream stream({default_kernels(), 0}, header, c_order_view(values, header));
  Chunk chunk{allocate(stream.bytes()), stream.bytes()};
  stream.move_to(chunk.memory.get());
  return chunk;
}

// HDF5 has no booleans of its own, so a stream of them suits any type of one byte.
bool suits(const ArrayType& stored, const ArrayType& wanted) {
  const bool has_bool = &stored == kArrayTypes || &wanted == kArrayTypes;
  return &stored == &wanted || (has_bool && stored.item_size() == wanted.item_size());
}

Chunk decode_chunk(const Settings& settings, const Dataset& dataset, const u8* stream,
                   size_t bytes) {
  const Header header = read_header(stream, bytes);
  const Shape shape = header.array_shape();
  if (shape != dataset.chunk || !suits(*header.type, *dataset.type)) {
    throw CorruptStream(std::string("a chunk holds ") + header.type->name + " of shape " +
                        shape_text(shape) + ", but its dataset has chunks of " +
                        dataset.type->name + " of shape " + shape_text(dataset.chunk));
  }
  Chunk chunk{allocate(header.array_bytes()), header.array_bytes()};
  u8* const values = chunk.memory.get();
  const size_t skipped = header.encoded_bytes();
  decode_region({default_kernels(), 0}, header, stream + skipped, bytes - skipped,
                Shape(shape.size()), shape, values);
  if (is_swapped(dataset)) swap_bytes(values, values, chunk.bytes, dataset.type->part_size);
  if (settings.mode == Mode::kArchive) decoded_datasets().add(dataset.token);
  return chunk;
}

// HDF5's H5Z_func_t. It replaces the buffer and returns its length, or returns 0 after an error.
size_t filter(unsigned flags, size_t count, const unsigned* options, size_t bytes,
              size_t* buffer_bytes, void** buffer) {
  try {
    const DefaultFloatRules rules;
    const auto code = flags & kReverseFlag ? decode_chunk : encode_chunk;
    Chunk chunk = code(read_settings(options, count), read_dataset(options, count),
                       static_cast<const u8*>(*buffer), bytes);
    std::free(*buffer);
    *buffer = chunk.memory.release();
    return *buffer_bytes = chunk.bytes;
  } catch (const std::exception& error) {
    Host(__builtin_return_address(0)).report(error.what());
    return 0;
  }
}

// It is said once, on standard error, since HDF5 has no warnings.
void warn_of_hidden_fill() {
  static std::atomic<bool> was_said{false};
  if (was_said.exchange(true)) return;
  std::fputs(
      "gpuzarr: this program creates datasets in no-fill mode, which hides any _FillValue from the "
      "filter. A fill value that is not among the filter's keep values comes back only within the "
      "bound, and may then no longer mask its cells: add it to them, or use `gpuzarr compress`\n",
      stderr);
}

// HDF5's H5Z_set_local_func_t. It checks a new dataset, and adds what the filter must know of it to
// the options. Those of a copied dataset have such an ending already, which is replaced.
int prepare_dataset(Id creation_list, Id type, Id /* space */) {
  const Host host(__builtin_return_address(0));
  try {
    const DefaultFloatRules rules;
    unsigned flags, options[kMostOptions], configuration;
    size_t count = kMostOptions;
    const int first = host.checked("H5Pget_filter2", creation_list, 0u, &flags, &count, &options[0],
                                   size_t(0), static_cast<char*>(nullptr), &configuration);
    count = std::min(count, kMostOptions);
    if (first != kFilterId) {
      throw UsageError(
          "the filter needs the values themselves, so it must be the dataset's first: switch off "
          "shuffle, scale-offset, and any other filter before it");
    }
    const Settings settings = read_settings(options, count);
    Dataset dataset = describe_dataset(host, creation_list, type);
    const Header header = chunk_header(settings, dataset);  // so that no write can fail for it
    if (header.bound != 0 && settings.keep.empty() && is_never_filled(host, creation_list)) {
      warn_of_hidden_fill();
    }
    if (settings.mode == Mode::kArchive) {
      dataset.token = token_in(options, count).value_or(std::random_device()());
    }
    const std::vector<u32> words = pack_options(settings, dataset);
    return host.checked("H5Pmodify_filter", creation_list, kFilterId, flags, words.size(),
                        words.data());
  } catch (const std::exception& error) {
    host.report(error.what());
    return -1;
  }
}

// HDF5's H5Z_class2_t.
constexpr struct {
  int version = 1, id = kFilterId;
  unsigned encodes = 1, decodes = 1;
  const char* name = kFilterName;
  int (*can_apply)(Id, Id, Id) = nullptr;
  int (*set_local)(Id, Id, Id) = prepare_dataset;
  decltype(&filter) function = filter;
} kFilterClass;

}  // namespace
}  // namespace gpuzarr::hdf5

#pragma GCC visibility push(default)
extern "C" {
int H5PLget_plugin_type() { return 0; }  // H5PL_TYPE_FILTER
const void* H5PLget_plugin_info() { return &gpuzarr::hdf5::kFilterClass; }
}
#pragma GCC visibility pop
