"""Sums gradients, and prefers a timely answer to a complete one. It has no pointwise bound."""

from __future__ import annotations

import hashlib
import math
import statistics
import struct
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np

from gpuzarr.api import compress, decompress
from gpuzarr.backends.arrays import Array, as_array, is_on_gpu, to_host
from gpuzarr.backends.choice import choose_backend
from gpuzarr.cluster.collectives.exchange import Channel, Received
from gpuzarr.cluster.collectives.rotation import PIECES, Rotation
from gpuzarr.cluster.collectives.transport import open_transport
from gpuzarr.errors import UnsupportedTypeError, UsageError
from gpuzarr.format.elements import element_of
from gpuzarr.format.settings import check_count, check_flag, check_positive
from gpuzarr.profiling.profile import DECODE, ENCODE, QUANTISE, RESTORE
from gpuzarr.profiling.profiler import Profiler, check_profiler

# Small enough that MPI sends a piece without waiting for its receiver.
_PIECE_VALUES = 1 << 14
# Scaling up fewer of a rank's pieces would add more noise than it is worth.
_FEWEST_PIECES = PIECES // 2
_REMEMBERED_ROUNDS = 32
_MARGIN = 2
_CLOSING = -1
_LAYOUT = struct.Struct("8s")

_Arrived = dict[tuple[int, int], memoryview]
"""The messages of one round, by piece and rank."""


class Reduced(NamedTuple):
    """The result of one round of a `DeadlineReducer`."""

    sums: Any
    """An estimate of the sums, in the form of what was given. Ranks may have different
    estimates."""
    share: float
    """The share of all ranks' values, this rank's among them, that came in time."""


