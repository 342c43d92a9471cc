"""Parses one file of HACC's GenericIO: a table of variables, a table of ranks, and checksums.

Each rank has a block for each variable. Eight bytes follow the header and each block, chosen so
that the CRC-64 of it and them is all ones.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError, import_extra
from gpuzarr.format.elements import DType
from gpuzarr.sources.core.attributes import as_text
from gpuzarr.storage.locations import File
from gpuzarr.storage.metadata import check_metadata_size

MAGICS = (b"HACC01L\0", b"HACC01B\0")
TRAILER_BYTES = 8

_EXPECTED_CRC = 2**64 - 1
_PIECE_BYTES = 4 << 20
_FLOAT, _SIGNED, _AXES = 1, 2, (4, 8, 16)
_FIELDS = [
    ("magic", "S8"),
    *((name, "<u8") for name in ("header_bytes", "total")),
    ("grid", "<u8", 3),
    *((f"{table}_{part}", "<u8") for table in ("var", "rank") for part in ("count", "step", "at")),
    ("own_bytes", "<u8"),
    ("origin", "<f8", 3),
    ("scale", "<f8", 3),
    *((name, "<u8") for name in ("block_step", "block_at")),
]
_GLOBAL = np.dtype(_FIELDS)
# Later versions have added fields at the end of each record.
_VARIABLE = np.dtype([("name", "S256"), ("flags", "<u8"), ("size", "<u8"), ("element", "<u8")])
_RANK = np.dtype([("place", "<u8", 3), ("count", "<u8"), ("at", "<u8"), ("number", "<u8")])
_BLOCK = np.dtype([("filters", "S32"), ("at", "<u8"), ("size", "<u8")])


class Variable(NamedTuple):
    """One variable's name, its type, and the shape of one particle's values."""

    name: str
    dtype: DType
    row: tuple[int, ...]
    axis: int | None
    """For a coordinate."""

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * max(self.row, default=1)


class GenericFile(NamedTuple):
    """What the header of one GenericIO file says."""

    file: File
    grid: list[int]
    origin: list[float]
    scale: list[float]
    variables: list[Variable]
    ranks: Array
    """A row for each: its number, its three coordinates and its count of particles."""
    offsets: Array
    """By rank and variable."""


def checksum(data: Any, earlier: int = 0) -> int:
    """Return the CRC-64 of some bytes, continuing from the checksum of `earlier` ones."""
    return int(import_extra("fastcrc", "hacc", "GenericIO").crc64.xz(data, earlier))


def checksum_of(file: File, start: int, stop: int, earlier: int = 0) -> int:
    """Return the CRC-64 of a range of a file, continuing from the checksum of `earlier` bytes."""
    buffer = memoryview(bytearray(min(stop - start, _PIECE_BYTES)))
    for offset in range(start, stop, _PIECE_BYTES):
        piece = buffer[: stop - offset]
        file.folder.read_into(file.name, [(offset, piece)])
        earlier = checksum(piece, earlier)
    return earlier


def is_sound(file: File, end: int, so_far: int) -> bool:
    """Return whether the block that ends at `end`, with the checksum `so_far`, is undamaged."""
    return checksum_of(file, end, end + TRAILER_BYTES, so_far) == _EXPECTED_CRC


def scan(file: File) -> GenericFile:
    """Read and check a file's header. A damaged or compressed file raises JobError."""
    with file.open() as stream:
        start = stream.read(_GLOBAL.itemsize)
        if not start.startswith(MAGICS):
            raise JobError(f"{file.location} is no GenericIO file, unlike the others of its set")
        order: Any = "<" if start.startswith(MAGICS[0]) else ">"
        length = int(_first(start, order)["header_bytes"])
        if len(start) < _GLOBAL.itemsize or length + TRAILER_BYTES > file.size:
            raise JobError(f"{file.location} is truncated or damaged: it ends within its header")
        check_metadata_size(f"the header of {file.location}", length)
        if not is_sound(file, length, checksum_of(file, 0, length)):
            raise JobError(f"{file.location} is damaged: its header fails its checksum")
        stream.seek(0)
        content = stream.read(length)
    head = _first(content[: int(_first(start, order)["own_bytes"])], order)

    def table(name: str, count: int, record: DType, least: int) -> Array:
        step, at = int(head[f"{name}_step"]), int(head[f"{name}_at"])
        if step < least or at + max(count, 1) * step > length:
            raise JobError(f"{file.location} is damaged: a table is larger than its header")
        rows = np.zeros((count, record.itemsize), np.uint8)
        stored = np.frombuffer(content, np.uint8, count * step, at).reshape(count, step)
        rows[:, :step] = stored[:, : record.itemsize]
        return rows.view(record.newbyteorder(order))[:, 0]

    entries = table("var", int(head["var_count"]), _VARIABLE, _VARIABLE.itemsize - 8)
    variables = [_variable(file, entry, order) for entry in entries]
    ranks = table("rank", int(head["rank_count"]), _RANK, _RANK.itemsize - 8)
    blocks, count = None, len(ranks) * len(variables)
    check_metadata_size(f"the table of blocks in {file.location}", 8 * count)
    if head["block_step"]:
        blocks = table("block", count, _BLOCK, _BLOCK.itemsize).reshape(len(ranks), len(variables))
    offsets = _offsets(file, variables, ranks, blocks)
    numbers = ranks["number"] if head["rank_step"] >= _RANK.itemsize else np.arange(len(ranks))
    columns = (numbers, *ranks["place"].T, ranks["count"])
    summary = np.stack([column.astype(np.int64) for column in columns], axis=1)
    grid, origin, scale = (head[name].tolist() for name in ("grid", "origin", "scale"))
    return GenericFile(file, grid, origin, scale, variables, summary, offsets)


