// The errors that the codec throws on purpose. Python and the C interface each translate them.
#pragma once

#include <stdexcept>
#include <string>

#include "../common/format.h"

namespace gpuzarr {

// An argument has a value that makes no sense.
struct UsageError : std::runtime_error {
  using runtime_error::runtime_error;
};

// A stream is truncated or damaged, or is no gpuzarr stream.
struct CorruptStream : std::runtime_error {
  using runtime_error::runtime_error;
};

// A stream is sound, but a later version wrote it.
struct NeedsUpgrade : std::runtime_error {
  NeedsUpgrade(const std::string& user, const std::string& feature)
      : runtime_error(user + " uses " + feature + ", which this version lacks: upgrade gpuzarr") {}
};

[[noreturn]] inline void throw_damage(u64 verdict) {
  const std::string tile = "tile " + std::to_string(verdict >> 8) + " of the stream is ";
  switch (verdict & 0xFF) {
    case kIndexChecksum:
      throw CorruptStream("the stream's index is damaged: its checksum does not match");
    case kWrongLength:
      throw CorruptStream(
          "the stream is truncated or has bytes added: its length is not what its index says");
    case kTileChecksum:
      throw CorruptStream(tile + "damaged: its checksum does not match");
    default:
      throw CorruptStream(tile + "malformed");
  }
}

// Throws CorruptStream unless a decoder's verdict is kIntact.
inline void check_verdict(u64 verdict) {
  if (verdict != kIntact) throw_damage(verdict);
}

}  // namespace gpuzarr
