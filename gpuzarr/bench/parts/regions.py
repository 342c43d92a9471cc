"""Times the use of data that stays compressed: a small region, beside the whole array."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuzarr import text
from gpuzarr.api import compress, decompress
from gpuzarr.backends.arrays import Array
from gpuzarr.bench import fields
from gpuzarr.bench.request import Request
from gpuzarr.bench.timing import Call, median_seconds
from gpuzarr.compressed_array import CompressedArray

_DEFAULT_BYTES = 512 << 20
_SIDE = 32
_PLACES = 50


@dataclass(frozen=True)
class Access:
    """The time of one kind of access to compressed data."""

    mode: str
    what: str
    seconds: float
    speedup: float
    """The time to decompress the whole stream, over this one."""


@dataclass(frozen=True)
class Accesses:
    """A titled table of the times of each kind of access."""

    title: str
    rows: tuple[Access, ...]

    def __str__(self) -> str:
        lines = ((r.mode, r.what, f"{1e3 * r.seconds:.3f}", f"{r.speedup:.2f}") for r in self.rows)
        return "\n".join([self.title, text.table(("mode", "what", "ms", "times as fast"), lines)])


def measure(request: Request) -> list[Accesses]:
    """Time each kind of access, in each mode."""
    values = fields.rough(fields.box_shape((request.nbytes or _DEFAULT_BYTES) // 4))
    rows = [row for mode in request.modes for row in _accesses(values, mode, request)]
    title = (
        f"Regions: a synthetic array of {text.shape_text(values.shape)}, and a mean over "
        f"{_PLACES} regions of {_SIDE} a side, at random places"
    )
    return [Accesses(title, tuple(rows))]


def _accesses(values: Array, mode: str, request: Request) -> Iterator[Access]:
    threads, chance = request.threads, np.random.default_rng(0)
    settings: dict[str, Any] = {"abs_error": fields.bound_of(values), "mode": mode}
    stream = compress(values, **settings)
    held = CompressedArray(values, **settings, threads=threads)
    corners = chance.integers(0, np.maximum(np.subtract(values.shape, _SIDE), 0) + 1, (_PLACES, 3))
    regions = [tuple(slice(i, i + _SIDE) for i in corner) for corner in corners.tolist()]

    def everywhere(call: Callable[[Any], object]) -> tuple[Call, int]:
        return lambda: list(map(call, regions)), _PLACES

    calls: dict[str, tuple[Call, int]] = {
        "decompress it all": (lambda: decompress(stream, threads=threads), 1),
        "decompress a region": everywhere(lambda r: decompress(stream, region=r, threads=threads)),
        "CompressedArray: read it all": (lambda: held[...], 1),
        "CompressedArray: read a region": everywhere(held.__getitem__),
        "CompressedArray: assign to one": everywhere(lambda r: held.__setitem__(r, values[r])),
        "CompressedArray: add two": (lambda: held + held, 1),
    }
    seconds = median_seconds([call for call, _ in calls.values()], request.rounds)
    for (what, (_, count)), total in zip(calls.items(), seconds, strict=True):
        yield Access(mode, what, total / count, seconds[0] * count / total)
