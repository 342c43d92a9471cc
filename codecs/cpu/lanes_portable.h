// The operations that lanes.h lists, for any processor.
#pragma once

#include "lanes_paired.h"

namespace gpuzarr::GPUZARR_ISA {

GPUZARR_INLINE u32 marks_of(Quad mask) { return lane_sum(mask & Quad{1, 2, 4, 8}); }
GPUZARR_INLINE u32 marks_of(Lanes mask) {
  return lane_sum(mask & Lanes{1, 2, 4, 8, 16, 32, 64, 128});
}

GPUZARR_INLINE Lanes permute(Lanes v, Lanes sources) {
  u32 words[kGroupSlots];
  store(words, v);
  const auto at = [&](u32 i) GPUZARR_LAMBDA { return words[sources[i]]; };
  return Lanes{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
}

GPUZARR_INLINE Lanes load_bytes(const u8* b) {
  return Lanes{b[0], b[1], b[2], b[3], b[4], b[5], b[6], b[7]};
}

GPUZARR_INLINE Lanes load_thirds(const u8* first) {
  const auto at = [=](u32 i) { return load<u32>(first + 12 * i); };
  return Lanes{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
}

GPUZARR_INLINE ShortLanes narrow(Lanes v) {
  Native<u32, sizeof v> whole;
  store(&whole, v);
  return __builtin_convertvector(whole, ShortLanes);
}

GPUZARR_INLINE std::pair<u32, u32> byte_range(const u8* bytes) {
  u8 least = 255, most = 0;
  for (size_t i = 0; i < 32; ++i) least = lesser(least, bytes[i]), most = greater(most, bytes[i]);
  return {least, most};
}

GPUZARR_INLINE u32 gather_bits(const u8* bytes, u32 bit) {
  u32 word = 0;
  for (u32 i = 0; i < 8; ++i) word |= gather_nibble(load<u32>(bytes + 4 * i) >> bit) << 4 * i;
  return word;
}

GPUZARR_INLINE DoubleQuad to_doubles(Quad v) {
  using Two = Native<double, 16>;
  return {Two{double(i32(v[0])), double(i32(v[1]))}, Two{double(i32(v[2])), double(i32(v[3]))}};
}

}  // namespace gpuzarr::GPUZARR_ISA
