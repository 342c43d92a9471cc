#include "options.h"

#include "../stream/errors.h"

namespace gpuzarr::hdf5 {
namespace {

// The mode, two bounds, and the counts. A user may leave out those at the end that are zero.
constexpr size_t kFixedWords = 6;
constexpr u32 kHasLimits = 256;

class WordReader {
 public:
  WordReader(const u32* words, size_t count) : words_(words), count_(count) {}

  bool is_done() const { return next_ >= count_; }

  u32 word() {
    if (is_done() && next_ >= kFixedWords) throw UsageError("the filter's cd_values are too few");
    return next_++ < count_ ? words_[next_ - 1] : 0;
  }

  double real() {
    const u64 low = word();
    return bit_cast<double>(low | u64(word()) << 32);
  }

 private:
  const u32* words_;
  size_t count_, next_ = 0;
};

Settings take_settings(WordReader& reader) {
  Settings settings;
  const u32 mode = reader.word();
  settings.abs_error = reader.real();
  settings.pointwise_error = reader.real();
  const u32 counts = reader.word();
  if (mode > u32(Mode::kArchive)) throw NeedsUpgrade("the filter", "mode " + std::to_string(mode));
  if (counts >= 2 * kHasLimits) throw NeedsUpgrade("the filter", "a setting");
  settings.mode = Mode(mode);
  if (counts & kHasLimits) settings.limits = Interval{reader.real(), reader.real()};
  settings.keep.resize(counts % kHasLimits);
  for (double& value : settings.keep) value = reader.real();
  check_settings(settings);
  return settings;
}

}  // namespace

Settings read_settings(const u32* words, size_t count) {
  WordReader reader(words, count);
  return take_settings(reader);
}

Dataset read_dataset(const u32* words, size_t count) {
  WordReader reader(words, count);
  const Settings settings = take_settings(reader);
  if (reader.is_done()) {
    throw UsageError(
        "the dataset was created without the filter loaded, or is of a type that it does not take");
  }
  const auto [code, order, fills, rank] = bit_cast<std::array<u8, 4>>(reader.word());
  if (!find_type(code)) throw NeedsUpgrade("the filter", "element type " + std::to_string(code));
  Dataset dataset{find_type(code), order != 0, Shape(rank), std::vector<double>(fills)};
  for (u64& length : dataset.chunk) length = reader.word();
  for (double& value : dataset.fill) value = reader.real();
  if (settings.mode == Mode::kArchive) dataset.token = reader.word();
  if (order > 1 || !reader.is_done()) throw NeedsUpgrade("the filter", "a setting");
  return dataset;
}

std::optional<u32> token_in(const u32* words, size_t count) {
  try {
    return read_dataset(words, count).token;
  } catch (const UsageError&) {
    return {};
  } catch (const NeedsUpgrade&) {
    return {};
  }
}

std::vector<u32> pack_options(const Settings& settings, const Dataset& dataset) {
  Bytes bytes;
  append(bytes, u32(settings.mode), settings.abs_error, settings.pointwise_error);
  append(bytes, u32(settings.keep.size() + kHasLimits * settings.limits.has_value()));
  if (settings.limits) append(bytes, *settings.limits);
  for (const double value : settings.keep) append(bytes, value);
  append(bytes, dataset.type->code, u8(dataset.big_endian), u8(dataset.fill.size()),
         u8(dataset.chunk.size()));
  for (const u64 length : dataset.chunk) {
    if (length >> 32) throw UsageError("a chunk must be under 2^32 values along each axis");
    append(bytes, u32(length));
  }
  for (const double value : dataset.fill) append(bytes, value);
  if (settings.mode == Mode::kArchive) append(bytes, dataset.token);
  std::vector<u32> words(bytes.size() / 4);
  std::memcpy(words.data(), bytes.data(), bytes.size());
  return words;
}

Header chunk_header(Settings settings, const Dataset& dataset) {
  settings.keep.insert(settings.keep.end(), dataset.fill.begin(), dataset.fill.end());
  return make_header(*dataset.type, dataset.chunk, settings);
}

}  // namespace gpuzarr::hdf5
