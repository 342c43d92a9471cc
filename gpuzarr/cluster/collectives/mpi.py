"""Carries messages over mpi4py. It needs no threads, as each call moves all messages on."""

from __future__ import annotations

import math
import os
import time
from collections import deque
from typing import Any

from mpi4py import MPI

# A rank that waits longer than this sleeps between looks, and so leaves its core to others.
_SPIN_SECONDS, _SLEEP_SECONDS = 1e-3, 5e-5


class MpiTransport:
    """A `Transport` between the ranks of an MPI communicator, on a duplicate of it."""

    def __init__(self, comm: Any) -> None:
        self._comm = comm.Dup()
        self.rank: int = comm.Get_rank()
        self.size: int = comm.Get_size()
        self._sending: deque[tuple[Any, bytes]] = deque()
        self._arriving: dict[int, deque[tuple[Any, bytearray]]] = {}
        self._status = MPI.Status()

    def send(self, peer: int, message: bytes) -> None:
        self._sending.append((self._comm.Isend(message, peer), message))
        self._advance()

    def receive(self, peers: set[int], seconds: float | None) -> tuple[int, bytearray] | None:
        start = time.perf_counter()
        while True:
            self._advance()
            for peer, queue in self._arriving.items():
                if queue and queue[0][0].Test():
                    return peer, queue.popleft()[1]
            if not _pause(start, math.inf if seconds is None else seconds):
                return None

    def flush(self) -> None:
        start = time.perf_counter()
        while self._sending:
            self._advance()
            _pause(start, math.inf)

    def close(self) -> None:
        self.flush()
        self._comm.Free()

    def _advance(self) -> None:
        while self._sending and self._sending[0][0].Test():
            self._sending.popleft()
        while found := self._comm.Improbe(status=self._status):
            buffer = bytearray(self._status.Get_count())
            queue = self._arriving.setdefault(self._status.Get_source(), deque())
            queue.append((found.Irecv(buffer), buffer))


def _pause(start: float, seconds: float) -> bool:
    """Wait a moment before the next poll. Returns False once the time is up."""
    waited = time.perf_counter() - start
    if waited >= seconds:
        return False
    time.sleep(_SLEEP_SECONDS) if waited > _SPIN_SECONDS else os.sched_yield()
    return True
