"""Turns one piece of an allreduce into integers, adds those, and restores the sum's values.

Integers add up alike in any order. A value that has no integer, as it is too large or not finite,
is left out of them. It goes to every rank as it is, and is added there once, exactly.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuzarr.api import as_bytes, compress, decompress
from gpuzarr.backends.arrays import Array, as_stream, to_host
from gpuzarr.backends.plan import TO_VALUES
from gpuzarr.backends.protocol import Backend
from gpuzarr.cluster.collectives.exact import exact_sums
from gpuzarr.cluster.collectives.exchange import Channel
from gpuzarr.format.header import Header, make_header
from gpuzarr.format.settings import Settings
from gpuzarr.profiling.profile import ADD, DECODE, ENCODE, QUANTISE, RESTORE

_EXACT = Settings()

Spare = dict[Header, list[Array]]


class Piece:
    """Holds one rank's running sum of one piece of an allreduce.

    `values` and `out` are of real floats, in C order, in the back end's memory. The pieces of a
    call pass their arrays of integers on through `spare`, as fresh pages are slow.
    """

    def __init__(
        self,
        channel: Channel,
        backend: Backend,
        settings: Settings,
        spare: Spare,
        values: Array,
        out: Array,
    ) -> None:
        self._channel, self._backend, self._values, self._out = channel, backend, values, out
        self._grid = make_header((), values.dtype, settings)
        self._header = make_header(tuple(values.shape), self._grid.element.code_dtype, _EXACT)
        # A sum of the integers of 32 bits, times the step, is then exact in a double.
        growth = (channel.size - 1).bit_length()
        self._limit_bits = min(40, 51 - growth) if values.itemsize == 8 else 29 - growth
        self._spare = spare.setdefault(self._header, [])
        self._codes: Array = None
        self._total: bytes | None = None
        self.left_out: bytes | None = None
        """A stream of this rank's values that have no integer, with zeros for the others."""
        self.has_left_out = False
        """Whether this rank, or any that it has heard from, has such values."""

    def quantise(self) -> None:
        """Round this rank's values to integers, and set aside those that have none."""
        with self._channel.timed(QUANTISE, self._values.nbytes):
            codes = self._codes = self._empty()
            if self._backend.convert(self._grid, self._values, codes, self._limit_bits):
                values = to_host(self._values)
                with np.errstate(invalid="ignore"):
                    is_small = np.abs(values.astype(np.float64)) <= self._grid.step
                has_code = (to_host(codes) != 0) | is_small
                rest = np.where(has_code, np.zeros((), values.dtype), values)
                self.left_out, self.has_left_out = compress(rest, lossless=True, threads=1), True

    def message(self) -> bytes:
        """Return the sum so far, compressed for another rank."""
        with self._channel.timed(ENCODE, self._codes.nbytes):
            [stream] = self._backend.encode(self._header, [self._codes])
            return as_bytes(stream) + bytes([self.has_left_out])

    def release(self) -> None:
        """Hand the array of integers on to a later piece."""
        self._spare.append(self._codes)
        self._codes = None

    def add(self, message: memoryview) -> None:
        """Add the sum in another rank's message to this one."""
        other = self._decoded(message)
        with self._channel.timed(ADD, other.nbytes):
            self._backend.add(self._header, self._codes, other)
        self._spare.append(other)

    def finish(self, message: memoryview | None = None) -> None:
        """Write the sum's values to `out`: those in `message` if it is given, or else its own."""
        if message is not None:
            self._codes = self._decoded(message)
        with self._channel.timed(RESTORE, self._out.nbytes):
            self._backend.convert(self._grid, self._out, self._codes, TO_VALUES)
            if self.has_left_out:
                self._total = as_bytes(self._backend.encode(self._header, [self._codes])[0])
        self.release()

    def add_left_out(self, streams: Sequence[Any]) -> None:
        """Add the values that were set aside, from all ranks that have any, in the ranks' order."""
        with self._channel.timed(RESTORE, self._out.nbytes), np.errstate(all="ignore"):
            terms = [_sparse(decompress(stream, threads=1)) for stream in streams]
            places = np.unique(np.concatenate([where for where, _ in terms]))
            rows = np.zeros((1 + len(terms), len(places)))
            rows[0] = decompress(self._total, threads=1).ravel()[places] * self._grid.step
            for row, (where, values) in zip(rows[1:], terms, strict=True):
                row[np.searchsorted(places, where)] = values
            out = to_host(self._out)
            out.reshape(math.prod(out.shape))[places] = exact_sums(rows)
            self._backend.fill(self._out, out)

    def _empty(self) -> Array:
        return self._spare.pop() if self._spare else self._backend.empty(self._header)

    def _decoded(self, message: memoryview) -> Array:
        self.has_left_out |= bool(message[-1])
        codes, body = self._empty(), message[len(self._header.encoded) : -1]
        with self._channel.timed(DECODE, codes.nbytes):
            self._backend.decode(self._header, [self._backend.place(as_stream(body))], [codes])
        return codes


def _sparse(array: Array) -> tuple[Array, Array]:
    places = np.flatnonzero(array.view(f"u{array.itemsize}"))
    return places, array.ravel()[places]
