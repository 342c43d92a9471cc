"""Verifies the part of an array that was added after the pipeline wrote it, as by an append.

No record lists that part's objects, and Zarr stores none for values that are all fill. So an absent
one counts as lost only where something shows that it was there.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuzarr.errors import UnreadableSourceError, os_errors
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import overlap, whole
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.survey import survey_arrays
from gpuzarr.pipelines.verification.metadata import Change
from gpuzarr.sources.core.protocol import Source, fill_of
from gpuzarr.sources.zarr.arrays import ZarrInventory
from gpuzarr.sources.zarr.metadata import StoredArray
from gpuzarr.storage.protocol import join
from gpuzarr.storage.record import renumbered
from gpuzarr.text import counted

# An array may have been given room for far more objects than anyone will write.
_MOST_LOOKED_FOR = 1 << 16


class Growth(NamedTuple):
    """What was found in the added part of one array."""

    lost: list[str]
    """The keys of objects that were there."""
    changes: list[Change]


def examine_growth(
    runner: Runner, store: Source, arrays: Sequence[StoredArray]
) -> dict[str, Growth]:
    """Return the findings for each of the arrays that has grown, by its path."""
    grown = [(array, array.inventory) for array in arrays if array.has_grown and array.inventory]
    listed = [(array, inventory.pieces) for array, inventory in grown]
    surveys, found = survey_arrays(runner, store, listed, strict=False), {}
    for (array, inventory), survey in zip(grown, surveys, strict=True):
        with os_errors(f"cannot read {store.label(array.path)}"):
            found[array.path] = _examine(store, array, inventory, survey.occupied)
    return found


def _examine(
    store: Source, array: StoredArray, inventory: ZarrInventory, stored: RangeSet
) -> Growth:
    assert array.record
    grid, pieces = array.record.grid, inventory.pieces
    old = renumbered(RangeSet.span(0, int(np.prod(grid))), grid, pieces.counts)
    added = RangeSet.span(0, pieces.count) - old
    lost = RangeSet.of(_emptied(inventory, added - stored))
    absent, name = added - stored - lost, f"/{array.path}"

    is_confirmed = store.consolidated.get(array.path, {}).get("shape") == list(array.shape)
    changes = []
    if not (is_confirmed or added & stored or lost or _edge_has_values(store, array, stored)):
        text = (
            f"{name} has grown from {array.written_shape} to {array.shape}, but nothing is stored "
            "in the new part, which reads as fill: its shape is damaged, or that part is lost or "
            "yet to be written"
        )
        changes.append(Change(text, is_problem=True))
    elif absent:
        text = (
            f"the part of {name} that was added later lacks {counted(absent.count, 'object')}, "
            f"such as {inventory.keys.key(absent.edges[0])}: unless all values there are fill, "
            "they are lost"
        )
        changes.append(Change(text))
    return Growth([join(array.path, inventory.keys.key(number)) for number in lost], changes)


def _emptied(inventory: ZarrInventory, absent: RangeSet) -> Iterator[int]:
    """Yield the absent objects whose folder is there and empty.

    Zarr makes a folder only to put an object in it.
    """
    if root := inventory.folder.local_path():
        for number in itertools.islice(absent, _MOST_LOOKED_FOR):
            folder = (root / inventory.keys.key(number)).parent
            if folder.is_dir() and not any(folder.iterdir()):
                yield number


def _edge_has_values(store: Source, array: StoredArray, stored: RangeSet) -> bool:
    """Return whether the objects at the array's old edge hold any but fill values beyond it."""
    assert array.inventory
    pieces, every = array.inventory.pieces, whole(array.shape)
    block_reader = BlockReader.of(store.label(array.path), array, pieces)
    fill = fill_of(array.fill_value, array.dtype)
    for axis, (before, step) in enumerate(zip(array.written_shape, pieces.piece, strict=True)):
        stop = min(-(-before // step) * step, array.shape[axis])
        strip = (*every[:axis], slice(before, stop), *every[axis + 1 :])
        for number in filter(
            stored.__contains__, pieces.overlapping(strip) if stop > before else ()
        ):
            with contextlib.suppress(UnreadableSourceError):  # damage is reported with the rest
                values = block_reader.read(overlap(pieces.region(number), strip))
                if np.any((values != fill) & ((values == values) | (fill == fill))):
                    return True
    return False
