"""How an array of any rank is seen as slices, rows, columns and components, and cut into tiles.

codecs/stream/tiling.cpp makes the choice.
"""

from __future__ import annotations

from typing import NamedTuple

TILE_SLOTS = 4096
GROUP_SLOTS = 8

Shape = tuple[int, ...]


class Tiling(NamedTuple):
    merged: tuple[int, int, int]
    """How many of the array's axes make up the rows, the columns and the components."""
    tile_shape: tuple[int, int, int]

    def groups(self, rank: int) -> tuple[slice, slice, slice, slice]:
        """Return the axes that make up the slices, the rows, the columns and the components."""
        c = rank - self.merged[2]
        x = c - self.merged[1]
        y = x - self.merged[0]
        return slice(0, y), slice(y, x), slice(x, c), slice(c, rank)
