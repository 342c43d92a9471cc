"""Finds the types of particle that a sort by cell has put in another order than the store's."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from gpuzarr.pipelines.particles import names
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.snapshots import layout
from gpuzarr.storage.protocol import join

_CAUSE = (
    "the particles of /{} could not be matched, as sorting the source by cell gives another order "
    "than the store's, so the errors shown are between different particles. If the source is an "
    "export, its rounded positions are the cause: verify against the original snapshot"
)
_BY_ROWS = (
    ". To check an export, decompress the store to a plain Zarr store, which restores the order, "
    "and verify that against the export"
)


def unmatched_types(
    store: Source, groups: Iterable[str], differing: Collection[str]
) -> dict[str, str]:
    """Return the cause for each of the `differing` arrays whose particles were not matched.

    `groups` are the source's types that were sorted. If a type's positions agree, its particles
    were matched, and any other difference is a fault of its own.
    """
    causes: dict[str, str] = {}
    for group in groups:
        has_rows = bool(names.array_at(store, group, names.ORIGINAL_ROW))
        signs = layout.COORDINATES, names.ORIGINAL_ROW if has_rows else layout.IDS
        is_by_cell = names.orders_of(store, group)[-1:] == [names.BY_CELL]
        if is_by_cell and all(join(group, sign) in differing for sign in signs):
            tops = group, join(names.CELL_INDEX, group)
            paths = [path for path in differing if any(names.is_below(path, top) for top in tops)]
            causes |= dict.fromkeys(paths, _CAUSE.format(group) + _BY_ROWS * has_rows)
    return causes
