"""Shows some of a source's arrays, and slices of them, as a source of its own.

The new source's details record what was taken, under `SELECTIONS`, and a store of it keeps them.
Each entry lists the paths that were `left_out`, and has the `slices` of each array by its path: for
every axis, its length before, and the start, stop and step. A selection of a selection adds one.
"""

from __future__ import annotations

import copy
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from gpuzarr.errors import JobError, UsageError
from gpuzarr.messages import Message, Remedy, Setting
from gpuzarr.sources.core.attributes import HDF5_DETAILS
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.hdf5.details import HDF5
from gpuzarr.sources.snapshots import counts, layout, tables
from gpuzarr.sources.snapshots.dimensions import with_named_axes
from gpuzarr.sources.snapshots.gadget.swift_cells import CELLS
from gpuzarr.sources.views.choosing import left_out_nodes, lineage
from gpuzarr.sources.views.request import Selection
from gpuzarr.sources.views.slicing import Ranges, sliced
from gpuzarr.storage.details import SELECTIONS, selections_in

Entry = dict[str, Any]

# The node in a note such as "the dataset /a/b: Zarr has no type like it", and in a warning.
_SUBJECT = re.compile(r"the (?:dataset /([^:]+)|link /([^:]+?)(?: to [^:]*)?|[^:]*? of /([^:]+)): ")
_FIRST_PATH = re.compile(r"(?:^|\s)/([^\s:,]+)")
_MOST_NAMES = 8


def select(source: Source, selection: Selection, *, with_coordinates: bool = True) -> Source:
    """Return the selected part of a source, or the source itself if that is all. No value is read.

    A variable brings its coordinates, unless `with_coordinates` is false.
    """
    if not selection:
        return source
    known = {*source.groups, *(array.path for array in source.arrays)}
    others = {path for note in source.not_held if (path := _subject(note))} - known
    left_out = left_out_nodes(source, selection, sorted(others), with_coordinates=with_coordinates)
    slices, notes, warnings = _slices(source, left_out, selection.slices)
    if any(layout.particle_type(path) is not None and _is_cut(*s[0]) for path, s in slices.items()):
        left_out |= {path for path in known if path.partition("/")[0] == CELLS}  # it counts rows
    if not (left_out or slices):
        return replace(source, warnings=[*source.warnings, *warnings])
    part = _applied(source, {"left_out": sorted(left_out), "slices": slices})
    part.not_carried += notes
    part.warnings += warnings
    return part


def select_as_for(source: Source, store: Source) -> Source:
    """Return the part of a source that a store was made of, so that the two can be compared."""
    own, entries = selections_in(source.details), selections_in(store.details)
    shapes = {array.path: array.shape for array in source.arrays}
    nbytes = sum(array.nbytes for array in source.arrays)
    try:
        for entry in entries[len(own) if entries[: len(own)] == own else 0 :]:
            source = _applied(source, entry)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise JobError(
            f"the record of the selection in {store.name} is damaged: {error!r}"
        ) from error
    cut = [f"/{array.path}" for array in source.arrays if array.shape != shapes[array.path]]
    if cut:
        source.not_carried.append(f"what lies outside the slices of {_listed(cut)}: not selected")
    if cut or len(source.arrays) < len(shapes):
        share = sum(array.nbytes for array in source.arrays) / max(nbytes, 1)
        source.cautions.append(
            f"the store holds a selection, {100 * share:.3g}% of the source's bytes, and only that "
            "was compared: the rest is in the source alone"
        )
    return source


def _listed(names: list[str]) -> str:
    others = f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
    return ", ".join(names[:_MOST_NAMES]) + others


def _subject(note: str) -> str | None:
    found = _SUBJECT.match(note)
    return found[found.lastindex or 0] if found else None


def _slices(
    source: Source, left_out: Collection[str], wanted: Mapping[str, slice]
) -> tuple[dict[str, list[list[int]]], list[str], list[str]]:
    """Return the slices as they are recorded, a note on each, and warnings."""
    arrays = [array for array in with_named_axes(source) if array.path not in left_out]
    axes = {array.path: list(_axes(array, wanted)) for array in arrays}
    notes, warnings = [], []
    for name, taken in wanted.items():
        lengths = _lengths_of(name, axes)
        longest = max(lengths)
        if not any(range(length)[taken] for length in lengths):
            raise UsageError(
                f"the slice {_spelt(taken)} of {name} is empty: it takes indices, and "
                f"those of {name} run from 0 to {longest - 1}"
            )
        if (taken.stop or 0) > longest or (taken.start or 0) < -longest:
            warnings.append(f"the slice {_spelt(taken)} reaches beyond {name}, which has {longest}")
        if len(indices := range(longest)[taken]) < longest:
            spelt = _spelt(slice(indices.start, indices.stop, taken.step))
            axis = f"axis {name}" if name.isdigit() else name
            notes.append(
                f"{longest - len(indices)} of the {longest} indices of {axis}, outside the slice "
                f"{spelt}: not selected"
            )
    slices = {}
    for path, named in axes.items():
        ranges = [range(length)[wanted.get(name, slice(None))] for name, length in named]
        if any(len(taken) < length for taken, (_, length) in zip(ranges, named, strict=True)):
            pairs = zip(named, ranges, strict=True)
            slices[path] = [[length, r.start, r.stop, r.step] for (_, length), r in pairs]
    return slices, notes, warnings


