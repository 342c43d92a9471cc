"""Takes in the values that are written to a CompressedArray."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array, as_array, to_host
from gpuzarr.errors import UsageError
from gpuzarr.format.elements import Element, element_of
from gpuzarr.format.tiling import Shape


def as_values(value: Any, element: Element) -> Array:
    """Convert a value to an array of that type. Floats may round, but any other change fails."""
    array = as_array(value)
    given = element_of(array.dtype)
    if array.dtype == element.dtype:
        return array
    array = to_host(array)
    if given.parts > element.parts:
        raise UsageError(f"{element.name} cannot hold {given.name} values: give one of their parts")
    if isinstance(value, list | tuple) and given.is_float and element.dtype in ("i8", "u8"):
        return _listed_integers(value, element)
    with np.errstate(all="ignore"):
        cast = array.astype(element.dtype)
        if element.is_float:
            is_lost = np.isfinite(array) & ~np.isfinite(cast)
        else:
            is_lost = (cast.astype(array.dtype) != array) | ((cast < 0) != (array < 0))
            if given.is_float:
                # Beyond the range, a cast gives the type's least or greatest, which may cast back.
                end = np.float64(2.0 ** (8 * element.itemsize - (element.dtype.kind == "i")))
                is_lost |= ~((-end <= array) & (array < end))
    if is_lost.any():
        raise _cannot_hold(element, array[is_lost][0])
    return cast


def _listed_integers(listed: Sequence[Any], element: Element) -> Array:
    """Convert a list to an array of integers exactly, or refuse it.

    NumPy makes floats of a list such as [2**63 + 1, 1], and so rounds its integers.
    """
    numbers, limits = np.array(listed, object), np.iinfo(element.dtype)
    integers = []
    for number in numbers.flat:
        is_whole = math.isfinite(number) and int(number) == number
        if not (is_whole and limits.min <= int(number) <= limits.max):
            raise _cannot_hold(element, number)
        integers.append(int(number))
    return np.array(integers, element.dtype).reshape(numbers.shape)


def _cannot_hold(element: Element, number: Any) -> UsageError:
    return UsageError(f"{element.name} cannot hold {number}: convert the values first")


def broadcast(values: Array, shape: Shape) -> Array:
    """Broadcast values as NumPy's assignment does, which also drops leading axes of length 1."""
    given = values.shape
    while values.ndim > len(shape) and values.shape[0] == 1:
        values = values[0, ...]
    pairs = zip(values.shape[::-1], shape[::-1], strict=False)
    if values.ndim > len(shape) or any(own not in (1, wanted) for own, wanted in pairs):
        raise UsageError(f"values of shape {given} do not fit a region of shape {shape}")
    return values if values.shape == shape else np.broadcast_to(values, shape)
