"""Decodes a region of a stream from the tiles that it touches."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.backends.cuda.gpu import as_movable
from gpuzarr.backends.plan import WRONG_LENGTH, check_verdict
from gpuzarr.backends.protocol import Backend
from gpuzarr.format.cover import START, WORDS, Cover
from gpuzarr.format.header import Header
from gpuzarr.format.region import Ranges, lengths_of

# A thin or strided region has a cover far larger than itself, and is then read in parts.
_MOST_COVER_BYTES = 64 << 20
_THICK = 64
# Each copy between devices costs as much as moving some hundred KiB does.
_MOST_COPIES = 8


class TileRead:
    """The read of one region of a stream, from only the tiles that it touches.

    Call `locate`, then `gather` unless the whole body is at hand, and then `decode`.
    """

    def __init__(self, header: Header, ranges: Ranges) -> None:
        self._header, self._shape = header, lengths_of(ranges)
        self.cover = Cover(header, ranges)

    def locate(self, index: Any) -> int:
        """Check the index, in host memory, and return how many bytes the body has."""
        if len(index) != 4 * self._header.index_words:
            check_verdict(WRONG_LENGTH)
        self._picks = self.cover.picks()
        return CpuBackend(1).find_tiles(self._header, index, self._picks)

    def gather(self, most: int) -> list[tuple[int, int]]:
        """Return at most that many runs of the body's bytes, which `decode` takes joined.

        Where the tiles make more runs, the shortest gaps between them are taken too.
        """
        starts = self._picks[:, START]
        ends = starts + self._picks[:, WORDS]
        gaps = starts[1:] - ends[:-1]
        gaps[np.argsort(-gaps, kind="stable")[most - 1 :]] = 0
        breaks = np.flatnonzero(gaps)
        runs = 4 * np.stack([starts[np.r_[0, breaks + 1]], ends[np.r_[breaks, -1]]], axis=1)
        starts -= np.cumsum(np.r_[starts[0], gaps])
        return [(start, stop) for start, stop in runs.tolist()]

    def decode(self, backend: Backend, stored: Array) -> Array:
        """Return the region's values, with an axis for each range, in native byte order."""
        if stored.size < 4 * (self._picks[-1, START] + self._picks[-1, WORDS]):
            check_verdict(WRONG_LENGTH)
        values = backend.decode_tiles(self._header, stored, self._picks, self.cover.shape)
        with backend.current():
            return self.cover.cut(as_movable(values)).reshape(self._shape).view(values.dtype)


def read_region(backend: Backend, header: Header, body: Array, ranges: Ranges, out: Array) -> None:
    """Decode a region of a stream's `body`, which may be in any memory, into `out`.

    `out` is in the back end's memory, and has an axis for each range.
    """
    if out.shape == header.shape:
        return backend.decode(header, [backend.place(body)], [out])
    if not out.size:
        return None
    read = TileRead(header, ranges)
    if math.prod(read.cover.shape) * header.element.itemsize > _MOST_COVER_BYTES:
        return _read_in_halves(backend, header, body, ranges, out)
    if read.locate(to_host(body[: 4 * header.index_words])) != body.size:
        check_verdict(WRONG_LENGTH)
    if not backend.holds(body):
        runs = [to_host(body[start:stop]) for start, stop in read.gather(_MOST_COPIES)]
        body = backend.place(np.concatenate(runs))
    return backend.fill(out, read.decode(backend, body))


def _read_in_halves(
    backend: Backend, header: Header, body: Array, ranges: Ranges, out: Array
) -> None:
    """Decode a region as two halves.

    Tiles on the cut are decoded twice, so it goes across a thick axis if there is one.
    """
    axis = max(range(len(ranges)), key=lambda axis: min(len(ranges[axis]), _THICK))
    middle = len(ranges[axis]) // 2
    for half in (slice(None, middle), slice(middle, None)):
        part = (*ranges[:axis], ranges[axis][half], *ranges[axis + 1 :])
        read_region(backend, header, body, part, out[(*[slice(None)] * axis, half)])
