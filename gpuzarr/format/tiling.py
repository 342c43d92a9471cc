"""How an array of any rank is seen as slices, rows, columns and components, and cut into tiles."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

TILE_SLOTS = 4096
GROUP_SLOTS = 8
BRICK_VALUES = 1 << 21

# Rows shorter than this would be mostly padding, and have little to predict from.
_SHORT = 16
# A GPU thread walks each column of a tile from end to end, so those are kept short.
_MAX_TILE_SLICES = 16
_MAX_TILE_ROWS = 128
# What one more tile costs, in slots on a face. It is mostly time: a GPU gives each tile a block.
_TILE_COST = 1536

Shape = tuple[int, ...]


class Tiling(NamedTuple):
    merged: tuple[int, int, int]
    """How many of the array's axes make up the rows, the columns and the components."""
    tile_shape: tuple[int, int, int]

    def groups(self, rank: int) -> tuple[slice, slice, slice, slice]:
        """The axes that make up the slices, the rows, the columns and the components."""
        c = rank - self.merged[2]
        x = c - self.merged[1]
        y = x - self.merged[0]
        return slice(0, y), slice(y, x), slice(x, c), slice(c, rank)

    def view(self, shape: Shape) -> tuple[int, int, int, int]:
        """The shape as (slices, rows, columns, components)."""
        z, y, x, c = (math.prod(shape[axes]) for axes in self.groups(len(shape)))
        return z, y, x, c

    def is_valid(self, rank: int) -> bool:
        slices, rows, columns = self.tile_shape
        slots = slices * rows * _ceil_div(columns, GROUP_SLOTS) * GROUP_SLOTS
        return sum(self.merged) <= rank and 0 < slots <= TILE_SLOTS

    def counts(self, shape: Shape) -> tuple[int, ...]:
        """The number of tiles along each axis of the view."""
        return tuple(map(_ceil_div, self.view(shape), (*self.tile_shape, 1)))


@lru_cache(maxsize=256)
def choose_tiling(shape: Shape) -> Tiling:
    if 0 in shape:
        return Tiling((0, 0, 0), (1, 1, 1))
    components = _component_axes(shape)
    rest = shape[: len(shape) - components]
    columns = _axes_to_reach(rest, _SHORT)
    rows = _axes_to_reach(rest[: len(rest) - columns], 2)
    merged = rows, columns, components
    return Tiling(merged, _tile_shape(*Tiling(merged, (1, 1, 1)).view(shape)[:3]))


def in_bricks(merged: tuple[int, int, int], shape: Shape) -> Tiling:
    """The tiling of an archive stream, whose bricks follow from its view."""
    sides = [max(side, 1) for side in Tiling(merged, (1, 1, 1)).view(shape)[:3]]
    while math.prod(sides) > BRICK_VALUES:
        longest = sides.index(max(sides))
        sides[longest] = _ceil_div(sides[longest], 2)
    return Tiling(merged, (sides[0], sides[1], sides[2]))


def _component_axes(shape: Shape) -> int:
    """Short last axes, as in N x 3, are separate series, if those are long enough to fill tiles."""
    count = 0
    while count < len(shape) and shape[-1 - count] < _SHORT:
        count += 1
    split = len(shape) - count
    series, components = math.prod(shape[:split]), math.prod(shape[split:])
    return count if series >= min(64 * components, TILE_SLOTS // 2) else 0


def _axes_to_reach(shape: Shape, length: int) -> int:
    """How many last axes it takes to make that length together."""
    count = 0
    while count < len(shape) and math.prod(shape[len(shape) - count :]) < length:
        count += 1
    return count


def _tile_shape(slices: int, rows: int, columns: int) -> tuple[int, int, int]:
    """The shape with the fewest tiles and the least surface, where prediction is poor."""
    row_groups = _ceil_div(columns, GROUP_SLOTS)
    tile_groups = TILE_SLOTS // GROUP_SLOTS

    def cost(tile: tuple[int, int, int]) -> int:
        z, y, x = map(_ceil_div, (slices, rows, columns), tile)
        # A poor first column widens a whole group, so that face counts double.
        faces = z * rows * columns + y * slices * columns + 2 * x * slices * rows
        return faces + _TILE_COST * z * y * x

    # Rows of 32 values or more use whole cache lines.
    widths = {_even_share(row_groups, 4 << k) for k in range(8)}
    depths = {_even_share(slices, depth) for depth in range(1, _MAX_TILE_SLICES + 1)}
    candidates = [
        (z, _even_share(rows, min(tile_groups // (z * x), _MAX_TILE_ROWS)), x * GROUP_SLOTS)
        for x in sorted(widths, reverse=True)
        for z in sorted(depths)
        if z * x <= tile_groups
    ]
    return min(candidates, key=cost)


def _even_share(length: int, most: int) -> int:
    """The shortest piece that covers `length` in as few pieces as `most` would."""
    return _ceil_div(length, _ceil_div(length, most))


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)
