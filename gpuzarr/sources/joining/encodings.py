"""Describes how an array's numbers stand for values, and converts them from one way to another.

A conversion never changes what a reader sees. Where it would have to, it raises `UnfitError`.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.format.elements import DType
from gpuzarr.sources.core.attributes import FILL, MASKS, numbers_in, with_encoded_fill
from gpuzarr.sources.core.columns import stored_dtype
from gpuzarr.sources.core.protocol import Source, SourceArray, fill_of
from gpuzarr.sources.hdf5.netcdf4 import DEFAULT_FILLS
from gpuzarr.sources.joining.times import (
    GREGORIAN,
    Clock,
    UnfitError,
    calendar_of,
    clock_of,
    tick_for,
    unit_length,
)
from gpuzarr.sources.views.unpacking import is_packed, packing_of

VALID = ("valid_range", "valid_min", "valid_max")
FLAGS = ("flag_values", "flag_masks", "flag_meanings")
EVERYTHING = (-math.inf, math.inf)
"""The valid range of an array that declares none."""
_PACKING = ("scale_factor", "add_offset")
RESTATED = (*MASKS, *_PACKING, "_Unsigned", "units", "calendar")
"""The attributes that an `Encoding` stands for."""
_F4, _F8 = np.dtype("f4"), np.dtype("f8")
_SYNONYMS = {
    r"\*\*|\^": "",
    r"/\s*([a-z]+)(\d*)": lambda found: f" {found[1]}-{found[2] or 1}",
    r"\b(kelvins?|deg(ree)?s?_?k)\b": "K",
    r"\b(deg(ree)?s?_?c(elsius)?|celsius)\b": "degC",
    r"\bdegrees?_?(n)(orth)?\b|\bdegrees?_?(e)(ast)?\b": lambda f: (f[1] or f[3]).upper() + "deg",
    r"\bmet(er|re)s?\b": "m",
    r"\s+": " ",
}


@dataclass(frozen=True)
class Encoding:
    """Says how an array's numbers stand for its values: their type, packing, mask and units."""

    dtype: DType
    is_unsigned: bool = False
    """Whether signed integers stand for the unsigned ones with the same bits."""
    packing: tuple[float, float] | None = None
    """The scale and the offset."""
    fills: tuple[float, ...] = ()
    """The numbers that mark a missing value, besides NaN."""
    units: str | None = None
    calendar: str | None = None
    """None unless the values are dates."""
    unpacked: DType = field(default=_F8, compare=False)
    """The type in which readers unpack it."""
    background: float | None = field(default=None, compare=False)
    """What a part that was never written reads as, unless that is an ordinary number."""
    valid: tuple[float, float] = field(default=EVERYTHING, compare=False)
    """The range of `numbers` outside which NetCDF's readers mask a value. xarray does not."""
    masks_default: bool = field(default=False, compare=False)
    """Whether those readers mask NetCDF's default fill value, as in floats with no `_FillValue`."""
    is_for_verify: bool = field(default=False, compare=False)
    """Whether a conversion to it marks a float as missing if it would lose its mask.

    The store has a number in such a cell, so `verify` then counts it as a changed mask. It counts
    no masks of integers, so for those the conversion fails.
    """

    @property
    def numbers(self) -> DType:
        """The type that the stored bits are meant as."""
        return np.dtype(f"u{self.dtype.itemsize}") if self.is_unsigned else self.dtype

    @property
    def clock(self) -> Clock:
        """The meaning of the units. Raises UnfitError unless they are of dates or durations."""
        return clock_of(self.units or "", self.calendar)

    @property
    def missing(self) -> Array | None:
        """What to store for a missing value, or None if the type has nothing for that."""
        kind = self.dtype.kind
        if self.fills or kind in "fcmM":
            return np.array(next(iter(self.fills), "NaT" if kind in "mM" else np.nan), self.dtype)
        return fill_of(None, self.dtype) if kind in "SUTO" else None

    def has_other_clock(self, other: Encoding) -> bool:
        """Return whether both are of times, which the same numbers do not stand for."""
        if (self.units, self.calendar) == (other.units, other.calendar):
            return False
        if not all(e.calendar or unit_length(e.units or "") for e in (self, other)):
            return False
        try:
            return self.clock != other.clock
        except UnfitError:  # which the conversion reports
            return True

    def masked(self, values: Array) -> Array:
        """Return whether each of the stored numbers marks a missing value."""
        return np.isin(values, np.array(self.fills, self.dtype)) | (values != values)

    def is_invalid(self, values: Array) -> Array:
        """Return whether each of the stored numbers lies outside the valid range."""
        numbers = values.astype(self.dtype, copy=False).view(self.numbers)
        return (numbers < self.valid[0]) | (numbers > self.valid[1])

    def unpack(self, values: Array) -> Array:
        """Return stored numbers as readers compute them, apart from the mask."""
        values = values.astype(self.dtype, copy=False).view(self.numbers)
        if self.packing is None:
            return values
        scale, offset = np.array(self.packing, self.unpacked)
        with np.errstate(over="ignore"):
            return np.asarray(values.astype(self.unpacked) * scale + offset)


