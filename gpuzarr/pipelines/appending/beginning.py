"""Lets a store that began with very few steps take many more: in its chunks, and its time units."""

from __future__ import annotations

import math
from dataclasses import replace

from gpuzarr.errors import JobError
from gpuzarr.pipelines.planning.named_lengths import lengths_for
from gpuzarr.pipelines.planning.rules import Rule, Rules
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.joining.encodings import owner_of
from gpuzarr.sources.joining.join import Joined
from gpuzarr.sources.joining.placing import coordinate_steps
from gpuzarr.sources.joining.scanning import axis_of, coordinate_of

_SMALL_CHUNK_BYTES = 32 << 10
_FEWEST_STEPS = 64


def with_room_to_grow(rules: Rules, source: Source, dimension: str) -> Rules:
    """Give small arrays, such as the times, chunks that are longer than the arrays are yet.

    Readers load those whole, and would otherwise fetch an object for each append.
    """
    added = []
    for own in source.arrays:
        axis = axis_of(own, dimension, source.name)
        if axis is None or not own.path or own.dtype.kind not in "biufmM":
            continue
        others = [max(length, 1) for length in (*own.shape[:axis], *own.shape[axis + 1 :])]
        steps = _SMALL_CHUNK_BYTES // (math.prod(others) * own.dtype.itemsize)
        is_chosen = any(
            lengths_for(lengths, own, is_general=not rules.sets(own.path, key))
            for key, lengths in rules.for_field(own.path).items()
            if key in ("chunks", "shards")
        )
        if steps >= max(_FEWEST_STEPS, own.shape[axis]) and not is_chosen:
            added.append(Rule(f"/{own.path}", {"chunks": (*others[:axis], steps, *others[axis:])}))
    return replace(rules, rules=[*added, *rules.rules])


def in_finer_units(store: Source, joined: Joined) -> Source | None:
    """Return the store with its time in seconds, if the source needs that and no number changes.

    xarray writes a lone time as 0, in whole days since that very time, which holds no later hour.
    """
    dimension, stored = joined.dimension, coordinate_steps(store, joined.dimension)
    if not (stored and stored.encoding and stored.encoding.calendar) or stored.steps is None:
        return None
    coordinate = coordinate_of(store, dimension)
    if stored.steps.tolist() != [0] or any(
        owner_of(store, own) is coordinate for own in store.arrays
    ):
        return None
    try:
        coordinate_steps(joined.source, dimension)
    except JobError:
        units = {"units": f"seconds{stored.encoding.clock.since}"}
        arrays = [
            replace(own, attributes=own.attributes | units) if own is coordinate else own
            for own in store.arrays
        ]
        return replace(store, arrays=arrays)
    return None
