"""Gives each field of a snapshot a bound that needs no units. docs/cosmology.md has the table."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuzarr.api import compress, decompress
from gpuzarr.cosmology.field_kinds import Kind, kind_of
from gpuzarr.format.elements import DType, is_float
from gpuzarr.pipelines.planning.conventions import box_limits, exact_fields
from gpuzarr.pipelines.planning.plan import field_name
from gpuzarr.pipelines.planning.rules import Rule
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.snapshots import layout

POSITION_ERROR = 5e-7
"""A share of the box: half the step of AbacusSummit's RVint, which has a million steps."""
VELOCITY_ERROR = 1e-4
FIELD_ERROR = 1e-3

_TRIED_BOUNDS = 256


def cosmology_bounds(source: Source) -> dict[str, Rule]:
    """Return the preset's rule, by field name, for each float not exact by convention."""
    box, exact, rules = layout.box_of(source), exact_fields(source), {}
    for array in source.arrays:
        if is_float(array.dtype) and array.path not in exact:
            name = field_name(source, array)
            kind = kind_of(name, array)
            bound, label = _bound(kind, array, box), f"preset: {kind.value}"
            earlier = {"pointwise_error": FIELD_ERROR} if kind is Kind.UNKNOWN else None
            rules[name] = Rule(name, bound, label=label, earlier=earlier)
            if box is None and kind is Kind.POSITION:
                source.warnings.append(
                    f"there is no box size, so the preset's bound on {name} is "
                    f"{POSITION_ERROR:g} of its range"
                )
            if kind in (Kind.TIME, Kind.LABEL) and not layout.is_mass_or_id(name):
                source.corrections.append(f"its preset rounded {name}, which is now kept exact")
    return rules


def rounding_warnings(store: Source) -> list[str]:
    """Name the times, counts and flags that the preset of version 0.1.0 has rounded in a store."""
    return [
        f"/{array.path} holds a {kind.value}, but was rounded to {FIELD_ERROR:g} of each value: "
        "the preset now keeps it exact, so compress the snapshot again before you delete it"
        for array in store.arrays
        if array.codec_settings.get("pointwise_error") == FIELD_ERROR
        and (kind := kind_of(array.path, array)) in (Kind.TIME, Kind.LABEL)
    ]


def _bound(kind: Kind, array: SourceArray, box: layout.Box | None) -> dict[str, Any]:
    if kind is Kind.POSITION:
        if box is None:
            return {"range_error": POSITION_ERROR}
        return position_bound(array.dtype, box, POSITION_ERROR * min(box.sides))
    if kind is Kind.VELOCITY:
        # A grid of velocities gets both promises, given values of either sign.
        return {"pointwise_error" if len(array.shape) == 3 else "range_error": VELOCITY_ERROR}
    if kind in (Kind.QUANTITY, Kind.GRID):
        return {"pointwise_error": FIELD_ERROR}
    return {"lossless": True}


def position_bound(dtype: DType, box: layout.Box, loosest: float) -> dict[str, Any]:
    """Return a bound of `loosest`, or just less, under which no particle leaves the box.

    Limits guard only the longest side. For the others, a grid is found that rounds inwards.

    Rounding keeps the order of values, so it is enough to try the outermost along each axis.
    """
    if len(set(box.origin)) == len(set(box.ends)) == 1:
        return {"abs_error": loosest}
    origin, ends = np.array(box.origin), np.array(box.ends)
    with np.errstate(over="ignore"):
        low, high = origin.astype(dtype), ends.astype(dtype)
    outermost = np.array(
        [
            np.where(low < origin, np.nextafter(low, high), low),
            np.where(high < ends, high, np.nextafter(high, low)),
        ]
    )
    for trial in range(_TRIED_BOUNDS):
        bound = loosest * (1 - trial / (8 * _TRIED_BOUNDS + 1))
        stream = compress(outermost, abs_error=bound, limits=box_limits(box), device="cpu")
        decoded = decompress(stream)
        if ((origin <= decoded) & (decoded < ends)).all():
            return {"abs_error": bound}
    return {"lossless": True}
