"""Finds the rows that may hold a region's particles, from an index, without reading positions.

It takes the first of these that can be trusted: the index of `--order cells`, SWIFT's own cells,
the bounding boxes in the positions' record, and else all rows. Each describes the positions before
they were coded, so it is widened by their bound. Objects that have been written since are searched
whatever the index says.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.pipelines.particles import cell_index, names
from gpuzarr.pipelines.particles.sorted_snapshot import column_of
from gpuzarr.pipelines.particles.space_region import SpaceRegion
from gpuzarr.sources.core.attributes import rounding_mark
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.snapshots.gadget.swift_cells import CELLS
from gpuzarr.sources.zarr.fingerprints import ABSENT, fingerprints_of
from gpuzarr.sources.zarr.metadata import StoredArray
from gpuzarr.storage.boxes import BoundingBoxes

_SWIFT_ARRAYS = ("OffsetsInFile", "Counts", "MinPositions", "MaxPositions")
# Covers the rounding of an index's own numbers, which SWIFT converts to other units.
_SLACK = 1e-6
_SPAN_BYTES = 16 << 20
_UNCHUNKED_ROWS = 1 << 12


def candidate_spans(source: Source, positions: SourceArray, region: SpaceRegion) -> list[slice]:
    """Return rising runs of rows, each small enough to hold, that have all of a region's particles.

    No two of them share a chunk of the positions, unless that is very large.
    """
    group, rows = positions.path.partition("/")[0], positions.shape[0]
    record = positions.record if isinstance(positions, StoredArray) else None
    boxes = record.boxes if record else None
    found = None
    cells_fit = boxes.cells_fit if boxes else not positions.is_in_zarr
    if cells_fit and not rounding_mark(positions.attributes):
        orders = names.orders_of(source, group)
        if orders[-1:] == [names.BY_CELL]:
            found = _from_cell_index(source, positions, region)
        elif not orders:
            found = _from_swift_cells(source, positions, region)
    if found is None and boxes:
        found = _from_boxes(boxes, positions, region)
    starts, stops = (np.array([0]), np.array([rows])) if found is None else found
    if boxes and isinstance(positions, StoredArray):
        firsts, ends = _rewritten(positions, boxes)
        starts, stops = np.append(starts, firsts), np.append(stops, ends)
    chunk = positions.chunks[0] if positions.chunks else _UNCHUNKED_ROWS
    most = _SPAN_BYTES // (3 * positions.dtype.itemsize)
    return list(_merged(starts, np.minimum(stops, rows), min(chunk, most), most))


def _rewritten(positions: StoredArray, boxes: BoundingBoxes) -> tuple[Array, Array]:
    """Return the rows of the objects that are not the ones that were indexed."""
    inventory = positions.inventory
    if inventory is None or positions.changes:
        return np.array([0]), np.array([positions.shape[0]])
    keys = map(inventory.keys.key, range(inventory.pieces.count))
    found = fingerprints_of(inventory.folder, keys, are_shards=bool(positions.shards))
    pairs = enumerate(itertools.zip_longest(found, boxes.fingerprints[: len(found)]))
    numbers = np.array([number for number, (now, then) in pairs if now not in (then, ABSENT)], int)
    rows = inventory.pieces.piece[0]
    return numbers * rows, (numbers + 1) * rows


def _from_cell_index(
    source: Source, positions: SourceArray, region: SpaceRegion
) -> tuple[Array, Array] | None:
    group = positions.path.partition("/")[0]
    wanted = (cell_index.OFFSETS, cell_index.COUNTS, cell_index.EDGES)
    if not (arrays := _read_all(source, [(names.CELL_INDEX, group, name) for name in wanted])):
        return None
    offsets, counts, edges = arrays
    side = edges.shape[-1] - 1 if edges.any() else 0  # all are 0 if their object is lost
    if not (offsets.shape == (side,) * 3 and _covers(offsets, counts, positions)):
        return None
    low, high = _widened(edges[:, :-1], edges[:, 1:], positions, 0.0)
    cells = np.ix_(*(region.meets(axis, low[axis], high[axis]) for axis in range(3)))
    return offsets[cells].ravel(), (offsets + counts)[cells].ravel()


def _from_swift_cells(
    source: Source, positions: SourceArray, region: SpaceRegion
) -> tuple[Array, Array] | None:
    """Return the starts and stops of the rows in SWIFT's cells that meet a region, or None.

    Particles drift out of their cells, so the cells serve only with their true extents.
    """
    group = positions.path.partition("/")[0]
    rounding = str(positions.attributes.get("Lossy compression filter", "None"))
    digits = re.fullmatch(r"DScale(\d)", rounding)
    if not digits and rounding not in ("None", "off", ""):
        return None
    if not (arrays := _read_all(source, [(CELLS, name, group) for name in _SWIFT_ARRAYS])):
        return None
    offsets, counts, low, high = arrays
    if not (low.shape == high.shape == (*offsets.shape, 3) and _covers(offsets, counts, positions)):
        return None
    is_met = _meeting(
        region, *_widened(low, high, positions, 10.0 ** -int(digits[1]) if digits else 0)
    )
    return offsets[is_met], (offsets + counts)[is_met]


def _from_boxes(
    boxes: BoundingBoxes, positions: SourceArray, region: SpaceRegion
) -> tuple[Array, Array]:
    """Return the starts and stops of the rows whose bounding boxes meet a region.

    Rows that were appended later have no box, and so may lie anywhere.
    """
    is_met = _meeting(region, *_widened(boxes.corners[:, 0], boxes.corners[:, 1], positions, 0.0))
    starts = np.flatnonzero(is_met) * boxes.rows
    return np.append(starts, boxes.count), np.append(starts + boxes.rows, positions.shape[0])


def _read_all(source: Source, paths: list[tuple[str, ...]]) -> list[Array]:
    """Read some small arrays whole. Returns none unless all of them are there."""
    arrays = [array for path in paths if (array := names.array_at(source, *path))]
    if len(arrays) < len(paths):
        return []
    return [read_rows(source, array, slice(0, array.shape[0])) for array in arrays]


def read_rows(source: Source, array: SourceArray, rows: slice) -> Array:
    """Read some whole rows on the host, and name the array in any error."""
    return column_of(source, array).rows(rows.start, rows.stop)


def _covers(offsets: Array, counts: Array, positions: SourceArray) -> bool:
    """Return whether an index has each row once, as that of a slice or a damaged one has not."""
    if offsets.shape != counts.shape:
        return False
    starts, stops = np.sort(offsets[counts > 0]), np.sort((offsets + counts)[counts > 0])
    return np.array_equal(np.append(0, stops), np.append(starts, positions.shape[0]))


def _widened(low: Array, high: Array, positions: SourceArray, error: float) -> tuple[Array, Array]:
    settings = positions.codec_settings
    size = np.nan_to_num(np.fmax(np.abs(low), np.abs(high)), posinf=1e300)
    margin = (
        error + settings.get("abs_error", 0) + (settings.get("pointwise_error", 0) + _SLACK) * size
    )
    return low - margin, high + margin


def _meeting(region: SpaceRegion, low: Array, high: Array) -> Array:
    return np.all([region.meets(axis, low[:, axis], high[:, axis]) for axis in range(3)], axis=0)


def _merged(starts: Array, stops: Array, chunk: int, most: int) -> Iterator[slice]:
    """Join runs that share a chunk or lie in neighbouring ones, and cut long ones at chunks."""
    runs: list[list[int]] = []
    for start, stop in sorted(zip(starts.tolist(), stops.tolist(), strict=True)):
        if start >= stop:
            continue
        if runs and start // chunk <= (runs[-1][1] - 1) // chunk + 1:
            runs[-1][1] = max(runs[-1][1], stop)
        else:
            runs.append([start, stop])
    length = most // chunk * chunk
    for start, stop in runs:
        for first in range(start - start % chunk, stop, length):
            yield slice(max(first, start), min(first + length, stop))
