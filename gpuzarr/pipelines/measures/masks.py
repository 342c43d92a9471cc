"""Finds the cells that NetCDF's readers mask with no declared fill value, and keeps them masked.

The rules are those of netCDF4 for Python: the format's default fill value, and whatever lies
outside `valid_range`, or else `valid_min` and `valid_max`. They apply to the stored values, before
any unpacking. Integers need none of this, as they stay exact.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuzarr.api import compress, decompress
from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.format.elements import DType, is_float
from gpuzarr.format.modes import ARCHIVE, DENSE
from gpuzarr.format.settings import MAX_KEEP, Settings, check_settings
from gpuzarr.pipelines.measures.comparison import ErrorStats, as_reals, mask_of
from gpuzarr.sources.core.attributes import mask_value
from gpuzarr.sources.core.protocol import SourceArray
from gpuzarr.sources.flat.netcdf3 import DEFAULT_FLOAT_FILL

Interval = tuple[float, float]

# Under any smaller absolute bound, the default fill is off the grid, and so is stored exactly.
_HUGE_BOUND = 2.0**64
# Invalid cells mostly hold one or two sentinels, which the device can leave out by itself.
_SENTINEL_PASSES = 3
_PROBE_VALUES = 32


@dataclass(frozen=True)
class Mask:
    """Says which floats of an array are masked, besides NaN and its declared fill values."""

    fills: tuple[float, ...] = ()
    """NetCDF's default fill value, if that applies."""
    valid: Interval | None = None
    """The least and the greatest valid value, each exact in the array's type."""

    def is_invalid(self, values: Array) -> Array:
        """Return whether each value lies outside the valid range."""
        low, high = self.valid or (-math.inf, math.inf)
        return (values < low) | (values > high)


def mask_for_array(array: SourceArray) -> Mask:
    """Return what readers mask in an array. Any array with dimensions may be from NetCDF."""
    if not is_float(array.dtype) or array.dtype.kind == "c":
        return Mask()
    fills: tuple[float, ...] = ()
    has_own_names = array.has_named_axes and not array.has_added_names
    if array.dtype.itemsize >= 4 and (has_own_names or array.fill_is_default):
        # xarray gives floats a `_FillValue` of NaN, and leaves the default fill in the data.
        declared = mask_value(array.attributes)
        if declared is None or declared != declared or not _exact([declared], array.dtype):
            fills = (DEFAULT_FLOAT_FILL,)
    return Mask(fills, _valid_range(array.attributes, array.dtype))


def _valid_range(attributes: Mapping[str, Any], dtype: DType) -> Interval | None:
    ends = _exact(attributes.get("valid_range"), dtype)
    if len(ends) != 2:
        low, high = (_exact(attributes.get(name), dtype) for name in ("valid_min", "valid_max"))
        ends = [low[0] if low else math.nan, high[0] if high else math.nan]
    least = -math.inf if math.isnan(ends[0]) else ends[0]
    most = math.inf if math.isnan(ends[1]) else ends[1]
    return None if (least, most) == (-math.inf, math.inf) else (least, most)


def _exact(attribute: Any, dtype: DType) -> list[float]:
    """Return an attribute's numbers. netCDF4 ignores text, and what the type cannot hold."""
    numbers = attribute if isinstance(attribute, list) else [attribute]
    if not all(isinstance(number, int | float) for number in numbers):
        return []
    with np.errstate(over="ignore"):
        given = np.array(numbers, float)
        is_exact = np.array_equal(given.astype(dtype).astype(float), given, equal_nan=True)
    return list(given.tolist()) if is_exact else []


