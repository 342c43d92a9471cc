"""Moves batches through a GPU so that uploads, kernels and downloads overlap.

    upload stream     | batch 3 | batch 4 | batch 5 |
    compute streams   | batch 2 | batch 3 | batch 4 |      one stream for each batch
    download stream   | batch 1 | batch 2 | batch 3 |

Events order the steps of a batch. The thread that drives a batch waits only when it needs a result.
"""

from __future__ import annotations

import contextlib
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gpuzarr.backends.arrays import Array
from gpuzarr.backends.cuda.gpu import Gpu

TO_DEVICE, FROM_DEVICE = "to device", "from device"
# With the two copy streams, this makes the eight that CUDA runs independently by default.
MOST_BATCHES = 6

Record = Callable[[str, int, float, float, float], None]
"""Is told a stage, its bytes, and when it was asked for, began and ended, by `perf_counter`."""


class BatchMemoryError(MemoryError):
    """A batch ran out of GPU memory."""

    def __init__(self, message: str, was_alone: bool) -> None:
        super().__init__(message)
        self.was_alone = was_alone
        """If it was, only a smaller batch can succeed. If not, the same may be tried again."""


class _Step(NamedTuple):
    stage: str
    nbytes: int
    start: Any
    end: Any


class GpuStaging:
    """Holds one GPU's CUDA streams for copies and kernels, and lends them to batches in turn.

    Threads share it.
    """

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        with gpu.current():
            self.uploads, self.downloads = gpu.new_stream(), gpu.new_stream()
            self._idle = [gpu.new_stream() for _ in range(MOST_BATCHES)]
        self._turns = threading.Condition()
        self._most_batches = MOST_BATCHES

    @contextlib.contextmanager
    def batch(self, record: Record | None = None) -> Iterator[Batch]:
        """Wait for a turn, and yield a batch whose compute stream is then the current one.

        All of its work has ended when the block is left, so its pinned buffers may be used again.
        If memory runs out, half as many batches share the GPU from then on.
        """
        asked = time.perf_counter()
        with self._turns:
            self._turns.wait_for(lambda: MOST_BATCHES - len(self._idle) < self._most_batches)
            stream, most = self._idle.pop(), self._most_batches
        try:
            with self.gpu.current(), stream:
                batch = Batch(self, stream, is_timed=record is not None)
                try:
                    yield batch
                finally:
                    batch.wait()
                if record:
                    batch.report(record, asked)
        except MemoryError as error:
            traceback.clear_frames(error.__traceback__)  # they hold memory that the next one needs
            with self._turns:
                self._most_batches = min(self._most_batches, max(most // 2, 1))
            raise BatchMemoryError(str(error), was_alone=most == 1) from None
        finally:
            with self._turns:
                self._idle.append(stream)
                self._turns.notify()

    def release_memory(self) -> None:
        """Free what CuPy's pool holds for one stream, so that another stream can have it."""
        with self.gpu.current():
            self.gpu.release_memory()

    def reset(self) -> None:
        """Free the GPU's memory, and forget that it was ever short."""
        self.release_memory()
        with self._turns:
            self._most_batches = MOST_BATCHES
            self._turns.notify_all()


class Batch:
    """One batch's work on a GPU: uploads, kernels and downloads, each after the one before."""

    def __init__(self, staging: GpuStaging, stream: Any, *, is_timed: bool) -> None:
        self._staging, self._gpu, self._stream = staging, staging.gpu, stream
        self._is_timed, self._began = is_timed, time.perf_counter()
        self._steps: list[_Step] = []
        # CuPy's pool would give an array's memory to its own stream while another still used it.
        self._shared: list[Array] = []
        self._end: Any = None

    def upload(self, pinned: Array) -> Array:
        """Queue a copy of pinned bytes to the GPU. Later kernels of this batch wait for it."""
        with self._staging.uploads:
            placed = self._gpu.empty(pinned.size, "u1")
            self._shared.append(placed)
            with self.step(TO_DEVICE, pinned.size):
                placed.set(pinned)
        self._stream.wait_event(self._steps[-1].end)
        return placed

    def download(self, placed: Array, pinned: Array) -> None:
        """Queue a copy of bytes to pinned memory, after the kernels that are queued already."""
        self._shared.append(placed)
        ready = self._gpu.mark()
        with self._staging.downloads:
            self._staging.downloads.wait_event(ready)
            with self.step(FROM_DEVICE, placed.size):
                placed.get(out=pinned, blocking=False)
        self._stream.wait_event(self._steps[-1].end)

    @contextlib.contextmanager
    def step(self, stage: str, nbytes: int) -> Iterator[None]:
        """Name the work that is queued on the current stream inside the block, for the profile."""
        start = self._gpu.mark(is_timed=True) if self._is_timed else None
        yield
        self._steps.append(_Step(stage, nbytes, start, self._gpu.mark(self._is_timed)))

    def wait(self) -> None:
        """Sleep until all that was queued has ended. The compute stream follows the copies."""
        self._end = self._gpu.mark(self._is_timed)
        self._end.synchronize()
        self._shared.clear()

    def report(self, record: Record, asked: float) -> None:
        """Record each step by the GPU's own clock, set back from the end of `wait`.

        The wait for a turn is counted against the longest step, as that is what held up the others.
        """
        now, times, last = time.perf_counter(), [], self._began
        for step in self._steps:
            start, end = (now - self._gpu.seconds_between(at, self._end) for at in step[2:])
            times.append([last, max(start, last), max(end, last)])
            last = times[-1][2]
        if times:
            max(times, key=lambda own: own[2] - own[0])[0] -= self._began - asked
        for step, own in zip(self._steps, times, strict=True):
            record(step.stage, step.nbytes, *own)
