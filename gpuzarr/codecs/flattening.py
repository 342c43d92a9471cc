"""Warns when a write through Zarr has a bound so wide that nothing is left of a chunk's variation.

That happens when a derived variable inherits its parent's codec, as through xarray's `encoding`.
The check costs little, as most chunks are cleared by the size of their stream, or by a few values.
"""

from __future__ import annotations

import math
import warnings
import weakref
from dataclasses import dataclass
from threading import Lock

from gpuzarr.api import find_extremes
from gpuzarr.backends.arrays import Array, is_on_gpu
from gpuzarr.backends.choice import choose_backend
from gpuzarr.format.settings import Settings

# Two levels take under three bits a value, and masks two more. A longer stream has more levels.
_MOST_BITS_A_VALUE, _HEADER_BYTES = 5, 2048
_SAMPLE_VALUES = 64
# Of the chunks that nothing cheaper can judge, the first few are read whole, and then one in many.
_FIRST_READ, _THEN_EVERY = 8, 32


@dataclass
class _Watch:
    """What is remembered of one writer."""

    has_warned: bool = False
    undecided: int = 0

    def takes_turn(self) -> bool:
        self.undecided += 1
        return self.undecided <= _FIRST_READ or self.undecided % _THEN_EVERY == 0


# By identity, and not in the codecs themselves, which are frozen, compared and pickled.
_watches: dict[int, _Watch] = {}
_lock = Lock()


def warn_if_flattened(writer: object, settings: Settings, chunk: Array, stream_bytes: int) -> None:
    """Warn if the chunk's values vary, but by no more than one step of the bound's grid.

    `writer` is the codec or whatever else encoded the chunk, and warns only once in its life.
    """
    values = chunk.size * (2 if chunk.dtype.kind == "c" else 1)
    is_lossy = (settings.abs_error or settings.pointwise_error) and chunk.dtype.kind not in "biu"
    if not is_lossy or values < 2 or stream_bytes > values * _MOST_BITS_A_VALUE / 8 + _HEADER_BYTES:
        return
    watch = _watch_of(writer)
    if watch.has_warned:
        return
    # On a GPU a sample would cost the same wait as all values do.
    steps = 0.0 if is_on_gpu(chunk) else _steps_spanned(_sample(chunk), settings)
    if steps > 1 or not (steps or watch.takes_turn()):
        return
    if 0 < _steps_spanned(chunk, settings) <= 1:
        with _lock:
            is_first, watch.has_warned = not watch.has_warned, True
        if is_first:
            warnings.warn(_message(settings), stacklevel=1)


def _watch_of(writer: object) -> _Watch:
    with _lock:
        if id(writer) not in _watches:
            _watches[id(writer)] = _Watch()
            weakref.finalize(writer, _watches.pop, id(writer))
        return _watches[id(writer)]


def _sample(chunk: Array) -> Array:
    """Return a few values from all over the chunk."""
    count = math.ceil(_SAMPLE_VALUES ** (1 / max(sum(n > 1 for n in chunk.shape), 1)))
    return chunk[(*(slice(None, None, -(-length // count)) for length in chunk.shape), ...)].copy()


def _steps_spanned(values: Array, settings: Settings) -> float:
    """Return the range of the values that are not kept exactly, in steps of twice the bound."""
    least, most = find_extremes(values, settings, choose_backend(None, 1, values)) or (0, 0)
    if least == most:
        return 0.0
    bound = settings.abs_error or (settings.pointwise_error or 0) * max(least, -most, 0)
    return (most - least) / (2 * bound) if bound else math.inf


def _message(settings: Settings) -> str:
    """The text has no values in it, so that Python shows it once for all copies of a codec."""
    name = "abs_error" if settings.abs_error else "pointwise_error"
    return (
        f"gpuzarr's lossy bound {name}={getattr(settings, name):g} flattens a chunk that is being "
        "written: its values vary by no more than twice the bound, so next to nothing is left of "
        "them. If the variable was derived from another, it may have inherited that one's codec: "
        "give it its own, or call xarray's drop_encoding() first"
    )
