// The operations that lanes.h lists, for the NEON instructions of aarch64.
#pragma once

#include <arm_neon.h>

#include "lanes_paired.h"

namespace gpuzarr::GPUZARR_ISA {

GPUZARR_INLINE Lanes load_twice(const u8* bytes) { return {load<Quad>(bytes), load<Quad>(bytes)}; }

GPUZARR_INLINE Quad shuffle_bytes(Quad v, Quad sources) {
  return Quad(vqtbl1q_u8(uint8x16_t(v), uint8x16_t(sources)));
}
GPUZARR_INLINE Lanes shuffle_bytes(Lanes v, Lanes sources) {
  return {shuffle_bytes(v.low, sources.low), shuffle_bytes(v.high, sources.high)};
}

GPUZARR_INLINE Quad low_shorts(Lanes v) {
  return Quad(vuzp1q_u16(uint16x8_t(v.low), uint16x8_t(v.high)));
}
GPUZARR_INLINE Lanes widen_shorts(Quad v) {
  return {Quad(vmovl_u16(vget_low_u16(uint16x8_t(v)))), Quad(vmovl_high_u16(uint16x8_t(v)))};
}
GPUZARR_INLINE ShortLanes narrow(Lanes v) { return ShortLanes(low_shorts(v)); }

GPUZARR_INLINE u32 marks_of(Quad mask) { return vaddvq_u32(uint32x4_t(mask & Quad{1, 2, 4, 8})); }
GPUZARR_INLINE u32 marks_of(Lanes mask) {
  return vaddvq_u16(uint16x8_t(narrow(mask) & ShortLanes{1, 2, 4, 8, 16, 32, 64, 128}));
}

GPUZARR_INLINE Lanes permute(Lanes v, Lanes sources) {
  const uint8x16x2_t table{{uint8x16_t(v.low), uint8x16_t(v.high)}};
  const Lanes bytes = sources * 0x04040404 + 0x03020100;
  return {Quad(vqtbl2q_u8(table, uint8x16_t(bytes.low))),
          Quad(vqtbl2q_u8(table, uint8x16_t(bytes.high)))};
}

GPUZARR_INLINE Lanes load_bytes(const u8* bytes) {
  return widen_shorts(Quad(vmovl_u8(vld1_u8(bytes))));
}

GPUZARR_INLINE Lanes load_thirds(const u8* first) {
  const auto four = [](const u8* from) GPUZARR_LAMBDA {
    const uint8x16x3_t table{{vld1q_u8(from), vld1q_u8(from + 12), vld1q_u8(from + 24)}};
    return Quad(vqtbl3q_u8(table, uint8x16_t(Quad{0, 3, 8, 11} * 0x04040404 + 0x03020100)));
  };
  return {four(first), four(first + 48)};
}

GPUZARR_INLINE std::pair<u32, u32> byte_range(const u8* bytes) {
  const uint8x16_t front = vld1q_u8(bytes), back = vld1q_u8(bytes + 16);
  return {vminvq_u8(vminq_u8(front, back)), vmaxvq_u8(vmaxq_u8(front, back))};
}

GPUZARR_INLINE u32 gather_bits(const u8* bytes, u32 bit) {
  const auto weigh = [=](const u8* from) GPUZARR_LAMBDA {
    const uint8x16_t weights = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
    return vandq_u8(vtstq_u8(vld1q_u8(from), vdupq_n_u8(u8(1 << bit))), weights);
  };
  uint8x16_t sums = vpaddq_u8(weigh(bytes), weigh(bytes + 16));
  sums = vpaddq_u8(sums, sums);
  return Quad(vpaddq_u8(sums, sums))[0];
}

GPUZARR_INLINE SignedLanes nearest_integers(FloatLanes v) {
  using Half = Native<i32, 16>;
  return {Half(vcvtnq_s32_f32(float32x4_t(v.low))), Half(vcvtnq_s32_f32(float32x4_t(v.high)))};
}
GPUZARR_INLINE Quad nearest_integers(DoubleQuad v) {
  const int32x2_t low = vqmovn_s64(vcvtnq_s64_f64(float64x2_t(v.low)));
  return Quad(vqmovn_high_s64(low, vcvtnq_s64_f64(float64x2_t(v.high))));
}
GPUZARR_INLINE DoubleQuad to_doubles(Quad v) {
  using Half = Native<double, 16>;
  return {Half(vcvtq_f64_s64(vmovl_s32(vget_low_s32(int32x4_t(v))))),
          Half(vcvtq_f64_s64(vmovl_high_s32(int32x4_t(v))))};
}

}  // namespace gpuzarr::GPUZARR_ISA
