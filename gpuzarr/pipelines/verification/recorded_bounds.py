"""Shows an array of a portable store as floats, with the bound that its attributes record."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from gpuzarr.format.elements import is_float
from gpuzarr.sources.core.attributes import BOUND_ATTRIBUTES, numbers_in
from gpuzarr.sources.core.bound_marks import marks_for
from gpuzarr.sources.core.protocol import SourceArray
from gpuzarr.sources.views.scaling import unscaled


class Rounded(NamedTuple):
    """An array of a portable store, the floats that it was rounded from, and the bounds between."""

    stored: SourceArray
    original: SourceArray
    bounds: Mapping[str, float]


def rounded_from(original: SourceArray, stored: SourceArray) -> Rounded | None:
    """Return what to compare, or None unless the attributes add a bound to the original's own."""
    if stored.codec_settings or not is_float(original.dtype):
        return None
    marks = original.attributes | marks_for(original.attributes, original.codec_settings)
    bounds = {}
    for key, name in BOUND_ATTRIBUTES.items():
        earlier, recorded = (list(numbers_in(own, name)) for own in (marks, stored.attributes))
        later = recorded[len(earlier) :] if recorded[: len(earlier)] == earlier else []
        if 0 < sum(later) < math.inf:  # the errors of several bounds add
            bounds[key] = float(sum(later))
    return Rounded(unscaled(stored, original), original, bounds) if bounds else None
