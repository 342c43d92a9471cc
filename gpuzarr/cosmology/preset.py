"""Bounds for a snapshot that need no units. docs/cosmology.md has the table."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuzarr.api import compress, decompress
from gpuzarr.format.elements import DType, is_float
from gpuzarr.pipelines.conventions import box_limits, exact_fields
from gpuzarr.pipelines.plan import field_name
from gpuzarr.sources.protocol import Source, SourceArray
from gpuzarr.sources.snapshots import layout

POSITION_ERROR = 5e-7
"""Of the box: half the step of AbacusSummit's RVint, which has a million along it."""
VELOCITY_ERROR = 1e-4
FIELD_ERROR = 1e-3

_TRIED_BOUNDS = 256


def cosmology_bounds(source: Source) -> dict[str, dict[str, Any]]:
    """For each float that the source's conventions do not leave exact, by its field name."""
    box, exact, bounds = layout.box_of(source), exact_fields(source), {}
    for array in source.arrays:
        if is_float(array.dtype) and array.path not in exact:
            name = field_name(source, array)
            bounds[name] = _bound(name, array, box)
            if box is None and layout.is_position(name, array):
                source.warnings.append(
                    f"there is no box size, so the preset's bound on {name} is "
                    f"{POSITION_ERROR:g} of its range"
                )
    return bounds


def _bound(name: str, array: SourceArray, box: layout.Box | None) -> dict[str, Any]:
    if layout.is_position(name, array):
        return _position_bound(array.dtype, box) if box else {"range_error": POSITION_ERROR}
    if layout.is_mass_or_id(name):
        return {"lossless": True}
    if layout.is_velocity(name):
        # A grid of velocities gets both promises, given values of either sign.
        return {"pointwise_error" if len(array.shape) == 3 else "range_error": VELOCITY_ERROR}
    return {"pointwise_error": FIELD_ERROR}


def _position_bound(dtype: DType, box: layout.Box) -> dict[str, Any]:
    """Limits guard only the longest side. For the others, a grid is found that rounds inwards.

    Rounding keeps the order of values, so it is enough to try the outermost along each axis.
    """
    loosest = POSITION_ERROR * min(box.sides)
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
