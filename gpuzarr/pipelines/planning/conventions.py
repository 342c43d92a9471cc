"""Reads from CF's and snapshots' conventions which fields stay exact, and what values they keep."""

from __future__ import annotations

import math
import posixpath
import re

import numpy as np

from gpuzarr.sources.core.attributes import MASKS, named_paths, numbers_in
from gpuzarr.sources.core.columns import column_paths
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.snapshots import layout

_TIME_UNITS = re.compile(r"\s*\w+\s+since\s", re.IGNORECASE)
_DURATIONS = {"days", "hours", "minutes", "seconds", "milliseconds", "microseconds", "nanoseconds"}
_DEGREES = re.compile(r"degrees?_?(north|east|N|E)$")
_COORDINATE_NAMES = {"lat", "latitude", "lon", "longitude", "time"}


def exact_fields(source: Source) -> dict[str, str]:
    """Return the paths of the floats that a general bound leaves exact, each with the reason."""
    arrays = {array.path: array for array in source.arrays if array.path}
    reasons = {path: why for path, array in arrays.items() if (why := _own_reason(array))}
    if layout.HEADER in source.groups and layout.has_particles(source):
        others = (path for path in arrays if layout.particle_type(path) is None)
        reasons |= {path: "metadata" for path in others if layout.level_of(path) is None}
    reasons |= dict.fromkeys(column_paths(source), "table")
    owners = [
        *source.groups.items(),
        *((posixpath.dirname(path), array.attributes) for path, array in arrays.items()),
    ]
    for group, attributes in owners:
        for key, reason in (
            ("coordinates", "coordinate"),
            ("bounds", "bounds"),
            ("climatology", "bounds"),
            ("formula_terms", "coordinate"),
        ):
            for path in named_paths(attributes.get(key), group, arrays):
                # A formula's terms include whole fields, such as the surface pressure.
                if key != "formula_terms" or len(arrays[path].shape) < 2:
                    reasons.setdefault(path, reason)
    return reasons


def _own_reason(array: SourceArray) -> str | None:
    name, attributes = posixpath.basename(array.path), array.attributes
    units = str(attributes.get("units", ""))
    if layout.UNRECOGNISED in attributes:
        return "unrecognised"
    if _TIME_UNITS.match(units) or units in _DURATIONS:
        return "time"
    if (
        name in (array.dimension_names or ())
        or name.lower() in _COORDINATE_NAMES
        or str(attributes.get("standard_name")) in _COORDINATE_NAMES
        or str(attributes.get("axis")).upper() in ("X", "Y", "Z", "T")
        or _DEGREES.match(units)
    ):
        return "coordinate"
    if name.endswith(("_bnds", "_bounds")):
        return "bounds"
    if "flag_values" in attributes or "flag_masks" in attributes:
        return "flags"
    return "scalar" if array.is_scalar else None


def missing_values(array: SourceArray) -> tuple[float, ...]:
    """Return the values that an array's attributes declare as missing."""
    return tuple(float(value) for key in MASKS for value in numbers_in(array.attributes, key))


def box_limits(box: layout.Box) -> tuple[float, float]:
    """Return the least and greatest coordinate of a periodic box, over all its axes."""
    return min(box.origin), max(box.ends)


def limits_of(source: Source, array: SourceArray) -> tuple[float, float] | None:
    """Return the interval that rounding must not take an array's values out of, if any.

    For positions that is the periodic box, as codes that bin particles fail on one outside it.
    """
    box = layout.is_position(array.path, array) and layout.box_of(source)
    return box_limits(box) if box else _valid_limits(array)


def _valid_limits(array: SourceArray) -> tuple[float, float] | None:
    """Return the valid range as limits, because readers mask a value that is rounded out of it."""
    if array.dtype.kind == "c":
        return None
    ends = list(numbers_in(array.attributes, "valid_range"))
    if len(ends) != 2:
        ends = [
            next(numbers_in(array.attributes, "valid_min"), -math.inf),
            next(numbers_in(array.attributes, "valid_max"), math.inf),
        ]
    with np.errstate(over="ignore"):
        low, high = np.array(ends, float).astype(array.dtype)
        high = np.nextafter(high, array.dtype.type(np.inf))  # the range includes its upper end
    return (
        (float(low), float(high))
        if low < high and np.isfinite([float(low), float(high)]).any()
        else None
    )
