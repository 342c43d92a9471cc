"""Lets a job that version 0.1.0 began, or finished, go on under the plan that it was begun with."""

from __future__ import annotations

import contextlib

from gpuzarr.errors import os_errors
from gpuzarr.pipelines.masks import Mask
from gpuzarr.pipelines.plan import Plan, make_plan
from gpuzarr.pipelines.rules import Rules
from gpuzarr.pipelines.target import OtherContentError, Target


def resumable_plan(plan: Plan, rules: Rules, target: Target) -> Plan:
    """Returns the plan that 0.1.0 made, if the target holds work done under it, or else `plan`."""
    pairs = zip(plan.arrays, plan.source.arrays, strict=False)
    if all(array.mask == Mask() and array.source is original for array, original in pairs):
        return plan
    earlier = make_plan(plan.source, rules, plan.zarr_format, as_first_release=True)
    if earlier.settings_digest == plan.settings_digest:
        return plan
    with os_errors(f"cannot read {target.folder.location}"), contextlib.suppress(OtherContentError):
        target.check_place(plan.source.places)
        if target.journal(earlier) or target.records(earlier):
            earlier.warnings.append(
                "version 0.1.0 began this store, and knew fewer of NetCDF's rules for masks and "
                "text: verify it against its source, or ask to overwrite it"
            )
            return earlier
    return plan
