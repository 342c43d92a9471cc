"""A stand-in for a GPU that does no work, but takes the time that one would.

It has three engines, for uploads, kernels and downloads. Each does one thing at a time, after the
earlier work on the same stream. So it rewards overlap as a GPU does, and uses no core.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.format.header import Header
from gpuzarr.sources.core.protocol import aligned_bytes


@dataclass(frozen=True)
class Speeds:
    """The set speeds of a stand-in device."""

    bus: float
    """In bytes a second, each way."""
    kernels: float
    """In bytes of values a second."""
    latency: float
    """In seconds, for each copy and each launch."""


class _Event:
    def __init__(self, moment: float) -> None:
        self.moment = moment

    def synchronize(self) -> None:
        time.sleep(max(self.moment - time.perf_counter(), 0))


class _Stream:
    def __init__(self, gpu: StandInGpu) -> None:
        self._gpu, self.free_at = gpu, 0.0

    def __enter__(self) -> Self:
        self._gpu.entered().append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._gpu.entered().pop()

    def wait_event(self, event: _Event) -> None:
        with self._gpu.lock:
            self.free_at = max(self.free_at, event.moment)


class _Memory:
    """An array on the device. Only its size matters."""

    def __init__(self, gpu: StandInGpu, nbytes: int) -> None:
        self._gpu, self.size, self.nbytes = gpu, nbytes, nbytes

    def view(self, _: Any) -> Self:
        return self

    reshape = view

    def set(self, pinned: Array) -> None:
        self._gpu.holding_streams.discard(pinned.ctypes.data)
        self._gpu.occupy("upload", self.nbytes / self._gpu.speeds.bus)

    def get(self, out: Array, blocking: bool) -> None:
        # A real copy takes no core, so a buffer that has these bytes already is left as it is.
        if out.ctypes.data not in self._gpu.holding_streams:
            out[...] = self._gpu.streams
            self._gpu.holding_streams.add(out.ctypes.data)
        self._gpu.occupy("download", self.nbytes / self._gpu.speeds.bus)


class StandInGpu:
    """Answers the calls that the pipeline makes of a GPU and its back end while it compresses.

    Whatever block it is given, it returns `streams`. The store is therefore right only for a
    source that repeats the block which those were made from.
    """

    name = "stand-in"

    def __init__(self, speeds: Speeds, streams: Sequence[bytes]) -> None:
        self.gpu, self.speeds, self.lock = self, speeds, threading.Lock()
        self.streams = np.frombuffer(b"".join(streams), np.uint8)
        self.holding_streams: set[int] = set()
        self._ends = list(accumulate(map(len, streams)))
        self._engines_free_at: dict[str, float] = {}
        self._thread = threading.local()

    def entered(self) -> list[_Stream]:
        """This thread's streams, with the current one last."""
        streams: list[_Stream] = vars(self._thread).setdefault("streams", [])
        return streams

    def occupy(self, engine: str, seconds: float) -> None:
        """Queue work of that length on an engine and on the current stream."""
        stream = self.entered()[-1]
        with self.lock:
            start = max(time.perf_counter(), stream.free_at, self._engines_free_at.get(engine, 0))
            stream.free_at = self._engines_free_at[engine] = start + self.speeds.latency + seconds

    def tested_for(self, header: Header) -> Self:
        return self

    def encode_block(self, header: Header, block: Array, fill: Array) -> tuple[Array, list[int]]:
        """Take the time of encoding a block, with the real call's wait for the lengths."""
        self.occupy("kernels", block.nbytes / self.speeds.kernels)
        self.mark().synchronize()
        self.occupy("kernels", 0)
        return _Memory(self, self.streams.size), self._ends

    def current(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def new_stream(self) -> _Stream:
        return _Stream(self)

    def mark(self, is_timed: bool = False) -> _Event:
        return _Event(max(self.entered()[-1].free_at, time.perf_counter()))

    def seconds_between(self, start: _Event, end: _Event) -> float:
        return end.moment - start.moment

    def empty(self, nbytes: int, dtype: str) -> _Memory:
        return _Memory(self, nbytes)

    def pinned(self, nbytes: int) -> Array:
        buffer = aligned_bytes(nbytes)
        self.holding_streams.discard(buffer.ctypes.data)
        return buffer

    def release_memory(self) -> None:
        """Do nothing, as the stand-in has no memory."""

    release_pinned = release_memory