class DeadlineReducer:
    """Sums gradients over the ranks, and goes on without those that are late.

    **There is no bound on any value's error, so never use it for data that is stored.** Each rank
    sends its pieces straight to every other, and those that come are scaled up for the rest.
    All ranks must make it, call `reduce` with the same shapes, and close it, in the same order.

    Args:
        comm: As for `allreduce`.
        precision: Rotated values are rounded by up to this share of their tensor's RMS.
        timeouts: The least and the most seconds from a round's start to its deadline. Within those
            limits, the deadline is twice the median time of recent rounds. The first round of a
            shape gets the most.
        max_lag: A rank that is this many rounds behind is waited for, which bounds the memory.
        rotate: Whether to spread what is lost over all values.
        seed: The seed of the rotation.
        profiler: Records the calls, bytes and time of each stage.
    """

    def __init__(
        self,
        comm: Any,
        *,
        precision: float = 0.1,
        timeouts: tuple[float, float] = (0.002, 10.0),
        max_lag: int = 64,
        rotate: bool = True,
        seed: int = 0,
        profiler: Profiler | None = None,
    ) -> None:
        self._precision = check_positive("precision", precision)
        given = timeouts if isinstance(timeouts, list | tuple) else ()
        self._timeouts = [check_positive("each of timeouts", seconds) for seconds in given]
        if len(self._timeouts) != 2 or self._timeouts[0] > self._timeouts[1]:
            raise UsageError(f"timeouts must be (least, most), not {timeouts!r}")
        check_flag("rotate", rotate)
        self._max_lag = check_count("max_lag", max_lag) or 1
        if not isinstance(seed, int) or seed < 0:
            raise UsageError(f"seed must be a whole number, 0 or more, not {seed!r}")
        check_profiler(profiler)
        self._rotate, self._seed, self._profiler = rotate, seed, profiler
        self._channel = Channel(open_transport(comm))
        peers = set(range(self._channel.size)) - {self._channel.rank}
        self._heard: dict[int, float] = dict.fromkeys(peers, 0)
        """The latest round of each other rank, or infinity once it has closed."""
        self._rounds: dict[int, _Arrived] = defaultdict(dict)
        self._waits: dict[bytes, deque[float]] = {}
        self._is_closed = False

    def reduce(self, arrays: Any, *, priorities: Sequence[float] | None = None) -> Reduced:
        """Sum an array, or a list of them, over the ranks. Returns a `Reduced`.

        Arrays with a higher priority are sent first, and those of equal priority in their order.
        """
        if self._is_closed:
            raise UsageError("this DeadlineReducer is closed")
        is_list = isinstance(arrays, list | tuple)
        given = list(map(as_array, arrays if is_list else [arrays]))
        order = _order(given, priorities)
        described = [(a.dtype.name, a.shape) for a in given], order, self._rotate, self._seed
        layout = hashlib.sha256(repr(described).encode()).digest()[: _LAYOUT.size]
        channel, start = self._channel, time.perf_counter()
        with channel.calling("deadline", self._profiler), np.errstate(all="ignore"):
            rotation = Rotation((self._seed, channel.call), self._rotate)
            with channel.timed(QUANTISE, sum(array.nbytes for array in given)):
                tensors = [rotation.forwards(to_host(given[number])) for number in order]
            segments = list(_segments([rows.shape[1] for rows in tensors]))
            self._send(tensors, segments, layout)
            arrived = self._wait(PIECES * len(segments), layout, start)
            share = self._sum(tensors, segments, arrived, layout)
            sums = [None] * len(given)
            for number, rows in zip(order, tensors, strict=True):
                with channel.timed(RESTORE, given[number].nbytes):
                    sums[number] = _like(
                        given[number], rotation.backwards(rows, given[number].size)
                    )
        return Reduced(sums if is_list else sums[0], share)

    def close(self) -> None:
        """Wait for every rank to get here, and drop the messages that are still on their way."""
        if not self._is_closed:
            self._is_closed = True
            for peer in self._heard:
                self._channel.send(peer, _CLOSING)
            while any(heard < math.inf for heard in self._heard.values()):
                self._take(None)
                self._rounds.clear()
            self._channel.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:  # after a failure, the others may never get here
            self.close()

    def _send(self, tensors: Sequence[Array], segments: Sequence[_Segment], layout: bytes) -> None:
        """Send each piece: the layout, the RMS of each of its parts, and their scaled values."""
        channel, own = self._channel, self._rounds[self._channel.call]
        for number, segment in enumerate(segments):
            parts = [tensors[tensor][:, columns] for tensor, columns in segment]
            scales = np.array([np.sqrt(np.mean(np.square(p, dtype="f8"))) for p in parts], "<f4")
            scales[~np.isfinite(scales) | (scales == 0)] = 1
            rows = np.concatenate([p / s for p, s in zip(parts, scales, strict=True)], axis=1)
            for tag, row in enumerate(np.ascontiguousarray(rows), start=PIECES * number):
                with channel.timed(ENCODE, row.nbytes):
                    stream = compress(row, abs_error=self._precision, threads=1)
                own[tag, channel.rank] = memoryview(layout + scales.tobytes() + stream)
                for peer in self._heard:
                    channel.send(peer, tag, own[tag, channel.rank])

    def _wait(self, pieces: int, layout: bytes, start: float) -> _Arrived:
        """Receive this round's pieces until all have come or the deadline has passed.

        A round that is cut short counts too, so the timeout grows if most of them are.
        """
        call, (least, most) = self._channel.call, self._timeouts
        recent = self._waits.setdefault(layout, deque(maxlen=_REMEMBERED_ROUNDS))
        timeout = min(max(_MARGIN * statistics.median(recent), least), most) if recent else most
        arrived = self._rounds[call]
        while pieces and any(
            heard <= call and (pieces - 1, peer) not in arrived
            for peer, heard in self._heard.items()
        ):
            is_far_ahead = min(self._heard.values()) <= call - self._max_lag
            # What has come already counts, even after the deadline.
            if not self._take(
                None if is_far_ahead else max(start + timeout - time.perf_counter(), 0)
            ):
                break
        recent.append(time.perf_counter() - start)
        return self._rounds.pop(call)

    def _take(self, seconds: float | None) -> Received | None:
        """Receive one message. A late piece is dropped, and an early one kept for its own round."""
        open_peers = {peer for peer, heard in self._heard.items() if heard < math.inf}
        if received := self._channel.receive(open_peers, seconds):
            self._heard[received.peer] = math.inf if received.tag == _CLOSING else received.call
            if received.tag != _CLOSING and received.call >= self._channel.call:
                self._rounds[received.call][received.tag, received.peer] = received.content
        return received

    def _sum(
        self, tensors: list[Array], segments: Sequence[_Segment], arrived: _Arrived, layout: bytes
    ) -> float:
        """Add the pieces into `tensors`, in the ranks' order. Returns the share that arrived."""
        size, counted, wanted = self._channel.size, 0, 0
        for (_, rank), content in arrived.items():
            if content[: _LAYOUT.size] != layout:
                raise UsageError(
                    f"the ranks disagree: rank {rank} has other shapes, types, priorities or "
                    f"rotation than rank {self._channel.rank}"
                )
        for number, segment in enumerate(segments):
            lengths = [columns.stop - columns.start for _, columns in segment]
            rows, ranks = np.zeros((PIECES, sum(lengths)), "f4"), 0
            for rank in range(size):
                pieces = [arrived.get((PIECES * number + row, rank)) for row in range(PIECES)]
                count = PIECES - pieces.count(None)
                counted, wanted = counted + count * sum(lengths), wanted + rows.size
                if count >= _FEWEST_PIECES:
                    self._add(rows, pieces, lengths, PIECES / count)
                    ranks += 1
            rows *= size / ranks
            ends = accumulate(lengths)
            for (tensor, columns), length, end in zip(segment, lengths, ends, strict=True):
                tensors[tensor][:, columns] = rows[:, end - length : end]
        return counted / wanted if wanted else 1.0

    def _add(
        self, rows: Array, pieces: Sequence[memoryview | None], lengths: list[int], weight: float
    ) -> None:
        """Add one rank's pieces. Once rotated, the weight makes up for lost ones on average."""
        split = _LAYOUT.size + 4 * len(lengths)
        for row, piece in zip(rows, pieces, strict=True):
            if piece is not None:
                with self._channel.timed(DECODE, row.nbytes):
                    scales = np.frombuffer(piece[_LAYOUT.size : split], "<f4") * np.float32(weight)
                    row += decompress(bytes(piece[split:]), threads=1) * scales.repeat(lengths)


