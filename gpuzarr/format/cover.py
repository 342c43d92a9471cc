"""The tiles that a region touches. Laid side by side they make a smaller array, its cover."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.format.header import Header
from gpuzarr.format.modes import SPAN_TILES
from gpuzarr.format.region import Ranges
from gpuzarr.format.tiling import Shape

Picks = np.ndarray[Any, np.dtype[np.int64]]
"""A row for each `Pick` of codecs/common/plan.h, with these columns."""
NUMBER, START, WORDS, OFFSET = range(4)
UNWANTED = -(2**63)

_Positions = Any
"""Rising positions along one axis of the view, as a range or else an array."""


class _Axis(NamedTuple):
    tiles: _Positions
    length: int
    """In the cover."""
    places: Any
    """The index of the region's positions in the cover."""


class Cover:
    """The tiles that a region touches, laid side by side. The region must not be empty."""

    def __init__(self, header: Header, ranges: Ranges) -> None:
        self._header = header
        self._tile_shape = (*header.tiling.tile_shape, 1)
        self._axes = [
            _cover_axis(
                _merged(ranges[axes], header.shape[axes]), tile, math.prod(header.shape[axes])
            )
            for axes, tile in zip(header.tiling.groups(len(ranges)), self._tile_shape, strict=True)
        ]
        self.shape = tuple(axis.length for axis in self._axes)
        self.tile_count = math.prod(len(axis.tiles) for axis in self._axes) * header.element.parts

    def picks(self) -> Picks:
        """Return a row for each tile, in the stream's order, without its place in the stream."""
        header, element = self._header, self._header.element
        counts = *header.tile_counts[:3], header.tile_counts[3] // element.parts
        parts = range(element.parts)
        numbers = np.array([(part, part * element.part_size) for part in parts])
        tiles, stride = element.parts, element.itemsize
        for axis, count, tile in zip(self._axes[::-1], counts[::-1], self._tile_shape[::-1]):  # noqa: B905
            if count > 1:
                steps = np.empty((len(axis.tiles), 1, 2), np.int64)
                steps[:, 0, 0] = _as_array(axis.tiles) * tiles
                steps[:, 0, 1] = np.arange(len(axis.tiles)) * (tile * stride)
                numbers = (steps + numbers).reshape(-1, 2)
            tiles, stride = tiles * count, stride * axis.length
        wanted, offsets = numbers.T
        taken = _whole_spans(wanted, header.tile_count) if header.coding.has_spans else wanted
        picks = np.full((len(taken), 4), UNWANTED)
        picks[:, NUMBER] = taken
        picks[np.searchsorted(taken, wanted), OFFSET] = offsets
        return picks

    def cut(self, values: Any) -> Any:
        """Return the region's values, given the cover's. They keep the view's four axes."""
        places = [axis.places for axis in self._axes]
        values = values[tuple(p if isinstance(p, slice) else slice(None) for p in places)]
        for number, listed in enumerate(places):
            if not isinstance(listed, slice):
                values = values[(*[slice(None)] * number, listed)]
        return values


def _merged(ranges: Ranges, shape: Shape) -> _Positions:
    """Return the positions that these ranges have once their axes are merged into one."""
    merged: _Positions = range(1)
    for positions, length in zip(ranges, shape, strict=True):
        first = int(merged[0]) * length + positions[0]
        if len(merged) == 1:
            step = positions.step
        elif isinstance(merged, range) and len(positions) == 1:
            step = merged.step * length
        elif isinstance(merged, range) and len(positions) * positions.step == merged.step * length:
            step = positions.step
        else:
            merged = (_as_array(merged)[:, None] * length + _as_array(positions)).ravel()
            continue
        merged = range(first, first + len(merged) * len(positions) * step, step)
    return merged


def _cover_axis(positions: _Positions, tile: int, length: int) -> _Axis:
    tiles: _Positions
    if isinstance(positions, range) and positions.step <= tile:
        tiles = range(positions[0] // tile, positions[-1] // tile + 1)
        start = positions[0] % tile
        places = slice(start, start + positions[-1] - positions[0] + 1, positions.step)
    else:
        owners, within = np.divmod(_as_array(positions), tile)
        tiles, ranks = np.unique(owners, return_inverse=True)
        places = ranks * tile + within
    lacking = max((int(tiles[-1]) + 1) * tile - length, 0)
    return _Axis(tiles, len(tiles) * tile - lacking, places)


def _whole_spans(numbers: Any, tile_count: int) -> Any:
    firsts = np.unique(numbers // SPAN_TILES) * SPAN_TILES
    lanes = (firsts[:, None] + np.arange(SPAN_TILES)).ravel()
    return lanes[lanes < tile_count]


def _as_array(positions: _Positions) -> Any:
    if isinstance(positions, range):
        return np.arange(positions.start, positions.stop, positions.step)
    return positions
