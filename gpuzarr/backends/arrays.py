"""Takes in arrays and streams from any library, and tells which memory they are in."""

from __future__ import annotations

import sys
from typing import Any, TypeAlias

import numpy as np

from gpuzarr.backends.cuda.gpu import import_cupy
from gpuzarr.errors import UnsupportedTypeError, UsageError

Array: TypeAlias = Any
"""A NumPy array, or a CuPy one."""

_DLPACK_CUDA_DEVICES = (2, 13)  # plain and managed memory


def is_on_gpu(array: Array) -> bool:
    """For what `as_array` or `as_stream` returned."""
    return not isinstance(array, np.ndarray)


def is_gpu_object(value: object) -> bool:
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES
    return hasattr(value, "__cuda_array_interface__")


def as_array(value: Any) -> Array:
    """A NumPy or CuPy array that shares the value's memory where it can."""
    if type(value) is np.ndarray:
        return value
    masked = sys.modules.get("numpy.ma")
    if masked and isinstance(value, masked.MaskedArray) and masked.is_masked(value):
        raise UnsupportedTypeError(
            "a masked array would lose its mask: compress array.filled(numpy.nan), "
            "or array.filled(value) with keep=value"
        )
    if is_gpu_object(value):
        cupy = import_cupy()
        if isinstance(value, cupy.ndarray):
            return value  # asarray would copy it to the current GPU
        return cupy.from_dlpack(value) if hasattr(value, "__dlpack__") else cupy.asarray(value)
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise UnsupportedTypeError(
            f"a {type(value).__name__} is no regular array: {error}"
        ) from error


def as_stream(value: Any) -> Array:
    """A contiguous 1-D array of bytes."""
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    if is_gpu_object(value):
        stream = as_array(value)
    else:
        try:
            stream = np.asarray(memoryview(value))
        except (TypeError, ValueError):
            raise UnsupportedTypeError(
                f"a stream is bytes, or a NumPy or CuPy array of them, not {type(value).__name__}"
            ) from None
    if stream.ndim != 1 or stream.dtype.hasobject:
        raise UsageError(
            f"a stream is a flat run of bytes, not a {stream.dtype} array of shape {stream.shape}: "
            "pass what compress returned"
        )
    return (stream if stream.flags.c_contiguous else stream.copy()).view(np.uint8)


def as_bits(array: Array) -> Array:
    """As unsigned integers, which nothing flushes to zero. A complex number's make a last axis."""
    if array.dtype.kind == "c":
        return array[..., None].view(f"u{array.itemsize // 2}")
    return array.view(f"u{array.itemsize}")


def wait_for(data: Any) -> None:
    """Let the GPU that holds the data, if one does, finish its work on all CUDA streams."""
    if hasattr(data, "__cuda_array_interface__"):
        data.device.synchronize()


def to_host(array: Array) -> Array:
    return array.get() if is_on_gpu(array) else array
