#include "tiling.h"

#include <algorithm>

#include "../common/format.h"
#include "../common/pyramid.h"

namespace gpuzarr {
namespace {

// Rows shorter than this would be mostly padding, and have little to predict from.
constexpr u64 kShort = 16;
// A GPU thread walks each column of a tile from end to end, so those are kept short.
constexpr u64 kMaxTileSlices = 16, kMaxTileRows = 128;
// What one more tile costs, in slots on a face. It is mostly time: a GPU gives each tile a block.
constexpr u64 kTileCost = 1536;

// Short last axes, as in N x 3, are separate series, if those are long enough to fill tiles.
u32 component_axes(const Shape& shape) {
  size_t split = shape.size();
  while (split > 0 && shape[split - 1] < kShort) --split;
  const u64 series = volume(shape, 0, split), components = volume(shape, split, shape.size());
  return series >= std::min<u64>(64 * components, kTileSlots / 2) ? u32(shape.size() - split) : 0;
}

// How many of the axes before `end` it takes to make that length together.
u32 axes_to_reach(const Shape& shape, size_t end, u64 length) {
  size_t first = end;
  while (first > 0 && volume(shape, first, end) < length) --first;
  return u32(end - first);
}

// The shortest piece that covers `length` in as few pieces as `most` would.
u64 even_share(u64 length, u64 most) { return divide_up(length, divide_up(length, most)); }

// The shape with the fewest tiles and the least surface, where prediction is poor. Of equals, it is
// the widest and then the shallowest.
TileShape best_tile_shape(u64 slices, u64 rows, u64 columns) {
  TileShape best{};
  u64 least_cost = ~0ull;
  // Rows of 32 values or more use whole cache lines.
  for (u64 most_groups = kTileGroups; most_groups >= 4; most_groups /= 2) {
    const u64 groups = even_share(divide_up(columns, kGroupSlots), most_groups);
    for (u64 most_slices = 1; most_slices <= std::min(kMaxTileSlices, slices); ++most_slices) {
      const u64 depth = even_share(slices, most_slices), width = groups * kGroupSlots;
      if (depth * groups > kTileGroups) break;
      const u64 height = even_share(rows, std::min(kTileGroups / (depth * groups), kMaxTileRows));
      const u64 z = divide_up(slices, depth), y = divide_up(rows, height);
      const u64 x = divide_up(columns, width);
      // A poor first column widens a whole group, so that face counts double.
      const u64 faces = z * rows * columns + y * slices * columns + 2 * x * slices * rows;
      const u64 cost = faces + kTileCost * z * y * x;
      if (cost < least_cost) least_cost = cost, best = {u32(depth), u32(height), u32(width)};
    }
  }
  return best;
}

}  // namespace

u64 volume(const Shape& shape, size_t first, size_t last) {
  u64 product = 1;
  for (size_t axis = first; axis < last; ++axis) product *= shape[axis];
  return product;
}

bool Tiling::is_valid(size_t rank) const {
  const u64 groups = u64(tile_shape[kZ]) * tile_shape[kY] * divide_up(tile_shape[kX], kGroupSlots);
  return suits(rank) && 0 < groups && groups <= kTileGroups;
}

std::array<size_t, 5> Tiling::first_axes(size_t rank) const {
  const size_t components = rank - merged[2], columns = components - merged[1];
  return {0, columns - merged[0], columns, components, rank};
}

FourAxes Tiling::view(const Shape& shape) const {
  const auto first = first_axes(shape.size());
  FourAxes view;
  for (size_t axis = 0; axis < 4; ++axis) view[axis] = volume(shape, first[axis], first[axis + 1]);
  return view;
}

Tiling choose_tiling(const Shape& shape) {
  if (volume(shape) == 0) return {{0, 0, 0}, {1, 1, 1}};
  const u32 components = component_axes(shape);
  const u32 columns = axes_to_reach(shape, shape.size() - components, kShort);
  const u32 rows = axes_to_reach(shape, shape.size() - components - columns, 2);
  Tiling tiling{{rows, columns, components}, {}};
  const FourAxes view = tiling.view(shape);
  tiling.tile_shape = best_tile_shape(view[kZ], view[kY], view[kX]);
  return tiling;
}

Tiling in_bricks(Merged merged, const Shape& shape) {
  return {merged, halved_to_fit(Tiling{merged, {}}.view(shape), kMaxBrickValues)};
}

TileShape halved_to_fit(const FourAxes& view, u64 most_values) {
  u64 sides[] = {view[kZ], view[kY], view[kX]};
  while (sides[kZ] * sides[kY] * sides[kX] > most_values) {
    u64& longest = *std::max_element(sides, sides + 3);
    longest = divide_up(longest, 2);
  }
  return {u32(sides[kZ]), u32(sides[kY]), u32(sides[kX])};
}

}  // namespace gpuzarr
