"""Records in an export the bound that each array was stored with, so that it says it is lossy."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gpuzarr import text
from gpuzarr.format.elements import is_float
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan
from gpuzarr.sources.core.attributes import BOUND_ATTRIBUTES, numbers_in

_MODE = "gpuzarr_mode"
"""Marks values that have been through the archive mode, and so lie on no grid."""


def with_bounds_recorded(plan: Plan, file_format: str) -> Plan:
    """Return the plan with an attribute on each lossy array, or a note if the format has none."""
    if file_format in ("npy", "raw"):
        notes = [
            f"the bound, {text.bound_text(*map(bounds.get, BOUND_ATTRIBUTES))}: {file_format} "
            "files cannot say that their values are lossy"
            for array in plan.arrays
            if (bounds := _bounds(array))
        ]
        return replace(plan, not_carried=[*plan.not_carried, *notes])
    return replace(plan, arrays=list(map(_recorded, plan.arrays)))


def _bounds(array: ArrayPlan) -> dict[str, float]:
    settings = array.source.codec_settings if is_float(array.dtype) else {}
    return {key: settings[key] for key in BOUND_ATTRIBUTES if settings.get(key)}


def _recorded(array: ArrayPlan) -> ArrayPlan:
    """Return the array with its bound among its attributes.

    An array that was exported and compressed before lists each bound, as their errors add.
    """
    added: dict[str, Any] = {}
    attributes = array.source.attributes
    if is_off_grid := bool(_bounds(array)) and array.source.codec_settings.get("mode") == "archive":
        added[_MODE] = "archive"
    for key, bound in _bounds(array).items():
        name = BOUND_ATTRIBUTES[key]
        earlier = list(numbers_in(attributes, name))
        has_other_kind = any(other in attributes for other in {*BOUND_ATTRIBUTES.values()} - {name})
        # The same grid again loses nothing.
        if earlier[-1:] != [bound] or has_other_kind or is_off_grid or _MODE in attributes:
            added[name] = [*earlier, bound] if earlier else bound
    source = replace(array.source, attributes=attributes | added)
    return replace(array, source=source, attributes=array.attributes | added)
