"""Makes a `_FillValue` one that xarray can read from a store, whatever type its writer gave it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuzarr.format.elements import DType
from gpuzarr.sources.core.attributes import FILL, mask_value


def with_usable_fill(attributes: Mapping[str, Any], dtype: DType) -> dict[str, Any]:
    """Return the attributes, with `_FillValue` in the array's type, or else without it.

    Old NetCDF libraries let it have any type, such as NaN for packed integers. It then equals no
    value, and readers of the file ignore it. But xarray fails on a store that has one.
    """
    usable = dict(attributes)
    if FILL not in usable or dtype.kind not in "iuf":
        return usable
    number = mask_value(usable)
    if number is not None and dtype.kind in "iu":
        is_unsigned = str(usable.get("_Unsigned")).lower() == "true" and dtype.kind == "i"
        span = 256**dtype.itemsize
        if is_unsigned and span // 2 <= number < span:
            number -= span  # the same bits
        number = usable[FILL] = int(number) if fits(number, dtype) else None
    if number is None:
        del usable[FILL]
    return usable


def declared_fill(attributes: Mapping[str, Any], dtype: DType) -> float | None:
    """Return `_FillValue` as a number, if an array of numbers of that type can hold it."""
    if dtype.kind not in "iuf":
        return None
    given, usable = mask_value(attributes), mask_value(with_usable_fill(attributes, dtype))
    return given if given == usable else usable


def unusable_fill_warning(path: str, value: Any, dtype: DType) -> str:
    """Return the warning for a `_FillValue` that is left out."""
    return (
        f"the _FillValue {value!r} of /{path} is no {dtype.name}, so it masks nothing, "
        "and only a NetCDF export has it again"
    )


def fits(number: Any, dtype: DType) -> bool:
    """Return whether a number can be stored in a type. Only integer types refuse any."""
    if dtype.kind not in "iu":
        return True
    return bool(np.iinfo(dtype).min <= number <= np.iinfo(dtype).max and number == int(number))
