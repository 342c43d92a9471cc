"""Checks that xarray's encoding of a variable holds its values.

An encoding outlives changes to the values, and xarray then rounds them, or wraps them around, in
silence. No bound would hold, and `verify` would compare with what was already lost.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import UsageError
from gpuzarr.sources.core.attributes import DECODING, FILL, MASKS
from gpuzarr.sources.objects.xarray_private import (
    decode_variable,
    encode_variable,
)

# Unpacking multiplies and adds, so a value that came from a file may be off by this many roundings.
_ROUNDINGS = 2
_SAMPLES, _SAMPLE_VALUES = 8, 1 << 16


def with_sound_packing(name: str, variable: Any, notes: list[str]) -> Any:
    """Return the variable with an encoding that xarray takes, and that suits all its files.

    A dataset of several files has the encoding of the first. If samples show that this does not
    hold the values of the others, the variable is stored as it was decoded, with a note.
    """
    variable = variable.copy(deep=False)
    encoding = variable.encoding
    fill, missing = (encoding.get(key) for key in MASKS)
    if missing is not None and (
        np.size(missing) > 1 or (fill is not None and _differ(fill, missing))
    ):
        # xarray reads any number of masks, but writes one alone.
        encoding[FILL] = np.ravel(missing)[0] if fill is None else fill
        variable.attrs["missing_value"] = encoding.pop("missing_value")
    if not _is_from_files(variable) or variable.data.npartitions == 1:
        return variable
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of the very loss that is looked for
            for sample in _samples(variable):
                encoded = encode_variable(sample, name)
                if (check := _check_for(name, sample, encoded)) is None:
                    break
                check(sample.values, encoded.values)
    except UsageError:
        variable.encoding = {k: v for k, v in encoding.items() if k not in (*DECODING, "dtype")}
        if missing is not None:
            variable.attrs.pop("missing_value", None)
        notes.append(
            f"{name} is stored unpacked, as {variable.dtype}: the type, packing or fill value of "
            "its first file does not hold all its values"
        )
    return variable


def _differ(fill: Any, missing: Any) -> bool:
    return bool(fill != missing and (fill == fill or missing == missing))


def _is_from_files(variable: Any) -> bool:
    return variable.chunks is not None and "source" in variable.encoding


def _samples(variable: Any) -> Iterator[Any]:
    """The middle of each of a few blocks, from the first to the last."""
    data = variable.data
    for number in sorted(set(np.linspace(0, data.npartitions - 1, _SAMPLES, dtype=int))):
        index, room = [], _SAMPLE_VALUES
        position = np.unravel_index(number, data.numblocks)
        for lengths, at in zip(data.chunks[::-1], position[::-1], strict=True):
            taken = min(lengths[at], room)
            start = sum(lengths[:at]) + (lengths[at] - taken) // 2
            index.append(slice(start, start + taken))
            room //= max(taken, 1)
        yield variable[tuple(index[::-1])]


def checked_values(name: str, given: Any, encoded: Any) -> Any:
    """Return the values of `encoded`, or raise UsageError if they do not decode to `given`.

    A Dask array is checked a block at a time, as it is computed.
    """
    if (check := _check_for(name, given, encoded)) is None:
        return encoded.data
    if given.chunks is None:
        return check(given.data, encoded.data)
    import dask.array
    from dask.array.utils import meta_from_array

    map_blocks: Any = dask.array.map_blocks
    meta = meta_from_array(encoded.data)  # type: ignore[no-untyped-call]
    return map_blocks(check, given.data, encoded.data, dtype=encoded.dtype, meta=meta)


def _check_for(name: str, given: Any, encoded: Any) -> Callable[[Array, Array], Array] | None:
    """Return a function that checks encoded values against the given ones, and passes them on.

    Returns None if they are sure to decode to those.
    """
    if given.dtype.kind not in "iuf":
        return None
    added = {k: v for k, v in encoded.attrs.items() if k in DECODING and k not in given.attrs}
    # What was masked in a file is NaN by now, so a number that equals a mask is a valid value.
    masks = [m for key in MASKS if key in added for m in np.ravel(added[key]) if m == m]
    if encoded.dtype != given.dtype or not added.keys() <= set(MASKS):
        return partial(_checked, name, added, [] if _is_from_files(given) else masks)
    is_decoded = masks and given.dtype.kind == "f" and _is_from_files(given)
    return partial(_unmasked, name, masks) if is_decoded else None


def _unmasked(name: str, masks: list[Any], given: Array, stored: Array) -> Array:
    for mask in masks:
        if (given == mask).any():
            raise _refusal(name, stored, mask, np.nan)
    return stored


def _refusal(name: str, stored: Array, value: Any, decoded: Any) -> UsageError:
    return UsageError(
        f"xarray's encoding of {name} as {stored.dtype} would turn {value} into {decoded}: "
        "call drop_encoding() first"
    )


def _checked(
    name: str, attributes: dict[str, Any], masks: list[Any], given: Array, stored: Array
) -> Array:
    from xarray import Variable

    values = given.reshape(-1)
    variable = Variable("values", stored.reshape(-1), attributes)
    decoded = decode_variable(name, variable, decode_endianness=False).data
    is_masked = np.isnan(values)
    for mask in masks:
        is_masked |= values == mask
    held = (decoded == values) | (is_masked & np.isnan(decoded))
    if "scale_factor" in attributes or "add_offset" in attributes:
        spacing = max(np.finfo(a.dtype).eps for a in (values, decoded) if a.dtype.kind == "f")
        with np.errstate(invalid="ignore", over="ignore"):
            size = abs(decoded) + abs(attributes.get("add_offset", 0))
            held |= np.isfinite(size) & (abs(decoded - values) <= _ROUNDINGS * spacing * size)
    if not held.all():
        first = int(held.argmin())
        raise _refusal(name, stored, values[first], decoded[first])
    return stored