def encoding_of(source: Source, array: SourceArray) -> Encoding:
    """Return an array's encoding. The bounds of times have the units of those times."""
    dtype, attributes = stored_dtype(array.dtype) or array.dtype, array.attributes
    if dtype.kind not in "iuf":
        return Encoding(dtype)
    owner = owner_of(source, array)
    inherited = {**(owner.attributes if owner else {}), **attributes}
    units = str(inherited.get("units", "")).strip() or None
    is_unsigned = dtype.kind == "i" and str(attributes.get("_Unsigned")).lower() == "true"
    scale = next(numbers_in(attributes, "scale_factor"), 1)
    offset = next(numbers_in(attributes, "add_offset"), 0)
    fills = (_in_type(n, dtype, is_unsigned) for key in MASKS for n in numbers_in(attributes, key))
    background = fill_of(array.fill_value, dtype).item()
    is_ordinary = background == 0 or (array.fill_is_default and dtype.itemsize == 1)
    packing = None if (scale, offset) == (1, 0) else (scale, offset)
    return Encoding(
        dtype,
        is_unsigned,
        packing,
        tuple(dict.fromkeys(fill for fill in fills if fill is not None)),
        units,
        calendar_of(units, inherited.get("calendar")),
        packing_of(source, array).floats if is_packed(array) else _F8,
        None if is_ordinary else background,
        _valid_range(attributes, dtype, is_unsigned, packing),
        dtype in (_F4, _F8) and FILL not in attributes,
    )


def _valid_range(
    attributes: Mapping[str, Any],
    dtype: DType,
    is_unsigned: bool,
    packing: tuple[float, float] | None,
) -> tuple[float, float]:
    """Return the valid range as stored numbers. Readers ignore an end that the type cannot hold."""
    ends = list(numbers_in(attributes, "valid_range"))
    if len(ends) != 2:
        ends = [next(numbers_in(attributes, name), math.nan) for name in VALID[1:]]
    if packing and dtype.kind in "iu" and all(isinstance(end, float) for end in ends):
        scale, offset = packing  # floats give the range in physical units
        ends = np.rint((np.array(ends) - offset) / scale).tolist()[:: 1 if scale > 0 else -1]
    stored = (_in_type(end, dtype, is_unsigned) for end in ends)
    low, high = (
        default if end is None else end % 256**dtype.itemsize if is_unsigned else end
        for end, default in zip(stored, EVERYTHING, strict=True)
    )
    return low, high


def owner_of(source: Source, array: SourceArray) -> SourceArray | None:
    """Return the coordinate whose cell bounds the array holds, if it holds any."""
    group, _, name = array.path.rpartition("/")
    for other in source.arrays if array.shape[-1:] == (2,) else ():
        names = (other.attributes.get(key) for key in ("bounds", "climatology"))
        if name in names and other.path.rpartition("/")[0] == group:
            return other
    return None