def _first(content: bytes, order: Any) -> Any:
    padded = content[: _GLOBAL.itemsize].ljust(_GLOBAL.itemsize, b"\0")
    return np.frombuffer(padded, _GLOBAL.newbyteorder(order))[0]


def _variable(file: File, entry: Any, order: str) -> Variable:
    name = as_text(bytes(entry["name"]).partition(b"\0")[0])
    flags, size = int(entry["flags"]), int(entry["size"])
    element = int(entry["element"]) or size
    kind = "f" if flags & _FLOAT else "i" if flags & _SIGNED else "u"
    if not 0 < element <= size <= file.size or size % element:
        raise JobError(f"{file.location} is damaged: its variable {name} takes {size:,} bytes")
    if element not in ((4, 8) if kind == "f" else (1, 2, 4, 8)):
        kind, element = "u", 1
    axis = next((axis for axis, flag in enumerate(_AXES) if flags & flag), None)
    row = (size // element,) if size > element else ()
    return Variable(name, np.dtype(f"{order}{kind}{element}"), row, axis)


def _offsets(file: File, variables: list[Variable], ranks: Array, blocks: Array | None) -> Array:
    if blocks is not None and (filters := blocks["filters"][blocks["filters"] != b""]).size:
        name = as_text(bytes(filters[0]).partition(b"\0")[0])
        raise JobError(
            f"{file.location} is compressed with {name}: unpack it with GenericIORewrite first"
        )
    total, row_bytes = sum(ranks["count"].tolist()), [v.row_bytes for v in variables]
    needed = total * max(sum(row_bytes), 1) + len(ranks) * len(variables) * TRAILER_BYTES
    if needed <= file.size:
        sizes = np.outer(ranks["count"].astype(np.int64), np.array(row_bytes, np.int64))
        sizes += TRAILER_BYTES
        stated = ranks["at"][:, None] if blocks is None else blocks["at"]
        offsets = np.minimum(stated, 2**62).astype(np.int64)
        if blocks is None:
            offsets = offsets + sizes.cumsum(axis=1) - sizes
        if (needed := int((offsets + sizes).max(initial=0))) <= file.size:
            return offsets
    raise JobError(
        f"{file.location} is truncated, or its count is too large: its {total:,} particles "
        f"need {needed:,} bytes, but it has {file.size:,}"
    )
