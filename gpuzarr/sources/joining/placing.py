"""Finds the steps of joined sources in a store that may hold more, or not all of them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError
from gpuzarr.indexing.regular_grid import whole
from gpuzarr.sources.core.protocol import Source, SourceArray, fill_of
from gpuzarr.sources.joining import details
from gpuzarr.sources.joining.details import Span
from gpuzarr.sources.joining.encodings import Encoding, encoding_of
from gpuzarr.sources.joining.join import Joined
from gpuzarr.sources.joining.ordering import keys_of
from gpuzarr.sources.joining.scanning import Member, axis_of, coordinate_of, lengths_along
from gpuzarr.sources.joining.segments import Piece, SegmentReader, along, segments_of
from gpuzarr.text import counted


def coordinate_steps(source: Source, dimension: str) -> Member | None:
    """Read a source's coordinate along the dimension. Returns None if it has none."""
    coordinate = coordinate_of(source, dimension)
    if coordinate is None or not coordinate.shape:
        return None
    encoding = encoding_of(source, coordinate)
    steps = Piece(source.name, coordinate.reader, encoding).read(whole(coordinate.shape), encoding)
    return Member(source.name, len(steps), 0, steps, encoding)


def positions_by_coordinate(stored: Array, given: Array) -> Array:
    """Return the position in a store of each of the given steps, or -1 where it lacks one.

    No two get the same position: the second of two equal steps needs a second in the store.
    """
    order, own = (np.argsort(steps, kind="stable") for steps in (stored, given))
    first, end = (np.searchsorted(stored[order], given[own], side) for side in ("left", "right"))
    found = first + np.arange(len(given)) - np.searchsorted(given[own], given[own])
    positions = np.full(len(given), -1)
    positions[own[found < end]] = order[found[found < end]]
    return positions


def parts_of(store: Source, dimension: str) -> list[Span]:
    """Return the parts of a store that has no coordinate. One of an unknown source has no name."""
    length = next(iter(lengths_along(store, dimension)), 0)
    # A store that is shorter than its record has been cut since, and no one knows where.
    parts = details.recorded_parts(store, dimension)
    return parts if parts and all(part.stop <= length for part in parts) else [Span("", 0, length)]


def positions_by_name(store: Source, joined: Joined) -> Array:
    """Return where in a store each source may lie, going by its name, or -1 for a new one.

    That is the last part of its length that came from its path, or else from a file of its name.
    """
    positions, parts = np.full(joined.length, -1), {}
    for part in parts_of(store, joined.dimension):
        for key in (part.name, part.name.partition("/")[0]):
            parts[key, part.stop - part.start] = part
    taken: set[Span] = set()
    for level in range(3):
        for name, start, stop in joined.spans:
            digest = details.name_digest(name)
            found = parts.get(((digest, digest.partition("/")[0], "")[level], stop - start))
            is_file = not name.startswith("<")
            if found and is_file and found not in taken and positions[start] < 0:
                positions[start:stop] = np.arange(found.start, found.stop)
                taken.add(found)
    return positions


def placed(own: SourceArray, name: str, axis: int, positions: Array, length: int) -> SourceArray:
    """Return an array of that length, with the steps of `own` at their positions."""
    encoding, segments = Encoding(own.dtype), segments_of(positions, 0)
    piece = Piece(name, own.reader, encoding, sentinel=own.sentinel)
    table, shape = (
        SegmentReader.table(segments),
        (*own.shape[:axis], length, *own.shape[axis + 1 :]),
    )
    return replace(
        own,
        shape=shape,
        reader=SegmentReader(axis, [piece], table, encoding, fill_of(own.fill_value, own.dtype)),
        inventory=None,
        given=tuple(along(whole(shape), axis, start, stop) for start, stop, *_ in segments),
    )


def aligned_with(store: Source, joined: Joined) -> Source:
    """Return the joined source with its steps where the store has them, so as to compare the two.

    Its cautions name steps that only the store has. Those that the store lacks are left out.
    """
    source, dimension = joined.source, joined.dimension
    if len(lengths := lengths_along(store, dimension)) != 1:
        return source
    [length] = lengths
    try:
        ours, theirs = (coordinate_steps(s, dimension) for s in (source, store))
        keys = keys_of([theirs, ours], dimension) if ours and theirs else None
    except JobError:  # the comparison names what is damaged
        return source
    positions = positions_by_coordinate(*keys) if keys else positions_by_name(store, joined)
    lacking = int(np.count_nonzero(positions < 0))
    if joined.length == length and (lacking or (positions == np.arange(length)).all()):
        return source
    arrays = [
        own
        if (axis := axis_of(own, dimension)) is None
        else placed(own, "", axis, positions, length)
        for own in source.arrays
    ]
    source = replace(source, arrays=arrays)
    details.resize(source.details, dimension, length)
    for name, start, stop in joined.spans:
        if count := int(np.count_nonzero(positions[start:stop] < 0)):
            what = f"{counted(count, 'step')} of {dimension} in {name}"
            source.leave_out(what, "not among the store's steps")
    if others := length - joined.length + lacking:
        source.cautions.append(
            f"{others} of the {length} steps of {dimension} were decoded but not compared, as the "
            "source does not have them"
        )
    return source


def likely_dimension(store: Source, first: Source) -> str | None:
    """Return the one dimension in which a store is longer than a source, or that it has gained."""
    given, names = {own.path: own.shape for own in first.arrays}, set()
    for own in (own for own in store.arrays if own.path in given and own.dimension_names):
        shape = (0,) * (len(own.shape) - len(given[own.path])) + given[own.path]
        axes = zip(own.dimension_names or (), own.shape, shape, strict=False)
        names |= {name for name, ours, theirs in axes if ours > theirs}
    return names.pop() if len(names) == 1 else None
