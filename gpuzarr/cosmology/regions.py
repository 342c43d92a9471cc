"""`read_region`: reads the particles in a region of space, and only the chunks that hold them."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array, is_on_gpu
from gpuzarr.backends.choice import choose_backend
from gpuzarr.backends.protocol import Backend
from gpuzarr.errors import JobError, UsageError, os_errors
from gpuzarr.indexing.regular_grid import whole
from gpuzarr.messages import must_be
from gpuzarr.pipelines.particles import names
from gpuzarr.pipelines.particles.region_rows import candidate_spans, read_rows
from gpuzarr.pipelines.particles.space_region import SpaceRegion
from gpuzarr.pipelines.planning.rules import folded
from gpuzarr.sources.core.coded import CodedReader
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.opening import open_source
from gpuzarr.sources.snapshots import layout
from gpuzarr.sources.views.scaling import is_scaled
from gpuzarr.sources.zarr.arrays import ZarrInventory
from gpuzarr.storage.locations import StorageOptions


def read_region(
    store: Any,
    lower: Any,
    upper: Any,
    fields: Iterable[str] | str | None = None,
    device: str | None = None,
    *,
    storage_options: StorageOptions = None,
) -> dict[str, Any]:
    """Read the particles whose positions are at least `lower` and under `upper` on every axis.

    They are the very particles that a test of all decoded positions would select, in the store's
    order, but only the chunks that may hold them are read. In a periodic box the region may cross a
    face, as -5 to 5 or as 95 to 5 do in a box of 100. Positions come back as they are stored.

    Args:
        store: The path or URL of a snapshot's store, or its `zarr.Group`. It may also be an
            uncompressed snapshot.
        lower: The region's least x, y and z, in the positions' units, or one number for all three.
        upper: The region's greatest x, y and z, given in the same way.
        fields: Names or patterns, such as "Velocities" or "PartType1/*". By default, all fields.
        device: "cpu", the default, or "cuda", which decodes and selects on the current GPU.
        storage_options: Options for a store in a bucket, as for `compress_store`.

    Returns:
        Each field's values by its path, such as "PartType1/Velocities", as NumPy or CuPy arrays.

    Raises:
        CorruptStreamError: A chunk that is needed is damaged.
        JobError: An object that is needed is missing.
    """
    backend = choose_backend(folded(device), None)
    source = open_source(store, storage_options=storage_options)
    region = SpaceRegion.of(lower, upper, layout.box_of(source))
    found: dict[str, Array] = {}
    with os_errors(f"cannot read {source.name}"), backend.current():
        for positions, arrays in _chosen(source, fields):
            parts = {array.path: [_read(source, array, slice(0, 0), backend)] for array in arrays}
            for span in candidate_spans(source, positions, region):
                values = _read(source, positions, span, backend)
                picked = np.flatnonzero(region.contains(values))
                if not len(picked):
                    continue
                first, last = (int(picked[end].item()) for end in (0, -1))
                rows = slice(span.start + first, span.start + last + 1)
                for array in arrays:
                    own = (
                        values[first:]
                        if array is positions
                        else _read(source, array, rows, backend)
                    )
                    parts[array.path].append(own[picked - first])
            found |= {path: np.concatenate(own) for path, own in parts.items()}
    return found


def _chosen(source: Source, fields: Any) -> list[tuple[SourceArray, list[SourceArray]]]:
    """Return the positions of each type that has a field asked for, with those fields."""
    patterns = ["*"] if fields is None else [fields] if isinstance(fields, str) else fields
    patterns = list(patterns) if isinstance(patterns, Iterable) else []
    if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
        raise UsageError(must_be("fields", "one or more names or patterns", fields))
    types = [
        (positions, names.fields_of(source, group, rows))
        for group, rows in names.particle_rows(source).items()
        if (positions := names.positions_of(source, group))
    ]
    if not types and any(map(is_scaled, source.arrays)):
        raise UsageError(f"{source.name} is a portable store: name the one that it was made from")
    if not types:
        raise UsageError(
            f"{source.name} has no particles' positions: name a whole snapshot's store"
        )
    paths = [array.path for _, arrays in types for array in arrays]
    for pattern in patterns:
        if not any(_matches(path, pattern) for path in paths):
            raise UsageError(f"no field matches {pattern!r}: {source.name} has {', '.join(paths)}")
    chosen = (
        (positions, [a for a in arrays if any(_matches(a.path, p) for p in patterns)])
        for positions, arrays in types
    )
    return [(positions, arrays) for positions, arrays in chosen if arrays]


def _matches(path: str, pattern: str) -> bool:
    """Return whether a pattern names a field by its path, by its name, or by its type."""
    group, _, name = path.partition("/")
    return any(fnmatch.fnmatchcase(part, pattern.strip("/")) for part in (path, name, group))


def _read(source: Source, array: SourceArray, rows: slice, backend: Backend) -> Array:
    """Read some rows into the back end's memory. A GPU decodes them if they are streams."""
    region, dtype = (rows, *whole(array.shape[1:])), array.dtype
    if rows.start == rows.stop:
        values = np.empty((0, *array.shape[1:]), dtype)
    else:
        _check_stored(source, array, region)
        if isinstance(array.reader, CodedReader):
            values = array.reader.chunked.fetch(region).decode(backend)
        else:
            values = read_rows(source, array, rows)
    if not is_on_gpu(values) and not values.dtype.isnative:
        values = values.astype(dtype.newbyteorder("="))
    return backend.place(values)


def _check_stored(source: Source, array: SourceArray, region: tuple[slice, ...]) -> None:
    """Refuse rows whose object is lost, which would read as particles at the origin."""
    if isinstance(inventory := array.inventory, ZarrInventory):
        for number in inventory.pieces.overlapping(region):
            key = inventory.keys.key(number)
            if number in inventory.required and not inventory.folder.stat(key):
                raise JobError(f"{source.label(array.path)} has lost its object {key}")
