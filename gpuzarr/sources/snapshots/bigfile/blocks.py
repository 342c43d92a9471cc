"""Parses one block of a bigfile: a folder with a text header, attributes, and files of rows."""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuzarr.errors import JobError
from gpuzarr.format.elements import DType
from gpuzarr.sources.core.attributes import as_json, as_text
from gpuzarr.sources.core.concat import JoinedReader
from gpuzarr.sources.core.protocol import SourceArray
from gpuzarr.sources.core.strided import StridedReader
from gpuzarr.sources.snapshots.folders import SnapshotFolder
from gpuzarr.storage.protocol import join

HEADER, MAGIC = "header", b"DTYPE:"
ATTRIBUTE_FILES = _BINARY_ATTRIBUTES, _TEXT_ATTRIBUTES = "attr", "attr-v2"

_START = re.compile(r"\s*DTYPE:\s*(\S+)\s+NMEMB:\s*(\d+)\s+NFILE:\s*(\d+)")
_FILE = re.compile(r"([0-9A-Fa-f]{6,}):\s*(\d+)\s*:\s*\d+\s*:\s*\d+")
_TYPE = re.compile(r"([<>|=]?)([abcfiuS])(\d{1,4})")
_BINARY_START = struct.Struct("<ii8s")


def _type_of(text: str) -> DType:
    """Parse a type. bigfile spells it as NumPy does, but for "a", which marks text."""
    try:
        if found := _TYPE.fullmatch(text):
            return np.dtype(f"{found[1]}{found[2].replace('a', 'S')}{found[3]}")
    except TypeError:
        pass
    raise ValueError(f"its type, {text[:20]}, is not known")


def read_block(folder: SnapshotFolder, path: str) -> SourceArray | None:
    """Describe the rows of the block at `path`. Return None if it is for attributes alone."""
    with folder.parsing(join(path, HEADER)) as text:
        if not (start := _START.match(text)):
            raise ValueError("it does not begin with DTYPE, NMEMB and NFILE")
        dtype, width, count = _type_of(start[1]), int(start[2]), int(start[3])
        rows = {int(name, 16): int(size) for name, size in _FILE.findall(text, start.end())}
        if len(rows) != count or max(rows, default=-1) >= count:
            raise ValueError(f"it does not list its {count:,} files")
    if not (width or any(rows.values())):
        return None
    row, readers = (width,) * (width > 1), []
    for number, length in sorted(rows.items()):
        key = join(path, f"{number:06X}")
        if length or key in folder.sizes:
            file = folder.use_up(key, length * max(width, 1) * dtype.itemsize)
            readers += [StridedReader.contiguous(file, 0, (length, *row), dtype)] * bool(length)
    starts = (0, *itertools.accumulate(length for _, length in sorted(rows.items()) if length))
    return SourceArray("", (starts[-1], *row), dtype, JoinedReader(tuple(readers), starts, dtype))


def read_attributes(folder: SnapshotFolder, path: str) -> dict[str, Any]:
    """Return the attributes of the block at `path`. One number stands alone, as in HDF5."""
    attributes: dict[str, Any] = {}
    for name, parse in ((_BINARY_ATTRIBUTES, _binary), (_TEXT_ATTRIBUTES, _text)):
        if (key := join(path, name)) in folder.sizes:
            try:
                attributes |= {own: _value(values) for own, values in parse(folder.content(key))}
            except (ValueError, struct.error) as error:
                raise JobError(f"{folder.location(key)} is damaged: {error}") from error
    return attributes


def _text(content: bytes) -> Iterator[tuple[str, Any]]:
    """Yield the name and the values of each attribute in a file of text.

    A line has a name, a type, a count, the bytes in hexadecimal, and a comment for people.
    """
    for line in filter(bytes.strip, content.split(b"\n")):
        name, kind, count, *rest = map(as_text, line.split(None, 4))
        data = bytes.fromhex(rest[0]) if int(count) and rest else b""
        if len(values := np.frombuffer(data, _type_of(kind))) != int(count):
            raise ValueError(f"the attribute {name} does not have its {count} values")
        yield name, values


def _binary(content: bytes) -> Iterator[tuple[str, Any]]:
    """Yield the name and the values of each attribute in a binary file.

    bigfile's first versions wrote a count, the name's length, a type, the name and the values.
    """
    offset = 0
    while offset < len(content):
        count, length, kind = _BINARY_START.unpack_from(content, offset)
        if min(count, length) < 0:
            raise ValueError("it has a negative length")
        offset += _BINARY_START.size + length
        values = np.frombuffer(content, _type_of(as_text(kind.partition(b"\0")[0])), count, offset)
        yield as_text(content[offset - length : offset]), values
        offset += values.nbytes


def _value(values: Any) -> Any:
    if values.dtype == "S1":
        return as_text(values.tobytes().rstrip(b"\0"))
    return as_json(values[0] if len(values) == 1 else values)
