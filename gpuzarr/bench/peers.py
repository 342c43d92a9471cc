"""The compressors that gpuzarr is measured beside on the CPU, and the input that each takes."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array, as_bits
from gpuzarr.errors import JobError, install_hint

_MOST_AXES = 4
_MOST_COLUMNS = 4
_ZFP_SHAPE_BITS = 48  # its header shares them out among the axes
_NATIVE_FLOATS = ("float32", "float64")


class Coder(NamedTuple):
    """The calls that encode and decode one array with a peer. Both allocate their results."""

    encode: Callable[[], Any]
    decode: Callable[[Any], Array]
    """May give the values in any shape, in C order."""


class Peer(NamedTuple):
    """Another compressor: the module that it needs, how to set it up, and its limits."""

    name: str
    module: str
    prepare: Callable[[Any, Array, float], Coder]
    """Takes the module, the values and the bound."""
    is_lossy: bool = True
    types: tuple[str, ...] | None = None
    holds_gil: bool = False

    def load(self, threads: int) -> Any:
        """Import its module. Raises JobError if it is missing or cannot use that many threads."""
        try:
            module = import_module(self.module)
        except ImportError as error:
            raise JobError(f"{error}; {install_hint('bench')}") from error
        if self.holds_gil and threads > 1:
            raise JobError(f"{self.module} cannot use {threads} threads")
        return module


def arranged(values: Array) -> Array:
    """Return the values in the shape that serves the peers best.

    A few columns, as of N x 3, follow one another.
    """
    values = values.squeeze()
    if values.ndim == 2 and values.shape[1] <= _MOST_COLUMNS < values.shape[0]:
        return values.T.ravel()
    return (
        values.reshape(-1, *values.shape[1 - _MOST_AXES :]) if values.ndim > _MOST_AXES else values
    )


def keepbits_for(values: Array, bound: float) -> int:
    """Return the fewest mantissa bits that BitRound must keep to stay within the bound.

    Half a step among the largest values decides it.
    """
    limits = np.finfo(values.dtype)
    largest = max(float(np.abs(values).max()), float(limits.smallest_normal))
    return min(max(math.frexp(largest)[1] - math.frexp(bound)[1] - 1, 0), limits.nmant)


@contextlib.contextmanager
def blosc_in_one_thread() -> Iterator[None]:
    """Keep Blosc to one thread, as it starts its own when the main thread calls it."""
    try:
        blosc: Any = import_module("numcodecs.blosc")
    except Exception:  # the peers that need it will say so
        yield
        return
    earlier, blosc.use_threads = blosc.use_threads, False
    try:
        yield
    finally:
        blosc.use_threads = earlier


def _sz3(pysz: Any, values: Array, bound: float) -> Coder:
    def encode() -> Any:
        config = pysz.szConfig()  # it writes what it has tuned into this
        config.errorBoundMode, config.absErrorBound = pysz.szErrorBoundMode.ABS, bound
        return pysz.sz.compress(values, config)[0]

    return Coder(encode, lambda stream: pysz.sz.decompress(stream, values.dtype, values.shape)[0])


def _zfp(zfpy: Any, values: Array, bound: float) -> Coder:
    values = np.atleast_1d(values.squeeze())  # it pads each axis to a multiple of four
    while max(values.shape) > 1 << _ZFP_SHAPE_BITS // values.ndim:
        values = values.reshape(-1, *values.shape[2:])
    return Coder(lambda: zfpy.compress_numpy(values, tolerance=bound), zfpy.decompress_numpy)


def _bitround(numcodecs: Any, values: Array, bound: float) -> Coder:
    rounding = numcodecs.BitRound(keepbits_for(values, bound))
    zstd = numcodecs.Blosc("zstd", 2, numcodecs.Blosc.SHUFFLE)
    return Coder(
        lambda: zstd.encode(rounding.encode(values)),
        lambda stream: np.frombuffer(zstd.decode(stream), values.dtype),
    )


def _blosc(numcodecs: Any, values: Array, _: float) -> Coder:
    lz4, bits = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE), as_bits(values)
    return Coder(
        lambda: lz4.encode(bits), lambda stream: np.frombuffer(lz4.decode(stream), values.dtype)
    )


def _copy(numpy: Any, values: Array, _: float) -> Coder:
    return Coder(values.copy, numpy.copy)


COPY = "copy"
PEERS = (
    Peer("SZ3", "pysz", _sz3, types=_NATIVE_FLOATS, holds_gil=True),
    Peer("zfp", "zfpy", _zfp, types=_NATIVE_FLOATS),
    Peer("BitRound + zstd", "numcodecs", _bitround, types=("float16", *_NATIVE_FLOATS)),
    Peer("Blosc-LZ4", "numcodecs", _blosc, is_lossy=False),
    Peer(COPY, "numpy", _copy, is_lossy=False),
)
