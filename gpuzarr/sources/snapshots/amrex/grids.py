"""Shows each variable of one level of a plotfile as one array, with the axes x, y and z.

The array spans the level's whole domain, and is NaN where the level has no grid.
"""

from __future__ import annotations

import math
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError
from gpuzarr.format.capacity import MAX_ARRAY_BYTES
from gpuzarr.format.elements import DType
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import Region, RegularGrid, overlap, shape_of, whole, within
from gpuzarr.sources.core.protocol import Reader, Scratch, Source, SourceArray, carve
from gpuzarr.sources.core.strided import StridedReader
from gpuzarr.sources.objects.arrays import HeldReader
from gpuzarr.sources.snapshots import layout
from gpuzarr.sources.snapshots.amrex import headers
from gpuzarr.sources.snapshots.folders import SnapshotFolder, distinct
from gpuzarr.storage.locations import File
from gpuzarr.storage.protocol import Entry

BOXES = "Boxes"
"""The array of a level that gives each grid's first cell and its end."""

_AXES = ("x", "y", "z")
_LINE_BYTES = 256
# Where a level has grids is noted for pieces of about this many cells.
_PIECE_CELLS = 1 << 18


@dataclass(frozen=True)
class _Fabs:
    """Where the grids of one level lie, in the level's array and in their files."""

    boxes: Array
    """Each grid's start and stop in the array, of shape (grids, 2, axes)."""
    first: Array
    """AMReX's index of the array's first cell."""
    ghosts: Array
    variables: int
    files: tuple[File, ...]
    file_sizes: tuple[int, ...]
    file_numbers: Array
    offsets: Array
    dtype: DType
    has_lines: bool
    """Whether a line of text comes before each FAB."""

    def region(self, grid: int) -> Region:
        return tuple(map(slice, *self.boxes[grid].tolist()))

    def stored(self, grid: int) -> Region:
        """Return the region that a grid's FAB holds, with its ghost cells."""
        start, stop = self.boxes[grid]
        return tuple(map(slice, (start - self.ghosts).tolist(), (stop + self.ghosts).tolist()))

    def variable_bytes(self, grid: int) -> int:
        return math.prod(shape_of(self.stored(grid))) * self.dtype.itemsize

    def start(self, grid: int) -> int:
        """Return the offset of a grid's values. The line before them must be that grid's."""
        number, offset = self.file_numbers[grid], int(self.offsets[grid])
        file, size = self.files[number], self.file_sizes[number]
        if not self.has_lines:
            return offset
        dtype, corners, variables, length = _line_at(file, size, offset, len(self.first))
        expected = self.boxes[grid] + self.first + [-self.ghosts, self.ghosts - 1]
        if (dtype, variables) != (self.dtype, self.variables) or (corners != expected).any():
            raise JobError(
                f"{file.location} is damaged: the grid at byte {offset:,} is not the one that its "
                "level's header lists"
            )
        return offset + length


def _line_at(file: File, size: int, offset: int, axes: int) -> tuple[DType, Array, int, int]:
    """Read the line before a FAB. Return what it says, and its length."""
    start = bytearray(min(_LINE_BYTES, size - offset))
    file.folder.read_into(file.name, [(offset, memoryview(start))])
    line = start.partition(b"\n")[0]
    try:
        return (*headers.parse_fab_header(line.decode("latin-1"), axes), len(line) + 1)
    except ValueError as error:
        raise JobError(f"{file.location} is damaged at byte {offset:,}: {error}") from error


@dataclass(frozen=True)
class _LevelReader:
    """Reads one variable of a level from the grids that a region touches."""

    fabs: _Fabs
    variable: int

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        fabs = self.fabs
        values = carve(scratch, shape_of(region)[::-1], fabs.dtype).T
        starts, stops = ([axis.start for axis in region], [axis.stop for axis in region])
        is_touched = ((fabs.boxes[:, 0] < stops) & (fabs.boxes[:, 1] > starts)).all(axis=1)
        boxes = np.clip(fabs.boxes[is_touched], starts, stops)
        if np.prod(boxes[:, 1] - boxes[:, 0], axis=1).sum() != values.size:
            values[...] = np.nan
        for grid in np.flatnonzero(is_touched).tolist():
            part, stored = overlap(fabs.region(grid), region), fabs.stored(grid)
            offset = fabs.start(grid) + self.variable * fabs.variable_bytes(grid)
            file = fabs.files[fabs.file_numbers[grid]]
            reader = StridedReader.contiguous(file, offset, shape_of(stored), fabs.dtype, True)
            inner: Any = within(part, stored)[:-1]
            reader.read_into(inner, values[within(part, region)])
        return values


@dataclass(frozen=True)
class _Coverage:
    """The `Inventory` of a level that does not fill its domain. Its files' stamps stand for it."""

    pieces: RegularGrid
    covered: RangeSet
    required: RangeSet = RangeSet()  # noqa: RUF009, as it is immutable

    def parts(self) -> Sequence[str]:
        return [""]

    def listing(self, part: str) -> Iterator[tuple[int | None, Entry]]:
        return ((number, Entry(str(number), None, "")) for number in self.covered)


