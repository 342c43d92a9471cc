"""Reads evenly spaced indices along each axis of an array as an array of their own."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.format.elements import DType
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import Region, RegularGrid, cut, shape_of, whole, within
from gpuzarr.sources.core.coded import CodedReader
from gpuzarr.sources.core.protocol import Inventory, Reader, RunReader, Scratch, SourceArray, carve
from gpuzarr.sources.objects.arrays import DaskReader, HeldReader
from gpuzarr.storage.protocol import Entry

if TYPE_CHECKING:
    from gpuzarr.codecs.batched.chunk_layout import ChunkLayout
    from gpuzarr.codecs.batched.chunked_array import ChunkedArray, FetchedRegion
    from gpuzarr.codecs.batched.fetching import Allocate

Ranges = tuple[range, ...]
"""The indices that are taken along each axis, which rise."""

# With a step, the values in between are read too: at most this much at once, and no longer gaps.
_BOX_BYTES, _GAP_BYTES = 32 << 20, 256 << 10


def sliced(array: SourceArray, ranges: Ranges) -> SourceArray:
    """Return the part of an array that has these indices. Only what holds that part is read."""
    if ranges == tuple(map(range, array.shape)):
        return array
    shape = tuple(map(len, ranges))
    return replace(
        array,
        shape=shape,
        reader=_reader(array, ranges),
        chunks=array.chunks and _thinned(array.chunks, ranges),
        grids=None if array.grids is None else _grids_within(array.grids, ranges),
        inventory=SlicedInventory(array.inventory, ranges)
        if array.inventory and all(shape)
        else None,
    )


def _grids_within(grids: Array, ranges: Ranges) -> Array:
    """Return the starts and stops of grids as indices of the part that is taken."""
    starts, steps = [axis.start for axis in ranges], [axis.step for axis in ranges]
    return (-((starts - grids) // steps)).clip(0, list(map(len, ranges)))


def _reader(array: SourceArray, ranges: Ranges) -> Reader:
    reader, shape = array.reader, tuple(map(len, ranges))
    index = _outer(whole(shape), ranges)
    if isinstance(reader, DaskReader):
        return DaskReader(reader.array[index])
    if isinstance(reader, HeldReader):
        return HeldReader(reader.values[index], whole(shape))
    arguments = reader, ranges, array.dtype, _piece(array, ranges)
    if isinstance(reader, CodedReader):
        return SlicedCodedReader(*arguments, SlicedChunks(reader.chunked, ranges), reader.settings)
    return SlicedReader(*arguments)


def _thinned(lengths: Shape, ranges: Ranges) -> Shape:
    return tuple(-(-length // axis.step) for length, axis in zip(lengths, ranges, strict=True))


def _outer(region: Sequence[slice], ranges: Ranges) -> Region:
    """Return the slices of the whole array, with their steps, that a region of the part is."""
    taken = (axis[part] for axis, part in zip(ranges, region, strict=True))
    return tuple(slice(t[0], t[-1] + 1, t.step) if t else slice(0, 0) for t in taken)


def _piece(array: SourceArray, ranges: Ranges) -> Shape:
    """Return how many of the taken indices one read may cover along each axis."""
    units = (not array.splits_chunks and array.chunks) or (1,) * len(ranges)
    piece, stride = [max(len(axis), 1) for axis in ranges], array.dtype.itemsize
    axes = range(len(ranges))
    for axis in axes if array.fortran_order else reversed(axes):
        gap = ranges[axis].step - 1
        if gap >= units[axis] and gap * stride >= _GAP_BYTES:
            piece[axis] = 1
        stride *= array.shape[axis]
    return tuple(piece)


@dataclass(frozen=True)
class SlicedReader:
    """Reads a part of an array through the reader of the whole."""

    reader: Reader
    ranges: Ranges
    dtype: DType
    piece: Shape

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        if not self._has_steps:
            return self._read_box(region, scratch)
        values = carve(scratch, shape_of(region), self.dtype)
        for part in cut(region, self._bounded(shape_of(region))):
            values[within(part, region)] = to_host(self._read_box(part, None))
        return values

    def run_bytes(self, shape: Shape) -> int:
        if self._has_steps or not isinstance(self.reader, RunReader):
            return 0
        return self.reader.run_bytes(tuple(map(min, shape, map(len, self.ranges))))

    @property
    def _has_steps(self) -> bool:
        return any(axis.step > 1 for axis in self.ranges)

    def _read_box(self, region: Region, scratch: Scratch) -> Array:
        outer = _outer(region, self.ranges)
        box = self.reader.read(tuple(slice(axis.start, axis.stop) for axis in outer), scratch)
        return box[tuple(slice(None, None, axis.step) for axis in outer)]

    def _bounded(self, shape: Shape) -> Shape:
        """Halve the slowest axes of a read, until the box around its values is small enough."""
        piece = [max(min(lengths), 1) for lengths in zip(shape, self.piece, strict=True)]

        def box_bytes() -> int:
            spans = ((n - 1) * axis.step + 1 for n, axis in zip(piece, self.ranges, strict=True))
            return math.prod(spans) * self.dtype.itemsize

        for axis in range(len(piece)):
            while piece[axis] > 1 and box_bytes() > _BOX_BYTES:
                piece[axis] = -(-piece[axis] // 2)
        return tuple(piece)


@dataclass(frozen=True)
class SlicedChunks:
    """Fetches the streams of a region of the part, as `ChunkedArray` does for a whole array."""

    chunked: ChunkedArray
    ranges: Ranges

    @property
    def layout(self) -> ChunkLayout:
        return self.chunked.layout

    def fetch(self, region: Sequence[slice], pinned: Allocate | None = None) -> FetchedRegion:
        return self.chunked.fetch(_outer(region, self.ranges), pinned)


@dataclass(frozen=True)
class SlicedCodedReader(SlicedReader, CodedReader):
    """Reads a part of an array of gpuzarr streams, which a GPU can also fetch and decode."""

    chunked: Any
    """The `SlicedChunks`, which stand in for a `ChunkedArray`."""
    settings: Mapping[str, Any]

    @property
    def can_be_copied(self) -> bool:
        """The streams are chunks of the whole array, and not of this part."""
        return False


@dataclass(frozen=True)
class _SlicedGrid(RegularGrid):
    """The pieces of an array that hold some of a part of it. Those at its edges are cut short."""

    edges: tuple[Sequence[int], ...]
    """For each axis, where each piece starts within the part, and then the part's end."""

    @cached_property
    def counts(self) -> Shape:
        return tuple(len(edges) - 1 for edges in self.edges)

    def region(self, number: int) -> Region:
        axes = zip(self.position(number), self.edges, strict=True)
        return tuple(slice(edges[index], edges[index + 1]) for index, edges in axes)

    def overlapping(self, region: Region) -> Iterator[int]:
        indices = (
            range(bisect.bisect(edges, axis.start) - 1, bisect.bisect_left(edges, axis.stop))
            for axis, edges in zip(region, self.edges, strict=True)
        )
        return map(self.number, itertools.product(*indices))


