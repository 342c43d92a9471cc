"""Takes in arrays and streams from any library, and tells which memory they are in."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from typing import Any, TypeAlias

import numpy as np

from gpuzarr.backends.cuda.gpu import as_movable, import_cupy
from gpuzarr.errors import UnsupportedTypeError, UsageError

Array: TypeAlias = Any
"""A NumPy array, or a CuPy one."""

DLPACK_CPU, DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 1, 2, 13


def is_on_gpu(array: Array) -> bool:
    """Return whether a result of `as_array` or `as_stream` lies on a GPU."""
    return not isinstance(array, np.ndarray)


def is_gpu_object(value: object) -> bool:
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in (DLPACK_CUDA, _DLPACK_CUDA_MANAGED)
    return hasattr(value, "__cuda_array_interface__")


def as_array(value: Any) -> Array:
    """Return a value as a NumPy or CuPy array, which shares its memory where it can."""
    if type(value) is np.ndarray:
        return value
    if _has_masked_values(value):
        raise UnsupportedTypeError(
            "a masked array would lose its mask: compress array.filled(numpy.nan), "
            "or array.filled(value) with keep=value"
        )
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    if hasattr(value, "__dlpack__") and (is_gpu_object(value) or _is_tensor(value)):
        # A PyTorch tensor may track gradients, or owe its memory a change of sign.
        for method in ("detach", "resolve_conj", "resolve_neg"):
            value = getattr(value, method)() if hasattr(value, method) else value
        return from_dlpack(value)
    if is_gpu_object(value):
        cupy = import_cupy()
        return value if isinstance(value, cupy.ndarray) else cupy.asarray(value)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise UnsupportedTypeError(
            f"a {type(value).__name__} is no regular array: {error}"
        ) from error


def _has_masked_values(value: Any) -> bool:
    """Return whether an array, or any in a list, has masked values. NumPy would drop the mask."""
    masked = sys.modules.get("numpy.ma")
    items = value if isinstance(value, list | tuple) else [value]
    return masked is not None and any(
        isinstance(item, masked.MaskedArray) and masked.is_masked(item) for item in items
    )


def _is_tensor(value: Any) -> bool:
    """Return whether a value is to be imported through DLPack.

    Any other converts itself to NumPy, and may know more types than DLPack does.
    """
    return hasattr(value, "detach") or not hasattr(value, "__array__")


def from_dlpack(value: Any) -> Array:
    library = import_cupy() if is_gpu_object(value) else np
    if isinstance(value, library.ndarray):
        return value
    from gpuzarr.backends.dlpack import import_tensor

    if library is np:
        return import_tensor(value, np.from_dlpack)
    # PyTorch exports a tensor only while its GPU is the current one.
    with library.cuda.Device(value.__dlpack_device__()[1]):
        return import_tensor(value, library.from_dlpack)


def as_stream(value: Any) -> Array:
    """Return a stream as a contiguous 1-D array of bytes."""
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
    if not stream.flags.c_contiguous:
        with stream.device if is_on_gpu(stream) else nullcontext():
            stream = stream.copy()
    return stream.view(np.uint8)


def as_bits(array: Array) -> Array:
    """View an array as unsigned integers, so that no denormal is flushed to zero.

    The two parts of a complex number make a last axis.
    """
    if array.dtype.kind == "c":
        return array[..., None].view(f"u{array.itemsize // 2}")
    return array.view(f"u{array.itemsize}")


def wait_for(data: Any) -> None:
    """Let the GPU that holds the data, if one does, finish its work on all CUDA streams."""
    if hasattr(data, "__cuda_array_interface__"):
        data.device.synchronize()


def hand_back(array: Array, original: object) -> None:
    """Wait if the array is another library's, whose CUDA stream knows nothing of CuPy's."""
    if array is not original:
        wait_for(array)


def to_host(array: Array) -> Array:
    if not is_on_gpu(array):
        return array
    with array.device:  # or CuPy copies on another GPU's stream, ahead of the work on this one's
        return as_movable(array).get().view(array.dtype)
