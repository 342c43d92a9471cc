"""Works out which chunks of a shard, or of a lone chunk, one of Zarr's selections touches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.codecs.batched.chunk_layout import ChunkLayout, Part
from gpuzarr.format.region import Region, check_region
from gpuzarr.format.tiling import Shape


class Box(NamedTuple):
    """An array of whole chunks, side by side, that has all those which a selection touches."""

    shape: Shape
    parts: list[Part]
    """The chunks that are touched, each whole, with its place in the box."""
    selection: tuple[Any, ...]
    """The same selection, in the box."""


def basic_region(layout: ChunkLayout, selection: tuple[Any, ...]) -> Region | None:
    """Return a selection in one object as a region, if it has only integers and slices."""
    if all(isinstance(item, slice | int | np.integer) for item in selection):
        return check_region(selection, layout.shards or layout.chunks)
    return None


def box_of(layout: ChunkLayout, key: str, selection: tuple[Any, ...]) -> Box:
    """Return the box of chunks around a selection in one object.

    The selection may be any that Zarr makes: basic, orthogonal, or a list of points.
    """
    axes = [
        _box_axis(item, step, count)
        for item, step, count in zip(selection, layout.chunks, layout.shard_grid, strict=True)
    ]
    touched: Iterable[tuple[int, ...]]
    if axes and all(np.ndim(axis.item) == 1 for axis in axes):  # np.ix_ would give more axes
        ranks = (axis.item // step for axis, step in zip(axes, layout.chunks, strict=True))
        touched = sorted(set(zip(*(rank.tolist() for rank in ranks), strict=True)))
    else:
        touched = itertools.product(*(axis.touched for axis in axes))
    parts = []
    for corner in touched:
        number = layout.number([axis.chunks[i] for axis, i in zip(axes, corner, strict=True)])
        place = (slice(i * n, (i + 1) * n) for i, n in zip(corner, layout.chunks, strict=True))
        parts.append(Part(key, number, layout.whole_chunk, tuple(place)))
    shape = (len(axis.chunks) * step for axis, step in zip(axes, layout.chunks, strict=True))
    return Box(tuple(shape), parts, tuple(axis.item for axis in axes))


def box_bytes(layout: ChunkLayout, box: Box) -> int:
    """Return how much memory a box takes."""
    return math.prod(box.shape) * layout.dtype.itemsize


class _Axis(NamedTuple):
    chunks: list[int]
    """Those of the object that the box has."""
    touched: list[int]
    """Which of these, counted in the box, the selection touches."""
    item: Any
    """The selection, in the box."""


def _box_axis(item: Any, step: int, count: int) -> _Axis:
    if isinstance(item, slice):
        positions = range(step * count)[item]
        first, last = positions[0] // step, positions[-1] // step
        touched = range(last - first + 1)
        ranks = [*touched] if positions.step <= step else [p // step - first for p in positions]
        inside = slice(positions[0] - first * step, positions[-1] - first * step + 1, item.step)
        return _Axis([*range(first, last + 1)], ranks, inside)
    if np.ndim(item) == 0:
        return _Axis([int(item) // step], [0], int(item) % step)
    owners, within = np.divmod(np.flatnonzero(item) if item.dtype == bool else item, step)
    chunks, order = np.unique(owners, return_inverse=True)
    return _Axis(
        chunks.tolist(), [*range(len(chunks))], order.reshape(within.shape) * step + within
    )