_Segment = list[tuple[int, slice]]
"""The tensors, and their columns, that make up one set of pieces."""


def _segments(lengths: Sequence[int]) -> Iterator[_Segment]:
    segment: _Segment = []
    room = _PIECE_VALUES
    for tensor, length in enumerate(lengths):
        done = 0
        while done < length:
            count = min(room, length - done)
            segment.append((tensor, slice(done, done + count)))
            done, room = done + count, room - count
            if not room:
                yield segment
                segment, room = [], _PIECE_VALUES
    if segment:
        yield segment


def _order(arrays: Sequence[Array], priorities: Sequence[float] | None) -> list[int]:
    for array in arrays:
        if not element_of(array.dtype).is_float or array.dtype.kind == "c":
            raise UnsupportedTypeError(f"a DeadlineReducer adds real floats, not {array.dtype}")
    if priorities is not None and len(priorities) != len(arrays):
        raise UsageError(f"there are {len(priorities)} priorities for {len(arrays)} arrays")
    return sorted(range(len(arrays)), key=lambda n: 0 if priorities is None else -priorities[n])


def _like(given: Array, values: Array) -> Array:
    values = values.astype(element_of(given.dtype).dtype, copy=False).reshape(given.shape)
    return choose_backend(None, None, given).place(values) if is_on_gpu(given) else values
