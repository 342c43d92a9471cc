// The bricks of an archive stream: their index, and the head that says how each is coded.
// ARCHIVE.md gives the layout.
#pragma once

#include "../common/pyramid.h"
#include "header.h"

namespace gpuzarr {

constexpr size_t kLongestHead = 512;
constexpr u32 kWidestStep = 63;

// Some of an array's values, all of one component.
struct Box {
  FourAxes corner;
  TileShape shape;

  u64 values() const { return u64(shape[kZ]) * shape[kY] * shape[kX]; }
};

// An array of integers, which is stored as the body of a lossless dense stream.
struct Part {
  Header header;
  u64 start;             // in the brick's working memory, in bytes: see Layers
  u64 stored_start = 0;  // in the brick's bytes
  u64 stored_bytes = 0;
};

// Where a brick lies in the header's view.
Box brick_box(const Header& header, u64 number);

// The size of the working memory for a brick of that many floats of that size.
inline u64 layers_bytes(u64 values, u32 part_size) { return values * (9 + part_size) + 8; }

// The record of a brick with only its shape and its number of passes.
Brick new_brick(const TileShape& shape);

// How many halvings take a length down to one point.
inline u32 halvings(u32 length) { return bit_length(length - 1); }

// The parts that a brick stores, in order, with the tiles that an encoder gives them.
std::vector<Part> parts_of(const Brick& brick, u32 part_size);

// The head of a brick whose parts have their `stored_bytes`.
Bytes pack_head(u64 number, const Brick& brick, const std::vector<Part>& parts);

// Fills in a `new_brick` of `stored_bytes` from its first bytes, of which kLongestHead are enough,
// and returns its parts. Throws CorruptStream.
std::vector<Part> read_head(u64 number, const Bytes& start, u64 stored_bytes, u32 part_size,
                            Brick& brick);

// The index of bricks that have that many bytes each.
Bytes pack_brick_index(const std::vector<u64>& sizes);

// Where each brick starts in the body, and where the last ends, in bytes. Throws CorruptStream.
std::vector<u64> read_brick_index(const Header& header, const u8* index, size_t count);

}  // namespace gpuzarr
