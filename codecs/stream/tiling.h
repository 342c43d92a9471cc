// How an array of any rank is seen as slices, rows, columns and components, and cut into tiles.
#pragma once

#include <stddef.h>

#include <array>
#include <vector>

#include "../common/plan.h"

namespace gpuzarr {

using Shape = std::vector<u64>;
using FourAxes = std::array<u64, 4>;  // by Axis
using TileShape = std::array<u32, 3>;
// How many of the array's axes make up the rows, the columns and the components.
using Merged = std::array<u32, 3>;

inline u64 divide_up(u64 a, u64 b) { return a / b + (a % b != 0); }

// The product of the lengths of the axes from `first` up to `last`.
u64 volume(const Shape& shape, size_t first, size_t last);
inline u64 volume(const Shape& shape) { return volume(shape, 0, shape.size()); }

struct Tiling {
  Merged merged;
  TileShape tile_shape;

  // Whether an array of that rank has enough axes. The functions below assume so.
  bool suits(size_t rank) const { return merged[0] + merged[1] + merged[2] <= rank; }
  // The same, and whether the kernels take such tiles.
  bool is_valid(size_t rank) const;

  // The first of the array's axes in each Axis of the view, and then the rank.
  std::array<size_t, 5> first_axes(size_t rank) const;
  FourAxes view(const Shape& shape) const;
};

Tiling choose_tiling(const Shape& shape);

// The tiling of an archive stream, whose bricks follow from its view.
Tiling in_bricks(Merged merged, const Shape& shape);

// Halves the longest of a view's first three sides until they hold at most that many values.
TileShape halved_to_fit(const FourAxes& view, u64 most_values);

}  // namespace gpuzarr
