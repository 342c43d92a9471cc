"""The array that a caller gives as `out`: whether it can be filled, and filled in place."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array, as_array, from_dlpack, is_on_gpu
from gpuzarr.errors import UnsupportedTypeError, UsageError
from gpuzarr.format.elements import DType
from gpuzarr.format.tiling import Shape


def check_out(out: Any, shape: Shape, dtype: DType) -> Array:
    """Check that `out` can take the result, and return a NumPy or CuPy array over its memory."""
    remedy = f"pass an array of shape {shape} and type {dtype}"
    target = _writable(out)
    if target is None:
        raise UnsupportedTypeError(
            f"out is a {type(out).__name__}, which cannot be filled: {remedy}"
        )
    if target.shape != shape or target.dtype.newbyteorder("=") != dtype:
        raise UsageError(f"out has shape {target.shape} and type {target.dtype}: {remedy}")
    if not is_on_gpu(target) and not target.flags.writeable:
        raise UsageError("out is read-only: pass a writable array")
    if target.size and any(
        n > 1 and s == 0 for n, s in zip(target.shape, target.strides, strict=True)
    ):
        raise UsageError("out is a broadcast view, whose elements share memory: pass a copy")
    return target


def _writable(value: Any) -> Array | None:
    """Return an array over an object's own memory, or None if only a copy can be had."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        is_own = not hasattr(value, "_exports_copies") and not getattr(value, "is_neg", bool)()
        return from_dlpack(value) if is_own else None
    if hasattr(value, "__cuda_array_interface__"):
        array = as_array(value)
        shared = not array.size or array.data.ptr == value.__cuda_array_interface__["data"][0]
        return array if shared else None
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        return None


def may_overlap(a: Array, b: Array) -> bool:
    if not (is_on_gpu(a) and is_on_gpu(b)):
        return is_on_gpu(a) == is_on_gpu(b) and bool(np.may_share_memory(a, b))
    # CuPy's own test takes two imports from one tensor for separate allocations.
    (a_start, a_end), (b_start, b_end) = _extent(a), _extent(b)
    return bool(a.size and b.size and a_start < b_end and b_start < a_end)


def _extent(array: Array) -> tuple[int, int]:
    """Return the first address of a GPU array, and the end. No other GPU has those addresses."""
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    start = array.data.ptr + sum(min(reach, 0) for reach in reaches)
    return start, start + sum(map(abs, reaches)) + array.itemsize
