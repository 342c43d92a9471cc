"""Reads HACC's snapshots, from one GenericIO file or from partitions named `stem#N`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import Region
from gpuzarr.sources.core.concat import ColumnsReader, parts_with
from gpuzarr.sources.core.protocol import Scratch, Source, SourceArray, carve
from gpuzarr.sources.snapshots import counts, layout, sets
from gpuzarr.sources.snapshots.genericio.header import (
    GenericFile,
    Variable,
    checksum,
    checksum_of,
    is_sound,
    scan,
)
from gpuzarr.storage.locations import File

RANKS = "Ranks"
"""The group for the place and the count of each rank."""

_PARTITIONS = "$partition"
_TYPE = 1
_NAMES = {"id": layout.IDS, "mass": layout.MASSES, "phi": "Potential"}
_RANK_COLUMNS: dict[str, int | slice] = {"Number": 0, "Place": slice(1, 4), "Count": 4}


@dataclass(frozen=True, eq=False)
class _VariableReader:
    """Reads one variable of every rank. A read of a block's last row checks all of the block."""

    variable: Variable
    files: tuple[File, ...]
    file_numbers: Array
    offsets: Array
    starts: Array

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        rows, variable = region[0], self.variable
        values = carve(scratch, (rows.stop - rows.start, *variable.row), variable.dtype)
        for rank, own, place in parts_with(self.starts, rows):
            file, first = self.files[self.file_numbers[rank]], int(self.offsets[rank])
            start = first + own.start * variable.row_bytes
            buffer = values[place].reshape(-1).view(np.uint8).data
            file.folder.read_into(file.name, [(start, buffer)])
            if rows.stop >= self.starts[rank + 1]:
                so_far = checksum(buffer, checksum_of(file, first, start))
                if not is_sound(file, start + len(buffer), so_far):
                    raise JobError(
                        f"{file.location} is damaged: the block of {variable.name} at byte "
                        f"{first:,} fails its checksum"
                    )
        return values[(slice(None), *region[1:])]

    def run_bytes(self, shape: Shape) -> int:
        return shape[0] * self.variable.row_bytes * bool(self.files[0].local_path)


@dataclass(frozen=True, eq=False)
class _TableReader:
    """Reads a small table that is held in memory."""

    values: Array

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        return self.values[region]


def add_genericio(source: Source, file: File) -> None:
    """Add the snapshot that a GenericIO file belongs to, with all its partitions joined."""
    parts = _parts(source, scan(file))
    first = parts[0]
    for part in parts:
        if repr(part[1:5]) != repr(first[1:5]):
            raise JobError(
                f"{part.file.location} is of another snapshot than {first.file.name}: "
                "its variables or its box differ"
            )
    source.files += [part.file for part in parts]
    ranks, group = np.concatenate([part.ranks for part in parts]), layout.particle_group(_TYPE)
    header: dict[str, object] = {"MassTable": [0.0] * 6}
    if any(first.scale):
        header[layout.BOX_SIZE] = first.scale[0] if len(set(first.scale)) == 1 else first.scale
    if any(first.origin):
        header[layout.BOX_ORIGIN] = first.origin
    source.groups |= {"": {}, layout.HEADER: header, group: {}, RANKS: {"Grid": first.grid}}
    for name, columns in _RANK_COLUMNS.items():
        table = ranks[:, columns]
        reader = _TableReader(table)
        source.arrays.append(SourceArray(f"{RANKS}/{name}", table.shape, table.dtype, reader))
    total = int(ranks[:, -1].sum())
    _add_variables(source, group, total, _readers(parts))
    counts.restate_counts(source, {_TYPE: total})


def _readers(parts: Sequence[GenericFile]) -> list[_VariableReader]:
    files = tuple(part.file for part in parts)
    file_numbers = np.repeat(np.arange(len(parts), dtype="i4"), [len(p.ranks) for p in parts])
    starts = np.concatenate([[0], *(part.ranks[:, -1] for part in parts)]).cumsum()
    offsets = np.concatenate([part.offsets for part in parts]).T
    return [
        _VariableReader(variable, files, file_numbers, column.copy(), starts)
        for variable, column in zip(parts[0].variables, offsets, strict=True)
    ]


def _add_variables(source: Source, group: str, total: int, readers: list[_VariableReader]) -> None:
    by_name = {reader.variable.name: reader for reader in readers}
    flagged = {reader.variable.axis: reader.variable.name for reader in readers}
    vectors = {
        layout.COORDINATES: [flagged.get(axis, name) for axis, name in enumerate("xyz")],
        layout.VELOCITIES: ["vx", "vy", "vz"],
    }
    for name, names in vectors.items():
        columns = [by_name[n] for n in names if n in by_name and by_name[n] in readers]
        kinds = {(column.variable.dtype, column.variable.row) for column in columns}
        if len(set(columns)) == 3 and kinds == {(dtype := columns[0].variable.dtype, ())}:
            path, stacked = source.path_for(group, name), ColumnsReader(tuple(columns), dtype)
            attributes = {"Variables": names}
            source.arrays.append(
                SourceArray(path, (total, 3), dtype, stacked, attributes=attributes)
            )
            readers = [reader for reader in readers if reader not in columns]
    for reader in readers:
        name, dtype, row, _ = reader.variable
        path, attributes = source.path_for(group, _NAMES.get(name, name)), {"Variables": [name]}
        source.arrays.append(SourceArray(path, (total, *row), dtype, reader, attributes=attributes))


def _parts(source: Source, given: GenericFile) -> list[GenericFile]:
    """Return all partitions of the snapshot that a file belongs to.

    The file with no number says which partitions there are. Without it, the ranks tell.
    """
    folder, (pattern, _) = given.file.folder, sets.split(given.file.name)
    index: GenericFile | None = given
    if pattern and pattern.mark == "#" and not pattern.suffix:
        index = scan(File(folder, pattern.stem)) if folder.stat(pattern.stem) else None
    else:
        pattern = None
    if index and (numbers := _partitions(index)):
        source.files.append(index.file)
        pattern = sets.Pattern(index.file.name, "#")
        found = pattern.files_in(folder)
        if absent := [number for number in numbers if number not in found]:
            raise sets.missing(index.file, pattern.name(absent[0]), len(numbers), len(absent))
        return [scan(found[number]) for number in numbers]
    parts = list(map(scan, pattern.files_in(folder).values())) if pattern else [given]
    ranks, wanted = sum(len(part.ranks) for part in parts), math.prod(given.grid)
    if ranks < wanted and pattern:
        raise JobError(
            f"files are missing beside {given.file.location}: those named {pattern.stem}#N have "
            f"{ranks} of the run's {wanted} ranks"
        )
    if ranks < wanted:
        source.warnings.append(f"{given.file.location} has only {ranks} of {wanted} ranks")
    return parts


def _partitions(index: GenericFile) -> list[int]:
    for reader in _readers([index]):
        if reader.variable.name == _PARTITIONS and reader.variable.dtype.kind in "iu":
            return list(np.unique(reader.read((slice(0, int(reader.starts[-1])),))).tolist())
    return []