@dataclass(frozen=True)
class _Positions:
    """Computes where the cells lie along one axis."""

    origin: float
    cell_size: float
    first: float
    """The first one's distance from the origin, in cells."""

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        cells = np.arange(region[0].start, region[0].stop) + self.first
        return self.origin + cells * self.cell_size


def add_level(
    source: Source, folder: SnapshotFolder, plot: headers.PlotHeader, number: int
) -> None:
    """Add the group of one level: its variables, the boxes of its grids, and its coordinates."""
    level, axes = plot.levels[number], len(plot.lower)
    key = posixpath.normpath(f"{level.multifab}_H")
    with folder.parsing(key) as text:
        header = headers.parse_multifab_header(text, axes)
        if header.variables != len(plot.variables):
            raise ValueError(f"it has {header.variables} variables, not {len(plot.variables)}")
    first, shape = _extent(level, header)
    fabs = _locate(folder, key, header, first)
    group = layout.level_group(number)
    source.groups[group] = {
        "FirstCell": first.tolist(),
        "CellSize": level.cell_size,
        "Step": level.step,
    }
    if header.ghosts.any():
        source.not_carried.append(f"the ghost cells of {group}: they lie outside their grids")

    coverage = _coverage(fabs, shape)
    *names, boxes = distinct([*plot.variables, BOXES])
    for variable, name in enumerate(names):
        array = replace(
            _named(shape, fabs.dtype, _LevelReader(fabs, variable), _AXES[:axes]),
            path=source.path_for(group, name),
            chunks=coverage.pieces.piece if coverage else None,
            splits_chunks=True,
            fortran_order=True,
            inventory=coverage,
            fill_value=np.nan if coverage else None,
            grids=fabs.boxes if coverage else None,
        )
        source.arrays.append(array)
    held = HeldReader(fabs.boxes, whole(fabs.boxes.shape))
    others = {boxes: _named(fabs.boxes.shape, "i8", held, ("grid", "end", "axis"))}
    for axis, name in enumerate(_AXES[:axes]):
        cells = int(first[axis] - level.domain[0, axis]) + 0.5 * (not header.is_nodal[axis])
        positions = _Positions(plot.lower[axis], level.cell_size[axis], cells)
        others[name] = _named(shape[axis : axis + 1], "f8", positions, (name,))
    for name in (name for name in others if name not in names):
        source.arrays.append(replace(others[name], path=source.path_for(group, name)))


def _named(shape: Shape, dtype: Any, reader: Reader, axes: tuple[str, ...]) -> SourceArray:
    array = SourceArray("", shape, np.dtype(dtype), reader)
    return replace(array, dimension_names=axes, has_added_names=True)


def _extent(level: headers.Level, header: headers.MultiFabHeader) -> tuple[Array, Shape]:
    """Return the first cell and the shape of a level's arrays.

    They span the domain. In a very deep hierarchy that is too large, and they span the grids.
    """
    corners = np.array([header.boxes[:, 0].min(axis=0), header.boxes[:, 1].max(axis=0)])
    first = np.minimum(corners[0], level.domain[0])
    last = np.maximum(corners[1], level.domain[1] + header.is_nodal)
    if 8 * math.prod((last - first + 1).tolist()) > MAX_ARRAY_BYTES:
        first, last = corners
    return first, tuple((last - first + 1).tolist())


def _locate(
    folder: SnapshotFolder, key: str, header: headers.MultiFabHeader, first: Array
) -> _Fabs:
    """Find a level's files, and check that each ends where its last grid does."""
    names, numbers = np.unique(header.names, return_inverse=True)
    keys = [posixpath.join(posixpath.dirname(key), name) for name in names.tolist()]
    order = sorted(range(len(numbers)), key=header.offsets.__getitem__)
    last_grids = {int(numbers[grid]): grid for grid in order}
    files = tuple(folder.file(own, header.offsets[last_grids[n]] + 1) for n, own in enumerate(keys))
    sizes, some = tuple(folder.sizes[own] for own in keys), header.offsets[last_grids[0]]
    dtype = header.dtype or _line_at(files[0], sizes[0], some, len(first))[0]
    boxes = header.boxes - first + [[0], [1]]
    places = files, sizes, numbers, np.array(header.offsets, np.int64)
    fabs = _Fabs(boxes, first, header.ghosts, header.variables, *places, dtype, not header.dtype)
    for number, grid in last_grids.items():
        folder.use_up(keys[number], fabs.start(grid) + fabs.variables * fabs.variable_bytes(grid))
    return fabs


def _coverage(fabs: _Fabs, shape: Shape) -> _Coverage | None:
    """Return which pieces of a level have grids, or None if the grids fill it."""
    if np.prod(fabs.boxes[:, 1] - fabs.boxes[:, 0], axis=1, dtype=float).sum() >= math.prod(shape):
        return None
    pieces = RegularGrid(shape, (round(_PIECE_CELLS ** (1 / len(shape))),) * len(shape))
    regions = map(fabs.region, range(len(fabs.boxes)))
    return _Coverage(pieces, RangeSet.of(n for r in regions for n in pieces.overlapping(r)))
