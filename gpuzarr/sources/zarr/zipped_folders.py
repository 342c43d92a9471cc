"""Shows a zipped store as version 0.1.0 did, which made a group of the folder at its top."""

from __future__ import annotations

from dataclasses import replace

from gpuzarr.sources.core.protocol import Source
from gpuzarr.storage.protocol import join


def with_folder_as_group(source: Source) -> Source:
    """Return the source with all its nodes in a group named as its `zipped_folder` is."""
    name = source.zipped_folder
    return replace(
        source,
        arrays=[replace(array, path=join(name, array.path)) for array in source.arrays],
        groups={"": {}} | {join(name, path): group for path, group in source.groups.items()},
        details={join(name, path): entry for path, entry in source.details.items()},
        zipped_folder="",
    )


def as_read_for(source: Source, store: Source) -> Source:
    """Return the source as it was read for a store, so that the two can be compared."""
    if not source.zipped_folder:
        return source
    nested = with_folder_as_group(source)
    stored = {array.path for array in store.arrays}
    return nested if stored and stored == {array.path for array in nested.arrays} else source
