"""Turns xarray's dates and durations into numbers that decode to the very same times.

xarray's own lazy encoding gives blocks of another type than it declares, and a dataset of several
files has the units of the first alone, which may not hold the times of the others.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import UsageError
from gpuzarr.sources.objects.xarray_private import (
    decode_variable,
    encode_variable,
)

TIME_UNITS = {
    "D": "days",
    "h": "hours",
    "m": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}
"""CF's name for each of NumPy's units."""
_FAILURES = (ValueError, TypeError, KeyError, OverflowError)


def holds_times(variable: Any) -> bool:
    """Tell whether a variable holds dates or durations, be they NumPy's or cftime's."""
    if variable.dtype.kind != "O" or not variable.size:
        return variable.dtype.kind in "mM"
    first = np.asarray(variable[(0,) * variable.ndim].values).item()
    return type(first).__module__.partition(".")[0] == "cftime"


def inherited_encoding(name: Any, variables: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the units and calendar of the times whose bounds the named variable holds."""
    owners = (v for v in variables.values() if name == {**v.encoding, **v.attrs}.get("bounds"))
    return {k: v.encoding[k] for v in owners for k in ("units", "calendar") if k in v.encoding}


def as_numbers(name: str, variable: Any, encoding: dict[str, Any], notes: list[str]) -> Any:
    """Encode times as `encoding` says or, if that would change one, as integers, with a note.

    A lazy variable stays lazy, but is computed once to find that out.
    """
    if variable.chunks is not None and "units" in encoding:
        encoding = {"dtype": np.dtype("f8"), **encoding}
    encoded = _encoded(name, variable, encoding)
    if encoded is None:
        encoded = _encoded(name, variable, exact := _exact_encoding(variable, encoding))
        if encoded is None:
            raise UsageError(f"xarray cannot store the times of {name}: check for missing ones")
        notes.append(
            f"{name} is stored as {exact['units']}, as its own encoding would change its times"
        )
    return encoded


def _exact_encoding(variable: Any, encoding: Mapping[str, Any]) -> dict[str, Any]:
    kind = variable.dtype.kind
    unit = TIME_UNITS["us" if kind == "O" else np.datetime_data(variable.dtype)[0]]
    exact = {"units": unit + " since 1970-01-01" * (kind != "m"), "dtype": np.dtype("i8")}
    # Without a calendar of their own, the bounds of times are read with that of the times.
    kept = ("bounds", "climatology", "coordinates", *["calendar"] * (kind == "O"))
    return exact | {key: encoding[key] for key in kept if key in encoding}


def _encoded(name: str, variable: Any, encoding: dict[str, Any]) -> Any:
    """Return a variable's times as numbers, or None if the encoding does not hold them."""
    from xarray import Variable

    given = Variable(variable.dims, variable.data, variable.attrs, encoding)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a loss of precision, which is looked for here
            model = encode_variable(given, name=name)
    except _FAILURES:
        return None
    encoding = encoding | {k: model.attrs[k] for k in ("units", "calendar") if k in model.attrs}
    if given.chunks is None:
        numbers = model.values
        is_held = _decodes_to(given.values, numbers, model.attrs)
    else:
        rules = encoding, model.attrs, model.dtype
        verdicts = (_delayed(_holds)(*rules, block) for block in given.data.to_delayed().flat)
        is_held = _delayed(all)(list(verdicts)).compute()
        meta = np.empty((0,) * given.ndim, model.dtype)
        numbers = given.data.map_blocks(partial(_numbers, encoding, model.dtype), meta=meta)
    return Variable(model.dims, numbers, model.attrs, {"_FillValue": None}) if is_held else None


def _delayed(function: Any) -> Any:
    import dask

    return dask.delayed(function)  # type: ignore[attr-defined]


def _numbers(encoding: dict[str, Any], dtype: Any, times: Array) -> Array:
    from xarray import Variable

    if not np.size(times):
        return np.empty(np.shape(times), dtype)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        encoded = encode_variable(Variable("t", np.ravel(times), None, encoding))
        return np.asarray(encoded.values).astype(dtype).reshape(np.shape(times))


def _holds(encoding: dict[str, Any], attributes: dict[str, Any], dtype: Any, times: Array) -> bool:
    try:
        return _decodes_to(np.asarray(times), _numbers(encoding, dtype, times), attributes)
    except _FAILURES:
        return False


def _decodes_to(times: Array, numbers: Array, attributes: dict[str, Any]) -> bool:
    from xarray import Variable, coders

    if not times.size:
        return True
    kind, times = times.dtype.kind, times.ravel()
    unit: Any = "ns" if kind == "O" else np.datetime_data(times.dtype)[0]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            decoded = decode_variable(
                "t",
                Variable("t", numbers.ravel(), attributes),
                decode_times=coders.CFDatetimeCoder(use_cftime=kind == "O" or None, time_unit=unit),
                decode_timedelta=kind == "m" and coders.CFTimedeltaCoder(time_unit=unit),
            ).values
            return bool(np.array_equal(decoded, times, equal_nan=kind != "O"))
    except _FAILURES:
        return False
