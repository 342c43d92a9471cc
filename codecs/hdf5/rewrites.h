// Keeps the bound in a dataset of the archive mode whose chunks are written more than once.
//
// To write part of a chunk, HDF5 decodes it, changes some values, and encodes all of them again. It
// does not tell a filter which are new. In the archive mode the old ones would move again, so once
// this process has decoded a chunk of such a dataset, it stores that dataset's chunks exactly.
//
// A copy that h5repack or nccopy makes holds decoded values too. It is created with its original's
// options, and keeps that one's token.
#pragma once

#include <cstdio>
#include <mutex>
#include <unordered_map>

#include "../common/scalars.h"

namespace gpuzarr::hdf5 {

// Datasets are named by their tokens.
class DecodedDatasets {
 public:
  void add(u32 token) {
    const std::lock_guard<std::mutex> lock(mutex_);
    was_told_.emplace(token, false);
  }

  // Whether a chunk of the dataset may hold values that were decoded. The user is told once, on
  // standard error, since HDF5 has no warnings and would drop the chunk after an error.
  bool must_be_exact(u32 token) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = was_told_.find(token);
    if (found == was_told_.end()) return false;
    if (!found->second) {
      std::fputs(
          "gpuzarr: a dataset of the archive mode is being written after a chunk of it was read or "
          "rewritten. To keep the bound, its new chunks are stored exactly, and so are larger: "
          "write whole chunks once each, or use the dense mode\n",
          stderr);
    }
    return found->second = true;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<u32, bool> was_told_;
};

}  // namespace gpuzarr::hdf5
