"""Runs nvCOMP's lossy Bitcomp through its C interface, as a peer on the GPU."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref, c_double, c_float, c_int, c_size_t, c_void_p
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.backends.cuda.gpu import Gpu
from gpuzarr.bench.timing import Call
from gpuzarr.errors import DeviceError

# Earlier versions have no lossy batches, and another layout of the options.
_MAJOR_VERSION = 6
_INSTALL = f"run `pip install 'nvidia-libnvcomp-cu13=={_MAJOR_VERSION}.*'` (or cu12)"
_DEFAULT_ALGORITHM, _LOSSY_TO_SIGNED = 0, 1
_MOST_CHUNK_BYTES = 1 << 24


class _Type(NamedTuple):
    suffix: str
    scalar: Any
    in_plan: int
    in_batch: int


_TYPES = {"float32": _Type("fp32", c_float, 9, 11), "float64": _Type("fp64", c_double, 10, 12)}


class CompressOptions(ctypes.Structure):
    """The C structure of Bitcomp's options for compressing a batch."""

    _fields_ = (
        ("algorithm", c_int),
        ("data_type", c_int),
        ("delta", c_double),
        ("mode", c_int),
        ("reserved", ctypes.c_char * 44),
    )


class DecompressOptions(ctypes.Structure):
    """The C structure of Bitcomp's options for decompressing a batch."""

    _fields_ = (("backend", c_int), ("reserved", ctypes.c_char * 60))


class Work(NamedTuple):
    """The calls that run Bitcomp on one input.

    Both calls only queue their work, into memory that is allocated already.
    """

    encode: Call
    decode: Call
    compressed_nbytes: Callable[[], int]
    """Of the last `encode`. It waits for that."""


def load_library() -> Any:
    """Load nvCOMP's shared library, or raise a DeviceError that says how to install it."""
    try:
        package = import_module("nvidia.libnvcomp")
    except ImportError as error:
        raise DeviceError(f"{error}; {_INSTALL}") from error
    if not package.__version__.startswith(f"{_MAJOR_VERSION}."):
        raise DeviceError(f"nvCOMP is at version {package.__version__}; {_INSTALL}")
    if (library := package.load_library()) is None:
        raise DeviceError(f"nvCOMP's library does not load; {_INSTALL}")
    return library


@contextlib.contextmanager
def prepared(
    gpu: Gpu, stream: Any, arrays: Sequence[Array], outs: Sequence[Array], bound: float
) -> Iterator[Work]:
    """Set Bitcomp up for contiguous device arrays of one shape, and yield the calls that run it.

    One array has a plan, and several make a batch.
    """
    library = load_library()
    if arrays[0].dtype.name not in _TYPES:
        raise DeviceError(f"it is measured on {' and '.join(_TYPES)} alone")
    # Its error is up to half of this step, which it rounds down to a power of two.
    step, kind = 2 * bound, _TYPES[arrays[0].dtype.name]
    prepare = _batch if len(arrays) > 1 else _single
    yield from prepare(library, gpu, stream, arrays, outs, kind, step)


def _single(
    library: Any,
    gpu: Gpu,
    stream: Any,
    arrays: Sequence[Array],
    outs: Sequence[Array],
    kind: _Type,
    step: float,
) -> Iterator[Work]:
    def call(name: str, *arguments: Any) -> None:
        _call(library, "bitcomp" + name, *arguments)

    def compressed_nbytes() -> int:
        size = c_size_t()
        stream.synchronize()
        call("GetCompressedSize", _at(packed), byref(size))
        return size.value

    [array], [out], plan, nbytes = arrays, outs, c_void_p(), c_size_t(arrays[0].nbytes)
    library.bitcompMaxBuflen.restype = c_size_t
    packed = gpu.empty(library.bitcompMaxBuflen(nbytes), "u1")
    call("CreatePlan", byref(plan), nbytes, kind.in_plan, _LOSSY_TO_SIGNED, _DEFAULT_ALGORITHM)
    try:
        call("SetStream", plan, c_void_p(stream.ptr))
        compress, delta = f"CompressLossy_{kind.suffix}", kind.scalar(step)
        yield Work(
            lambda: call(compress, plan, _at(array), _at(packed), delta),
            lambda: call("Uncompress", plan, _at(packed), _at(out)),
            compressed_nbytes,
        )
    finally:
        library.bitcompDestroyPlan(plan)


def _batch(
    library: Any,
    gpu: Gpu,
    stream: Any,
    arrays: Sequence[Array],
    outs: Sequence[Array],
    kind: _Type,
    step: float,
) -> Iterator[Work]:
    def call(name: str, *arguments: Any) -> None:
        _call(library, "nvcompBatchedBitcomp" + name, *arguments)

    def table(numbers: Sequence[int]) -> Array:
        return gpu.upload(np.array(numbers, np.uint64))

    if arrays[0].nbytes > _MOST_CHUNK_BYTES:
        raise DeviceError(f"it takes no chunks of over {_MOST_CHUNK_BYTES >> 20} MiB")
    count, nbytes, queue = c_size_t(len(arrays)), c_size_t(arrays[0].nbytes), c_void_p(stream.ptr)
    encoding = CompressOptions(_DEFAULT_ALGORITHM, kind.in_batch, step, _LOSSY_TO_SIGNED)
    decoding, room, scratch_bytes = DecompressOptions(), c_size_t(), c_size_t()
    total = c_size_t(count.value * nbytes.value)
    call("CompressGetMaxOutputChunkSize", nbytes, encoding, byref(room))
    call("DecompressGetTempSize", count, nbytes, decoding, byref(scratch_bytes), total, queue)

    packed = [gpu.empty(room.value, "u1") for _ in arrays]
    scratch, statuses = gpu.empty(scratch_bytes.value, "u1"), gpu.empty(len(arrays), "i4")
    sources, slots, targets = (table([a.data.ptr for a in each]) for each in (arrays, packed, outs))
    sizes, packed_sizes, decoded_sizes = (table([nbytes.value] * len(arrays)) for _ in range(3))

    def encode() -> None:
        inputs = _at(sources), _at(sizes), nbytes, count, c_void_p(), c_size_t()
        outputs = _at(slots), _at(packed_sizes)
        call("CompressAsync", *inputs, *outputs, encoding, _at(statuses), queue)

    def decode() -> None:
        inputs = _at(slots), _at(packed_sizes), _at(sizes), _at(decoded_sizes), count
        outputs = _at(scratch), scratch_bytes, _at(targets)
        call("DecompressAsync", *inputs, *outputs, decoding, _at(statuses), queue)

    def compressed_nbytes() -> int:
        if failures := np.count_nonzero(statuses.get()):
            raise DeviceError(f"it failed on {failures} of {len(arrays)} chunks")
        return int(packed_sizes.get().sum())

    # The tables hold only addresses, so this frame has to keep the memory alive.
    yield Work(encode, decode, compressed_nbytes)


def _at(array: Array) -> c_void_p:
    return c_void_p(array.data.ptr)


def _call(library: Any, name: str, *arguments: Any) -> None:
    """Call a function of the library, and raise DeviceError if it fails.

    Each argument is a C value, or a Python int for an enum.
    """
    if status := getattr(library, name)(*arguments):
        raise DeviceError(f"{name} returned the status {status}")
