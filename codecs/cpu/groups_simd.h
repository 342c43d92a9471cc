// The AVX2 and NEON forms of groups.h, for the widths that real data mostly has. They use variable
// shifts and not pext, which is slow on AMD processors before Zen 3.
#pragma once

#include "groups.h"

namespace gpuzarr::GPUZARR_ISA {

// Several groups are packed at once, one to a lane of `V`: groups of up to 8 bits in lanes of 32,
// or of up to 16 in lanes of 64. `front` and `back` each have four of a group's values.
template <class V>
struct PackedLanes {
  static constexpr u32 kBits = 8 * sizeof(V{}[0]), kField = kBits / 4;
  V low, high, width;

  GPUZARR_INLINE PackedLanes(V front, V back) {
    V any = front | back;
    any |= any >> 2 * kField;
    any = (any | any >> kField) & low_bits(kField);
    width = highest_bit(any | 2) + 1;

    const V rest = close_up(back);
    low = close_up(front) | rest << (width + width) << (width + width);
    high = rest >> (kBits - (width << 2));

    const V but_one = low & (low - 1);
    const auto sparse = ((but_one & (but_one - 1)) | any >> 2) == 0;
    const V byte = highest_bit(low ^ but_one) | highest_bit(low) << 4;
    low = select(sparse, byte, low);
    width += V(sparse) + V(any == 0);  // each is -1 where true: 2 becomes 1, or 0
  }

 private:
  // For lanes in 1..65535.
  static GPUZARR_INLINE V highest_bit(V x) {
    return (V(float_bits(Native<u32, sizeof x>(x))) >> 23) - 127;
  }

  // Moves a lane's four fields together, to `width` bits each.
  GPUZARR_INLINE V close_up(V x) const {
    const V first = V{} + low_bits(kField), even = first | first << 2 * kField;
    x = (x & even) | (x & ~even) >> (kField - width);
    return (x & low_bits(2 * kField)) | x >> 2 * kField << (width + width);
  }
};

#ifdef __AVX2__

// Two groups at 16 bits a value. Anything wider comes out as 65534 or more.
template <bool kZigzag>
GPUZARR_INLINE __m256i narrow_two_groups(const u32* residuals) {
  const __m256i a = load<__m256i>(residuals), b = load<__m256i>(residuals + kGroupSlots);
  if constexpr (kZigzag) {
    const __m256i both = _mm256_packs_epi32(a, b);
    return _mm256_add_epi16(both, both) ^ _mm256_srai_epi16(both, 15);
  } else {
    const __m256i cap = _mm256_set1_epi32(0xFFFF);
    return _mm256_packus_epi32(_mm256_min_epu32(a, cap), _mm256_min_epu32(b, cap));
  }
}

// Returns the widths.
GPUZARR_INLINE __m256i stage_four_wide_groups(__m256i ab, __m256i cd, PackedGroups::Bytes* out) {
  const PackedLanes<Wide<u64>> packed(Wide<u64>(_mm256_permute2x128_si256(ab, cd, 0x20)),
                                      Wide<u64>(_mm256_permute2x128_si256(ab, cd, 0x31)));
  store(out, _mm256_unpacklo_epi64(__m256i(packed.low), __m256i(packed.high)));
  store(out + 2, _mm256_unpackhi_epi64(__m256i(packed.low), __m256i(packed.high)));
  return __m256i(packed.width);
}

// As `stage_group` does for one. Returns the widths.
template <bool kZigzag>
GPUZARR_INLINE Lanes stage_eight_groups(const u32* residuals, PackedGroups::Bytes* out) {
  __m256i pairs[4];
  GPUZARR_UNROLL
  for (u32 i = 0; i < 4; ++i)
    pairs[i] = narrow_two_groups<kZigzag>(residuals + 2 * i * kGroupSlots);
  const __m256i any = pairs[0] | pairs[1] | pairs[2] | pairs[3];
  if (__builtin_expect(!_mm256_testz_si256(any, __m256i(Wide<u16>{} + 0xFF00)), 0)) {
    return Lanes(_mm256_packus_epi32(stage_four_wide_groups(pairs[0], pairs[2], out),
                                     stage_four_wide_groups(pairs[1], pairs[3], out + 4)));
  }
  const __m256i early = _mm256_packus_epi16(pairs[0], pairs[1]);
  const __m256i late = _mm256_packus_epi16(pairs[2], pairs[3]);
  const PackedLanes<Lanes> packed(Lanes(_mm256_permute2x128_si256(early, late, 0x20)),
                                  Lanes(_mm256_permute2x128_si256(early, late, 0x31)));
  const __m256i front = _mm256_unpacklo_epi32(__m256i(packed.low), __m256i(packed.high));
  const __m256i back = _mm256_unpackhi_epi32(__m256i(packed.low), __m256i(packed.high));
  store(out, front), store(out + 2, _mm256_bsrli_epi128(front, 8));
  store(out + 4, back), store(out + 6, _mm256_bsrli_epi128(back, 8));
  return packed.width;
}

GPUZARR_INLINE void store_bytes(u8* bytes, Lanes v) {
  const __m128i shorts = __m128i(narrow(v));
  store(bytes, _mm_cvtsi128_si64(_mm_packus_epi16(shorts, shorts)));
}

#else

// One group at 16 bits a value. Anything wider comes out as 65534 or more.
template <bool kZigzag>
GPUZARR_INLINE uint16x8_t narrow_group(const u32* residuals) {
  const Lanes v = load<Lanes>(residuals);
  if constexpr (kZigzag) {
    const int16x8_t all = vqmovn_high_s32(vqmovn_s32(int32x4_t(v.low)), int32x4_t(v.high));
    return veorq_u16(vshlq_n_u16(uint16x8_t(all), 1), vcltzq_s16(all));
  } else {
    return vqmovn_high_u32(vqmovn_u32(uint32x4_t(v.low)), uint32x4_t(v.high));
  }
}

// As `stage_group` does for one, to every second place from `out`. Returns the widths.
template <bool kZigzag>
GPUZARR_INLINE Quad stage_four_groups(const u32* residuals, PackedGroups::Bytes* out) {
  uint16x8_t groups[4];
  GPUZARR_UNROLL
  for (u32 i = 0; i < 4; ++i) groups[i] = narrow_group<kZigzag>(residuals + i * kGroupSlots);
  if (__builtin_expect(vmaxvq_u16(groups[0] | groups[1] | groups[2] | groups[3]) > 255, 0)) {
    const auto two = [&](u32 i) GPUZARR_LAMBDA {
      using Longs = Native<u64, 16>;
      const Longs a = Longs(groups[i]), b = Longs(groups[i + 1]);
      const PackedLanes<Longs> packed(Longs{a[0], b[0]}, Longs{a[1], b[1]});
      store(out + 2 * i, Longs{packed.low[0], packed.high[0]});
      store(out + 2 * i + 2, Longs{packed.low[1], packed.high[1]});
      return Quad(packed.width);
    };
    return shuffle<0, 2, 4, 6>(two(0), two(2));
  }
  const Quad early = Quad(vuzp1q_u8(uint8x16_t(groups[0]), uint8x16_t(groups[1])));
  const Quad late = Quad(vuzp1q_u8(uint8x16_t(groups[2]), uint8x16_t(groups[3])));
  const PackedLanes<Quad> packed(shuffle<0, 2, 4, 6>(early, late),
                                 shuffle<1, 3, 5, 7>(early, late));
  const Quad front = shuffle<0, 4, 1, 5>(packed.low, packed.high);
  const Quad back = shuffle<2, 6, 3, 7>(packed.low, packed.high);
  store(out, front), store(out + 2, shuffle<2, 3, 0, 1>(front, front));
  store(out + 4, back), store(out + 6, shuffle<2, 3, 0, 1>(back, back));
  return packed.width;
}

template <bool kZigzag>
GPUZARR_INLINE Lanes stage_eight_groups(const u32* residuals, PackedGroups::Bytes* out) {
  return {stage_four_groups<kZigzag>(residuals, out),
          stage_four_groups<kZigzag>(residuals + 4 * kGroupSlots, out + 1)};
}

GPUZARR_INLINE void store_bytes(u8* bytes, Lanes v) {
  vst1_u8(bytes, vmovn_u16(uint16x8_t(narrow(v))));
}

#endif

// A narrow group fits one 16-byte load. Otherwise the upper four lanes load from byte width / 2,
// which works as long as four bytes hold any value, whatever bit it starts at.
template <bool kNarrow>
constexpr u32 kMaxShuffledWidth = kNarrow ? 16 : 25;

// How to bring each value of a group into its lane.
template <bool kNarrow>
struct UnpackTable {
  struct alignas(128) Entry {
    u32 shuffle[8], shift[8], mask[8];
  } by_width[kMaxShuffledWidth<kNarrow> + 1];

