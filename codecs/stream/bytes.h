// Writes and reads the fields of headers, indexes and heads, and the CRC-32 that seals them.
#pragma once

#include <array>
#include <cstring>
#include <vector>

#include "../common/scalars.h"

namespace gpuzarr {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "fields are copied as they lie in memory");

using Bytes = std::vector<u8>;

constexpr size_t kCrcBytes = 4;

template <class... Fields>
void append(Bytes& bytes, Fields... fields) {
  size_t end = bytes.size();
  bytes.resize(end + (sizeof(Fields) + ...));
  ((std::memcpy(&bytes[end], &fields, sizeof fields), end += sizeof fields), ...);
}

// Reads fields in turn. The caller has checked that they are there.
class ByteReader {
 public:
  explicit ByteReader(const u8* start) : next_(start) {}

  template <class Field>
  Field take() {
    Field field;
    std::memcpy(&field, next_, sizeof field);
    next_ += sizeof field;
    return field;
  }

 private:
  const u8* next_;
};

// The CRC-32 of gzip and PNG, continued from `seed` as if that were the CRC so far.
inline u32 crc_of(const u8* bytes, size_t count, u32 seed) {
  static constexpr auto kTable = [] {
    std::array<u32, 256> table{};
    for (u32 byte = 0; byte < 256; ++byte) {
      u32 crc = byte;
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
      table[byte] = crc;
    }
    return table;
  }();
  u32 crc = ~seed;
  for (size_t i = 0; i < count; ++i) crc = crc >> 8 ^ kTable[(crc ^ bytes[i]) & 255];
  return ~crc;
}

inline void seal(Bytes& bytes, u32 seed = 0) {
  append(bytes, crc_of(bytes.data(), bytes.size(), seed));
}

// Whether these bytes, of which there are at least kCrcBytes, end in the CRC of the others.
inline bool is_sealed(const u8* bytes, size_t count, u32 seed = 0) {
  const size_t content = count - kCrcBytes;
  return ByteReader(bytes + content).take<u32>() == crc_of(bytes, content, seed);
}

}  // namespace gpuzarr
