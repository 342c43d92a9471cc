"""Names what a sorted store has beside its fields, and finds the fields of each type of particle.

docs/particle-order.md gives the layout.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.snapshots import layout, tables
from gpuzarr.sources.snapshots.gadget.swift_cells import CELLS
from gpuzarr.storage.protocol import join

BY_ID, BY_CELL = "ids", "cells"
ORDERS = (BY_ID, BY_CELL)
ORDER = "gpuzarr_order"
"""The attribute of a type's group that lists each order that it was given, the present one last."""
ORIGINAL_ROW = "OriginalRow"
"""The field with each particle's row before it was first sorted."""
EARLIER_ORDER = "gpuzarr_earlier_order"
"""The attribute of that field that gives `ORDER` as it was, if the rows were sorted even then."""
CELL_INDEX = "CellIndex"
# An array outside a type's group may have as few rows as this type by chance.
_FEW_ROWS = 16


def orders_of(source: Source, group: str) -> list[str]:
    """Return each order that a type of particle has been given, the present one last."""
    text = source.groups.get(group, {}).get(ORDER)
    return text.split(",") if isinstance(text, str) and text else []


def particle_rows(source: Source) -> dict[str, int]:
    """Return how many particles each type has, by the path of its group."""
    rows = tables.rows_of(source.arrays)
    return {group: n for group, n in rows.items() if layout.particle_type(group) is not None}


def fields_of(source: Source, group: str, rows: int) -> list[SourceArray]:
    """Return the arrays that have a row for each particle of a type."""
    return [a for a in source.arrays if is_below(a.path, group) and a.shape[:1] == (rows,)]


def array_at(source: Source, *path: str) -> SourceArray | None:
    """Return the array with that path, if there is one."""
    return next((array for array in source.arrays if array.path == join(*path)), None)


def positions_of(source: Source, group: str) -> SourceArray | None:
    """Return a type's positions, if it has three floats for each particle."""
    array = array_at(source, group, layout.COORDINATES)
    return array if array and array.shape[1:] == (3,) and array.dtype.kind == "f" else None


def loose_arrays(source: Source) -> list[SourceArray]:
    """Return the arrays that may follow the particles' order, but cannot be sorted with them.

    They have no row for each particle, or lie outside the types' groups and have as many rows as
    one type, or as all together.
    """
    rows = particle_rows(source)
    counts = {count for count in (*rows.values(), sum(rows.values())) if count > _FEW_ROWS}
    return [
        array
        for array in source.arrays
        if is_below(array.path, layout.BLOCKS)
        or (_lies_apart(array) and array.shape[0] in counts)
        or (
            (count := rows.get(array.path.partition("/")[0]))
            and array.shape[:1] not in ((), (0,), (count,))
            and array.nbytes >= count * array.dtype.itemsize
        )
    ]


def why_loose(array: SourceArray) -> str:
    """Return what sets one of the `loose_arrays` apart, as a clause without its subject."""
    if _lies_apart(array):
        return "has as many rows as there are particles, but lies in no type's group"
    return "has no row for each particle"


def _lies_apart(array: SourceArray) -> bool:
    """Return whether an array is a list that belongs to no table, grid or index of cells."""
    top = array.path.partition("/")[0]
    return (
        len(array.shape) in (1, 2)
        and top not in (layout.BLOCKS, CELLS, CELL_INDEX)
        and tables.table_of(array.path) is None
        and layout.level_of(array.path) is None
    )


def is_below(path: str, group: str) -> bool:
    """Return whether a path is a node's own, or lies in it."""
    return f"{path}/".startswith(f"{group}/")


def without(source: Source, is_dropped: Callable[[str], bool] = lambda _: False) -> Source:
    """Return a copy of a source, which may be changed, less the nodes at some paths."""
    return replace(
        source,
        arrays=[array for array in source.arrays if not is_dropped(array.path)],
        groups={path: dict(own) for path, own in source.groups.items() if not is_dropped(path)},
        details={path: own for path, own in source.details.items() if not is_dropped(path)},
        hdf5_files=[],
        warnings=list(source.warnings),
        not_carried=list(source.not_carried),
    )
