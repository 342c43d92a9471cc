// The filter's `cd_values`, which HDF5 stores with each dataset. docs/hdf5-filter.md has the
// layout.
#pragma once

#include <optional>

#include "../stream/header.h"

namespace gpuzarr::hdf5 {

// What the filter learns of a dataset when that is created.
struct Dataset {
  const ArrayType* type;
  bool big_endian;
  Shape chunk{};
  std::vector<double> fill{};  // the finite parts of its fill value, if one was set
  u32 token = 0;               // in the archive mode, a random number that names it
};

// Reads the settings, which come first, and ignores the rest.
Settings read_settings(const u32* words, size_t count);

// Reads what follows the settings.
Dataset read_dataset(const u32* words, size_t count);

// The token of the dataset that these words were copied from, if they have one.
std::optional<u32> token_in(const u32* words, size_t count);

std::vector<u32> pack_options(const Settings& settings, const Dataset& dataset);

// The header of each of a dataset's chunks.
Header chunk_header(Settings settings, const Dataset& dataset);

}  // namespace gpuzarr::hdf5
