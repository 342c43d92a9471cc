"""Gives a form in Zarr to tables that it has no type for, and to values of varying length.

A table with a column of text, vectors or records becomes a group with an array for each column.
Text becomes UTF-8, and a row of numbers becomes its bytes. The source's details say how, under
`TABLE` and `VALUES`, so that `decompress` can undo it.
"""

from __future__ import annotations

import math
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError
from gpuzarr.format.elements import DType, element_of, is_element
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import Region, RegularGrid
from gpuzarr.sources.core.protocol import Reader, Scratch, Source, SourceArray, fill_of
from gpuzarr.storage.details import DATA

TABLE = "table"
"""Of a group: its `rank`, and its `columns`, each with its `name`, the `member` that holds it, its
further `shape`, and perhaps `columns` of its own."""
VALUES = "values"
"""Of an array: the `encoding` of its text in the source, or the type of the numbers in a `row`."""
_SCANNED_VALUES = 1 << 16


def stored_dtype(dtype: DType) -> DType | None:
    """Return the type as Zarr stores it, little-endian and without padding. None if it cannot."""
    if is_element(dtype):
        return element_of(dtype).dtype
    if dtype.kind == "T":
        return np.dtypes.StringDType()
    if dtype.hasobject:
        return None if dtype.names else dtype
    if dtype.names:
        parts = [(name, stored_dtype(dtype[name])) for name in dtype.names]
        is_flat = all(part is not None and part.kind != "V" for _, part in parts)
        return np.dtype(parts) if is_flat else None
    is_too_wide = dtype.itemsize > {"f": 8, "c": 16}.get(dtype.kind, dtype.itemsize)
    is_foreign = dtype.kind == "V" and dtype.type is not np.void
    if is_too_wide or is_foreign or dtype.subdtype or dtype.itemsize == 0:
        return None
    return np.dtype(dtype.newbyteorder("<").str)


@dataclass(frozen=True)
class ColumnReader:
    """Reads one column of a table, or a whole array, and converts values of varying length."""

    table: Reader
    rank: int
    """Of the table. A column of vectors has further axes."""
    fields: tuple[str, ...]
    encoding: str | None = None
    row: DType | None = None

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        """Return the values of the region."""
        return self.taken_from(self.table.read(region[: self.rank]))[(..., *region[self.rank :])]

    def taken_from(self, values: Array) -> Array:
        """Return this column of some of the table's rows."""
        for name in self.fields:
            values = values[name]
        if not (self.encoding or self.row):
            return values if values.dtype.hasobject else values.copy()
        converted = np.empty(values.size, np.dtypes.StringDType() if self.encoding else object)
        converted[:] = list(map(self._converted, values.flat))
        return converted.reshape(values.shape)

    def _converted(self, item: Any) -> str | bytes:
        """Return one value as text or bytes. One that was never written becomes empty."""
        if self.encoding:
            return item.decode(self.encoding) if isinstance(item, bytes) else ""
        return item.astype(self.row).tobytes() if isinstance(item, np.ndarray) else b""


def restate_for_zarr(source: Source) -> None:
    """Replace each array of the source that needs it by its form in Zarr."""
    arrays, source.arrays = source.arrays, []
    for array in arrays:
        if array.dtype.names and stored_dtype(array.dtype) is None:
            source.groups[array.path] = array.attributes
            columns = list(_add_columns(source, array, array.path, ()))
            table = {"rank": len(array.shape), "columns": columns}
            source.details.setdefault(array.path, {})[TABLE] = table
        elif _varying(array.dtype) is not None:
            source.arrays.append(_column(source, array, array.path, ()))
        else:
            source.arrays.append(array)


def has_a_form(dtype: DType) -> bool:
    """Tell whether values of a type that is no record can be stored."""
    if dtype.kind != "O":
        return stored_dtype(dtype) is not None
    kind = _varying(dtype)
    is_row = isinstance(kind, np.dtype) and not kind.hasobject and kind.kind in "biufc"
    return stored_dtype(kind) is not None if is_row else kind is str or kind is bytes


def _varying(dtype: DType) -> Any:
    """Return the type that each value is a sequence of, as h5py notes it, or else None."""
    return dtype.metadata.get("vlen") if dtype.metadata else None


def _field(dtype: DType, fields: tuple[str, ...]) -> tuple[DType, Shape]:
    """The type of a column, and the axes that it adds to the table's."""
    empty = np.empty(0, dtype)
    for name in fields:
        empty = empty[name]
    return empty.dtype, empty.shape[1:]