def _in_type(number: float, dtype: DType, is_unsigned: bool) -> Any:
    """Return a number as that type holds it, or None if no value of the type equals it."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return dtype.type(number).item() if number == number else None
    limits = np.iinfo(dtype)
    number -= 2**limits.bits if is_unsigned and number > limits.max else 0
    return int(number) if limits.min <= number <= limits.max and number == int(number) else None


def conflict(first: Encoding, second: Encoding) -> tuple[str, str] | None:
    """Return a phrase for each of two encodings if no conversion leads from one to the other."""
    kinds = ["n" if e.dtype.kind in "biuf" else e.dtype.kind for e in (first, second)]
    if kinds[0] != kinds[1] or (kinds[0] == "V" and first.dtype != second.dtype):
        return f"the type {first.dtype}", f"the type {second.dtype}"
    calendars = {first.calendar, second.calendar}
    if None not in calendars and len(calendars) > 1 and calendars != GREGORIAN:
        return f"the calendar {first.calendar}", f"the calendar {second.calendar}"
    if first.calendar or second.calendar:
        is_same = None not in calendars
    else:
        units = {_spelling(e.units) for e in (first, second) if e.units}
        is_same = len(units) < 2 or all(map(unit_length, units))
    ours, theirs = (f"the units {e.units!r}" if e.units else "no units" for e in (first, second))
    return None if is_same else (ours, theirs)


def _spelling(units: str) -> str:
    """Return units in one of their usual spellings, so that "m/s" equals "m s**-1"."""
    for pattern, usual in _SYNONYMS.items():
        units = re.sub(pattern, usual, units, flags=re.IGNORECASE)  # type: ignore[call-overload]
    return units


def common_encoding(first: Encoding, others: Iterable[Encoding], *, has_gaps: bool) -> Encoding:
    """Return an encoding that holds the values of all these, with the units of the first.

    It is the first itself if that will do. With `has_gaps`, it can mark a value as missing.
    """
    first = replace(first, valid=EVERYTHING)  # a join keeps a range only if all sources have it
    numbers, is_repacked, is_remasked = first.numbers, False, False
    unpacked = first.unpacked if first.packing else numbers
    for other in others:
        numbers = numbers if numbers == other.numbers else np.result_type(numbers, other.numbers)
        unpacked = np.result_type(unpacked, other.unpacked if other.packing else other.numbers)
        is_repacked |= other.packing != first.packing
        is_remasked |= (other.fills, other.is_unsigned) != (first.fills, first.is_unsigned)
    plain = replace(first, is_unsigned=False, fills=(), background=None)
    if is_repacked:
        return replace(plain, dtype=np.result_type(unpacked, _F4), packing=None)
    if numbers.kind not in "biuf":
        return replace(first, dtype=numbers)
    is_remasked |= numbers != first.numbers and bool(first.fills or first.is_unsigned)
    if not (is_remasked or (has_gaps and first.missing is None)):
        return first if numbers == first.numbers else replace(plain, dtype=numbers)
    if numbers.kind == "f":
        return replace(plain, dtype=numbers)
    # Any number of the old type may be a value in some file, so the mark lies outside that type.
    wider = np.dtype(f"i{2 * numbers.itemsize}") if numbers.itemsize < 8 else numbers
    return replace(plain, dtype=wider, fills=(DEFAULT_FILLS[wider.str[1:]],))


def convert(values: Array, old: Encoding, new: Encoding) -> Array:
    """Return the numbers that stand for the same values in another encoding."""
    converted = _converted(values, old, new)
    if old.masks_default and not new.masks_default and new.dtype.kind == "f":
        converted = np.where(values == DEFAULT_FILLS["f8"], new.missing, converted)
    if (old, old.valid) == (new, new.valid):
        return converted
    if new.valid != EVERYTHING:
        was_masked = old.masked(values) | old.is_invalid(values) | _is_background(values, old)
        if (hidden := new.is_invalid(converted) & ~was_masked).any():
            raise UnfitError(
                f"it has the value {converted[hidden][0]}, which would be read as missing, being "
                f"outside the store's valid range, {new.valid[0]:g} to {new.valid[1]:g} (a join "
                "of all the sources drops a range that differs)"
            )
    if new.is_for_verify and old.valid != EVERYTHING:
        unmasked = old.is_invalid(values) & ~(new.masked(converted) | new.is_invalid(converted))
        if unmasked.any():
            if new.missing is None or new.dtype.kind != "f":
                raise UnfitError(
                    f"its valid range masks the value {values[unmasked][0]}, and the store does not"
                )
            return np.where(unmasked, new.missing, converted)
    return converted


def _is_background(values: Array, encoding: Encoding) -> Array:
    return np.asarray(encoding.background is not None and values == encoding.background)


def _converted(values: Array, old: Encoding, new: Encoding) -> Array:
    is_retimed = old.has_other_clock(new)
    if not is_retimed and old == replace(new, units=old.units):
        return values
    if new.dtype.kind not in "iuf":
        return _cast(values, new.dtype)
    values = np.asarray(values, old.dtype)
    masked = old.masked(values)
    given = values[~masked]
    if is_retimed:
        numbers = _retimed(old.unpack(given), old.clock, new)
    elif old.packing == new.packing:
        numbers = _cast(given.view(old.numbers), new.numbers)
    elif new.packing:
        numbers = _packed(old.unpack(given), new)
    else:
        numbers = _cast(old.unpack(given), new.numbers)
    numbers = numbers.view(new.dtype)
    if (taken := new.masked(numbers) & ~_is_background(given, old)).any():
        raise UnfitError(f"it has the value {given[taken][0]}, which would be read as missing")
    converted = np.empty(values.shape, new.dtype)
    converted[~masked] = numbers
    if masked.any():
        if new.missing is None:
            raise UnfitError(f"it has missing values, and {new.dtype} has no fill value for them")
        converted[masked] = new.missing
    return converted


def _cast(values: Array, dtype: DType) -> Array:
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        is_same = ((cast == values) & (cast.astype(values.dtype) == values)) | (values != values)
    if not is_same.all():
        raise UnfitError(f"{dtype} cannot hold its value {values[~is_same][0]}")
    return cast


def _retimed(values: Array, clock: Clock, new: Encoding) -> Array:
    tick = tick_for([clock, new.clock])
    numbers = new.clock.numbers(clock.ticks(values, new.clock, tick), tick, new.numbers)
    if numbers is None or new.packing:
        raise UnfitError(
            f"its times would change as {new.dtype} {new.units} (a join of all the sources takes "
            "finer units)"
        )
    return numbers


def _packed(values: Array, new: Encoding) -> Array:
    """Pack values that lie on the packing's grid, to within the precision of float32."""
    assert new.packing
    (scale, offset), values = new.packing, values.astype(_F8)
    with np.errstate(all="ignore"), contextlib.suppress(UnfitError):
        steps = (values - offset) / scale
        numbers = _cast(np.rint(steps) if new.dtype.kind != "f" else steps, new.numbers)
        noise = np.minimum((abs(values) + abs(offset)) * 2.0**-22, abs(scale) / 8)
        if (abs(numbers.astype(_F8) * scale + offset - values) <= noise).all():
            return numbers
    raise UnfitError(
        f"its values would change if packed as {new.dtype} with the scale_factor {scale:g} "
        f"and the add_offset {offset:g} (a store that is begun with a bound for that field by its "
        "name holds floats, and takes any packing)"
    )


