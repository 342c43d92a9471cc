"""Records in an export the bound that each array was stored with, so that it says it is lossy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpuzarr import text
from gpuzarr.format.elements import is_float
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan
from gpuzarr.sources.core.attributes import BOUND_ATTRIBUTES
from gpuzarr.sources.core.bound_marks import bounds_in, marks_for
from gpuzarr.sources.snapshots.file_record import GADGET, TIPSY


def with_bounds_recorded(plan: Plan, file_format: str) -> Plan:
    """Return the plan with an attribute on each lossy array, or a note if the format has none."""
    if file_format in ("npy", "raw", GADGET, TIPSY):
        notes = [
            f"the bound{f' on {array.path}' * (len(plan.arrays) > 1)}, "
            f"{text.bound_text(*map(bounds.get, BOUND_ATTRIBUTES))}: {file_format} files cannot "
            "say that their values are lossy"
            for array in plan.arrays
            if (bounds := bounds_in(_settings(array)))
        ]
        return replace(plan, not_carried=[*plan.not_carried, *notes])
    return replace(plan, arrays=[with_bound(array, _settings(array)) for array in plan.arrays])


def _settings(array: ArrayPlan) -> Mapping[str, Any]:
    return array.source.codec_settings if is_float(array.dtype) else {}


def with_bound(array: ArrayPlan, settings: Mapping[str, Any]) -> ArrayPlan:
    """Return the array with the bound of those settings among its attributes."""
    added = marks_for(array.source.attributes, settings)
    source = replace(array.source, attributes=array.source.attributes | added)
    return replace(array, source=source, attributes=array.attributes | added)
