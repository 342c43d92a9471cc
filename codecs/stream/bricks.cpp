#include "bricks.h"

#include <algorithm>

#include "errors.h"

namespace gpuzarr {
namespace {

constexpr size_t kStartBytes = 16, kPassBytes = 4, kPartBytes = 12;

// The parts with no tiling yet.
std::vector<Part> untiled_parts(const Brick& brick, u32 part_size) {
  const auto part = [](u32 size, bool is_unsigned, const Shape& shape, u64 start) {
    return Part{{integer_type(size, is_unsigned), shape, {}, Mode::kDense}, start};
  };
  const u64 count = brick.values();
  const Shape whole(brick.extent, brick.extent + 3);
  std::vector<Part> parts;
  Shape known = whole;
  for (u32 i = 0; i < brick.own; ++i) {
    Shape fresh = known;
    known[brick.axis[i]] -= fresh[brick.axis[i]] /= 2;
    parts.push_back(part(4, false, fresh, 4 * (count + volume(known))));
  }
  parts.push_back(part(4, false, known, 4 * count));
  std::reverse(parts.begin(), parts.end());
  if (brick.top_class) parts.push_back(part(1, true, whole, 8 * count));
  if (brick.has_patches) {
    parts.push_back(part(part_size, false, whole, 8 * (count + divide_up(count, 8))));
  }
  return parts;
}

std::string brick_name(u64 number) { return "brick " + std::to_string(number) + " of the stream"; }

}  // namespace

Box brick_box(const Header& header, u64 number) {
  const FourAxes view = header.view(), counts = header.tile_counts();
  Box box{};
  box.corner[kComponent] = number % counts[kComponent];
  number /= counts[kComponent];
  for (const Axis axis : {kX, kY, kZ}) {
    const u64 side = header.tiling.tile_shape[axis];
    box.corner[axis] = number % counts[axis] * side;
    box.shape[axis] = u32(std::min(side, view[axis] - box.corner[axis]));
    number /= counts[axis];
  }
  return box;
}

Brick new_brick(const TileShape& shape) {
  Brick brick{};
  for (const Axis axis : {kZ, kY, kX}) brick.passes += halvings(brick.extent[axis] = shape[axis]);
  return brick;
}

std::vector<Part> parts_of(const Brick& brick, u32 part_size) {
  std::vector<Part> parts = untiled_parts(brick, part_size);
  for (Part& part : parts) part.header.tiling = choose_tiling(part.header.shape);
  return parts;
}

Bytes pack_head(u64 number, const Brick& brick, const std::vector<Part>& parts) {
  Bytes head;
  append(head, brick.least, brick.most, brick.first);
  append(head, u8(brick.own), u8(brick.top_class), u8(brick.has_patches), u8(0));
  for (u32 i = 0; i < brick.passes; ++i) {
    append(head, u8(brick.axis[i]), u8(brick.step[i]), u8(brick.stencil[i]), u8(0));
  }
  for (const Part& part : parts) {
    const auto& [merged, tile_shape] = part.header.tiling;
    append(head, u32(part.stored_bytes / 4));
    for (const u32 side : tile_shape) append(head, u16(side));
    append(head, u16(merged[0] | merged[1] << 4 | merged[2] << 8));
  }
  seal(head, u32(number));
  return head;
}

std::vector<Part> read_head(u64 number, const Bytes& start, u64 stored_bytes, u32 part_size,
                            Brick& brick) {
  const auto require_sealed = [&](bool holds) {
    if (holds) return;
    throw CorruptStream(brick_name(number) + " is damaged: its checksum does not match");
  };
  const auto require = [&](bool holds) {
    if (!holds) throw CorruptStream(brick_name(number) + " is malformed");
  };
  require_sealed(start.size() >= kStartBytes);
  ByteReader reader(start.data());
  for (i32* field : {&brick.least, &brick.most, &brick.first}) *field = reader.take<i32>();
  for (u32* field : {&brick.own, &brick.top_class, &brick.has_patches}) *field = reader.take<u8>();
  const size_t part_count = 1 + brick.own + (brick.top_class > 0) + brick.has_patches;
  u64 position = kStartBytes + kPassBytes * brick.passes + kPartBytes * part_count + kCrcBytes;
  require_sealed(position <= start.size() && is_sealed(start.data(), position, u32(number)));

  require(reader.take<u8>() == 0 && brick.has_patches <= 1);
  require(brick.least <= brick.first && brick.first <= brick.most);
  for (u32 i = 0; i < brick.passes; ++i) {
    for (u32* field : {brick.axis, brick.step, brick.stencil}) field[i] = reader.take<u8>();
    require(reader.take<u8>() == 0 && brick.step[i] <= kWidestStep);
  }
  require(is_valid(brick));

  std::vector<Part> parts = untiled_parts(brick, part_size);
  for (Part& part : parts) {
    Tiling& tiling = part.header.tiling;
    part.stored_start = position;
    position += part.stored_bytes = 4 * u64(reader.take<u32>());
    for (u32& side : tiling.tile_shape) side = reader.take<u16>();
    const u32 merged = reader.take<u16>();
    tiling.merged = {merged & 15, merged >> 4 & 15, merged >> 8};
    require(tiling.is_valid(3) && part.stored_bytes >= part.header.least_body_bytes());
  }
  require(position == stored_bytes);
  return parts;
}

Bytes pack_brick_index(const std::vector<u64>& sizes) {
  Bytes index;
  for (const u64 size : sizes) append(index, u32(size / 4));
  seal(index);
  return index;
}

std::vector<u64> read_brick_index(const Header& header, const u8* index, size_t count) {
  if (count != header.index_bytes() || !is_sealed(index, count)) {
    throw_damage(damage(kIndexChecksum));
  }
  std::vector<u64> starts(header.tile_count() + 1, count);
  ByteReader reader(index);
  for (size_t i = 1; i < starts.size(); ++i) {
    starts[i] = starts[i - 1] + 4 * u64(reader.take<u32>());
  }
  return starts;
}

}  // namespace gpuzarr
