"""Finds how much of each level a store of plotfiles has grids in, from the levels' `Boxes`."""

from __future__ import annotations

import contextlib
import math
import posixpath
from dataclasses import replace

from gpuzarr.errors import GPUZarrError
from gpuzarr.indexing.regular_grid import whole
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.snapshots import layout
from gpuzarr.sources.snapshots.amrex.grids import BOXES
from gpuzarr.storage.details import selections_in


def with_stored_grids(source: Source) -> list[SourceArray]:
    """Return the source's arrays, in which each level's variables have their `covered_share`.

    The boxes do not describe a slice, so a store that was sliced counts all its cells.
    """
    if any(entry["slices"] for entry in selections_in(source.details)):
        return source.arrays
    boxes = {posixpath.dirname(array.path): array for array in source.arrays if _is_boxes(array)}
    cells = {level: _cells_in(array) for level, array in boxes.items()}

    def counted(array: SourceArray) -> SourceArray:
        level = posixpath.dirname(array.path)
        if not cells.get(level) or array.dtype.kind != "f" or not array.nbytes:
            return array
        *steps, _, _, axes = boxes[level].shape
        is_variable = len(array.shape) == len(steps) + axes and not _is_coordinate(array)
        share = min(cells[level] / math.prod(array.shape), 1.0)
        return replace(array, covered_share=share) if is_variable else array

    return list(map(counted, source.arrays))


def _is_boxes(array: SourceArray) -> bool:
    """Joined plotfiles have an axis of steps before those of the grids, the ends and the axes."""
    is_named = layout.level_of(array.path) is not None and array.path.endswith(f"/{BOXES}")
    return is_named and array.dtype.kind == "i" and len(array.shape) >= 3 and array.shape[-2] == 2


def _is_coordinate(array: SourceArray) -> bool:
    return array.dimension_names == (posixpath.basename(array.path),)


def _cells_in(boxes: SourceArray) -> float:
    """Return how many cells the boxes enclose, or 0 if they are damaged, which `verify` reports."""
    with contextlib.suppress(GPUZarrError):
        ends = boxes.reader.read(whole(boxes.shape))
        return float((ends[..., 1, :] - ends[..., 0, :]).prod(axis=-1, dtype=float).sum())
    return 0.0