def _add_columns(
    source: Source, array: SourceArray, group: str, fields: tuple[str, ...]
) -> Iterator[dict[str, Any]]:
    record, outer = _field(array.dtype, fields)
    for name in record.names or ():
        dtype, further = _field(array.dtype, inner := (*fields, name))
        if not (dtype.names or has_a_form(dtype)):
            what = f"the column {'/'.join(inner)} of /{array.path}"
            source.leave_out(what, "Zarr has no type for references or extended precision")
            continue
        path = source.path_for(group, name)
        column: dict[str, Any] = {
            "name": name,
            "member": posixpath.basename(path),
            "shape": further[len(outer) :],
        }
        if dtype.names:
            source.groups[path] = {}
            column["columns"] = list(_add_columns(source, array, path, inner))
        else:
            source.arrays.append(_column(source, array, path, inner))
        yield column


def _column(source: Source, array: SourceArray, path: str, fields: tuple[str, ...]) -> SourceArray:
    dtype, further = _field(array.dtype, fields)
    reader = ColumnReader(array.reader, len(array.shape), fields)
    if isinstance(kind := _varying(dtype), np.dtype):
        reader, dtype = replace(reader, row=stored_dtype(kind)), np.dtype(object)
        source.details.setdefault(path, {})[VALUES] = {"row": str(reader.row and reader.row.str)}
        source.details[path].setdefault(DATA, {})["types of the rows"] = kind.name
        source.warnings.append(
            f"/{path} has rows of varying length, so each is stored as the bytes of its "
            f"little-endian {kind.name} values"
        )
    elif kind is not None:
        reader, dtype = _text_reader(source, array, path, reader), np.dtypes.StringDType()
    elif dtype.metadata:
        dtype = np.dtype(dtype.str)
    fill = None
    fills = reader.taken_from(fill_of(array.fill_value, array.dtype)).reshape(-1)
    is_uniform = fills.size and (not further or len(set(map(repr, fills.tolist()))) == 1)
    if array.fill_value is not None and is_uniform:
        fill = fills[0]
    column = replace(array, reader=reader, dtype=dtype, fill_value=fill)
    if not fields:
        return column
    names = array.dimension_names
    return SourceArray(
        path,
        array.shape + further,
        dtype,
        reader,
        array.origin,
        chunks=array.chunks and array.chunks + further,
        splits_chunks=array.splits_chunks,
        inventory=None if further else array.inventory,
        fill_value=fill,
        fill_is_default=array.fill_is_default,
        dimension_names=names and names + (None,) * len(further),
        lossy_step=array.lossy_step,
        sentinel=array.sentinel,
    )


def _text_reader(source: Source, array: SourceArray, path: str, raw: ColumnReader) -> ColumnReader:
    """Return the reader of an array of text, after finding its encoding.

    Text that is not all UTF-8 is all read as Latin-1, which gives any bytes back.
    """
    reader = replace(raw, encoding="utf-8")
    try:
        reader.taken_from(fill_of(array.fill_value, array.dtype))
        for region in stored_regions(array):
            reader.taken_from(array.reader.read(region))
    except UnicodeDecodeError:
        source.details.setdefault(path, {})[VALUES] = {"encoding": "latin-1"}
        source.warnings.append(f"the text of /{path} is not UTF-8, so it is read as Latin-1")
        return replace(raw, encoding="latin-1")
    except (OSError, RuntimeError, KeyError, ValueError) as error:  # h5py has no class of its own
        raise JobError(f"cannot read {source.label(path)}: {error}") from error
    return reader


def stored_regions(array: SourceArray) -> Iterator[Region]:
    """Return regions of a modest size that cover all of an array that is stored."""
    if inventory := array.inventory:
        numbers = (n for part in inventory.parts() for n, _ in inventory.listing(part))
        return (inventory.pieces.region(number) for number in numbers if number is not None)
    piece = list(array.chunks or (1,) * len(array.shape))
    for axis in reversed(range(len(piece))):
        room = max(_SCANNED_VALUES // math.prod(piece), 1)
        piece[axis] *= max(min(room, -(-array.shape[axis] // piece[axis])), 1)
    return RegularGrid(array.shape, tuple(piece)).regions()


def column_paths(source: Source) -> Iterator[str]:
    """List the arrays of the source that are columns of a table."""
    tables = {path for path, entry in source.details.items() if TABLE in entry}
    for array in source.arrays if tables else ():
        parts = array.path.split("/")
        if any("/".join(parts[:n]) in tables for n in range(len(parts))):
            yield array.path
