"""Joins a table's columns for an export, and restores values of varying length.

It undoes what `sources.core.columns` did when the store was made.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.format.elements import DType
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import Region, shape_of, whole
from gpuzarr.pipelines.planning.layout import plan_layout
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.sources.core.columns import TABLE, VALUES
from gpuzarr.sources.core.protocol import Scratch, SourceArray
from gpuzarr.storage.protocol import join


@dataclass(frozen=True)
class _Column:
    """One array of the store, read as the member of a table that `fields` names."""

    fields: tuple[str, ...]
    array: ArrayPlan
    block_reader: BlockReader
    encoding: str
    row: DType | None

    @property
    def dtype(self) -> DType:
        """The member's type, with h5py's note on it if its values vary in length."""
        if not self.array.dtype.hasobject:
            return self.array.dtype
        return np.dtype("O", metadata={"vlen": self.row or str})

    def read(self, region: Region) -> Array:
        values = self.block_reader.read(region + whole(self.array.layout.shape)[len(region) :])
        if not values.dtype.hasobject:
            return values
        restored = np.empty(values.size, object)
        for index, item in enumerate(values.flat):
            content = item.encode(self.encoding) if isinstance(item, str) else item
            restored[index] = np.frombuffer(content, self.row).copy() if self.row else content
        return restored.reshape(values.shape)


@dataclass(frozen=True)
class _TableReader:
    """Reads the rows of a table from the arrays that hold its columns."""

    columns: tuple[_Column, ...]
    dtype: DType

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        rows = np.zeros(shape_of(region), self.dtype)
        for column in self.columns:
            place = rows
            for name in column.fields:
                place = place[name]
            place[...] = column.read(region)
        return rows


def with_tables_joined(plan: Plan) -> Plan:
    """Return the plan with an array for each table, and with text and rows as the source had them.

    Such text is bytes. A table whose columns no longer fit together stays a group, with a warning.
    """
    details, groups = plan.source.details, dict(plan.source.groups)
    arrays = {array.path: array for array in plan.arrays}
    for path in sorted(path for path in groups if TABLE in details.get(path, {})):
        try:
            table, columns = _joined(plan, arrays, path, details[path][TABLE])
        except (KeyError, ValueError, TypeError, IndexError):
            plan.warnings.append(f"/{path} is written as a group, as its columns have changed")
            continue
        for column in columns:
            del arrays[column.array.path]
        groups = {p: attributes for p, attributes in groups.items() if not _is_in(p, path)}
        arrays[path] = table
    for path, array in arrays.items():
        if VALUES in details.get(path, {}) and array.dtype.hasobject:
            column = _column(plan, array, ())
            reader, dtype = _TableReader((column,), column.dtype), column.dtype
            source = replace(array.source, reader=reader, dtype=dtype, fill_value=None)
            arrays[path] = replace(array, source=source, dtype=dtype)
    source_now = replace(plan.source, groups=groups)
    return replace(plan, source=source_now, arrays=list(arrays.values()))


def _is_in(path: str, group: str) -> bool:
    return not group or f"{path}/".startswith(f"{group}/")


def _column(plan: Plan, array: ArrayPlan, fields: tuple[str, ...]) -> _Column:
    form = plan.source.details.get(array.path, {}).get(VALUES, {})
    block_reader = BlockReader.of(plan.source.label(array.path), array.source, array.layout.blocks)
    row = np.dtype(form["row"]) if "row" in form else None
    return _Column(fields, array, block_reader, form.get("encoding", "utf-8"), row)


def _joined(
    plan: Plan, arrays: Mapping[str, ArrayPlan], path: str, table: Mapping[str, Any]
) -> tuple[ArrayPlan, list[_Column]]:
    """Return a table as one array, and the columns that it is made of.

    Raises one of several errors if the record of the table does not fit the store.
    """
    columns: list[_Column] = []
    rank, shapes = table["rank"], set()

    def record(group: str, entries: Sequence[Any], fields: tuple[str, ...], outer: Shape) -> DType:
        parts = []
        for entry in entries:
            member, inner = join(group, entry["member"]), (*fields, entry["name"])
            further = (*outer, *entry["shape"])
            if "columns" in entry:
                dtype = record(member, entry["columns"], inner, further)
            else:
                columns.append(column := _column(plan, arrays[member], inner))
                dtype, shape = column.dtype, column.array.layout.shape
                shapes.add(shape[:rank] if shape[rank:] == further else None)
            parts.append((entry["name"], dtype, tuple(entry["shape"])))
        return np.dtype(parts)

    dtype, first = record(path, table["columns"], (), ()), columns[0].array
    [shape] = shapes
    if shape is None or sum(_is_in(inner, path) for inner in arrays) != len(columns):
        raise ValueError(path)
    attributes, names = plan.source.groups[path], first.source.dimension_names
    array = SourceArray(
        path,
        shape,
        dtype,
        _TableReader(tuple(columns), dtype),
        chunks=first.layout.chunks[:rank],
        attributes=attributes,
        dimension_names=names and names[:rank],
    )
    layout = plan_layout(array, None, None, sharded=False)
    return ArrayPlan(array, layout, dtype, None, None, None, attributes), columns
