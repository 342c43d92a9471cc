// A set of a tile's slots, and its stored form: a bit for each group, then the non-zero bytes.
#pragma once

#include "../common/tiles.h"
#include "words.h"

namespace gpuzarr::GPUZARR_ISA {

class Bitmap {
 public:
  explicit Bitmap(const Tile& tile) : groups_(tile.groups) {}

  // Takes the slots whose byte has bit `bit` set. Reads on to a multiple of 32 slots.
  void gather(const u8* bytes, u32 bit) {
    for (u32 i = 0; i < size(); ++i) words_[i] = gather_bits(bytes + 32 * i, bit);
    trim();
  }

  u32 count() const {
    u32 total = 0;
    for (u32 i = 0; i < size(); ++i) total += count_bits(words_[i]);
    return total;
  }

  template <class Visit>
  GPUZARR_INLINE void for_each(Visit visit) const {
    for (u32 i = 0; i < size(); ++i) {
      for (u32 word = words_[i]; word; word &= word - 1) visit(32 * i + lowest_bit(word));
    }
  }

  // Calls `visit(begin, end)` for each run of a mask, given the slots where it changes.
  template <class Visit>
  GPUZARR_INLINE void for_each_run(Visit visit) const {
    u32 begin = 0;
    bool inside = false;
    for_each([&](u32 slot) {
      if (inside) visit(begin, slot);
      begin = slot;
      inside = !inside;
    });
    if (inside) visit(begin, groups_ * kGroupSlots);
  }

  // Becomes the slots that differ from the one before.
  void keep_changes() {
    for (u32 i = size(); i-- > 0;) words_[i] ^= words_[i] << 1 | (i ? words_[i - 1] >> 31 : 0);
    trim();
  }

  u32* write(u32* out) const {
    const u8* bytes = reinterpret_cast<const u8*>(words_);
    u8 kept[kTileGroups], present[kTileGroups] = {};
    u32 count = 0;
    for (size_t g = 0; g < groups_; ++g) present[g] = bytes[g] != 0;
    for (u32 g = 0; g < groups_; g += 32) {
      for (u32 word = *out++ = gather_bits(present + g, 0); word; word &= word - 1) {
        kept[count++] = bytes[g + lowest_bit(word)];
      }
    }
    return append_bytes(out, kept, count);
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
    std::memset(words_, 0, sizeof words_);
    u8* bytes = reinterpret_cast<u8*>(words_);
    for (u32 block = 0; block < blocks; ++block) {
      for (u32 word = present[block]; word; word &= word - 1) {
        bytes[32 * block + lowest_bit(word)] = *kept++;
      }
    }
    return true;
  }

 private:
  u32 size() const { return ceil_div(groups_, 4); }
  void trim() { words_[size() - 1] &= low_bits(8 * (groups_ - 4 * (size() - 1))); }

  u32 groups_;
  u32 words_[kTileSlots / 32];
};

}  // namespace gpuzarr::GPUZARR_ISA
