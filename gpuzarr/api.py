"""Compress an array to a stream, restore it, and describe it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from gpuzarr.backends.arrays import (
    Array,
    as_array,
    as_stream,
    hand_back,
    is_on_gpu,
    to_host,
)
from gpuzarr.backends.choice import choose_backend
from gpuzarr.backends.fast_path import try_compress, try_decompress
from gpuzarr.backends.outs import check_out, may_overlap
from gpuzarr.backends.protocol import Backend
from gpuzarr.backends.regions import read_region
from gpuzarr.format.elements import DType, element_of
from gpuzarr.format.header import Header, make_header, read_header
from gpuzarr.format.region import check_region
from gpuzarr.format.settings import ANY_BOUND, Keep, Limits, Settings, check_flag, check_settings


@dataclass(frozen=True)
class StreamInfo:
    """The description of a stream, which `inspect` returns."""

    shape: tuple[int, ...]
    """The shape of the array that the stream holds."""
    dtype: DType
    """The type of its values."""
    mode: str
    """The mode that the stream is coded in: "fast", "dense" or "archive"."""
    abs_error: float | None
    """The bound on every value, also if it was given as `range_error`. Beside a
    `pointwise_error`, it is that bound's floor."""
    pointwise_error: float | None
    """The bound as a share of each value, if it is of that kind."""
    keep: tuple[float, ...]
    """The values that come back exactly."""
    limits: tuple[float, float] | None
    """The pair (low, high) that values stay within, if one was given."""
    format_version: int
    """The version of the stream format."""
    nbytes: int
    """The size of the decoded array."""
    compressed_nbytes: int
    """The size of the stream."""

    @property
    def lossless(self) -> bool:
        """Whether all values are exact. Both bounds are then None."""
        return self.abs_error is None and self.pointwise_error is None

    @property
    def ratio(self) -> float:
        """`nbytes` over `compressed_nbytes`."""
        return self.nbytes / self.compressed_nbytes


def compress(
    array: Any,
    *,
    abs_error: float | None = None,
    range_error: float | None = None,
    pointwise_error: float | None = None,
    lossless: bool = False,
    mode: str = "fast",
    keep: Keep = (),
    limits: Limits = None,
    exact_size: bool = False,
    device: str | None = None,
    threads: int | None = None,
) -> Any:
    """Compress an array so that every value comes back within a bound.

    Floats need one of `abs_error`, `range_error`, `pointwise_error` and `lossless`, or else
    `pointwise_error` with `abs_error` as its floor: the larger of the two at each value. For
    complex numbers it holds for each part. Integers and booleans need none, and are always exact.
    NaN and infinities always come back as they were.

    Args:
        array: A NumPy or CuPy array, or anything with the buffer, CUDA array or DLPack protocol.
        abs_error: The most that any value may change.
        range_error: The most that any value may change, as a share of the range of the finite
            values that are not kept.
        pointwise_error: The most that each value may change, as a share of that value. Without a
            floor, it keeps zeros and signs.
        lossless: Whether to keep every bit.
        mode: "fast", "dense" or "archive". The dense mode decodes to the same values as the fast
            mode, and is smaller and slower. The archive mode is smallest, and is for data that is
            written once, because its values move again if they are compressed again. It returns a
            dense stream if that is no larger.
        keep: Values, such as a fill value, that come back exactly and that nothing else becomes.
        limits: A pair (low, high). A value that lies in [low, high) stays there. Either end may be
            None.
        exact_size: Whether to take no more memory than the stream and a few MiB. The bytes are the
            same.
        device: "cpu" or "cuda". By default, where the array is. The bytes are the same.
        threads: How many threads the CPU uses. By default, a large array gets one for each core.

    Returns:
        Bytes for an array in host memory, and a CuPy array of uint8 for one on a GPU.
    """
    is_plain = type(array) is np.ndarray and type(keep) in (tuple, list) and exact_size is False
    if is_plain and range_error is None and limits is None and device is None:
        given = abs_error, pointwise_error, lossless, mode, *cast("list[float]", keep)
        if stream := try_compress(array, threads, *given):
            return stream

    check_flag("exact_size", exact_size)
    settings = check_settings(
        abs_error=abs_error,
        range_error=range_error,
        pointwise_error=pointwise_error,
        lossless=lossless,
        mode=mode,
        keep=keep,
        limits=limits,
    )
    original, array = array, as_array(array)
    settings.require_bound(element_of(array.dtype), ANY_BOUND)
    backend = choose_backend(device, threads, array)
    placed = backend.place(array)
    if settings.range_error is not None:
        settings = settings.for_range(find_extremes(placed, settings, backend))
    header = make_header(array.shape, array.dtype, settings)
    if exact_size:
        stream = backend.encode_exact_size(header, placed)
        hand_back(array, original)  # its last kernels read the array again
    else:
        [stream] = backend.encode(header, [placed])
    if not is_on_gpu(array):
        return as_bytes(stream)
    return choose_backend("cuda", None, array).place(as_stream(stream))


