"""Describes the files of a snapshot as series of parts: plain bytes, and rows of tables."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuzarr.sources.core.protocol import SourceArray


class Column(NamedTuple):
    """An array, and how its values are written: times `scale`, plus `shift`, in a type."""

    array: SourceArray
    kind: str
    """The type as NumPy spells it, or "<u6" or ">u6" for IDs of 48 bits."""
    scale: float = 1.0
    shift: float = 0.0
    end: float | None = None
    """The box's upper end, which rounding must not take a position to."""

    @property
    def row_bytes(self) -> int:
        return math.prod(self.array.shape[1:]) * int(self.kind[2:])


@dataclass(frozen=True, eq=False)
class Table:
    """Arrays of one length whose rows are interleaved: a record holds a row of each."""

    columns: tuple[Column, ...]

    @property
    def length(self) -> int:
        return self.columns[0].array.shape[0]

    @property
    def row_bytes(self) -> int:
        return sum(column.row_bytes for column in self.columns)


class Rows(NamedTuple):
    """The records of a table from `start` up to `stop`."""

    table: Table
    start: int
    stop: int


Part = bytes | Rows


def size_of(part: Part) -> int:
    """Return how many bytes a part takes in a binary file."""
    return len(part) if isinstance(part, bytes) else (part.stop - part.start) * part.table.row_bytes


class OutputFile(NamedTuple):
    """One file of a snapshot."""

    suffix: str
    """What follows the snapshot's name in the file's, such as ".0" or ".iord"."""
    parts: list[Part]
    line: str | None = None
    """For a file of text, the format of each value's line, such as "%d\\n"."""
    crc32: int | None = None
    """That of the original, if it is text that may be spelt otherwise."""


@dataclass
class Snapshot:
    """All that is to be written, with what the user should be told of it."""

    files: list[OutputFile] = field(default_factory=list)
    name: str | None = None
    """What it was called, if that is known."""
    parameters: bytes | None = None
    """The content of Tipsy's `.param` file."""
    parameters_name: str | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[Column]:
        parts = (part for file in self.files for part in file.parts)
        tables = dict.fromkeys(part.table for part in parts if isinstance(part, Rows))
        return [column for table in tables for column in table.columns]
