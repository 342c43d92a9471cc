"""A NumPy-style index of integers and slices, checked against a shape."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.errors import RegionError
from gpuzarr.format.tiling import Shape

Ranges = tuple[range, ...]
"""The positions along each axis of an array. They rise."""

_FORWARDS, _BACKWARDS = slice(None), slice(None, None, -1)


class Region(NamedTuple):
    ranges: Ranges
    shape: Shape
    """The shape of what NumPy would return."""
    alignment: tuple[Any, ...]
    """Indexes an array of that shape, to give a view whose axes are those of `ranges`."""


def check_region(index: Any, shape: Shape) -> Region:
    ranges: list[range] = []
    lengths: list[int] = []
    alignment: list[Any] = []
    for item in _spelt_out(index, len(shape)):
        if item is None:
            lengths.append(1)
            alignment.append(0)
        elif isinstance(item, slice):
            positions = _positions(item, shape[len(ranges)])
            lengths.append(len(positions))
            alignment.append(_FORWARDS if positions.step > 0 else _BACKWARDS)
            ranges.append(_rising(positions))
        else:
            position = _position(item, len(ranges), shape[len(ranges)])
            alignment.append(None)
            ranges.append(range(position, position + 1))
    return Region(tuple(ranges), tuple(lengths), (*alignment, ...))


def whole_ranges(shape: Shape) -> Ranges:
    return tuple(map(range, shape))


def lengths_of(ranges: Ranges) -> Shape:
    return tuple(map(len, ranges))


def as_index(ranges: Ranges) -> tuple[Any, ...]:
    """Return the index that selects these ranges. It gives an array, even one of no axes."""
    return (*(slice(axis.start, axis.stop, axis.step) for axis in ranges), ...)


def _spelt_out(index: Any, rank: int) -> tuple[Any, ...]:
    """Return an index with an item for every axis, and no ellipsis."""
    items = index if isinstance(index, tuple) else (index,)
    ellipses = [place for place, item in enumerate(items) if item is ...]
    named = len(items) - len(ellipses) - sum(item is None for item in items)
    if len(ellipses) > 1:
        raise RegionError("an index can have only one ellipsis")
    if named > rank:
        raise RegionError(f"the index names {named} axes, but the array has {rank}")
    place = ellipses[0] if ellipses else len(items)
    return (*items[:place], *[_FORWARDS] * (rank - named), *items[place + 1 :])


def _positions(item: slice, length: int) -> range:
    try:
        return range(length)[item]
    except (TypeError, ValueError):
        raise RegionError(f"{item} must have whole numbers, and a step other than 0") from None


def _rising(positions: range) -> range:
    if len(positions) < 2:
        return range(positions[0], positions[0] + 1) if positions else range(0)
    return positions if positions.step > 0 else positions[::-1]


def _position(item: Any, axis: int, length: int) -> int:
    try:
        if isinstance(item, bool | np.bool_) or getattr(item, "shape", None):
            raise TypeError
        position = operator.index(item)
    except TypeError:
        raise RegionError(
            f"an index has integers, slices, ... and None, not a {type(item).__name__}: "
            "read a region that holds the values, and index that"
        ) from None
    if not -length <= position < length:
        raise RegionError(f"index {position} is outside axis {axis}, whose length is {length}")
    return position % length
