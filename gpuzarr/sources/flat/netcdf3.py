"""Reads classic NetCDF files: CDF-1, CDF-2 and CDF-5.

The header is parsed here because the C library reads a truncated file as zeros, cannot read S3,
and serves one thread. The values are plain big-endian arrays.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gpuzarr.errors import JobError
from gpuzarr.format.elements import DType
from gpuzarr.sources.core.attributes import (
    FILL,
    as_text,
    json_attributes,
    rounding_mark,
    with_encoded_fill,
)
from gpuzarr.sources.core.capacity import check_rank
from gpuzarr.sources.core.fills import declared_fill, unusable_fill_warning
from gpuzarr.sources.core.netcdf_details import CHAR, describe_attribute, set_details
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.core.strided import StridedReader, c_strides
from gpuzarr.storage.locations import File
from gpuzarr.storage.metadata import check_metadata_size

MAGICS = (b"CDF\x01", b"CDF\x02", b"CDF\x05")

_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12
_TYPES = ("i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8")
DEFAULT_FLOAT_FILL = 15 * 2.0**119


class _Variable(NamedTuple):
    """One variable, as the header describes it."""

    name: str
    dimensions: list[tuple[str, int]]
    """Name and length. A length of 0 marks the record dimension."""
    attributes: dict[str, Any]
    dtype: DType
    offset: int

    @property
    def has_records(self) -> bool:
        return bool(self.dimensions) and self.dimensions[0][1] == 0

    @property
    def slab_bytes(self) -> int:
        """The size of one record, or of the whole variable if it has no records."""
        lengths = [length for _, length in self.dimensions[self.has_records :]]
        return math.prod(lengths) * self.dtype.itemsize


class _Header:
    """Parses a file's header, and checks each count against the file's size before it allocates."""

    def __init__(self, label: str, stream: BinaryIO, size: int) -> None:
        self._label, self._stream, self._size = label, stream, size
        version = self._bytes(4)[3]
        self._count_bytes, self._offset_bytes = 8 if version == 5 else 4, 4 if version == 1 else 8
        records = self._count()
        self.records = None if records == 256**self._count_bytes - 1 else records
        self.dimensions = [(self._name(), self._count()) for _ in self._list(_DIMENSIONS)]
        self.attributes = self._attributes()
        self.variables = [self._variable() for _ in self._list(_VARIABLES)]

    def _require_room(self, count: int, otherwise: str) -> None:
        end = self._stream.tell() + count
        if end > self._size:
            raise ValueError(otherwise)
        check_metadata_size(f"the header of {self._label}", end)

    def _bytes(self, count: int) -> bytes:
        padded = count + -count % 4
        self._require_room(padded, "it ends inside its header")
        return self._stream.read(padded)[:count]

    def _number(self, width: int = 4) -> int:
        return int.from_bytes(self._bytes(width))

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _name(self) -> str:
        return as_text(self._bytes(self._count()))

    def _list(self, tag: int) -> Iterator[int]:
        found, count = self._number(), self._count()
        if count and found != tag:
            raise ValueError("a list in its header has a wrong tag")
        self._require_room(8 * count, "a list in its header has a wrong length")
        return iter(range(count))

    def _type(self) -> DType:
        code = self._number()
        if not 1 <= code <= len(_TYPES):
            raise ValueError(f"it names the unknown type {code}")
        return np.dtype(_TYPES[code - 1])

    def _attributes(self) -> dict[str, Any]:
        attributes: dict[str, Any] = {}
        for _ in self._list(_ATTRIBUTES):
            name, dtype = self._name(), self._type()
            content = self._bytes(self._count() * dtype.itemsize)
            attributes[name] = content if dtype.kind == "S" else np.frombuffer(content, dtype)
        return attributes

    def _variable(self) -> _Variable:
        name, rank = self._name(), self._count()
        check_rank(f"{name} in {self._label}", rank)
        numbers = [self._count() for _ in range(rank)]
        if max(numbers, default=-1) >= len(self.dimensions):
            raise ValueError(f"the variable {name} has dimensions that the file lacks")
        dimensions = [self.dimensions[number] for number in numbers]
        if any(length == 0 for _, length in dimensions[1:]):
            raise ValueError(f"the variable {name} has the record dimension out of place")
        attributes, dtype = self._attributes(), self._type()
        self._count()  # its size, which overflows for a large one
        return _Variable(name, dimensions, attributes, dtype, self._number(self._offset_bytes))


def add_netcdf3(source: Source, file: File) -> None:
    """Add a classic NetCDF file's variables and attributes. A truncated file raises JobError."""
    size = file.size
    with file.open() as stream:
        try:
            header = _Header(source.name, stream, size)
        except ValueError as error:
            raise JobError(
                f"{source.name} is a truncated or damaged NetCDF file: {error}"
            ) from None

    recorded = [variable for variable in header.variables if variable.has_records]
    slabs = [variable.slab_bytes for variable in recorded]
    record_bytes = slabs[0] if len(slabs) == 1 else sum(n + -n % 4 for n in slabs)
    records = header.records
    if records is None:  # it was written as a stream, and its length tells
        records = max(size - recorded[0].offset, 0) // record_bytes if recorded else 0

    source.groups[""] = _as_json(header.attributes, source, "")
    dimensions = [[name, length or records, not length] for name, length in header.dimensions]
    set_details(
        source,
        "",
        attributes=_described(header.attributes),
        dimensions=dimensions,
        members=[variable.name for variable in header.variables],
        classic=True,
    )
    for variable in header.variables:
        slab_count = records if variable.has_records else 1
        end = variable.offset + (slab_count - 1) * record_bytes + variable.slab_bytes
        if slab_count and end > size:
            raise JobError(
                f"{source.name} is truncated: the variable {variable.name} ends at byte {end}, "
                f"but the file has {size}"
            )
        source.arrays.append(_array(source, file, variable, records, record_bytes))
    # A lone variable's records are not padded to 4 bytes, but the NetCDF library pads the last.
    unpadded = size - -record_bytes % 4
    if record_bytes and (further := (unpadded - recorded[0].offset) // record_bytes - records) > 0:
        # A writer that dies leaves the count as it was at its last sync.
        source.leave_out(
            f"the bytes of {further} more records",
            f"the header counts only {records}, as when a writer did not close the file",
        )
    used = {name for variable in header.variables for name, _ in variable.dimensions}
    source.not_carried += [
        f"the dimension {name}: no variable has it"
        for name, _ in header.dimensions
        if name not in used
    ]


def _as_json(attributes: dict[str, Any], source: Source, path: str) -> dict[str, Any]:
    """Return attributes as NetCDF's readers do: text without NULs, a list of one as its value."""

    def plain(value: Any) -> Any:
        if isinstance(value, bytes):
            return value.replace(b"\0", b"")
        return value[0] if value.size == 1 else value

    return json_attributes({name: plain(v) for name, v in attributes.items()}, source, path)


def _described(attributes: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        describe_attribute(name, CHAR, [value])
        if isinstance(value, bytes)
        else describe_attribute(name, value.dtype.str[1:], value)
        for name, value in attributes.items()
    ]


def _array(
    source: Source, file: File, variable: _Variable, records: int, record_bytes: int
) -> SourceArray:
    path, dtype = source.path_for("", variable.name), variable.dtype
    shape = tuple(length or records for _, length in variable.dimensions)
    strides = c_strides(shape, dtype.itemsize)
    if variable.has_records:
        strides = (record_bytes, *strides[1:])
    attributes = _as_json(variable.attributes, source, path)
    if dtype.kind != "S" and isinstance(text := attributes.get(FILL), str):
        del attributes[FILL]
        source.warnings.append(unusable_fill_warning(path, text, dtype))
    set_details(
        source,
        path,
        attributes=_described(variable.attributes),
        axes=[[name, length or records, not length, 0] for name, length in variable.dimensions],
        type=CHAR if dtype.kind == "S" else dtype.str[1:],
    )
    fill = declared_fill(attributes, dtype)
    return SourceArray(
        path,
        shape,
        dtype,
        StridedReader(file, variable.offset, dtype, strides),
        fill_value=DEFAULT_FLOAT_FILL if fill is None and dtype.kind == "f" else fill,
        fill_is_default=fill is None,
        attributes=with_encoded_fill(attributes, dtype),
        dimension_names=tuple(name for name, _ in variable.dimensions),
        lossy_step=rounding_mark(attributes),
    )
