"""Cuts an array into equal pieces, such as chunks, shards or blocks, and works with regions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpuzarr.format.tiling import Shape

Region = tuple[slice, ...]
"""A start and a stop for each axis."""


@dataclass(frozen=True)
class RegularGrid:
    """An array's `shape` cut into pieces of the shape `piece`, which are numbered in C order."""

    shape: Shape
    piece: Shape

    @cached_property
    def counts(self) -> Shape:
        """How many pieces lie along each axis."""
        return tuple(-(-n // step) for n, step in zip(self.shape, self.piece, strict=True))

    @property
    def count(self) -> int:
        return math.prod(self.counts)

    def position(self, number: int) -> Shape:
        """Return a piece's index along each axis of the grid, given its number."""
        position: Shape = ()
        for length in reversed(self.counts):
            number, index = divmod(number, length)
            position = (index, *position)
        return position

    def number(self, position: Sequence[int]) -> int:
        """Return a piece's number, given its index along each axis of the grid."""
        number = 0
        for index, length in zip(position, self.counts, strict=True):
            number = number * length + index
        return number

    def region(self, number: int) -> Region:
        """Return the part of the array that a piece covers, cut short at the array's edge."""
        corners = zip(self.position(number), self.piece, self.shape, strict=True)
        return tuple(slice(i * step, min((i + 1) * step, end)) for i, step, end in corners)

    def regions(self) -> Iterator[Region]:
        """Yield the region of every piece, in the order of their numbers."""
        return map(self.region, range(self.count))

    def overlapping(self, region: Region) -> Iterator[int]:
        """Yield the numbers of the pieces that a region touches, in rising order."""
        axes = zip(region, self.piece, strict=True)
        indices = (range(axis.start // step, -(-axis.stop // step)) for axis, step in axes)
        return map(self.number, itertools.product(*indices))


def shape_of(region: Region) -> Shape:
    """Return the shape of the values in a region."""
    return tuple(axis.stop - axis.start for axis in region)


def whole(shape: Shape) -> Region:
    """Return the region that covers all of an array of that shape."""
    return tuple(slice(0, length) for length in shape)


def overlap(a: Region, b: Region) -> Region:
    """Return the region that two regions share, which may be empty."""
    starts = [max(x.start, y.start) for x, y in zip(a, b, strict=True)]
    stops = [min(x.stop, y.stop) for x, y in zip(a, b, strict=True)]
    return tuple(slice(start, max(start, stop)) for start, stop in zip(starts, stops, strict=True))


def within(region: Region, outer: Region) -> tuple[object, ...]:
    """Return the index that selects a region from an array that holds the region `outer`.

    The index gives an array, even where there are no axes.
    """
    axes = zip(region, outer, strict=True)
    return (*(slice(r.start - o.start, r.stop - o.start) for r, o in axes), ...)


def cut(region: Region, piece: Shape) -> Iterator[Region]:
    """Cut a region into pieces of the shape `piece`, counted from the region's own corner."""
    for part in RegularGrid(shape_of(region), piece).regions():
        axes = zip(part, region, strict=True)
        yield tuple(slice(r.start + p.start, r.start + p.stop) for p, r in axes)


def describe(region: Region) -> str:
    """Spell a region for a message, such as "[0:10, 5:8]"."""
    return f"[{', '.join(f'{axis.start}:{axis.stop}' for axis in region)}]"
