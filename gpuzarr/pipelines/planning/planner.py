"""Decides, from metadata alone, how each array is stored."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpuzarr.codecs.configuration import codec_settings
from gpuzarr.errors import JobError, UnsupportedTypeError, UsageError
from gpuzarr.format.elements import DType, is_element, is_float
from gpuzarr.format.settings import Settings, check_settings
from gpuzarr.messages import Message, Remedy, Setting, must_be
from gpuzarr.pipelines.measures.masks import Mask, mask_for_array, with_mask_kept
from gpuzarr.pipelines.planning import conventions
from gpuzarr.pipelines.planning.kept_values import (
    asks_for_no_change,
    copyable_chunks,
    kept_settings,
)
from gpuzarr.pipelines.planning.layout import Layout, completed, plan_layout, rereads
from gpuzarr.pipelines.planning.named_lengths import check_names, lengths_for
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan, field_name
from gpuzarr.pipelines.planning.rules import Rules, settings_of
from gpuzarr.pipelines.planning.summed_bounds import added_error_warnings
from gpuzarr.sources.core.attributes import DIMENSIONS, FILL, mask_for
from gpuzarr.sources.core.bound_marks import marks_for
from gpuzarr.sources.core.characters import joined_strings
from gpuzarr.sources.core.columns import stored_dtype
from gpuzarr.sources.core.fills import fits, unusable_fill_warning, with_usable_fill
from gpuzarr.sources.core.protocol import Source, SourceArray, fill_of
from gpuzarr.sources.hdf5.arrays import Hdf5Array
from gpuzarr.sources.snapshots.dimensions import with_named_axes
from gpuzarr.sources.views.unpacking import is_packed, packing_of, unpacked

_MANY_REREADS = 3


def make_plan(
    source: Source,
    rules: Rules,
    zarr_format: int,
    *,
    plain: bool = False,
    as_first_release: bool = False,
    keeps_values: bool = False,
    is_zarr: bool = True,
) -> Plan:
    """Apply the rules to each array of a source, and return the plan. No value is read.

    A `plain` store is one that any reader opens: all in it is exact, and stored by zstd. With
    `keeps_values`, or if the source has the HDF5 filter, no value changes unless a rule asks.
    `is_zarr` says whether the target is a Zarr store, and so has a choice of `zarr_format`.
    """
    if zarr_format not in (2, 3):
        raise UsageError(must_be("zarr_format", "2 or 3", zarr_format))
    if source.is_blank:
        reason = f" that Zarr can hold ({source.not_carried[0]})" if source.not_carried else ""
        raise JobError(f"{source.name} has no array{reason}")
    strings = {} if plain or as_first_release else joined_strings(source)  # which may warn
    plan = Plan(source, [], zarr_format, list(source.warnings), list(source.not_carried))
    plan = replace(plan, as_first_release=as_first_release)
    rules.check_matches([field_name(source, array) for array in source.arrays], source.unselected)
    _check_layout_rank(source, rules)
    exact = conventions.exact_fields(source)
    keeps_values |= any(isinstance(a, Hdf5Array) and a.has_filter for a in source.arrays)
    for array in with_named_axes(source):
        array = strings.get(array.path, array)
        if is_packed(array) and not (plain or as_first_release):
            array = _unpacked_if_named(plan, array, rules)
        if (dtype := stored_dtype(array.dtype)) is not None:
            why = exact.get(array.path)
            kept = keeps_values and not plain and _plan_kept(plan, array, dtype, rules, why)
            plan.arrays.append(kept or _plan_array(plan, array, dtype, rules, why, plain))
        elif array.path:
            plan.not_carried.append(f"the array {array.path}: Zarr has no type like {array.dtype}")
    if source.arrays and not plan.arrays:
        raise UnsupportedTypeError(f"Zarr has no type like {source.arrays[0].dtype}: convert it")
    _require_bounds(plan)
    if is_zarr:
        plan.warnings.extend(_ome_warnings(source, zarr_format))
    return plan


def _check_layout_rank(source: Source, rules: Rules) -> None:
    """Refuse general chunks or shards that suit no array, by their rank or by their names."""
    ranks = {len(array.shape) for array in source.arrays}
    for key in ("chunks", "shards"):
        for rule in rules.rules:
            if isinstance(rule.given.get(key), Mapping) and not rule.optional:
                own = [a for a in with_named_axes(source) if rule.matches(field_name(source, a))]
                check_names(key, rule.given[key] if own else {}, own)
        if isinstance(lengths := rules.defaults.get(key), Mapping):
            check_names(key, lengths, with_named_axes(source))
        elif ranks and lengths and len(lengths) not in ranks:
            largest = max(source.arrays, key=lambda array: array.nbytes)
            raise UsageError(
                must_be(key, f"one positive whole number for each axis of {largest.shape}", lengths)
            )


def _unpacked_if_named(plan: Plan, array: SourceArray, rules: Rules) -> SourceArray:
    """Return packed integers as floats, if a rule gives them a bound by name and that can gain."""
    name = field_name(plan.source, array)
    settings = settings_of(rules.for_field(name))
    if not (rules.bounds_by_name(name) and settings.is_lossy):
        return array
    packing = packing_of(plan.source, array)
    if not settings.pointwise_error and (settings.abs_error or math.inf) <= abs(packing.scale) / 2:
        plan.warnings.append(
            f"{name} stays packed and exact, which is smaller: its bound is at most half of its "
            f"step of {abs(packing.scale):.6g}"
        )
        return array
    plan.warnings.append(
        f"{name} is unpacked from {array.dtype.name} to {packing.floats.name}, so its bound is in "
        "physical units, and its size and ratio count those floats"
    )
    return unpacked(array, packing)


def _plan_array(
    plan: Plan, array: SourceArray, dtype: DType, rules: Rules, exact: str | None, plain: bool
) -> ArrayPlan:
    name = field_name(plan.source, array)
    given = rules.for_field(name)
    layout = _layout(plan, array, rules, given)
    fill, attributes = _fill_and_attributes(plan, array, dtype)
    mask = Mask() if plan.as_first_release else mask_for_array(array)
    settings: Settings | None
    if plain or not is_element(dtype):
        settings, exact = None, None if plain else "text" if dtype.kind in "SUTO" else dtype.name
    elif not is_float(dtype):
        settings = Settings(mode=settings_of(given).mode)
        exact = "packed integers" if is_packed(array) else "integers"
    elif exact and not rules.bounds_by_name(name):
        settings = Settings(lossless=True, mode=settings_of(given).mode)
    else:
        settings, exact = _float_settings(plan.source, array, settings_of(given)), None
        if settings.is_lossy and array.fill_is_default:
            settings = settings.with_fill_value(next(iter(mask.fills), None))
        asked, settings = settings.mode, with_mask_kept(settings, mask, dtype)
        if settings.mode != asked:
            plan.warnings.append(
                f"{name} takes the {settings.mode} mode, as the {asked} mode could move a value "
                "into its valid range"
            )
        plan.warnings.extend(_bound_warnings(name, array, settings))
    if exact and rules.bounds_by_name(name) and "lossless" not in given and not is_packed(array):
        plan.warnings.append(f"{name} stays exact in spite of its bound, as it holds {exact}")
    if exact:
        rule = f"{'convention' if is_float(dtype) else 'type'}: {exact}"
    else:
        rule = rules.label_for(name) or "as in the source"
    return ArrayPlan(array, layout, dtype, settings, exact, fill, attributes, mask=mask, rule=rule)


def _plan_kept(
    plan: Plan, array: SourceArray, dtype: DType, rules: Rules, exact: str | None
) -> ArrayPlan | None:
    """Plan an array so that no value changes. Returns None if the rules ask for other settings."""
    given = rules.for_field(field_name(plan.source, array))
    if not (is_element(dtype) and asks_for_no_change(array, given)):
        return None
    chunks = copyable_chunks(array)
    own = {"chunks": chunks} if chunks and "shards" not in given else {}
    layout = _layout(plan, array, rules, own | given)
    copies = layout.chunks == chunks
    layout = replace(layout, has_given_chunks=layout.has_given_chunks and "chunks" in given)
    settings = kept_settings(array, copies_streams=copies)
    if array.codec_settings and is_float(dtype) and not settings.is_lossy:
        marks = marks_for(array.attributes, array.codec_settings)  # the codec will state no bound
    else:
        marks = {}
    fill, attributes = _fill_and_attributes(plan, array, dtype)
    why = None if settings.is_lossy else exact if is_float(dtype) else "integers"
    return ArrayPlan(
        array,
        layout,
        dtype,
        settings,
        why,
        fill,
        attributes | marks,
        rule="as in the source",
        rounds=False,
        copies_streams=copies,
    )


def _layout(plan: Plan, array: SourceArray, rules: Rules, given: dict[str, Any]) -> Layout:
    name, lengths = field_name(plan.source, array), {}
    for key in ("chunks", "shards"):
        is_general = not rules.sets(name, key)
        if key in given and (own := lengths_for(given[key], array, is_general=is_general)):
            lengths[key] = own
        elif not (is_general or isinstance(given[key], Mapping)):
            raise UsageError(f"{key} of {given[key]} do not suit {name}, of shape {array.shape}")
    if plan.zarr_format == 2 and "shards" in lengths:
        raise UsageError(
            "Zarr format 2 has no shards",
            Remedy("leave out {}, or give {}", Setting("shards"), Setting("zarr_format", 3)),
        )
    # Zarr cannot shard scalars and records.
    sharded = (
        plan.zarr_format == 3
        and bool(array.shape)
        and (is_element(array.dtype) or array.dtype.kind in "mM")
    )
    layout = plan_layout(
        array, *completed(array, lengths.get("chunks"), lengths.get("shards")), sharded=sharded
    )
    if (count := rereads(array, layout.block)) > _MANY_REREADS:
        plan.warnings.append(
            f"each chunk of {name} will be read {count:.0f} times, as its {array.chunks} cut "
            f"across the target's {layout.objects.piece}: choose a shape more like it"
        )
    return layout


def _float_settings(source: Source, array: SourceArray, settings: Settings) -> Settings:
    """Complete a float array's settings with its missing values and limits.

    What gpuzarr has stored keeps its settings where none is given, and so stays on its grid.
    """
    earlier = codec_settings(array.codec_settings)
    if not settings.has_bound:
        settings = replace(earlier, mode=settings.mode, keep=settings.keep, limits=settings.limits)
    if not settings.is_lossy:
        return replace(settings, keep=(), limits=None)
    keep = check_settings(
        keep=settings.keep + earlier.keep + conventions.missing_values(array)
    ).keep
    limits = settings.limits or earlier.limits or conventions.limits_of(source, array)
    return replace(settings, keep=keep, limits=limits).with_fill_value(array.fill_value)


def _fill_and_attributes(
    plan: Plan, array: SourceArray, dtype: DType
) -> tuple[Any, dict[str, Any]]:
    """Return the fill value and the attributes that an array has in the target.

    To xarray, a format 2 array's fill value is its mask, and a format 3 array's is not.
    """
    fill, attributes = array.fill_value, with_usable_fill(array.attributes, dtype)
    if FILL in array.attributes and FILL not in attributes:
        plan.warnings.append(unusable_fill_warning(array.path, array.attributes[FILL], dtype))
    if dtype.kind in "SO" and array.has_named_axes and "missing_value" in attributes:
        plan.not_carried.append(
            f"the mask of /{array.path}: JSON has no bytes, so its missing_value is text, "
            "by which xarray masks nothing"
        )
    if plan.zarr_format == 2 and array.has_named_axes:
        attributes[DIMENSIONS] = list(array.dimension_names or ())
        mask = mask_for(attributes, dtype)
        if mask is not None and fits(mask, dtype):
            fill = mask
            del attributes[FILL]
        elif array.fill_is_default or fill is None or fill == fill_of(None, dtype):
            fill = None
        elif fill == fill and not (
            isinstance(fill, str) and fill == attributes.get("missing_value")
        ):
            plan.warnings.append(
                f"in format 2, xarray masks the fill value {fill} of /{array.path}"
            )
    elif plan.zarr_format == 2 and any(array.dimension_names or ()):
        plan.not_carried.append(
            f"the dimension names of /{array.path}: format 2 needs one for each"
        )
    if dtype.kind in "iu" and fill is not None and not fits(fill, dtype):
        fill = None
    if fill is None and plan.zarr_format == 2:
        return None, attributes
    with np.errstate(over="ignore"):
        value = fill_of(fill, dtype)[()]
    if is_float(dtype) and dtype.kind != "c" and value != value:
        value = dtype.type(np.nan)  # the only NaN that Zarr writes
    return value, attributes


def _require_bounds(plan: Plan) -> None:
    unbound = [
        array.path or f"{array.dtype} data"
        for array in plan.arrays
        if array.settings and is_float(array.dtype) and not array.settings.has_bound
    ]
    if unbound:
        others = f" and {len(unbound) - 5} more" if len(unbound) > 5 else ""
        raise UsageError(
            f"{', '.join(unbound[:5])}{others} need{'s' * (len(unbound) == 1)} an error bound",
            Remedy(
                "give {}, {}, {} or {}; or for a snapshot, {}",
                *(Setting(name, ...) for name in ("abs_error", "range_error", "pointwise_error")),
                Setting("lossless", True),
                Setting("preset", "cosmology"),
            ),
        )


def _bound_warnings(name: str, array: SourceArray, settings: Settings) -> list[str]:
    warnings = added_error_warnings(name, array, settings)
    if settings.range_error and settings.range_error >= 1:
        warnings.append(f"the bound on {name} is as large as its range, so little of it is left")
    if settings.abs_error and (scale := array.attributes.get("scale_factor", 1)) != 1:
        warnings.append(
            f"the bound on {name} is on stored values, which readers multiply by {scale}"
        )
    return warnings


def _ome_warnings(source: Source, zarr_format: int) -> list[str]:
    """Warn if the source's version of OME-Zarr is defined for the other format of Zarr."""
    for attributes in source.groups.values():
        wanted = 3 if "ome" in attributes else 2 if "multiscales" in attributes else zarr_format
        if wanted != zarr_format:
            template = "OME-Zarr readers expect this metadata in Zarr format {}: give {}"
            return [Message(template, wanted, Setting("zarr_format", wanted))]
    return []
