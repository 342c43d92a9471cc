"""Parses one file of Gadget's binary formats 1 and 2: its header, and where each block lies.

A file is a series of records, each between two copies of its length. In format 2, a record of
eight bytes before each gives it a label. In format 1, only the order tells what they are.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np

from gpuzarr.errors import JobError
from gpuzarr.sources.core.attributes import as_text
from gpuzarr.sources.snapshots.counts import IN_FILE
from gpuzarr.sources.snapshots.gadget.headers import RECORDS, parse_header
from gpuzarr.storage.locations import File

_INFO_LINE = np.dtype([("label", "S4"), ("type", "S8"), ("width", "<i4"), ("present", "<i4", 6)])
_INFO_TYPES = {"FLOAT": "f4", "DOUBLE": "f8", "LONG": "u4", "LLONG": "u8"}
REQUIRED = {"POS": (4, 8), "VEL": (4, 8, 2), "ID": (4, 8, 6), "MASS": (4, 8)}
"""The blocks that a snapshot has, and the sizes that a number may have in each."""

_MARKER, _LABEL = 4, 8
_WRAP = 1 << 32
_MOST_RECORDS = 1024
_ORDERS: tuple[Literal["little", "big"], ...] = ("little", "big")


class Block(NamedTuple):
    """Where the content of one record lies in its file."""

    offset: int
    nbytes: int


class Description(NamedTuple):
    """What the block INFO says of another block."""

    label: str
    dtype: str
    width: int
    types: set[int]


class GadgetFile(NamedTuple):
    """One file's header, and where its blocks lie."""

    file: File
    order: str
    """As NumPy spells it."""
    header: dict[str, Any]
    blocks: dict[str, Block]
    unlabelled: list[Block]
    """In format 1, the records after the IDs."""
    is_labelled: bool

    @property
    def types(self) -> range:
        """The types of particle that the header has room for."""
        return range(len(self.header[IN_FILE]))

    def count(self, types: Sequence[int] | None = None) -> int:
        """Return how many particles the file has of those types, or of all."""
        counts = enumerate(self.header[IN_FILE])
        return sum(count for number, count in counts if types is None or number in types)

    def owners(self, label: str) -> Sequence[int]:
        """Return the types in a required block. MASS lacks those whose mass is in the table."""
        return [n for n in self.types if label != "MASS" or self.header["MassTable"][n] == 0]

    def nbytes(self, label: str) -> int:
        """Return the size of a block, or 0 if the file has none of that label."""
        return self.blocks[label].nbytes if label in self.blocks else 0


def is_gadget(start: bytes) -> bool:
    """Return whether a file's first bytes are those of a header's record or of its label."""
    lengths = {int.from_bytes(start[:_MARKER], order) for order in _ORDERS if len(start) >= 8}
    return not lengths.isdisjoint(RECORDS) or (_LABEL in lengths and start[4:8] == b"HEAD")


def scan(file: File) -> GadgetFile:
    """Read a file's header, and check the markers of all its records."""
    with file.open() as stream:
        start = stream.read(8)
        if not is_gadget(start):
            fault = "is no Gadget file, unlike the others of its set" if start else "is empty"
            raise JobError(f"{file.location} {fault}")
        records = _Records(file, stream, start)
        is_labelled = start[4:] == b"HEAD"
        if is_labelled:
            records.label()
        found = GadgetFile(file, records.order, records.header(), {}, [], is_labelled)
        for label, block in (_labelled if is_labelled else _in_order)(records, found):
            names = (f"{label}_{n}" if n > 1 else label for n in itertools.count(1))
            found.blocks[next(name for name in names if name not in found.blocks)] = block
    return found


def descriptions(found: GadgetFile) -> Iterator[Description]:
    """Give what Gadget-3's block INFO says of the other blocks, if the file has one."""
    offset, nbytes = found.blocks.get("INFO", (0, 0))
    if not 0 < nbytes <= _MOST_RECORDS * _INFO_LINE.itemsize or nbytes % _INFO_LINE.itemsize:
        return
    lines: Any = np.empty(nbytes, np.uint8)
    found.file.folder.read_into(found.file.name, [(offset, lines.data)])
    order: Any = found.order
    for label, name, width, present in lines.view(_INFO_LINE.newbyteorder(order)).tolist():
        # A final N marks a vector.
        if (dtype := _INFO_TYPES.get(as_text(name).strip(" \0").removesuffix("N"))) and width > 0:
            types = {number for number, flag in enumerate(present) if flag}
            yield Description(as_text(label).strip(" \0"), dtype, width, types)