def restated(attributes: Mapping[str, Any], old: Encoding, new: Encoding) -> dict[str, Any]:
    """Return the attributes of an array, once its values are converted to another encoding."""
    changed = dict(attributes)
    is_retimed = old.has_other_clock(new)
    if is_retimed:  # bounds go on inheriting what they do not state
        changed |= {"units": new.units} if "units" in changed else {}
        is_stated = (
            not changed.keys().isdisjoint(("units", "calendar")) and old.calendar != new.calendar
        )
        changed |= {"calendar": new.calendar} if is_stated else {}
    if is_retimed or old.packing != new.packing:
        changed = _without(changed, *VALID, "actual_range")
    if old.packing != new.packing:
        changed = _without(changed, *_PACKING)
        changed |= dict(zip(_PACKING, new.packing or (), strict=False))
    if old.is_unsigned != new.is_unsigned:
        changed = _without(changed, "_Unsigned", *VALID)
        changed |= {"_Unsigned": "true"} if new.is_unsigned else {}
    if (old.fills, old.dtype.kind) != (new.fills, new.dtype.kind) and new.dtype.kind in "iuf":
        changed = _without(changed, *MASKS)
        if new.missing is not None:
            changed = with_encoded_fill(changed | {FILL: new.missing.item()}, new.dtype)
        changed |= {"missing_value": list(new.fills[1:])} if new.fills[1:] else {}
    return changed


def with_valid_range_of(attributes: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    """Return an array's attributes, with the valid range that the other attributes give."""
    return _without(attributes, *VALID) | {name: other[name] for name in VALID if name in other}


def _without(attributes: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in names}
