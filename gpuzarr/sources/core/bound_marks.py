"""Adds to an array's attributes the bound that it was stored with, and takes it out again.

An array that has been through several bounds lists each in turn, as their errors add.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gpuzarr.sources.core.attributes import BOUND_ATTRIBUTES, numbers_in

MODE_MARK = "gpuzarr_mode"
"""Marks values that have been through the archive mode, and so lie on no grid."""
MARKS = (*BOUND_ATTRIBUTES.values(), MODE_MARK)


def bounds_in(settings: Mapping[str, Any]) -> dict[str, float]:
    """Return the bounds among a codec's settings, which has none if it is exact."""
    return {key: settings[key] for key in BOUND_ATTRIBUTES if settings.get(key)}


def marks_for(attributes: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes to add or replace once the values have been through these settings."""
    added: dict[str, Any] = {}
    bounds = bounds_in(settings)
    if is_off_grid := bool(bounds) and settings.get("mode") == "archive":
        added[MODE_MARK] = "archive"
    for key, bound in bounds.items():
        name = BOUND_ATTRIBUTES[key]
        earlier = list(numbers_in(attributes, name))
        has_other_kind = any(other in attributes for other in {*BOUND_ATTRIBUTES.values()} - {name})
        # The same grid again loses nothing.
        if earlier[-1:] != [bound] or has_other_kind or is_off_grid or MODE_MARK in attributes:
            added[name] = [*earlier, bound] if earlier else bound
    return added


def without_marks(attributes: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes without the last bound, if it only repeats the codec's settings."""
    rest = dict(attributes)
    for key, bound in bounds_in(settings).items():
        name = BOUND_ATTRIBUTES[key]
        *earlier, last = list(numbers_in(attributes, name)) or [0.0]
        if last == bound and earlier:
            rest[name] = earlier if len(earlier) > 1 else earlier[0]
        elif last == bound:
            del rest[name]
    if settings.get("mode") == "archive" and rest.keys().isdisjoint(BOUND_ATTRIBUTES.values()):
        rest.pop(MODE_MARK, None)
    return rest
