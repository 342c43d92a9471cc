"""Lets a job that version 0.1.0 began, or finished, go on under the plan that it was begun with."""

from __future__ import annotations

import contextlib

from gpuzarr.errors import os_errors
from gpuzarr.messages import Message, Setting
from gpuzarr.pipelines.measures.masks import Mask
from gpuzarr.pipelines.planning.plan import Plan
from gpuzarr.pipelines.planning.planner import make_plan
from gpuzarr.pipelines.planning.rules import EARLIER_PRESET, Rules
from gpuzarr.pipelines.writing.target import OtherContentError, Target
from gpuzarr.sources.zarr.zipped_folders import with_folder_as_group
from gpuzarr.storage.record import read_record

_MOST_FAULTS = 3


def resumable_plan(plan: Plan, rules: Rules, target: Target) -> Plan:
    """Return the plan that 0.1.0 made, if the target holds work done under it, or else `plan`.

    Work that rests on labels or bounds that were wrong is refused, with what was wrong.
    """
    with os_errors(f"cannot read {target.folder.location}"):
        earlier = _earlier_plan(plan, rules)
        if earlier or plan.source.corrections:
            target.check_place(plan.source.places)
        with contextlib.suppress(OtherContentError):
            if earlier and (target.journal(earlier) or _has_finished(target, earlier, plan)):
                earlier.warnings.append(_warning(earlier))
                return earlier
        if plan.source.corrections:
            _refuse_wrong_work(plan, target)
    return plan


def _has_finished(target: Target, earlier: Plan, plan: Plan) -> bool:
    """Return whether the target is the result of the earlier plan.

    That keeps packed integers exact, and so does any later job that gives them no bound.
    """
    records = target.records(earlier) or {}
    packed = {array.path for array in earlier.arrays if array.exact_because == "packed integers"}
    unpacked = (array.path for array in plan.arrays if array.dtype.kind == "f")
    is_later = any(record.metadata for record in records.values())
    return bool(records) and not (is_later and packed.intersection(unpacked))


def _earlier_plan(plan: Plan, rules: Rules) -> Plan | None:
    """Return the plan that 0.1.0 made, or None if that has the same settings as `plan`."""
    if plan.source.zipped_folder:
        source = with_folder_as_group(plan.source)
        return make_plan(source, rules.as_first_release(), plan.zarr_format, as_first_release=True)
    pairs = zip(plan.arrays, plan.source.arrays, strict=False)
    is_alike = all(array.mask == Mask() and array.source is original for array, original in pairs)
    if is_alike and not any(rule.earlier for rule in rules.preset.values()):
        return None
    earlier = make_plan(
        plan.source, rules.as_first_release(), plan.zarr_format, as_first_release=True
    )
    return None if earlier.settings_digest == plan.settings_digest else earlier


def _warning(earlier: Plan) -> str:
    if rounded := [array.path for array in earlier.arrays if array.rule == EARLIER_PRESET]:
        return Message(
            "version 0.1.0 began this store, and its preset rounds {}, which it does not know: "
            "to keep those exact, give {}",
            ", ".join(rounded),
            Setting("overwrite", True),
        )
    return Message(
        "version 0.1.0 began this store, and knew fewer of NetCDF's rules for masks and "
        "text: verify it against its source, or give {}",
        Setting("overwrite", True),
    )


def _has_old_records(target: Target, plan: Plan) -> bool:
    """Return whether the first of the plan's arrays to have a record has one of version 0.1.0."""
    records = (read_record(target.folder.child(array.path)) for array in plan.arrays)
    return next((record.metadata is None for record in records if record), False)


def _refuse_wrong_work(plan: Plan, target: Target) -> None:
    try:
        if not target.journal(plan) and _has_old_records(target, plan):
            target.records(plan)
    except OtherContentError as error:
        faults = ", and ".join(list(dict.fromkeys(plan.source.corrections))[:_MOST_FAULTS])
        error.add_note(f"if version 0.1.0 began the job, it must be done again, as {faults}")
        raise
