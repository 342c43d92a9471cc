"""Applies a selection to joined sources: the user's own, or the one that a store was made with."""

from __future__ import annotations

import copy
import posixpath
from dataclasses import replace

from gpuzarr.errors import UsageError
from gpuzarr.messages import Remedy, Setting
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.joining.details import Span, note_join, recorded_parts
from gpuzarr.sources.joining.join import Joined
from gpuzarr.sources.joining.scanning import axis_of, lengths_along
from gpuzarr.sources.views.request import Selection
from gpuzarr.sources.views.selection import select, select_as_for
from gpuzarr.storage.details import SELECTIONS, selections_in


def selected(joined: Joined, selection: Selection, store: Source | None, *, is_new: bool) -> Joined:
    """Return the selected part of a join. An array that cannot be joined is an error only if kept.

    A store's slice of the joined dimension was of the steps that it was made from. So it applies
    only to that many, and never to a source that `is_new` to the store.
    """
    model = _without_slices_along(store, joined, is_new) if store else None

    def part(wanted: Selection) -> Source:
        source = select(joined.source, wanted)
        if model and is_new and wanted.slices:
            _check_same_slices(joined.source, source, model)
        return select_as_for(source, model) if model else source

    for own in part(replace(selection, slices={})).arrays if joined.faults else ():
        if own.path in joined.faults:
            raise joined.faults[own.path]
    source = part(selection)
    length = next(iter(lengths_along(source, joined.dimension)), 0)
    spans = joined.spans if length == joined.length else [Span(source.name, 0, length)]
    if store is None and length != joined.length:
        taken = range(joined.length)[selection.slices.get(joined.dimension, slice(0))]
        parts = _parts_within(recorded_parts(source, joined.dimension), taken)
        note_join(source.details, joined.dimension, parts)
    return Joined(source, joined.dimension, length, spans, {})


def _check_same_slices(whole: Source, part: Source, store: Source) -> None:
    """Refuse a part that has other indices of an axis than the store took of one as long.

    An axis that has coordinates is left to the comparison of those.
    """
    entries = selections_in(store.details)
    coordinates = {posixpath.basename(a.path) for a in part.arrays if len(a.shape) == 1}
    for own in selections_in(part.details)[len(selections_in(whole.details)) :]:
        for array in part.arrays:
            path, names = array.path, array.dimension_names or [None] * len(array.shape)
            recorded = [entry.get("slices", {}).get(path, ()) for entry in entries]
            for axis, (length, *taken) in enumerate(own["slices"].get(path, ())):
                ours = range(*taken)
                theirs = _indices_taken(length, [a[axis] for a in recorded if axis < len(a)])
                if len(theirs) > 1 and ours not in theirs and names[axis] not in coordinates:
                    raise UsageError(
                        f"{store.label(path)} holds the slice {_spelt(theirs[-1])} of the axis "
                        f"{names[axis] or axis}, so steps with the slice {_spelt(ours)} would not "
                        "line up with it",
                        Remedy(
                            "leave that axis out of {} to take the same part", Setting("slices")
                        ),
                    )


def _indices_taken(length: int, slices: list[list[int]]) -> list[range]:
    """Return all indices of an axis, and then those left after each recorded slice that cuts it."""
    stages = [range(length)]
    for before, *taken in slices:
        if before == len(stages[-1]) and len(range(*taken)) < before:
            stages.append(stages[-1][slice(*taken)])
    return stages


def _spelt(indices: range) -> str:
    return f"{indices.start}:{indices.stop}" + f":{indices.step}" * (indices.step > 1)


def _parts_within(parts: list[Span], taken: range) -> list[Span]:
    """Return the parts that a slice takes whole, at the positions that they have in it."""
    return [
        Span(name, taken.index(start), taken.index(stop - 1) + 1)
        for name, start, stop in parts
        if all(step in taken for step in range(start, stop))
    ]


def _without_slices_along(store: Source, joined: Joined, is_new: bool) -> Source:
    entries = copy.deepcopy(selections_in(store.details))
    for own in joined.source.arrays if entries else ():
        axis = axis_of(own, joined.dimension)
        for axes in (entry.get("slices", {}).get(own.path, ()) for entry in entries):
            if axis is not None and axis < len(axes) and (is_new or axes[axis][0] != joined.length):
                axes[axis] = [joined.length, 0, joined.length, 1]
    return Source(store.name, details={"": {SELECTIONS: entries}})
