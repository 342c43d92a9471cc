"""Keeps several blocks in flight, so that reading, coding and writing overlap.

Each block in flight has a thread, which takes it through every stage. On a CPU a task has three
such threads, which share its one core. On a GPU all the tasks of a process share one pipeline: as
many threads read as the worker has cores, a few have a batch on the GPU, and the rest write.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from gpuzarr.backends.arrays import is_on_gpu
from gpuzarr.backends.cuda.pinned import PinnedRing, pinned_size
from gpuzarr.backends.cuda.self_tested import SelfTestedBackend, self_tested_backend
from gpuzarr.backends.cuda.staging import MOST_BATCHES, GpuStaging
from gpuzarr.errors import JobError
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.calls import TaskContext, task_context
from gpuzarr.pipelines.runtime.gpu_workspace import GpuWorkspace, device_errors
from gpuzarr.pipelines.runtime.workspace import ANY_TIME, Workspace
from gpuzarr.sources.objects.arrays import HeldReader

Result = TypeVar("Result")
Step = Callable[[Workspace, int], Result]

_CPU_THREADS = 3
_CPU_BYTES = 256 << 20
_PINNED_BYTES = 4 << 30
_FEWEST_READERS = 2
_IDLE_SECONDS = 10


def gpu_for(block_reader: BlockReader | None) -> SelfTestedBackend | None:
    """Return the running task's GPU: the one with the values, or else its worker's, if any."""
    task, reader = task_context.get(), block_reader and block_reader.reader
    with device_errors():
        if task.device != "cpu" and isinstance(reader, HeldReader) and is_on_gpu(reader.values):
            return self_tested_backend(reader.values.device.id)
        return task.gpu() if task.gpu else None


def run_overlapped(
    step: Step[Result], blocks: RangeSet, block_bytes: int, gpu: SelfTestedBackend | None = None
) -> list[Result]:
    """Call `step` for each block, and return the results. After a failure no other block begins."""
    task = task_context.get()

    def unless_stopped(workspace: Workspace, block: int) -> Result:
        if task.is_stopped():
            raise JobError("the job was stopped")
        return step(workspace, block)

    with _resources.in_use():
        if gpu is None:
            return _run_on_cpu(unless_stopped, blocks, block_bytes, task)
        return _resources.pipeline(gpu, task.cores).run(unless_stopped, blocks, block_bytes, task)


def _run_on_cpu(
    step: Step[Result], blocks: RangeSet, block_bytes: int, task: TaskContext
) -> list[Result]:
    count = min(_CPU_THREADS, blocks.count, max(_CPU_BYTES // max(block_bytes, 1), 1))
    waiting, results = list(blocks)[::-1], []
    turns = threading.Lock(), threading.Lock()

    def drive(_: int) -> None:
        with _resources.workspace() as workspace:
            workspace.begin(*turns, task.recorder)
            try:
                while (number := _next(waiting)) is not None:
                    results.append(step(workspace, number))
            except BaseException:
                waiting.clear()
                raise

    if count <= 1:
        drive(0)
    else:
        with ThreadPoolExecutor(count) as threads:
            list(threads.map(drive, range(count)))
    return results


def _next(waiting: list[int]) -> int | None:
    try:
        return waiting.pop()
    except IndexError:
        return None


def gpu_threads(cores: int) -> int:
    """Return the most blocks that a GPU worker has in flight: read, on the GPU, or written."""
    return 2 * max(cores, _FEWEST_READERS) + MOST_BATCHES


class _GpuPipeline:
    """The threads, pinned buffers and streams that keep one GPU busy, for all tasks at once."""

    def __init__(self, backend: SelfTestedBackend, cores: int) -> None:
        self._backend, self._reading = backend, threading.Semaphore(max(cores, _FEWEST_READERS))
        self._staging = GpuStaging(backend.gpu)
        self._ring = PinnedRing(backend.gpu, _PINNED_BYTES)
        self._threads = ThreadPoolExecutor(gpu_threads(cores), "gpuzarr-block")
        self._room, self._reserved = threading.Condition(), 0

    def run(
        self, step: Step[Result], blocks: RangeSet, block_bytes: int, task: TaskContext
    ) -> list[Result]:
        failed = threading.Event()

        def drive(block: int) -> list[Result]:
            workspace = GpuWorkspace(self._backend, self._staging, self._ring)
            workspace.begin(self._reading, ANY_TIME, task.recorder)
            # A block borrows one buffer for what goes to the GPU, and one for what comes back.
            with self._reserving(2 * pinned_size(block_bytes)), contextlib.closing(workspace):
                try:
                    return [] if failed.is_set() else [step(workspace, block)]
                except BaseException:
                    failed.set()
                    raise

        futures = [self._threads.submit(drive, block) for block in blocks]
        wait(futures)
        return [result for future in futures for result in future.result()]

    @contextlib.contextmanager
    def _reserving(self, nbytes: int) -> Iterator[None]:
        """Wait until the ring has room. A block that is larger than the ring goes alone."""
        nbytes = min(nbytes, _PINNED_BYTES)
        with self._room:
            self._room.wait_for(lambda: self._reserved + nbytes <= _PINNED_BYTES)
            self._reserved += nbytes
        try:
            yield
        finally:
            with self._room:
                self._reserved -= nbytes
                self._room.notify_all()

    def drop_buffers(self) -> None:
        self._ring.clear()
        self._staging.reset()


class _Resources:
    """Keeps this process's buffers between tasks, and frees them once none has run for a while."""

    def __init__(self) -> None:
        self._idle: list[Workspace] = []
        self._pipelines: dict[tuple[SelfTestedBackend, int], _GpuPipeline] = {}
        self._lock, self._tasks = threading.Lock(), 0
        self._timer: threading.Timer | None = None

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        with self._lock:
            self._tasks += 1
        try:
            yield
        finally:
            with self._lock:
                self._tasks -= 1
                if self._timer:
                    self._timer.cancel()
                self._timer = threading.Timer(_IDLE_SECONDS, self._drop_buffers)
                self._timer.daemon = True
                self._timer.start()

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Workspace]:
        with self._lock:
            workspace = self._idle.pop() if self._idle else Workspace()
        try:
            yield workspace
        finally:
            with self._lock:
                self._idle.append(workspace)

    def pipeline(self, backend: SelfTestedBackend, cores: int) -> _GpuPipeline:
        with self._lock, device_errors():
            if (backend, cores) not in self._pipelines:
                self._pipelines[backend, cores] = _GpuPipeline(backend, cores)
            return self._pipelines[backend, cores]

    def _drop_buffers(self) -> None:
        with self._lock:
            self._idle.clear()
            if not self._tasks:
                for pipeline in self._pipelines.values():
                    pipeline.drop_buffers()


_resources = _Resources()
