"""Names the axes of a snapshot's arrays, which no snapshot format does and xarray needs."""

from __future__ import annotations

from dataclasses import replace

from gpuzarr.sources.core.attributes import with_encoded_fill
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.snapshots import counts, layout, tables

_VECTOR = "component"


def with_named_axes(source: Source) -> list[SourceArray]:
    """Return the source's arrays, with named axes if it is a snapshot or a catalogue."""
    names = added_names(source)
    return [
        replace(
            array,
            dimension_names=names[array.path],
            has_added_names=True,
            attributes=with_encoded_fill(array.attributes, array.dtype),
        )
        if array.path in names and not any(array.dimension_names or ())
        else array
        for array in source.arrays
    ]


def added_names(source: Source) -> dict[str, tuple[str, ...]]:
    """Return the names that gpuzarr would give to each array's axes, by path.

    Within a group, a name stands for one length.
    """
    header = source.groups.get(layout.HEADER, {})
    is_grids = all(name in source.groups for name in layout.NYX_GROUPS)
    has_particles = header and (counts.IN_FILE in header or layout.has_particles(source))
    if not (is_grids or has_particles or tables.is_catalogue(header, source.groups)):
        return {}
    rows = tables.rows_of(source.arrays)
    return {array.path: _names(array, rows) for array in source.arrays}


def _names(array: SourceArray, rows: dict[str, int]) -> tuple[str, ...]:
    names = [f"axis{axis}_{length}" for axis, length in enumerate(array.shape)]
    table = tables.table_of(array.path)
    if table is not None and array.shape[:1] == (rows.get(table),):
        names[0] = tables.row_name(table)
        if array.shape[1:2] == (3,):
            names[1] = _VECTOR
    return tuple(names)
