"""Records how a binary snapshot lay in its files, so that `decompress` can write the same bytes.

A file is a series of parts: bytes that belong to no array, such as a header or a record's marker,
and rows of a table. A table is one array, or several whose rows are interleaved.
docs/snapshot-export.md gives the record's layout.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpuzarr.sources.core.concat import JoinedReader, WidenedReader
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.core.strided import StridedReader
from gpuzarr.sources.snapshots import layout
from gpuzarr.storage.locations import File

FILES = "binary files"
"""The key of the record among the details of `Header`."""
GADGET, TIPSY = "gadget2", "tipsy"
STATED = ("Time", "Redshift", "BoxSize", "MassTable", "Omega0", "OmegaLambda", "HubbleParam")
"""The attributes of `Header` that are recorded too, as an edit of them outdates the record."""

_MOST_GAP_BYTES = 1 << 16


class _Run(NamedTuple):
    """Some rows of a table, and where they lie in a file."""

    offset: int
    stride: int
    start: int
    stop: int
    columns: tuple[tuple[str, str], ...]
    """The path of each array, and its type in the file."""
    row_bytes: int


class FileRecord:
    """Gathers the record of a source's files, once the source has all its arrays."""

    def __init__(self, source: Source, file_format: str) -> None:
        self._tables: dict[tuple[tuple[str, str], ...], int] = {}
        self._runs: dict[File, list[_Run]] = collections.defaultdict(list)
        for array in source.arrays:
            for file, run in _runs_of(array):
                self._runs[file].append(run)
        header = source.groups[layout.HEADER]
        self._entry: dict[str, Any] = {
            "format": file_format,
            "header": {name: header[name] for name in STATED if name in header},
            "shapes": {array.path: list(array.shape) for array in source.arrays},
            "tables": [],
            "files": [],
        }
        source.details.setdefault(layout.HEADER, {})[FILES] = self._entry

    def add_binary(self, file: File, suffix: str, **facts: Any) -> None:
        """Record a binary file. Its `suffix` is what follows the snapshot's name in its own."""
        size, end = file.size, 0
        parts: list[Any] = []
        gaps = []
        for run in [*_interleaved(self._runs[file]), _Run(size, 0, 0, 0, (), 0)]:
            if 0 < run.offset - end <= _MOST_GAP_BYTES:
                parts.append(bytearray(run.offset - end))
                gaps.append((end, memoryview(parts[-1])))
            if run.columns:
                parts.append([self._table(run.columns), run.start, run.stop])
            end = run.offset + (run.stop - run.start) * run.row_bytes
        file.folder.read_into(file.name, gaps)
        self._add(file, suffix, parts, {"size": size, **facts})

    def add_text(
        self,
        file: File,
        suffix: str,
        start: bytes,
        arrays: Sequence[SourceArray],
        facts: Mapping[str, Any],
    ) -> None:
        """Record a file of text that has these bytes, and then a line for each value."""
        rows = [[self._table(((a.path, a.dtype.str),)), 0, a.shape[0]] for a in arrays]
        self._add(file, suffix, [start, *rows], facts)

    def add_parameters(self, file: File, content: bytes) -> None:
        """Record the file of the run's parameters, which other snapshots share."""
        self._entry["parameters"] = {"name": file.name, "text": content.decode("latin-1")}

    def _add(self, file: File, suffix: str, parts: list[Any], facts: Mapping[str, Any]) -> None:
        spelt = [part if isinstance(part, list) else part.hex() for part in parts]
        self._entry["name"] = self._entry.get("name") or file.name.removesuffix(suffix)
        self._entry["files"].append({"suffix": suffix, "parts": spelt, **facts})

    def _table(self, columns: tuple[tuple[str, str], ...]) -> int:
        if columns not in self._tables:
            self._tables[columns] = len(self._tables)
            self._entry["tables"].append(list(map(list, columns)))
        return self._tables[columns]


def _runs_of(array: SourceArray) -> Iterator[tuple[File, _Run]]:
    joined = array.reader if isinstance(array.reader, JoinedReader) else None
    readers, starts = (
        (joined.parts, joined.starts) if joined else ([array.reader], (0, *array.shape))
    )
    for reader, start, stop in zip(readers, starts, starts[1:], strict=False):
        narrow = reader if isinstance(reader, WidenedReader) else None
        strided = narrow.bytes_reader if narrow else reader
        if isinstance(strided, StridedReader) and start < stop:
            kind = f"{narrow.order}u{narrow.width}" if narrow else strided.dtype.str
            row_bytes = math.prod(array.shape[1:]) * int(kind[2:])
            columns = ((array.path, kind),)
            run = _Run(strided.offset, strided.strides[0], start, stop, columns, row_bytes)
            yield strided.file, run


def _interleaved(runs: list[_Run]) -> list[_Run]:
    """Return the runs in their order in the file, with those that share records as one."""
    merged: list[_Run] = []
    for run in sorted(runs):
        if merged and (last := merged[-1]).row_bytes < last.stride:
            columns, row_bytes = last.columns + run.columns, last.row_bytes + run.row_bytes
            merged[-1] = last._replace(columns=columns, row_bytes=row_bytes)
        else:
            merged.append(run)
    return merged