def _axes(array: SourceArray, wanted: Collection[str]) -> Iterator[tuple[str, int]]:
    """Yield the name and length of each axis. One with no name of its own goes by its number."""
    names = array.dimension_names or [None] * len(array.shape)
    for axis, (name, length) in enumerate(zip(names, array.shape, strict=True)):
        is_made_up = name == f"axis{axis}_{length}" and name not in wanted
        yield name if name and not is_made_up else str(axis), length


def _lengths_of(name: str, axes: Mapping[str, list[tuple[str, int]]]) -> set[int]:
    """Return the lengths of a dimension, which must have just one within each group."""
    found: dict[str, tuple[str, int]] = {}
    for path, named in axes.items():
        for length in (length for own, length in named if own == name):
            first, expected = found.setdefault(posixpath.dirname(path), (path, length))
            if length != expected:
                raise UsageError(
                    f"the axis {name} has the length {expected} in {first} but {length} in {path}, "
                    "so one slice would take different parts of them",
                    Remedy("choose between them with {}", Setting("only", ...)),
                )
    if not found:
        names = ", ".join(dict.fromkeys(own for named in axes.values() for own, _ in named))
        template = "{} names {}, which is no dimension of the selected arrays: they have {}"
        raise UsageError(Message(template, Setting("slices"), name, names or "none"))
    return {length for _, length in found.values()}


def _is_cut(length: int, *taken: int) -> bool:
    return len(range(*taken)) < length


def _spelt(taken: slice) -> str:
    parts = taken.start, taken.stop, *([taken.step] if (taken.step or 1) > 1 else [])
    return ":".join("" if part is None else str(part) for part in parts)


def _applied(source: Source, entry: Entry) -> Source:
    """Return the part of a source that an entry of the record describes."""
    left_out = set(entry["left_out"])

    def without_left_out(notes: list[str]) -> list[str]:
        return [note for note in notes if _subject(note) not in left_out]

    part = replace(
        source,
        arrays=[
            sliced(array, _ranges(array.shape, entry["slices"].get(array.path, ())))
            for array in source.arrays
            if array.path not in left_out
        ],
        groups={p: copy.deepcopy(a) for p, a in source.groups.items() if p not in left_out},
        details={p: copy.deepcopy(d) for p, d in source.details.items() if p not in left_out},
        not_carried=without_left_out(source.not_carried),
        not_held=without_left_out(source.not_held),
        warnings=[
            warning
            for warning in source.warnings
            if left_out.isdisjoint(_FIRST_PATH.findall(warning)[:1])
        ],
        cautions=list(source.cautions),
        selected_from=source.selected_from or source,
        unselected=[*source.unselected, *(a.path for a in source.arrays if a.path in left_out)],
    )
    part.details.setdefault("", {})[SELECTIONS] = [*selections_in(source.details), entry]
    if tops := [path for path in sorted(left_out) if posixpath.dirname(path) not in left_out]:
        part.not_carried.append(f"{_listed(tops)}: not selected")
    _drop_links(part, left_out)
    count_particles(part, source)
    return part


def _ranges(shape: tuple[int, ...], recorded: list[list[int]]) -> Ranges:
    """Return the indices to take. An axis that has been sliced already is taken whole."""
    ranges = list(map(range, shape))
    for axis, (before, *taken) in enumerate(recorded if len(recorded) == len(shape) else ()):
        if _is_cut(before, *taken) and shape[axis] != len(range(*taken)):
            ranges[axis] = ranges[axis][slice(*taken)]
    return tuple(ranges)


def _drop_links(source: Source, left_out: set[str]) -> None:
    """Remove HDF5's links to what is left out, which would dangle in an export."""

    def is_kept(group: str, target: Any) -> bool:
        path = posixpath.normpath(posixpath.join("/", group, str(target)))[1:]
        return left_out.isdisjoint(lineage(path))

    for group, details in source.details.items():
        if members := details.get(HDF5, {}).get("members"):
            members[:] = [m for m in members if is_kept(group, m.get("soft") or m.get("hard", "."))]
    for links in _snapshot_links(source):
        for link, target in list(links.items()):
            if not (is_kept(posixpath.dirname(link), target) and is_kept("", link)):
                del links[link]


def _snapshot_links(source: Source) -> Iterator[dict[str, Any]]:
    details = source.groups.get("", {}).get(HDF5_DETAILS)
    if isinstance(details, dict) and isinstance(details.get("links"), dict):  # users may edit it
        yield details["links"]


def count_particles(part: Source, whole: Source) -> None:
    """Have a snapshot's header count the particles that are selected."""
    rows = tables.rows_of(part.arrays)
    if counts.IN_FILE not in part.groups.get(layout.HEADER, {}) or rows == tables.rows_of(
        whole.arrays
    ):
        return
    held = {
        n: count for path, count in rows.items() if (n := layout.particle_type(path)) is not None
    }
    counts.restate_counts(replace(part, warnings=[]), held)  # none is missing by accident
    for number, count in held.items():
        for name in ("NumberOfParticles", counts.SWIFT_TOTAL):
            counts.restate(part.groups.get(layout.particle_group(number), {}), name, count)
