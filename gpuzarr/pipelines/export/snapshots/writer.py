"""Writes a snapshot's files. The workers decode rows of its tables straight into their places."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.errors import JobError, os_errors
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import Region, RegularGrid, whole
from gpuzarr.pipelines.export.snapshots.parts import Column, OutputFile, Rows, Table, size_of
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.overlap import gpu_for, run_overlapped
from gpuzarr.pipelines.runtime.runner import Assignment, Runner
from gpuzarr.pipelines.runtime.workspace import Workspace
from gpuzarr.sources.core.protocol import Scratch, Source

_BLOCK_BYTES = 16 << 20
_TEXT_ROWS = 1 << 18


class _Place(NamedTuple):
    """Where some of a table's rows go."""

    path: Path
    offset: int
    start: int
    stop: int


@dataclass(frozen=True)
class _RecordReader:
    """Reads rows of a table as the bytes of their records."""

    columns: tuple[Column, ...]
    readers: tuple[BlockReader, ...]

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        rows = [own.read((region[0], *whole(own.blocks.shape[1:]))) for own in self.readers]
        return self._interleaved(iter(map(to_host, rows)))

    def decode(self, workspace: Workspace, block: int) -> Array:
        """Read one block, on the workspace's GPU if it has one."""

        def values(reader: BlockReader) -> Array:
            if not reader.streams:
                return to_host(reader.read(reader.blocks.region(block)))
            [(_, decoded)] = workspace.decoded_strips(reader, block, reader.blocks.piece)
            return decoded

        return self._interleaved(map(values, self.readers))

    def _interleaved(self, arrays: Iterator[Array]) -> Array:
        """Return the rows of the columns as records.

        Each array is used before the next is read, as they may share a buffer.
        """
        fields = map(_as_bytes, self.columns, self.readers, arrays)
        first = next(fields)
        if len(self.columns) == 1:
            return first
        records = np.empty(len(first), [("", f"V{c.row_bytes}") for c in self.columns])
        names = records.dtype.names or ()
        records[names[0]] = first
        for name, field in zip(names[1:], fields, strict=True):
            records[name] = field
        return records.view(f"V{records.itemsize}")


def _as_bytes(column: Column, reader: BlockReader, values: Array) -> Array:
    """Return a column's rows as they are in the file, each as one item of bytes."""
    if column.kind[1:] == "u6":
        wide = np.ascontiguousarray(values, f"{column.kind[0]}u8").view(np.uint8).reshape(-1, 8)
        converted = np.ascontiguousarray(wide[:, :6] if column.kind[0] == "<" else wide[:, 2:])
    else:
        converted = _converted(column, reader.label, values)
    return converted.reshape(-1).view(np.uint8).view(f"V{column.row_bytes}")


def _converted(column: Column, label: str, values: Array) -> Array:
    dtype = np.dtype(column.kind)
    is_scaled = column.scale != 1 or column.shift != 0
    try:
        with np.errstate(over="raise", invalid="ignore"):
            exact = values.astype(np.float64) * column.scale + column.shift if is_scaled else values
            converted = np.ascontiguousarray(exact, dtype)
    except FloatingPointError:
        raise JobError(f"{label} has values that are too large for {dtype.name}") from None
    if column.end is not None and dtype.itemsize < exact.itemsize:
        end = np.float64(column.end)
        last = dtype.type(end)
        last = np.nextafter(last, dtype.type(-np.inf)) if last >= end else last
        converted[(converted > last) & (exact < end)] = last
    return converted


@dataclass(frozen=True)
class _TableWriter:
    """Writes blocks of a table's rows to all the places that they overlap."""

    places: tuple[_Place, ...]

    def write(self, block_reader: BlockReader, blocks: RangeSet) -> set[str]:
        """Return the names of the back ends that decoded them."""
        reader = block_reader.reader
        assert isinstance(reader, _RecordReader)

        def step(workspace: Workspace, block: int) -> str:
            [rows], records = block_reader.blocks.region(block), reader.decode(workspace, block)
            for path, offset, first, end in self.places:
                if (start := max(first, rows.start)) < (stop := min(end, rows.stop)):
                    with os_errors(f"cannot write {path}"), path.open("r+b") as file:
                        file.seek(offset + (start - first) * records.itemsize)
                        file.write(records[start - rows.start : stop - rows.start].view(np.uint8))
            return workspace.backend_name

        coded = next((own for own in reader.readers if own.streams), None)
        gpu = gpu_for(coded) if coded else None
        names = run_overlapped(step, blocks, block_reader.block_bytes, gpu)
        return set(names) if coded else set()


def _column_reader(source: Source, column: Column, rows: int) -> BlockReader:
    array = column.array
    blocks = RegularGrid(array.shape, (rows, *array.shape[1:]))
    return BlockReader.of(source.label(array.path), array, blocks)


def _assignment(source: Source, table: Table, places: list[_Place]) -> Assignment:
    """Return the work of writing a table, in blocks of whole chunks of its widest column."""
    chunks = max(table.columns, key=lambda column: column.row_bytes).array.chunks or (1,)
    rows = max(_BLOCK_BYTES // table.row_bytes // chunks[0], 1) * chunks[0]
    readers = tuple(_column_reader(source, column, rows) for column in table.columns)
    block_reader = BlockReader(
        readers[0].label,
        _RecordReader(table.columns, readers),
        RegularGrid((table.length,), (rows,)),
        np.dtype(f"V{table.row_bytes}"),
        None,
        any(reader.is_held for reader in readers),
    )
    needed = RangeSet()
    for place in places:
        needed |= RangeSet.span(place.start // rows, -(-place.stop // rows))
    return Assignment(None, _TableWriter(tuple(places)).write, block_reader, needed)


def write_binary(
    source: Source, runner: Runner, files: Sequence[tuple[OutputFile, Path]]
) -> set[str]:
    """Fill empty files with their parts. Returns the names of the back ends that decoded them."""
    places: dict[Table, list[_Place]] = {}
    for file, path in files:
        with path.open("r+b") as stream:
            offset = 0
            for part in file.parts:
                if isinstance(part, bytes):
                    stream.seek(offset)
                    stream.write(part)
                elif part.start < part.stop:
                    places.setdefault(part.table, []).append(_Place(path, offset, *part[1:]))
                offset += size_of(part)
            stream.truncate(offset)
    assignments = [_assignment(source, table, own) for table, own in places.items()]
    return {name for _, names in runner.run_blocks("Restoring", assignments) for name in names}


def write_text(source: Source, file: OutputFile, path: Path) -> int:
    """Write a file that has a line for each value, and return its CRC-32."""
    crc = 0
    with path.open("r+b") as stream:
        for part in file.parts:
            for piece in (
                [part] if isinstance(part, bytes) else _lines(source, part, file.line or "")
            ):
                stream.write(piece)
                crc = zlib.crc32(piece, crc)
    return crc


def _lines(source: Source, rows: Rows, line: str) -> Iterator[bytes]:
    """Yield a line of text for each value. A float that `line` would round gets all its digits."""
    reader = _column_reader(source, rows.table.columns[0], _TEXT_ROWS)
    in_full = "%r" + line[len(line.rstrip()) :]
    for start in range(rows.start, rows.stop, _TEXT_ROWS):
        values = to_host(reader.read((slice(start, min(start + _TEXT_ROWS, rows.stop)),))).tolist()
        if reader.dtype.kind == "f":
            lines = (text if float(text := line % v) == v else in_full % v for v in values)
            yield "".join(lines).encode()
        else:
            yield (line * len(values) % tuple(values)).encode()
