"""Finds the bound of an array whose attributes record it, as its codec has none.

Such arrays are those of a portable store, and values from the archive mode in an HDF5 file.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from gpuzarr.format.elements import is_float
from gpuzarr.sources.core.attributes import BOUND_ATTRIBUTES, numbers_in
from gpuzarr.sources.core.bound_marks import MODE_MARK, bounds_in, marks_for
from gpuzarr.sources.core.protocol import SourceArray
from gpuzarr.sources.views.scaling import unscaled


class Rounded(NamedTuple):
    """A stored array as floats, the floats that it was rounded from, and the bounds between."""

    stored: SourceArray
    original: SourceArray
    bounds: Mapping[str, float]


def rounded_from(original: SourceArray, stored: SourceArray) -> Rounded | None:
    """Return what to compare, or None unless the attributes add a bound to the original's own."""
    if stored.codec_settings or not is_float(original.dtype):
        return None
    bounds = _added_bounds(original, stored)
    return Rounded(unscaled(stored, original), original, bounds) if bounds else None


def archive_bounds(original: SourceArray, stored: SourceArray) -> dict[str, float]:
    """Return the bounds of values from the archive mode that are now stored exactly."""
    is_exact = is_float(stored.dtype) and not bounds_in(stored.codec_settings)
    return _added_bounds(original, stored) if is_exact and MODE_MARK in stored.attributes else {}


def _added_bounds(original: SourceArray, stored: SourceArray) -> dict[str, float]:
    marks = original.attributes | marks_for(original.attributes, original.codec_settings)
    bounds = {}
    for key, name in BOUND_ATTRIBUTES.items():
        earlier, recorded = (list(numbers_in(own, name)) for own in (marks, stored.attributes))
        later = recorded[len(earlier) :] if recorded[: len(earlier)] == earlier else []
        if 0 < sum(later) < math.inf:  # the errors of several bounds add
            bounds[key] = float(sum(later))
    return bounds