def unmasked_extremes(
    find: Callable[[Array, Settings], Interval | None],
    values: Array,
    settings: Settings,
    mask: Mask,
) -> Interval | None:
    """Return the least and greatest value that is not masked.

    `find` gives the extremes of all but the kept values, on either device.
    """
    also = mask.fills
    for _ in range(_SENTINEL_PASSES):
        if len(keep := tuple({*settings.keep, *also})) > MAX_KEEP:
            break
        found = find(values, replace(settings, keep=keep))
        invalid = [end for end in found or () if mask.is_invalid(np.float64(end))]
        if not invalid:
            return found
        also = (*also, *invalid)
    blanked = np.array(to_host(values))
    reals = as_reals(blanked)
    blanked[mask.is_invalid(reals) | mask_of(reals, mask.fills)] = np.nan
    return find(blanked, settings)


def with_mask_kept(settings: Settings, mask: Mask, dtype: DType) -> Settings:
    """Return settings under which no value is rounded into the mask, or out of it.

    `limits` keep valid values valid, but let an invalid one round inwards. Rounding keeps the
    order of values, so that can only happen at the grid point nearest to an end of the range. That
    point becomes a `keep` value, and the codec then stores exactly all that would round to it.
    The archive mode has no such fixed points, so the dense mode takes its place.
    """
    if mask.valid is not None and settings.is_lossy and settings.mode == ARCHIVE.name:
        settings = replace(settings, mode=DENSE.name)
    if not (settings.abs_error or settings.pointwise_error):
        return settings
    if settings.pointwise_error or (settings.abs_error or 0) > _HUGE_BOUND:
        settings = _keeping(settings, mask.fills)
    if mask.valid is None:
        return settings
    with np.errstate(over="ignore"):
        above = float(np.nextafter(dtype.type(mask.valid[1]), dtype.type(np.inf)))
    if settings.abs_error and mask.valid[0] == 0 and settings.limits in ((0, above), (0, math.inf)):
        # Fields such as rain crowd at zero, so keeping it would be costly. No positive value
        # rounds to a negative one, so it is enough that negative values stay negative.
        settings = replace(settings, limits=(-math.inf, 0.0))
    probe = np.concatenate(
        [_around(end, dtype) for end in mask.valid if math.isfinite(end)] or [[]]
    )
    probe = probe.astype(dtype)
    decoded = as_reals(decompress(compress(probe, **vars(settings), device="cpu"), device="cpu"))
    crossed = mask.is_invalid(as_reals(probe)) != mask.is_invalid(decoded)
    return _keeping(settings, decoded[crossed].tolist())


def _keeping(settings: Settings, values: Sequence[float]) -> Settings:
    return replace(settings, keep=check_settings(keep=(*settings.keep, *values)).keep)


def _around(end: float, dtype: DType) -> Array:
    """Return an end of the range with its neighbours on both sides, which round the farthest."""
    values, outwards = [np.full(2, end, dtype)], np.array([-np.inf, np.inf], dtype)
    with np.errstate(over="ignore"):
        for _ in range(_PROBE_VALUES):
            values.append(np.nextafter(values[-1], outwards))
    return np.concatenate(values)


def add_to_stats(
    stats: ErrorStats, original: Array, decoded: Array, keep: Sequence[float], mask: Mask
) -> None:
    """Compare values as `ErrorStats.add` does, and count those outside the valid range as masked.

    Such values must still be within the bound, as xarray does not mask them.
    """
    if mask.valid is None:
        stats.add(original, decoded, keep)
        return
    original, decoded = to_host(original), to_host(decoded)
    was_invalid, is_invalid = (mask.is_invalid(as_reals(v)) for v in (original, decoded))
    if not (either := was_invalid | is_invalid).any():
        stats.add(original, decoded, keep)
        return
    stats.add(original[~either], decoded[~either], keep)
    crossed, stayed = was_invalid != is_invalid, was_invalid & is_invalid
    apart = ErrorStats(stats.bound, is_pointwise=stats.is_pointwise, floor=stats.floor)
    apart.add(original[stayed], decoded[stayed], keep)
    stats.masked += int(np.count_nonzero(was_invalid))
    stats.mask_changes += int(np.count_nonzero(crossed)) + apart.mask_changes
    stats.over_bound += apart.over_bound
