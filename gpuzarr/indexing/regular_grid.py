"""An array cut into equal pieces, which are numbered in C order."""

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
    shape: Shape
    piece: Shape

    @cached_property
    def counts(self) -> Shape:
        return tuple(-(-n // step) for n, step in zip(self.shape, self.piece, strict=True))

    @property
    def count(self) -> int:
        return math.prod(self.counts)

    def position(self, number: int) -> Shape:
        position: Shape = ()
        for length in reversed(self.counts):
            number, index = divmod(number, length)
            position = (index, *position)
        return position

    def number(self, position: Sequence[int]) -> int:
        number = 0
        for index, length in zip(position, self.counts, strict=True):
            number = number * length + index
        return number

    def region(self, number: int) -> Region:
        """Cut short at the array's edge."""
        corners = zip(self.position(number), self.piece, self.shape, strict=True)
        return tuple(slice(i * step, min((i + 1) * step, end)) for i, step, end in corners)

    def regions(self) -> Iterator[Region]:
        return map(self.region, range(self.count))

    def overlapping(self, region: Region) -> Iterator[int]:
        axes = zip(region, self.piece, strict=True)
        indices = (range(axis.start // step, -(-axis.stop // step)) for axis, step in axes)
        return map(self.number, itertools.product(*indices))


def shape_of(region: Region) -> Shape:
    return tuple(axis.stop - axis.start for axis in region)


def whole(shape: Shape) -> Region:
    return tuple(slice(0, length) for length in shape)


def overlap(a: Region, b: Region) -> Region:
    starts = [max(x.start, y.start) for x, y in zip(a, b, strict=True)]
    stops = [min(x.stop, y.stop) for x, y in zip(a, b, strict=True)]
    return tuple(slice(start, max(start, stop)) for start, stop in zip(starts, stops, strict=True))


def within(region: Region, outer: Region) -> tuple[object, ...]:
    """The index of a region in an array that holds `outer`. It gives an array, even of no axes."""
    axes = zip(region, outer, strict=True)
    return (*(slice(r.start - o.start, r.stop - o.start) for r, o in axes), ...)


def cut(region: Region, piece: Shape) -> Iterator[Region]:
    """Into pieces that are counted from its own corner."""
    for part in RegularGrid(shape_of(region), piece).regions():
        axes = zip(part, region, strict=True)
        yield tuple(slice(r.start + p.start, r.start + p.stop) for p, r in axes)


def describe(region: Region) -> str:
    return f"[{', '.join(f'{axis.start}:{axis.stop}' for axis in region)}]"
