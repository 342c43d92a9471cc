"""`gpuzarr.read`: reads a region of a Zarr array into host or GPU memory."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.buffer import cpu, default_buffer_prototype, gpu
from zarr.storage import StorePath

from gpuzarr.backends.arrays import Array, as_array, hand_back
from gpuzarr.backends.choice import choose_backend
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.backends.outs import check_out
from gpuzarr.backends.protocol import Backend
from gpuzarr.codecs import bfloat16
from gpuzarr.codecs.batched.chunked_array import ChunkedArray
from gpuzarr.codecs.batched.decoding import new_array
from gpuzarr.codecs.batched.reads import BatchReader
from gpuzarr.errors import UnsupportedTypeError
from gpuzarr.format.elements import element_of
from gpuzarr.format.region import Ranges, as_index, check_region
from gpuzarr.format.settings import check_count
from gpuzarr.format.tiling import Shape

_MOST_BYTES_FROM_ZARR = 256 << 20


def read(
    array: Any,
    selection: Any = ...,
    device: str | None = None,
    *,
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """Read a region of a Zarr array into host or GPU memory, without Zarr's cost for each chunk.

    The values are those of `array[selection]`. A GPU gets only the compressed bytes, and decodes
    them on the current CUDA stream. An array with any codec or filter besides gpuzarr's is read
    through Zarr.

    Args:
        array: A `zarr.Array` of format 2 or 3, or the path, URL or store of one.
        selection: Integers, slices, `...` and None, as in `numpy.s_[5, ::-1, 10:20]`.
        device: "cpu" or "cuda". By default, where `out` is, or else where Zarr puts its results.
        out: An array of the right shape and type to fill and return, such as a PyTorch tensor.
            After an error it may be left partly filled.
        threads: How many threads fetch and decode. By default, one for each core.

    Returns:
        `out` if given. Otherwise a NumPy array from the CPU, or a CuPy array from a GPU.

    Raises:
        CorruptStreamError: A chunk or a shard is truncated or damaged.
    """
    array, threads = _opened(array), check_count("threads", threads)
    ranges, shape, alignment = check_region(selection, tuple(array.shape))
    dtype = np.dtype(array.dtype)
    native = dtype if dtype.isnative else dtype.newbyteorder("=")
    target = None if out is None else check_out(out, shape, native)
    if device is None and target is None and default_buffer_prototype().nd_buffer is gpu.NDBuffer:
        device = "cuda"
    backend = choose_backend(device, threads, *([] if target is None else [target]))
    if not isinstance(backend, CpuBackend):
        element_of(dtype)
    is_in_place = target is not None and backend.holds(target)
    values = target if is_in_place else new_array(backend, shape, dtype)
    if math.prod(shape):
        _read_into(array, ranges, values[alignment], backend, threads)  # type: ignore[index]
    if target is None:
        return values
    if not is_in_place:
        choose_backend(None, None, target).fill(target, values)
    hand_back(target, out)
    return out


def _opened(array: Any) -> Any:
    if isinstance(array, zarr.Array):
        return array
    if isinstance(array, str | os.PathLike | Store | StorePath):
        bfloat16.register()
        array = zarr.open(os.fspath(array) if isinstance(array, os.PathLike) else array, mode="r")
    if isinstance(array, zarr.Group):
        raise UnsupportedTypeError(
            f"{array.store_path} is a Zarr group: pass one of its arrays, as group['name']"
        )
    if not isinstance(array, zarr.Array):
        raise UnsupportedTypeError(
            f"read takes a zarr.Array, or the path, URL or store of one, not {type(array).__name__}"
        )
    return array


def _read_into(
    array: Any, ranges: Ranges, out: Array, backend: Backend, threads: int | None
) -> None:
    """Read a region of a Zarr array into `out`, which has an axis for each range."""
    # Only Zarr raises its error for a missing chunk, which later versions can be asked for.
    fills_missing = getattr(array.config, "read_missing_chunks", True)
    if not fills_missing or (chunked := ChunkedArray.of(array)) is None:
        return _read_through_zarr(array, ranges, out, backend)
    reader = BatchReader(chunked.objects, chunked.layout, threads)
    jobs = ((part, out[(*part.place, ...)]) for part in chunked.layout.parts(ranges))
    if isinstance(backend, CpuBackend):
        return reader.read_on_cpu(jobs, chunked.layout.count_parts(ranges))
    return reader.read_on_gpu(backend, jobs)


def _read_through_zarr(array: Any, ranges: Ranges, out: Array, backend: Backend) -> None:
    try:
        objects, is_sharded = array.shards or array.chunks, array.shards is not None
    except NotImplementedError:  # the grid is not regular
        objects, is_sharded = (1,) * array.ndim, True
    # Zarr takes only its default buffers inside shards.
    prototype = default_buffer_prototype() if is_sharded else cpu.buffer_prototype
    for block, target in _blocks(ranges, out, objects):
        values = array.get_basic_selection(as_index(block), prototype=prototype)
        backend.fill(target, as_array(values) if block else np.asarray(values, target.dtype))


def _blocks(ranges: Ranges, out: Array, objects: Shape) -> Iterator[tuple[Ranges, Array]]:
    """Halve a region between its objects until each piece is small, or lies in one object."""
    for axis, (positions, step) in enumerate(zip(ranges, objects, strict=True)):
        first, last = positions[0] // step, positions[-1] // step
        if out.nbytes > _MOST_BYTES_FROM_ZARR and first < last:
            middle = len(range(positions.start, (first + last + 1) // 2 * step, positions.step))
            for half in slice(None, middle), slice(middle, None):
                block = (*ranges[:axis], positions[half], *ranges[axis + 1 :])
                yield from _blocks(block, out[(*[slice(None)] * axis, half)], objects)
            return
    yield ranges, out