  constexpr UnpackTable() : by_width() {
    for (u32 width = 0; width <= kMaxShuffledWidth<kNarrow>; ++width) {
      const u32 bits = width == kSparseWidth ? 2 : width;
      for (u32 lane = 0; lane < 8; ++lane) {
        const u32 position = lane * bits - (kNarrow || lane < 4 ? 0 : width / 2 * 8);
        by_width[width].shuffle[lane] = position / 8 * 0x01010101 + 0x03020100;
        by_width[width].shift[lane] = position % 8;
        by_width[width].mask[lane] = (1u << bits) - 1;
      }
    }
  }
};

struct SparseTable {
  u16 pattern[256 + 8];  // padded for a 16-byte load

  constexpr SparseTable() : pattern() {
    for (u32 byte = 0; byte < 256; ++byte) pattern[byte] = u16(sparse_pattern(byte));
  }
};

template <bool kNarrow>
GPUZARR_INLINE Lanes unpack_shuffled_group(const u8* in, size_t width) {
  static constexpr UnpackTable<kNarrow> kTable;
  static constexpr SparseTable kSparse;
  const u8* expanded = reinterpret_cast<const u8*>(kSparse.pattern + *in);
  asm("" : "+r"(expanded));  // keeps the next line free of a branch, which would mispredict
  const u8* from = width == kSparseWidth ? expanded : in;
  const auto& entry = kTable.by_width[width];
  const Lanes bytes =
      kNarrow ? load_twice(from) : join_halves(load<Quad>(from), load<Quad>(from + width / 2));
  const Lanes windows = shuffle_bytes(bytes, load<Lanes>(entry.shuffle));
  return windows >> load<Lanes>(entry.shift) & load<Lanes>(entry.mask);
}

}  // namespace gpuzarr::GPUZARR_ISA
