"""Warns when a write through Zarr has a bound so wide that nothing is left of its variation.

That happens when a derived variable inherits its parent's codec, as through xarray's `encoding`.
The check costs little, as most chunks are cleared by the size of their stream, or by a few values.
"""

from __future__ import annotations

import contextlib
import math
import warnings
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np

from gpuzarr.api import decompress, find_extremes, inspect
from gpuzarr.backends.arrays import Array, is_on_gpu
from gpuzarr.backends.choice import choose_backend
from gpuzarr.errors import DeviceError
from gpuzarr.format.settings import Settings
from gpuzarr.format.tiling import Shape

# Two levels take under three bits a value, and masks two more. A longer stream has more levels.
_MOST_BITS_A_VALUE, _HEADER_BYTES = 5, 2048
_SAMPLE_VALUES = 64
# Of the chunks that nothing cheaper can judge, the first few are read whole, and then one in many.
_FIRST_READ, _THEN_EVERY = 8, 32


@dataclass
class _WriterState:
    """What is remembered of one writer."""

    has_warned: bool = False
    undecided: int = 0

    def takes_turn(self) -> bool:
        self.undecided += 1
        return self.undecided <= _FIRST_READ or self.undecided % _THEN_EVERY == 0


@dataclass
class _Write:
    """All the values of one write, of which a codec sees a chunk at a time."""

    values: Array
    is_varied: bool | None = None
    """Whether they span more than one step of the grid. None until a chunk has raised the doubt."""


_write: ContextVar[_Write | None] = ContextVar("write", default=None)
# By identity, and not in the codecs themselves, which are frozen, compared and pickled.
_watches: dict[int, _WriterState] = {}
_lock = Lock()


@contextlib.contextmanager
def judged_together(values: Array) -> Iterator[None]:
    """Have the chunks of this write judged by all its values, so that a quiet corner passes."""
    token = _write.set(_write.get() or _Write(values))  # a shard is a write within the write
    try:
        yield
    finally:
        _write.reset(token)


def warn_if_flattened(writer: object, settings: Settings, chunk: Array, stream: Any) -> None:
    """Warn if the chunk's values vary, but by no more than one step of the bound's grid.

    `writer` is the codec or whatever else encoded the chunk, and warns only once in its life.
    Within `judged_together`, the same must hold of all the values that are being written.
    """
    values = chunk.size * (2 if chunk.dtype.kind == "c" else 1)
    is_lossy = (settings.abs_error or settings.pointwise_error) and chunk.dtype.kind not in "biu"
    if not is_lossy or values < 2 or len(stream) > values * _MOST_BITS_A_VALUE / 8 + _HEADER_BYTES:
        return
    watch, write = _watch_of(writer), _write.get()
    if watch.has_warned or (write and write.is_varied):
        return
    if _needs_reading(watch, settings, chunk, stream) and 0 < _steps_in(chunk, settings) <= 1:
        with _lock:
            if write and write.is_varied is None:
                write.is_varied = _is_varied(write.values, chunk, settings)
            if watch.has_warned or (write and write.is_varied):
                return
            watch.has_warned = True
        warnings.warn(_message(settings), stacklevel=1)


def _steps_in(values: Array, settings: Settings) -> float:
    extremes = find_extremes(values, settings, choose_backend(None, 1, values))
    return _steps_spanned(extremes, settings)


def _is_varied(values: Array, chunk: Array, settings: Settings) -> bool:
    """Return whether a write's values span more than a step, if they are of the chunk's type."""
    return values.dtype == chunk.dtype and values.size > 1 and _steps_in(values, settings) > 1


def _needs_reading(watch: _WriterState, settings: Settings, chunk: Array, stream: Any) -> bool:
    """Return whether all the chunk's values are to be read, as a sample leaves it in doubt."""
    if not is_on_gpu(chunk):
        steps = _steps_spanned(_extremes(chunk[(*_sample(chunk.shape), ...)], settings), settings)
        return steps <= 1 and (steps > 0 or watch.takes_turn())
    if not watch.takes_turn():
        return False
    if not is_on_gpu(stream):
        # Decoding a sample spares the GPU a launch and a wait, if there is a CPU back end to do it.
        with contextlib.suppress(DeviceError):
            decoded = decompress(stream, region=_sample(inspect(stream).shape), device="cpu")
            return _steps_spanned(_extremes(decoded, settings), settings) <= 2  # rounding adds one
    return True


def _watch_of(writer: object) -> _WriterState:
    with _lock:
        if id(writer) not in _watches:
            _watches[id(writer)] = _WriterState()
            weakref.finalize(writer, _watches.pop, id(writer))
        return _watches[id(writer)]


def _sample(shape: Shape) -> tuple[slice, ...]:
    """Return the index of a few values from all over a chunk."""
    count = math.ceil(_SAMPLE_VALUES ** (1 / max(sum(length > 1 for length in shape), 1)))
    return tuple(slice(None, None, -(-length // count)) for length in shape)


def _extremes(sample: Array, settings: Settings) -> tuple[float, float] | None:
    """Return the least and greatest of a few values on the host, less those kept exactly."""
    values = np.append(sample.real, sample.imag) if sample.dtype.kind == "c" else sample
    with np.errstate(all="ignore"):
        kept = np.array(settings.keep).astype(values.dtype).astype(float).tolist()
        values = values.astype(float)
    counted = set(values[np.isfinite(values)].tolist()).difference(kept)
    return (min(counted), max(counted)) if counted else None


def _steps_spanned(extremes: tuple[float, float] | None, settings: Settings) -> float:
    """Return a range in steps of twice the bound."""
    least, most = extremes or (0, 0)
    if least == most:
        return 0.0
    bound = max(settings.abs_error or 0, (settings.pointwise_error or 0) * max(least, -most, 0))
    return (most - least) / (2 * bound) if bound else math.inf


def _message(settings: Settings) -> str:
    """Return the warning. It has no values in it, so Python shows it once for all copies."""
    bounds = {"pointwise_error": settings.pointwise_error, "abs_error": settings.abs_error}
    given = ", ".join(f"{name}={value:g}" for name, value in bounds.items() if value)
    return (
        f"gpuzarr's lossy bound {given} flattens data that is being "
        "written: its values vary by no more than twice the bound, so next to nothing is left of "
        "them. If the variable was derived from another, it may have inherited that one's codec: "
        "give it its own, or call xarray's drop_encoding() first"
    )
