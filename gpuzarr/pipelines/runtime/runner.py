"""Sends tasks to Dask through a window of fixed size, so that any number take the same memory."""

from __future__ import annotations

import contextlib
import itertools
import queue
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple, Self

from gpuzarr.errors import GPUZarrError, JobError
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.calls import Call, Outcome, Task, outcome_of
from gpuzarr.pipelines.runtime.progress import progress_of
from gpuzarr.pipelines.runtime.workers import Workers
from gpuzarr.profiling.profiler import Pass, Profiler
from gpuzarr.sources.objects.arrays import DaskReader

_TASKS_A_THREAD = 2
_FEWEST_GPU_BLOCKS = 16
_POLL_SECONDS = 0.25
# A result takes a round trip to its worker, and far longer if that has just been cut off.
_FETCHED_AT_ONCE = 32


class Assignment(NamedTuple):
    """Asks for `work(block_reader, blocks)` to be done on an array, in ranges of blocks."""

    tag: Any
    work: Callable[[BlockReader, RangeSet], Any]
    block_reader: BlockReader
    blocks: RangeSet


def task_blocks(
    total: int, remaining: int, threads: int, block_bytes: int, *, on_gpus: bool = False
) -> int:
    """Return how many blocks the next task takes, given the bytes of the pass and of its rest.

    Long tasks come first, to spare the scheduler, and short ones last, so that none ends late. The
    longest grow with the cluster, so that more workers do not mean more tasks a second. A GPU
    worker has dozens of blocks in flight, so its tasks are longer, and its last ones too.
    """
    longest = max((16 if on_gpus else 1) << 30, threads * (64 << 20))
    nbytes = min(max(remaining // 3, total // 32) // threads, longest)
    fewest = _FEWEST_GPU_BLOCKS if on_gpus else 1
    return min(max(nbytes // max(block_bytes, 1), fewest), longest >> 22)


class Runner:
    """Runs tasks on a job's workers, and yields their results as they come.

    Threads of this process take the arrays that it holds, and all tasks if there is no cluster.
    """

    def __init__(
        self, workers: Workers, *, progress: bool = False, profiler: Profiler | None = None
    ) -> None:
        self.workers, self._progress, self._profiler = workers, progress, profiler
        self._pass: Pass | None = None
        self._stopped = threading.Event()
        self._pools: dict[int, ThreadPoolExecutor] = {}
        """By their size, which changes if the job takes a GPU."""
        self._fetchers = ThreadPoolExecutor(_FETCHED_AT_ONCE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._fetchers.shutdown(wait=False, cancel_futures=True)
        self.workers.close()
        for pool in self._pools.values():
            pool.shutdown(cancel_futures=True)

    def run_blocks(
        self,
        label: str,
        assignments: Sequence[Assignment],
        *,
        minor: bool = False,
        most_tasks: int | None = None,
    ) -> Iterator[tuple[tuple[Any, RangeSet], Any]]:
        """Run assignments in ranges, and yield ((tag, blocks), result) for each, in any order."""
        total = sum(a.blocks.count * a.block_reader.mean_block_bytes for a in assignments)
        self.workers.choose_gpus()
        if any(a.blocks and not a.block_reader.is_held for a in assignments):
            self.workers.start()
        tasks = self._ranges(assignments, total)
        yield from self.run_pass(label, tasks, total, minor=minor, most_tasks=most_tasks)

    def run_pass(
        self,
        label: str,
        tasks: Iterable[Task],
        total: int,
        *,
        minor: bool = False,
        most_tasks: int | None = None,
    ) -> Iterator[tuple[Any, Any]]:
        """Run tasks as `run` does, as one pass of the job's profile."""
        self._pass = Pass(self._profiler, label, self.workers.known) if self._profiler else None
        try:
            yield from self.run(label, tasks, total, minor=minor, most_tasks=most_tasks)
        finally:
            if self._pass:
                self._pass.end()
            self._pass = None

    def run(
        self,
        label: str,
        tasks: Iterable[Task],
        total: int,
        *,
        minor: bool = False,
        most_tasks: int | None = None,
    ) -> Iterator[tuple[Any, Any]]:
        """Run tasks, and yield (tag, result) for each, in any order. `total` sums their weights.

        No more than `most_tasks` are under way at once, which bounds the memory of large results.
        """
        waiting, prefix = iter(tasks), f"gpuzarr-{label.lower()}-{uuid.uuid4().hex}"
        numbers = itertools.count()
        pending: dict[Any, Task] = {}
        ended: queue.SimpleQueue[tuple[Any, Outcome | None]] = queue.SimpleQueue()
        failure: GPUZarrError | None = None
        shown = self._progress and total
        bar = progress_of(label, total, minor=minor) if shown else contextlib.nullcontext()
        with bar as advance, self._cancelling(pending):
            while True:
                window = _TASKS_A_THREAD * self.workers.thread_count()
                while not failure and len(pending) < min(window, most_tasks or window):
                    if (task := next(waiting, None)) is None:
                        break
                    future = self._submit(task, (prefix, next(numbers)))
                    pending[future] = task
                    self._when_done(future, task, ended.put)
                if not pending:
                    break
                try:
                    future, outcome = ended.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    self.workers.keep_alive()
                    continue
                task, result = pending.pop(future), self._noted(outcome or future.result())
                # After a failure, tasks under way are left to end, and their results still count.
                if isinstance(result, GPUZarrError):
                    failure = failure or result
                    continue
                if advance:
                    advance(task.weight)
                yield task.tag, result
            if failure:
                raise failure

    def _ranges(self, assignments: Sequence[Assignment], total: int) -> Iterator[Task]:
        remaining = total
        for tag, work, block_reader, blocks in assignments:
            numbers, is_graph = iter(blocks), isinstance(block_reader.reader, DaskReader)
            while True:
                threads, on_gpus = self.workers.thread_count(), self.workers.has_gpu_workers
                count = task_blocks(
                    total, remaining, threads, block_reader.block_bytes, on_gpus=on_gpus
                )
                taken = RangeSet.of(itertools.islice(numbers, 1 if is_graph else count))
                if not taken:
                    break
                weight = taken.count * block_reader.mean_block_bytes
                remaining -= weight
                yield Task((tag, taken), work, (taken,), weight, block_reader, block_reader.is_held)

    def _submit(self, task: Task, key: tuple[str, int]) -> Any:
        if not task.is_local:
            self.workers.start()
        client, preflight = self.workers.client, self.workers.preflight
        spans = self._pass.spans_a_task if self._pass else None
        if task.is_local or client is None:
            here = self.workers.task_context(is_local=True)._replace(stopped=self._stopped)
            if (size := self.workers.own_threads) not in self._pools:
                self._pools[size] = ThreadPoolExecutor(size)
            return self._pools[size].submit(Call(task, here, None, spans))
        there = self.workers.task_context(is_local=False)
        try:
            if task.block_reader and isinstance(task.block_reader.reader, DaskReader):
                [block] = task.arguments[0]
                graph = task.block_reader.reader.graph(task.block_reader.blocks.region(block))
                bare = task._replace(block_reader=replace(task.block_reader, reader=None))  # type: ignore[arg-type]
                return client.submit(
                    Call(bare, there, preflight, spans), client.compute(graph), key=key
                )
            return client.submit(Call(task, there, preflight, spans), key=key)
        except Exception as error:  # in some versions, a closed client raises no narrower kind
            raise JobError(f"cannot send a task to the cluster: {error}") from error

    def _when_done(self, future: Any, task: Task, put: Callable[[Any], None]) -> None:
        def fetch(_: Any) -> None:
            with contextlib.suppress(RuntimeError):  # the job has ended
                self._fetchers.submit(lambda: put((future, outcome_of(future, task))))

        future.add_done_callback(fetch if _is_dasks(future) else lambda _: put((future, None)))

    def _noted(self, outcome: Outcome) -> Any:
        result, worker, timings = outcome
        if worker:
            self.workers.note(worker)
        if worker and timings and self._pass:
            self._pass.add(worker.name, timings)
        if worker and self.workers.is_users and isinstance(result, GPUZarrError):
            result.add_note(f"that was in {worker.name}")
        return result

    @contextlib.contextmanager
    def _cancelling(self, pending: dict[Any, Task]) -> Iterator[None]:
        try:
            yield
        finally:
            for future in pending:  # Dask drops a task that nobody wants
                future.release() if _is_dasks(future) else future.cancel()


def _is_dasks(future: Any) -> bool:
    return hasattr(future, "release")
