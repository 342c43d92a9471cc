// A set of a tile's slots, and its stored form: a bit for each group, then the non-zero bytes.
#pragma once

#include "../common/tiles.h"
#include "words.h"

namespace gpuzarr::GPUZARR_ISA {

class Bitmap {
 public:
  Bitmap() = default;
  explicit Bitmap(const Tile& tile) : groups_(tile.groups) {}

  // A byte for each group. After setting them all, call `trim`.
  GPUZARR_INLINE u8& operator[](size_t group) { return reinterpret_cast<u8*>(words_)[group]; }
  GPUZARR_INLINE u32 operator[](size_t group) const {
    return reinterpret_cast<const u8*>(words_)[group];
  }
  void trim() { std::memset(&(*this)[groups_], 0, sizeof words_ - groups_); }
  void clear() { std::memset(words_, 0, sizeof words_); }

  void add(const Bitmap& other) {
    for (u32 i = 0; i < kWords; ++i) words_[i] |= other.words_[i];
  }
  void remove(const Bitmap& other) {
    for (u32 i = 0; i < kWords; ++i) words_[i] &= ~other.words_[i];
  }

  // The first slot that is in it, or that is not. kTileSlots if there is none.
  u32 first(bool is_in = true) const {
    for (u32 i = 0; i < kWords; ++i) {
      if (const u32 word = is_in ? words_[i] : ~words_[i]) return 32 * i + lowest_bit(word);
    }
    return kTileSlots;
  }

  u32 count() const {
    u32 total = 0;
    for (u32 i = 0; i < size(); ++i) total += count_bits(words_[i]);
    return total;
  }

  // Calls `visit(group)` for each that has a slot in it.
  template <class Visit>
  GPUZARR_INLINE void for_each_group(Visit visit) const {
    for (u32 first = 0; first < groups_; first += 64) {
      u64 rest = present(first) | u64(present(first + 32)) << 32;
#pragma GCC unroll 1
      for (; rest; rest &= rest - 1) visit(first + __builtin_ctzll(rest));
    }
  }

  template <class Visit>
  GPUZARR_INLINE void for_each(Visit visit) const {
    for_each_group([&](u32 group) GPUZARR_LAMBDA {
#pragma GCC unroll 1
      for (u32 rest = (*this)[group]; rest; rest &= rest - 1)
        visit(kGroupSlots * group + lowest_bit(rest));
    });
  }

  // The slots that differ from the one before.
  Bitmap changes() const {
    Bitmap changes(groups_);
    changes.words_[0] = words_[0] ^ words_[0] << 1;
    for (u32 i = 1; i < kWords; ++i)
      changes.words_[i] = words_[i] ^ (words_[i] << 1 | words_[i - 1] >> 31);
    changes.trim();
    return changes;
  }

  void undo_changes() {
    for (u32& word : words_) word = running_parity(word);
    for (u32 i = 1; i < size(); ++i) words_[i] ^= -(words_[i - 1] >> 31);
    trim();
  }

  u32* write(u32* out) const {
    for (u32 first = 0; first < groups_; first += 32) *out++ = present(first);
    u8* const start = reinterpret_cast<u8*>(out);
    u8* next = start;
    for_each_group([&](u32 group) GPUZARR_LAMBDA { *next++ = u8((*this)[group]); });
    store<u32>(next, 0);
    return out + ceil_div(u32(next - start), 4);
  }

  // Returns false if the stored form is malformed.
  bool read(Reader& reader) {
    const u32 blocks = ceil_div(groups_, 32);
    const u32* present = reader.take(blocks);
    if (!present || (present[blocks - 1] & ~low_bits(groups_ - 32 * (blocks - 1)))) return false;
    u32 count = 0;
    for (u32 block = 0; block < blocks; ++block) count += count_bits(present[block]);
    const u8* kept = reinterpret_cast<const u8*>(reader.take(ceil_div(count, 4)));
    if (!kept) return false;
    clear();
    for (u32 block = 0; block < blocks; ++block) {
#pragma GCC unroll 1
      for (u32 word = present[block]; word; word &= word - 1) {
        (*this)[32 * block + lowest_bit(word)] = *kept++;
      }
    }
    return true;
  }

 private:
  static constexpr u32 kWords = kTileSlots / 32;

  explicit Bitmap(u32 groups) : groups_(groups) {}
  u32 size() const { return ceil_div(groups_, 4); }

  // A bit for each of 32 groups.
  GPUZARR_INLINE u32 present(u32 first) const {
    u8 flags[32];
    store(flags, load<Wide<u8>>(words_ + first / 4) != 0);
    return gather_bits(flags, 7);
  }

  u32 groups_;
  alignas(32) u32 words_[kWords];
};

}  // namespace gpuzarr::GPUZARR_ISA
