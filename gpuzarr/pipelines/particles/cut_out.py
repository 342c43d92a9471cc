"""Shows the particles in a region of space as a snapshot of their own."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import UsageError
from gpuzarr.indexing.regular_grid import Region, RegularGrid
from gpuzarr.messages import Message, Setting, must_be
from gpuzarr.pipelines.particles import names
from gpuzarr.pipelines.particles.region_rows import candidate_spans
from gpuzarr.pipelines.particles.sorted_snapshot import column_of, rearranged
from gpuzarr.pipelines.particles.space_region import SpaceRegion
from gpuzarr.pipelines.runtime.calls import Task
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.survey import survey_arrays
from gpuzarr.pipelines.sorting.columns import Column
from gpuzarr.sources.core.concat import parts_with
from gpuzarr.sources.core.protocol import Origin, Scratch, Source, SourceArray, carve
from gpuzarr.sources.snapshots import layout
from gpuzarr.sources.snapshots.gadget.swift_cells import CELLS
from gpuzarr.sources.views.selection import count_particles

CUT_OUT = "gpuzarr_box"
"""The attribute of a cut-out's header that gives its region, as `--box` does."""

Corners = tuple[tuple[float, ...], tuple[float, ...]]


def check_box(box: Any) -> Corners | None:
    """Return the lower and upper corner of a `box`, which has a pair of ends for each axis."""
    if box is None:
        return None
    try:
        ends = np.array(box, np.float64)
    except (TypeError, ValueError):
        ends = np.empty(0)
    if ends.shape != (3, 2) or np.isnan(ends).any():
        raise UsageError(must_be("box", "a pair (low, high) for each of x, y and z", box))
    return tuple(ends[:, 0].tolist()), tuple(ends[:, 1].tolist())


def cut_out(source: Source, corners: Corners, runner: Runner) -> Source:
    """Return a snapshot of the particles in a region, which are counted now and read later.

    They keep their order and their positions, so a region across a face of the box is in pieces.
    """
    rows = names.particle_rows(source)
    placed = {g: found for g in rows if (found := names.positions_of(source, g))}
    if not placed:
        raise UsageError(
            Message(
                "{} is for a whole snapshot, and {} has no particles' positions",
                Setting("box"),
                source.name,
            )
        )
    region = SpaceRegion.of(*corners, layout.box_of(source))
    reasons = {
        group: "it has no positions" for group in rows if group not in placed and rows[group]
    }
    reasons |= {array.path: f"it {names.why_loose(array)}" for array in names.loose_arrays(source)}
    indices = [path for path in (CELLS, names.CELL_INDEX) if path in source.groups]
    reasons |= dict.fromkeys(indices, "it counts the rows of the whole snapshot")
    part = names.without(source, lambda path: any(names.is_below(path, top) for top in reasons))
    part.not_carried += [
        f"{path}: {why}" for path, why in reasons.items() if path != names.CELL_INDEX
    ]
    grids = [
        (array, RegularGrid(array.shape, array.shape)) for array in part.arrays if all(array.shape)
    ]
    survey_arrays(runner, source, grids, strict=True)  # a lost object would read as zeros

    arrays = {array.path: array for array in part.arrays}
    for group, positions in placed.items():
        picker = _Picker(column_of(source, positions), region)
        spans, starts = _count(
            picker, positions, candidate_spans(source, positions, region), runner
        )
        for array in names.fields_of(source, group, rows[group]):
            reader = _CutReader(column_of(source, array), picker, spans, starts)
            arrays[array.path] = rearranged(
                replace(array, shape=(starts[-1], *array.shape[1:]), reader=reader)
            )
    part.arrays[:] = arrays.values()
    spelt = ",".join(f"{low!r}:{high!r}" for low, high in zip(*corners, strict=True))
    if not any(names.particle_rows(part).values()):
        box = layout.box_of(source)
        hint = f": its box runs from {box.origin} to {box.ends}" if box else ""
        raise UsageError(f"no particle of {source.name} lies in {spelt}{hint}")
    part.groups.setdefault(layout.HEADER, {})[CUT_OUT] = spelt
    count_particles(part, source)
    return part


@dataclass(frozen=True)
class _Picker:
    """Tells which of some rows have their particles in the region."""

    positions: Column
    region: SpaceRegion

    def picked(self, span: slice) -> Array:
        """Return the places within a span of the rows that are in the region."""
        return np.flatnonzero(self.region.contains(self.positions.rows(span.start, span.stop)))

    def narrowed(self, span: slice) -> tuple[int, int, int]:
        """Return the first of those rows, the end of the last, and how many there are."""
        rows = self.picked(span) + span.start
        return (int(rows[0]), int(rows[-1]) + 1, len(rows)) if len(rows) else (0, 0, 0)


def _count(
    picker: _Picker, positions: SourceArray, spans: Sequence[slice], runner: Runner
) -> tuple[tuple[slice, ...], tuple[int, ...]]:
    """Return the spans with particles in the region, and each one's first row in the cut-out."""
    is_local = positions.origin is not Origin.STAMPED
    tasks = (Task(None, picker.narrowed, (span,), 1, is_local=is_local) for span in spans)
    found = sorted(r for _, r in runner.run("Searching", tasks, len(spans), minor=True) if r[2])
    starts = (0, *itertools.accumulate(count for _, _, count in found))
    return tuple(slice(start, stop) for start, stop, _ in found), starts


@dataclass(frozen=True)
class _CutReader:
    """Reads a field of the cut-out. It decodes the positions again, so it holds no list of rows."""

    column: Column
    picker: _Picker
    spans: tuple[slice, ...]
    starts: tuple[int, ...]

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        rows, column = region[0], self.column
        values = carve(scratch, (rows.stop - rows.start, *column.row_shape), column.dtype)
        for part, own, place in parts_with(self.starts, rows):
            span = self.spans[part]
            values[place] = column.rows(span.start, span.stop)[self.picker.picked(span)[own]]
        return values[(slice(None), *region[1:])]
