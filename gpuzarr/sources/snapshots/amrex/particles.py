"""Reads one kind of particle of a plotfile as a `PartType` group.

Each grid has a record of integers for each of its particles, and then a record of floats for each.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError
from gpuzarr.format.elements import DType
from gpuzarr.indexing.regular_grid import Region, shape_of
from gpuzarr.sources.core.concat import ColumnsReader, parts_with
from gpuzarr.sources.core.protocol import Reader, Scratch, Source, SourceArray, carve
from gpuzarr.sources.core.strided import StridedReader
from gpuzarr.sources.snapshots import layout
from gpuzarr.sources.snapshots.amrex.headers import ParticleHeader, parse_particle_header
from gpuzarr.sources.snapshots.folders import SnapshotFolder, distinct
from gpuzarr.storage.locations import File

_INTEGER = np.dtype("<i4")
_DATA_FILE = re.compile(r"Level_(\d+)/DATA_(\d+)")
_VELOCITY = ["xvel", "yvel", "zvel"]
_ID_BITS, _RANK_BITS = 39, 24


@dataclass(frozen=True)
class _RecordReader:
    """Reads one number, or several in a row, of each particle's record."""

    files: tuple[File, ...]
    file_numbers: Array
    offsets: Array
    """Where each grid's first record lies in its file."""
    starts: Array
    """Each grid's first particle, and then the count of all."""
    dtype: DType
    width: int
    """How many numbers a record has."""
    column: int = 0

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        values, size = carve(scratch, shape_of(region), self.dtype), self.dtype.itemsize
        strides = (self.width * size, size)[: len(region)]
        for grid, rows, place in parts_with(self.starts, region[0]):
            offset = int(self.offsets[grid]) + self.column * size
            reader = StridedReader(self.files[self.file_numbers[grid]], offset, self.dtype, strides)
            reader.read_into((rows, *region[1:]), values[place])
        return values


@dataclass(frozen=True)
class _IdReader:
    """Makes one ID of AMReX's two, as each rank counts from 1: the rank goes above bit 39."""

    pairs: _RecordReader
    is_packed: bool
    """Whether the two integers are the halves of a word with a sign, an ID and a rank."""

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        first, second = self.pairs.read((region[0], slice(0, 2))).view("<u4").astype(np.uint64).T
        if not self.is_packed:
            return first | second << _ID_BITS
        word = first << 32 | second
        number, rank = word >> _RANK_BITS & (1 << _ID_BITS) - 1, word & (1 << _RANK_BITS) - 1
        return number | rank << _ID_BITS | ~word & 1 << 63


def add_particles(
    source: Source, folder: SnapshotFolder, name: str, number: int, *, is_nyx: bool
) -> int:
    """Add the particles in the folder `name` as those of a type. Return how many there are."""
    with folder.parsing(f"{name}/Header") as text:
        header = parse_particle_header(text)
    inside = {k.removeprefix(f"{name}/"): k for k in folder.sizes if k.startswith(f"{name}/")}
    for own, key in inside.items():
        # These say how the run had shared out its particles, and in what precision.
        if own == "precision" or own.endswith("/Particle_H") or not folder.sizes[key]:
            folder.file(key)
    grids = header.grids[header.grids[:, 2] > 0]
    if not len(grids):
        return 0

    matches = filter(None, map(_DATA_FILE.fullmatch, inside))
    found = {(int(match[1]), int(match[2])): inside[match[0]] for match in matches}
    places, numbers = np.unique(grids[:, :2], axis=0, return_inverse=True)
    keys = [found.get((n, f), f"{name}/Level_{n}/DATA_{f:05}") for n, f in places.tolist()]
    files, counts, offsets = tuple(map(folder.file, keys)), grids[:, 2], grids[:, 3]
    last = dict(zip(numbers[np.argsort(offsets)].tolist(), np.argsort(offsets), strict=True))
    real_width = header.axes + len(header.reals)
    real_bytes = real_width * header.dtype.itemsize
    if header.integers is None:
        room = (folder.sizes[keys[0]] - int(offsets[last[0]])) / int(counts[last[0]]) - real_bytes
        header = _with_integers_for(header, room, files[0])
    integer_width = (2 + len(header.integers or ())) * header.has_ids
    integer_bytes = integer_width * _INTEGER.itemsize
    for file, grid in last.items():
        size = int(counts[grid]) * (integer_bytes + real_bytes)
        folder.use_up(keys[file], int(offsets[grid]) + size)

    starts = np.concatenate([[0], np.cumsum(counts)])
    integers = _RecordReader(files, numbers, offsets, starts, _INTEGER, integer_width)
    after = offsets + counts * integer_bytes
    reals = replace(integers, offsets=after, dtype=header.dtype, width=real_width)
    group, total = layout.particle_group(number), int(starts[-1])
    source.groups[group] = {"Name": name}
    fields = list(_fields(header, integers, reals, is_nyx))
    for own, (_, row, dtype, reader) in zip(distinct([f[0] for f in fields]), fields, strict=True):
        source.arrays.append(SourceArray(source.path_for(group, own), (total, *row), dtype, reader))
    return total


def _with_integers_for(header: ParticleHeader, room: float, file: File) -> ParticleHeader:
    """Return the header with the integers that a particle has `room` for in the file.

    BoxLib's header does not count them. A checkpoint has the ID, the rank and the particle's cell.
    """
    if room not in (0, _INTEGER.itemsize * (2 + header.axes)):
        raise JobError(f"{file.location} is truncated, or has the wrong size for its particles")
    cells = [f"cell_{axis}" for axis in "xyz"[: header.axes] if room]
    return header._replace(integers=cells, has_ids=bool(room))


def _fields(
    header: ParticleHeader, integers: _RecordReader, reals: _RecordReader, is_nyx: bool
) -> Iterator[tuple[str, tuple[int, ...], DType, Reader]]:
    """Yield each field's name, the shape of one particle's value, its type and its reader."""
    names = list(header.reals)
    if is_nyx and names[:4] == [f"real_comp{number}" for number in range(4)]:
        names[:4] = ["mass", *_VELOCITY]
    columns = [replace(reals, column=header.axes + place) for place in range(len(names))]
    yield layout.COORDINATES, (header.axes,), header.dtype, reals
    velocity = _VELOCITY[: header.axes]
    places = [names.index(name) for name in velocity] if {*velocity} <= {*names} else []
    if places:
        is_run = places == list(range(places[0], places[0] + len(places)))
        apart = ColumnsReader(tuple(columns[place] for place in places), header.dtype)
        reader = columns[places[0]] if is_run else apart
        yield layout.VELOCITIES, (header.axes,), header.dtype, reader
    for place, name in enumerate(names):
        if place not in places:
            yield layout.MASSES if name == "mass" else name, (), header.dtype, columns[place]
    if header.has_ids:
        yield layout.IDS, (), np.dtype("u8"), _IdReader(integers, header.has_packed_ids)
        for place, name in enumerate(header.integers or (), 2):
            yield name, (), _INTEGER, replace(integers, column=place)
