"""Puts a source in the order of its store for `verify`, and a store back in its source's order."""

from __future__ import annotations

import contextlib
import itertools

from gpuzarr.errors import JobError
from gpuzarr.messages import Message, Setting
from gpuzarr.pipelines.particles import names
from gpuzarr.pipelines.particles.group_order import group_order_evidence
from gpuzarr.pipelines.particles.sorted_snapshot import (
    BY_ORIGINAL_ROW,
    SortedSnapshot,
    Sorting,
    key_field,
)
from gpuzarr.pipelines.sorting.scratch import ScratchSpace
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.snapshots.gadget.swift_cells import CELLS
from gpuzarr.storage.protocol import Folder
from gpuzarr.storage.record import is_node

_STAYS_SORTED = Message(
    "the particles stay sorted: to restore their order, name the whole store and give {}",
    Setting("only", ...),
)


def sorted_as(origin: Source, store: Source, scratch: Folder | None) -> SortedSnapshot | None:
    """Return the source in the store's order, or None if it is in that order already.

    The source is sorted afresh, so a stored permutation or index is checked and not trusted.
    """
    sortings, cautions = {}, list[str]()
    for group in names.particle_rows(origin):
        ours, theirs = names.orders_of(origin, group), names.orders_of(store, group)
        has_rows = [bool(names.array_at(s, group, names.ORIGINAL_ROW)) for s in (origin, store)]
        if len(theirs) < len(ours) and has_rows == [True, False] and group in restorable(origin):
            sortings[group] = Sorting(BY_ORIGINAL_ROW)  # as `decompress` has done
            continue
        if not theirs or ours == theirs:
            continue
        if theirs[-1] not in names.ORDERS:
            raise JobError(f"{store.label(group)} is in the order {theirs[-1]!r}: upgrade gpuzarr")
        if (key := key_field(origin, group, theirs[-1])) is None:
            raise JobError(
                f"{store.label(group)} is sorted by {theirs[-1]}, which {origin.label(group)} "
                "lacks, so their particles cannot be matched"
            )
        if key.shape[0]:
            sortings[group] = Sorting(theirs[-1], has_rows == [False, True])
        if len(theirs) > len(ours) + 1:
            cautions.append(
                f"/{group} was sorted more than once, so particles with equal or rounded keys may "
                "not be matched: if values differ, verify against the store that it was made from"
            )
    if not sortings:
        return None
    job = next(iter(store.places), store.name)
    space = ScratchSpace.within(scratch, job) if scratch else ScratchSpace.temporary()
    snapshot = SortedSnapshot(origin, sortings, space)
    is_lost = any(g not in restorable(store) for g, s in sortings.items() if s.by in names.ORDERS)
    if is_lost and (cause := _need_for_order(origin)):
        template = "the store lacks the source's order of particles, but {}: to store it, give {}"
        cautions.append(Message(template, cause, Setting("keep_order", True)))
    snapshot.source.cautions = [*origin.cautions, *cautions]
    return snapshot


def _need_for_order(origin: Source) -> str | None:
    """Return a clause that says what points into a snapshot by row, if anything is known to."""
    if evidence := group_order_evidence(origin, reads_values=True):
        return f"a halo catalogue seems to point into it, as {evidence}"
    is_sorted = any(names.orders_of(origin, group) for group in origin.groups)
    return f"SWIFT's {CELLS} point into it" if CELLS in origin.groups and not is_sorted else None


def restorable(store: Source) -> list[str]:
    """Return the groups of the sorted types whose permutation is stored."""
    groups = (group for group in names.particle_rows(store) if names.orders_of(store, group))
    return [group for group in groups if key_field(store, group, BY_ORIGINAL_ROW)]


def restored(store: Source, space: ScratchSpace) -> SortedSnapshot | None:
    """Return a store in its source's order, or None if it keeps no permutation."""
    sortings = {group: Sorting(BY_ORIGINAL_ROW) for group in restorable(store)}
    return SortedSnapshot(store, sortings, space) if sortings else None


def without_stale_cells(source: Source) -> Source:
    """Return a snapshot less SWIFT's index of cells, if its particles are in another order."""
    if CELLS not in source.groups or not any(names.orders_of(source, g) for g in source.groups):
        return source
    source = names.without(source, lambda path: names.is_below(path, CELLS))
    source.not_carried.append(f"SWIFT's {CELLS}: they point into the order before the sort")
    return source


def part_warnings(part: Source) -> list[str]:
    """Warn if a group or an array, named alone, is of a store whose order could be restored."""
    only = next((array for array in part.arrays if not array.path), None)
    if only and only.sentinel and hasattr(folder := only.sentinel[0], "parents"):
        with contextlib.suppress(OSError):  # the folder above may be out of reach
            parents = itertools.islice(folder.parents(), 1)
            if any(is_node(parent.child(names.ORIGINAL_ROW)) for parent in parents):
                return [_STAYS_SORTED]
    return (
        [_STAYS_SORTED]
        if names.orders_of(part, "") and names.array_at(part, names.ORIGINAL_ROW)
        else []
    )