@dataclass(frozen=True)
class SlicedInventory:
    """Lists the stored pieces that hold some of a part of an array.

    A change to any other piece, or its loss, does not concern a job on that part.
    """

    inventory: Inventory
    ranges: Ranges

    @cached_property
    def _firsts(self) -> tuple[dict[int, int], ...]:
        """For each axis, the first index of the part in each piece that has any, by its place."""
        grid = self.inventory.pieces
        return tuple(
            dict(_first_indices(taken, _edges(grid, axis)))
            for axis, taken in enumerate(self.ranges)
        )

    @cached_property
    def _places(self) -> tuple[dict[int, int], ...]:
        return tuple({place: n for n, place in enumerate(firsts)} for firsts in self._firsts)

    @cached_property
    def pieces(self) -> RegularGrid:
        shape = tuple(map(len, self.ranges))
        edges = tuple((*firsts.values(), n) for firsts, n in zip(self._firsts, shape, strict=True))
        return _SlicedGrid(shape, _thinned(self.inventory.pieces.piece, self.ranges), edges)

    @cached_property
    def required(self) -> RangeSet:
        required = self.inventory.required
        if required.count == self.inventory.pieces.count:
            return RangeSet.span(0, self.pieces.count)
        return RangeSet.of(n for n in map(self._renumbered, required) if n is not None)

    def parts(self) -> Sequence[str]:
        return self.inventory.parts()

    def listing(self, part: str) -> Iterator[tuple[int | None, Entry]]:
        for number, entry in self.inventory.listing(part):
            if number is None or (number := self._renumbered(number)) is not None:
                yield number, entry

    def _renumbered(self, number: int) -> int | None:
        axes = list(zip(self.inventory.pieces.position(number), self._places, strict=True))
        if all(place in places for place, places in axes):
            return self.pieces.number([places[place] for place, places in axes])
        return None


def _edges(grid: RegularGrid, axis: int) -> Sequence[int]:
    if isinstance(grid, _SlicedGrid):
        return grid.edges[axis]
    return range(0, (grid.counts[axis] + 1) * grid.piece[axis], grid.piece[axis])


def _first_indices(taken: range, edges: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Yield the place of each piece with a taken index, and the first such index's own place."""
    index = 0
    while index < len(taken):
        place = bisect.bisect(edges, taken[index]) - 1
        yield place, index
        index = bisect.bisect_left(taken, edges[place + 1])
