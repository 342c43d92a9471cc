"""Runs the steps of a collective's pieces as their messages come, and times them."""

from __future__ import annotations

import contextlib
import struct
import time
from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

from gpuzarr.cluster.collectives.transport import Message, Transport
from gpuzarr.profiling.profile import RECEIVE, SEND
from gpuzarr.profiling.profiler import Pass, Profiler
from gpuzarr.profiling.timings import Recorder

_PREFIX = struct.Struct("<Qq")  # the number of the call, and a tag

Steps = Generator[int, memoryview, None]
"""Yields each rank whose next message it needs, and is sent that message."""


class Received(NamedTuple):
    """A message from another rank, with the call and the tag that it belongs to."""

    call: int
    tag: int
    peer: int
    content: memoryview


class Channel:
    """Wraps a transport so that messages name their call, as a peer may be a call ahead."""

    def __init__(self, transport: Transport) -> None:
        self.transport, self.rank, self.size = transport, transport.rank, transport.size
        self.call = 0
        self._early: dict[tuple[int, int, int], deque[memoryview]] = defaultdict(deque)
        self._recorder: Recorder | None = None

    @contextlib.contextmanager
    def calling(self, label: str, profiler: Profiler | None) -> Iterator[None]:
        """Number the next collective, and profile it for the length of a `with` block."""
        self.call += 1
        timing = Pass(profiler, label) if profiler else None
        recorder = self._recorder = Recorder(timing.spans_a_task) if timing else None
        try:
            yield
        finally:
            self._recorder = None
            if timing and recorder:
                timing.add(f"rank {self.rank}", recorder.finish(label, 0))
                timing.end()

    @contextlib.contextmanager
    def timed(self, stage: str, nbytes: int) -> Iterator[None]:
        """Record a `with` block as one call of a stage."""
        start = time.perf_counter()
        yield
        self._record(stage, nbytes, start)

    def send(self, peer: int, tag: int, *parts: Message) -> None:
        """Send the parts to a rank as one message of the current call."""
        message = b"".join([_PREFIX.pack(self.call, tag), *parts])
        with self.timed(SEND, len(message)):
            self.transport.send(peer, message)

    def receive(self, peers: set[int], seconds: float | None = None) -> Received | None:
        """Return the next message of any call, or None after `seconds`. `peers` owe one."""
        start = time.perf_counter()
        found = self.transport.receive(peers, seconds)
        if found is None:
            if seconds:
                self._record(RECEIVE, 0, start)
            return None
        peer, message = found
        self._record(RECEIVE, len(message), start)
        call, tag = _PREFIX.unpack_from(message)
        return Received(call, tag, peer, memoryview(message)[_PREFIX.size :])

    def run(self, pieces: Iterable[tuple[int, Steps]], window: int = 1) -> None:
        """Run the steps of each piece, which comes with its tag, as their messages arrive.

        While one waits, up to `window` are begun, in the same order on every rank. So the earliest
        is under way on all of them, and none can wait for good.
        """
        unbegun = iter(pieces)
        waiting: dict[tuple[int, int], Steps] = {}

        def resume(tag: int, steps: Steps, message: memoryview | None) -> None:
            with contextlib.suppress(StopIteration):
                peer = next(steps) if message is None else steps.send(message)
                while (early := self._take_early(tag, peer)) is not None:
                    peer = steps.send(early)
                waiting[tag, peer] = steps

        while True:
            if len(waiting) < window and (piece := next(unbegun, None)):
                resume(*piece, None)
            elif not waiting:
                return
            elif received := self.receive({peer for _, peer in waiting}):
                call, tag, peer, content = received
                if call == self.call and (tag, peer) in waiting:
                    resume(tag, waiting.pop((tag, peer)), content)
                else:
                    self._early[call, tag, peer].append(content)

    def _take_early(self, tag: int, peer: int) -> memoryview | None:
        if (key := (self.call, tag, peer)) not in self._early:
            return None
        queue = self._early[key]
        if len(queue) == 1:
            del self._early[key]
        return queue.popleft()

    def _record(self, stage: str, nbytes: int, start: float) -> None:
        if self._recorder:
            self._recorder.record(stage, 0, nbytes, start, start)
