"""Gives particles their places on a Hilbert curve, and builds the index of the curve's cells.

For each type, `CellIndex/PartTypeN` has `Counts` and `Offsets`, which are cubes that give each
cell's particles as a range of rows, and `Edges`, which has the cells' faces along each axis.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.indexing.regular_grid import Region
from gpuzarr.pipelines.measures.bounding_boxes import corners_of
from gpuzarr.pipelines.particles.hilbert import LEVELS, hilbert_keys
from gpuzarr.pipelines.sorting.columns import Column
from gpuzarr.sources.core.protocol import Scratch
from gpuzarr.sources.snapshots.layout import Box

COUNTS, OFFSETS, EDGES = "Counts", "Offsets", "Edges"
# With these many levels, a key and a row's number within a run fit in 64 bits, which sorts fastest.
_KEY_LEVELS = 14
_MOST_LEVELS, _FEWEST_IN_A_CELL = 7, 512
_ROWS_AT_ONCE = 1 << 16


def index_levels(rows: int) -> int:
    """Return how often the index halves each axis, for so many particles."""
    return min(max((rows // _FEWEST_IN_A_CELL).bit_length() - 1, 0) // 3, _MOST_LEVELS)


def finite_corners(positions: Column, start: int, stop: int) -> Array:
    """Return the least and the greatest finite position along each axis, or NaN if none is."""
    values = positions.rows(start, stop)
    corners = corners_of(values)
    if np.isinf(corners).any():
        corners = corners_of(np.where(np.isinf(values), np.nan, values))
    return corners


@dataclass(frozen=True)
class Cube:
    """The part of space that the curve fills. A position outside counts to the nearest cell."""

    low: Array
    high: Array
    corners: Array
    """Those of all finite positions."""

    @classmethod
    def around(cls, corners: Array, box: Box | None) -> Cube:
        """Fit the cube to the particles, so that a zoom has as many cells as a whole box."""
        corners = np.nan_to_num(corners)
        low, high = corners if box is None else np.clip(corners, box.origin, box.ends)
        return cls(low, high, corners)

    def edges(self, levels: int) -> Array:
        """Return the cells' faces along each axis. The outer ones enclose every particle."""
        edges = np.linspace(self.low, self.high, (1 << levels) + 1).T.copy()
        edges[:, 0] = np.minimum(self.low, self.corners[0])
        edges[:, -1] = np.maximum(self.high, self.corners[1])
        return edges

    def cells(self, positions: Array) -> list[Array]:
        """Return the three indices of each position's finest cell."""
        indices = []
        with np.errstate(all="ignore"):
            for axis in range(3):
                scale = (1 << LEVELS) / (self.high[axis] - self.low[axis])
                places = (positions[:, axis].astype(np.float64) - self.low[axis]) * scale
                # Unlike `clip`, these turn NaN into a number.
                indices.append(np.fmin(np.fmax(places, 0), (1 << LEVELS) - 1).astype(np.uint16))
        return indices


@dataclass(frozen=True)
class CurveKeys:
    """Reads each particle's place on the curve."""

    positions: Column
    cube: Cube

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        values = self.positions.rows(region[0].start, region[0].stop)
        keys = np.empty(len(values), np.uint64)
        for start in range(0, len(values), _ROWS_AT_ONCE):  # which stay in the cache
            rows = slice(start, start + _ROWS_AT_ONCE)
            keys[rows] = hilbert_keys(self.cube.cells(values[rows])) >> 3 * (LEVELS - _KEY_LEVELS)
        return keys


def count_cells(levels: int, keys: Array) -> Array:
    """Return the cells of the index that some sorted keys lie in, and how many lie in each."""
    cells = (keys >> 3 * (_KEY_LEVELS - levels)).astype(np.int64)
    firsts = np.concatenate([[0], np.flatnonzero(cells[1:] != cells[:-1]) + 1])
    return np.stack([cells[firsts], np.diff(firsts, append=len(cells))])


def index_arrays(levels: int, counted: list[Array], cube: Cube) -> dict[str, Array]:
    """Return the index's arrays by name, given what `count_cells` made of all the keys."""
    side, counts = 1 << levels, np.zeros(8**levels, "<i8")
    for cells, numbers in counted:
        counts[cells] += numbers
    grid = np.indices((side,) * 3, np.uint32).reshape(3, -1) << LEVELS - levels
    places = (hilbert_keys(list(grid.astype(np.uint16))) >> 3 * (LEVELS - levels)).reshape(
        (side,) * 3
    )
    offsets = np.cumsum(counts) - counts
    return {COUNTS: counts[places], OFFSETS: offsets[places], EDGES: cube.edges(levels)}