def decompress(
    stream: Any,
    *,
    region: Any = None,
    out: Any = None,
    device: str | None = None,
    threads: int | None = None,
) -> Any:
    """Restore the array that a stream holds, or a region of it.

    Args:
        stream: What `compress` returned, or any bytes-like or CuPy copy of it.
        region: Integers and slices, as in `numpy.s_[5, 10:20:2]`. Only the tiles that they touch
            are checked and decoded.
        out: An array of the right shape and type to fill and return. If the stream is damaged, it
            may be left partly filled.
        device: "cpu" or "cuda". By default, the GPU if the stream or `out` is on one.
        threads: How many threads the CPU uses. By default, a large array gets one for each core.

    Returns:
        `out` if given. Otherwise a NumPy array from the CPU, or a CuPy array from a GPU.

    Raises:
        CorruptStreamError: The stream is truncated or damaged.
    """
    is_plain = type(stream) is bytes and region is None and out is None and device is None
    if is_plain and (array := try_decompress(stream, threads)) is not None:
        return array

    stream = as_stream(stream)
    header = _header_of(stream)
    ranges, shape, alignment = check_region(... if region is None else region, header.array_shape)
    target = None if out is None else check_out(out, shape, header.element.dtype)
    backend = choose_backend(device, threads, *([stream] if target is None else [target, stream]))
    body = stream[len(header.encoded) :]
    if target is not None and backend.holds(target) and not may_overlap(target, body):
        decoded = target
    elif header.transposed:
        decoded = backend.empty(header, shape[::-1]).T
    else:
        decoded = backend.empty(header, shape)
    if header.transposed:
        read_region(backend, header, body, ranges[::-1], decoded[alignment].T)
    else:
        read_region(backend, header, body, ranges, decoded[alignment])
    if target is None:
        return decoded
    if decoded is not target:
        choose_backend(None, None, target).fill(target, decoded)
    hand_back(target, out)
    return out


def inspect(stream: Any) -> StreamInfo:
    """Describe a stream from its header alone. Only `decompress` checks the rest.

    Args:
        stream: What `compress` returned, or a copy of it.
    """
    stream = as_stream(stream)
    header = _header_of(stream)
    return StreamInfo(
        shape=header.array_shape,
        dtype=header.dtype,
        mode=header.mode,
        abs_error=(header.floor if header.is_pointwise else header.bound) or None,
        pointwise_error=header.bound if header.is_pointwise else None,
        keep=header.keep,
        limits=header.limits,
        format_version=header.version,
        nbytes=header.nbytes,
        compressed_nbytes=stream.size,
    )


def compress_chunk(array: Array, header: Header) -> Any:
    """Compress where the array is, under a header that the caller has made."""
    array = as_array(array)
    return choose_backend(None, None, array).encode(header, [array])[0]


def find_extremes(array: Array, settings: Settings, backend: Backend) -> tuple[float, float] | None:
    """Return the least and greatest float that `range_error` counts, or None for integers."""
    header = make_header(array.shape, array.dtype, settings)
    return backend.extremes(header, backend.place(array)) if header.element.is_float else None


def as_bytes(stream: Any) -> bytes:
    return stream if isinstance(stream, bytes) else bytes(to_host(stream).tobytes())


def _header_of(stream: Array) -> Header:
    return read_header(lambda count: to_host(stream[:count]).tobytes(), stream.size)
