"""Finds the boxes that enclose runs of particles, by which a region's readers skip the rest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.format.tiling import Shape
from gpuzarr.sources.core.protocol import SourceArray
from gpuzarr.sources.snapshots import layout
from gpuzarr.storage.boxes import BoundingBoxes

_MOST_BOXES = 1 << 16
# NumPy reduces long rows far faster than rows of three.
_FOLDED_ROWS = 256


def has_boxes(array: SourceArray, chunks: Shape) -> bool:
    """Return whether an array is a type's positions, in chunks of whole rows."""
    group, _, name = array.path.partition("/")
    is_named = layout.particle_type(group) is not None and name == layout.COORDINATES
    return is_named and array.dtype.kind == "f" and array.shape[1:] == chunks[1:] == (3,)


def corners_of(positions: Array) -> Array:
    """Return the least and the greatest position along each axis, or NaN if all are NaN."""
    values = to_host(positions)
    cut = len(values) - len(values) % _FOLDED_ROWS
    folded, corners = values[:cut].reshape(-1, 3 * _FOLDED_ROWS), []
    for end in (np.fmin, np.fmax):
        rest = np.concatenate([end.reduce(folded, initial=np.nan).reshape(-1, 3), values[cut:]])
        corners.append(end.reduce(rest))
    return np.array(corners, np.float64)


def enclosing(boxes: Sequence[Array]) -> Array:
    """Return the corners of the box that encloses all of these."""
    return corners_of(np.concatenate(boxes))


def chunk_corners(positions: Array, first_row: int, rows: int) -> Iterator[tuple[int, Array]]:
    """Yield the number and corners of each chunk of so many rows, among some whole chunks."""
    for start in range(0, len(positions), rows):
        yield (first_row + start) // rows, corners_of(positions[start : start + rows])


def gathered(
    array: SourceArray, rows: int, corners: dict[int, Array], fingerprints: tuple[int, ...]
) -> BoundingBoxes:
    """Return an array's boxes for its record, given the corners of its chunks of so many rows.

    A chunk that is not given may hold any position. Beyond a limit, neighbours share a box.
    """
    count = -(-array.shape[0] // rows)
    share = max(-(-count // _MOST_BOXES), 1)
    anywhere = np.array([[-np.inf] * 3, [np.inf] * 3])
    boxes = [
        enclosing([corners.get(n, anywhere) for n in range(first, min(first + share, count))])
        for first in range(0, count, share)
    ]
    # SWIFT's filters state their error, which readers allow for.
    was_rounded = bool(array.lossy_step) and not str(array.lossy_step).startswith("SWIFT")
    # A store's positions may have been written to since its cells were indexed.
    cells_fit = not (was_rounded or array.is_in_zarr)
    content = np.array(boxes, "<f8").tobytes()
    return BoundingBoxes(rows * share, array.shape[0], content, cells_fit, fingerprints)
