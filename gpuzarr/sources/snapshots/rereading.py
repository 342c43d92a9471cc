"""Has a snapshot read in the way that it was read for a store, so that the two can be compared."""

from __future__ import annotations

import contextlib

from gpuzarr.errors import UsageError
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.snapshots import layout
from gpuzarr.sources.snapshots.gadget.labels import LISTED, check_blocks


def read_as_for(source: Source, store: Source) -> None:
    """Give the source the blocks that were listed for the store, and note if that is old."""
    # Version 0.1.0 named no axes of a snapshot, and wrote no compressed HDF5.
    has_names = any(any(array.dimension_names or ()) for array in store.arrays)
    source.is_for_old_store = layout.HEADER in store.groups and not (has_names or store.hdf5_files)
    with contextlib.suppress(UsageError):  # users may edit a store's attributes
        listed = store.groups.get(layout.HEADER, {}).get(LISTED)
        source.blocks = source.blocks or check_blocks(listed)


def old_store_warnings(source: Source) -> list[str]:
    """Return a warning for each thing that version 0.1.0 misread, if it made the store."""
    notes = source.corrections if source.is_for_old_store else []
    return [f"gpuzarr 0.1.0 made the store, and {note}" for note in dict.fromkeys(notes)]