def _sizes(found: GadgetFile, label: str) -> list[int]:
    """Return the sizes that a block may have, in each precision."""
    if label in REQUIRED:
        values = [found.count(found.owners(label)) * (3 if label in ("POS", "VEL") else 1)]
    else:
        masses = found.count(found.owners("MASS"))
        values = [masses, found.count([0]), found.count(), 3 * found.count()]
    return [count * size for count in values for size in REQUIRED.get(label, (4, 8)) if count]


def _checked(records: _Records, found: GadgetFile, label: str) -> Block:
    sizes = _sizes(found, label)
    if label not in REQUIRED:
        return records.block(f"block {label}", sizes)
    count = found.count(found.owners(label))
    if records.next_length() not in [size % _WRAP for size in sizes or [0]]:
        beyond = ", which is more than the file holds" * (min(sizes, default=0) > records.left)
        raise JobError(
            f"{found.file.location} has a damaged header or record marker: block {label} is "
            f"marked as {records.next_length():,} bytes, but the header's count of {count:,} "
            f"particles needs {' or '.join(f'{size:,}' for size in sizes[:2] or [0])}{beyond}"
        )
    return records.block(f"block {label}", sizes, exact=True)


def _labelled(records: _Records, found: GadgetFile) -> Iterator[tuple[str, Block]]:
    while records.left:
        label = records.label()
        yield label, _checked(records, found, label)


def _in_order(records: _Records, found: GadgetFile) -> Iterator[tuple[str, Block]]:
    """Yield the three blocks that all codes write first, and note the others as unlabelled."""
    for label in ("POS", "VEL", "ID") if found.count() else ():
        if not records.left:
            raise JobError(f"{found.file.location} is truncated: it ends before block {label}")
        yield label, _checked(records, found, label)
    while records.left:
        block = records.block(f"the block at byte {records.offset:,}", _sizes(found, ""))
        if block.nbytes:
            found.unlabelled.append(block)


class _Records:
    """Steps through the records of a file, and checks the markers around each."""

    def __init__(self, file: File, stream: BinaryIO, start: bytes) -> None:
        self._name, self._stream, self._size = file.location, stream, file.size
        is_little = int.from_bytes(start[:_MARKER], "little") in (_LABEL, *RECORDS)
        self._order, self.order = (_ORDERS[0], "<") if is_little else (_ORDERS[1], ">")
        self.offset = self._count = 0

    @property
    def left(self) -> int:
        return self._size - self.offset

    def next_length(self) -> int:
        if self.left < 2 * _MARKER:
            raise JobError(f"{self._name} is truncated: it ends where a block should begin")
        return self._marker(self.offset)

    def block(self, what: str, sizes: Sequence[int] = (), *, exact: bool = False) -> Block:
        """Step over the next record, check its markers, and return where its content lies.

        A marker has 32 bits, so `sizes` say how long the record may be if that has wrapped.
        """
        self._count += 1
        if self._count > _MOST_RECORDS:
            raise JobError(f"{self._name} is damaged: it has over {_MOST_RECORDS} records")
        marker, room = self.next_length(), self.left - 2 * _MARKER
        lengths = sorted((n for n in sizes if n % _WRAP == marker), key=lambda n: n != room)
        if not (exact and lengths):
            lengths += [marker, *range(marker + _WRAP, room + 1, _WRAP)]
        start = self.offset + _MARKER
        for length in lengths:
            if length <= room and self._marker(start + length) == marker:
                self.offset = start + length + _MARKER
                return Block(start, length)
        if (least := min(lengths)) > room:
            raise JobError(
                f"{self._name} is truncated: {what} takes {least:,} bytes, but only {room:,} remain"
            )
        raise JobError(
            f"{self._name} is damaged: the record markers of {what} disagree, "
            f"{marker:,} before it and {self._marker(start + least):,} after"
        )

    def label(self) -> str:
        what = f"the label at byte {self.offset:,}"
        if self.next_length() != _LABEL:
            raise JobError(f"{self._name} is damaged: the record marker of {what} is not {_LABEL}")
        return as_text(self._read(self.block(what).offset, 4)).strip(" \0") or "Unnamed"

    def header(self) -> dict[str, Any]:
        block = self.block("the header")
        header = block.nbytes in RECORDS and parse_header(self._read(*block), self._order)
        if not header:
            raise JobError(
                f"{self._name} has a header of {block.nbytes} bytes, which is neither Gadget-2's "
                "nor that of a Gadget-4 snapshot: if Gadget-4 wrote it, have it write HDF5"
            )
        return header

    def _marker(self, offset: int) -> int:
        return int.from_bytes(self._read(offset, _MARKER), self._order)

    def _read(self, offset: int, count: int) -> bytes:
        self._stream.seek(offset)
        return self._stream.read(count)
