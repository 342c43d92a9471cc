"""Sends tasks to Dask through a window of fixed size, so that any number take the same memory."""

from __future__ import annotations

import contextlib
import itertools
import queue
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple, Self

from gpuzarr.backends.cpu import usable_cores
from gpuzarr.cluster.clients import check_client, default_client
from gpuzarr.cluster.local import LocalCluster, check_dashboard
from gpuzarr.errors import GPUZarrError, JobError, UnreadableSourceError, UsageError
from gpuzarr.format.settings import check_count
from gpuzarr.pipelines.feed import Feed
from gpuzarr.pipelines.progress import progress_of
from gpuzarr.sources.objects import DaskReader
from gpuzarr.sources.protocol import Origin, Source
from gpuzarr.sources.zarr_arrays import ZarrReader
from gpuzarr.storage.pieces import describe
from gpuzarr.storage.runs import Runs

# Threads finish this much before a cluster has started.
_SMALL_JOB_BYTES = 64 << 20
_TASKS_A_THREAD = 2
_TASK_BYTES = 1 << 30
_MAX_TASK_BLOCKS = 256
_POLL_SECONDS = 0.25
_RESIZE_SECONDS = 5


class Task(NamedTuple):
    tag: Any
    """Comes back with the result."""
    work: Callable[..., Any]
    arguments: tuple[Any, ...]
    weight: int
    feed: Feed | None = None
    """If given, it goes before the arguments, which are then a `Runs` of its blocks."""
    is_local: bool = False


class Assignment(NamedTuple):
    """`work(feed, blocks)`, to be done in ranges of blocks."""

    tag: Any
    work: Callable[[Feed, Runs], Any]
    feed: Feed
    blocks: Runs


class Runner:
    """Uses the client if there is one. Otherwise it starts a local cluster once a task needs it.

    Threads of this process take the arrays that it holds, and jobs too small to repay a cluster.
    """

    def __init__(
        self,
        source: Source,
        *,
        client: Any = None,
        workers: int | None = None,
        dashboard: int | None = None,
        progress: bool = False,
    ) -> None:
        self._workers, self._dashboard = check_count("workers", workers), dashboard
        if client is not None:
            check_client(client)
            if workers or dashboard is not None:
                raise UsageError(
                    "workers and dashboard are for a local cluster, not for a client or scheduler"
                )
        if dashboard is not None:
            check_dashboard(dashboard)
        has_graphs = any(isinstance(array.reader, DaskReader) for array in source.arrays)
        if client is None and has_graphs:
            client = default_client()
        stored = [array for array in source.arrays if array.origin is Origin.STAMPED]
        is_large = sum(array.nbytes for array in stored) > _SMALL_JOB_BYTES
        self._wants_cluster = bool(stored) and (is_large or bool(workers) or dashboard is not None)
        needs_zarr = any(isinstance(array.reader, ZarrReader) for array in stored)
        self._preload = ["gpuzarr.pipelines.tasks", *["zarr"] * needs_zarr]
        self._client, self._progress = client, progress
        self._cluster: LocalCluster | None = None
        self._stack = contextlib.ExitStack()
        self._threads = ThreadPoolExecutor(workers or usable_cores())
        self._counted = -float("inf"), 1
        self.starting_seconds = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
        self._threads.shutdown(cancel_futures=True)

    def run_blocks(
        self, label: str, assignments: Sequence[Assignment], *, minor: bool = False
    ) -> Iterator[tuple[tuple[Any, Runs], Any]]:
        """Yields ((tag, blocks), result) for each range, in any order."""
        total = sum(a.blocks.count * a.feed.block_bytes for a in assignments)
        if any(a.blocks and not a.feed.is_held for a in assignments):
            self._start()
        return self.run(label, self._ranges(assignments, total), total, minor=minor)

    def run(
        self, label: str, tasks: Iterable[Task], total: int, *, minor: bool = False
    ) -> Iterator[tuple[Any, Any]]:
        """Yields (tag, result) for each task, in any order. `total` is the sum of the weights."""
        waiting, prefix = iter(tasks), f"gpuzarr-{label.lower()}-{uuid.uuid4().hex}"
        numbers = itertools.count()
        pending: dict[Any, Task] = {}
        ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        failure: GPUZarrError | None = None
        shown = self._progress and total
        bar = progress_of(label, total, minor=minor) if shown else contextlib.nullcontext()
        with bar as advance, self._cancelling(pending):
            while True:
                while not failure and len(pending) < _TASKS_A_THREAD * self._thread_count():
                    if (task := next(waiting, None)) is None:
                        break
                    future = self._submit(task, (prefix, next(numbers)))
                    pending[future] = task
                    future.add_done_callback(ended.put)
                if not pending:
                    break
                future = self._next(ended)
                if future is None:
                    continue
                task = pending.pop(future)
                result = _result(future, task)
                # After a failure, tasks under way are left to end, and their results still count.
                if isinstance(result, GPUZarrError):
                    failure = failure or result
                    continue
                if advance:
                    advance(task.weight)
                yield task.tag, result
            if failure:
                raise failure

    def _ranges(self, assignments: Sequence[Assignment], remaining: int) -> Iterator[Task]:
        """Long ones first, to spare the scheduler, and short ones last, so that none ends late."""
        for tag, work, feed, blocks in assignments:
            numbers, size = iter(blocks), max(feed.block_bytes, 1)
            while True:
                share = min(remaining // (3 * self._thread_count()), _TASK_BYTES)
                count = 1 if isinstance(feed.reader, DaskReader) else max(share // size, 1)
                taken = Runs.of(itertools.islice(numbers, min(count, _MAX_TASK_BLOCKS)))
                if not taken:
                    break
                weight = taken.count * feed.block_bytes
                remaining -= weight
                yield Task((tag, taken), work, (taken,), weight, feed, feed.is_held)

    def _submit(self, task: Task, key: tuple[str, int]) -> Any:
        if not task.is_local:
            self._start()
        if task.is_local or self._client is None:
            return self._threads.submit(_Call(task))
        try:
            if task.feed and isinstance(task.feed.reader, DaskReader):
                [block] = task.arguments[0]
                graph = task.feed.reader.graph(task.feed.blocks.region(block))
                bare = task._replace(feed=replace(task.feed, reader=None))  # type: ignore[arg-type]
                return self._client.submit(_Call(bare), self._client.compute(graph), key=key)
            return self._client.submit(_Call(task), key=key)
        except (OSError, RuntimeError, TypeError) as error:
            raise JobError(f"cannot send a task to the cluster: {error}") from error

    def _start(self) -> None:
        if self._client is not None or not self._wants_cluster:
            return
        start = time.perf_counter()
        self._cluster = LocalCluster(self._workers, self._preload, self._dashboard)
        self._stack.callback(self._cluster.close)
        import_module("zarr")  # every job will need it, and there is time to spare now
        self._client = self._cluster.wait_for_client()
        self.starting_seconds = time.perf_counter() - start
        if self._dashboard is not None:
            print(f"{'Dashboard':12}{self._cluster.dashboard_link}", file=sys.stderr, flush=True)

    def _thread_count(self) -> int:
        if self._cluster:
            return self._cluster.size
        if self._client is None:
            return self._workers or usable_cores()
        if time.monotonic() > self._counted[0] + _RESIZE_SECONDS:  # workers come and go
            try:
                count = sum(self._client.nthreads().values())
            except (OSError, RuntimeError) as error:
                raise JobError(f"the scheduler has gone: {error}") from error
            if self._progress and self._counted[1] and not count:
                print(f"{'Waiting':12}for the cluster to have workers", file=sys.stderr, flush=True)
            self._counted = time.monotonic(), count
        return max(self._counted[1], 1)

    def _next(self, ended: queue.SimpleQueue[Any]) -> Any:
        try:
            return ended.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            if self._cluster:
                self._cluster.keep_alive()
            return None

    @contextlib.contextmanager
    def _cancelling(self, pending: dict[Any, Task]) -> Iterator[None]:
        try:
            yield
        finally:
            for future in pending:  # Dask drops a task that nobody wants
                getattr(future, "release", future.cancel)()


class _Call:
    """A task, in a form that Dask does not look into."""

    def __init__(self, task: Task) -> None:
        self._work, self._feed, self._arguments = task.work, task.feed, task.arguments

    def __call__(self, reader: Any = None) -> Any:
        """Returns a foreseen error. If it were raised, the worker would log a traceback."""
        try:
            if self._feed is None:
                return self._work(*self._arguments)
            feed = replace(self._feed, reader=reader) if reader else self._feed
            return self._work(feed, *self._arguments)
        except GPUZarrError as error:
            return error
        except MemoryError:
            return JobError("a worker ran out of memory: use smaller shards, or fewer workers")
        except RuntimeError as error:  # the base of CUDA's errors
            return JobError(f"a worker failed: {type(error).__name__}: {error}")


def _result(future: Any, task: Task) -> Any:
    try:
        return future.result()
    except CancelledError:
        return JobError("the scheduler has gone, or has cancelled the job")
    except Exception as error:
        if not hasattr(future, "release"):
            raise
        if type(error).__name__ == "KilledWorker":
            return JobError(f"a task keeps killing its worker, perhaps for lack of memory: {error}")
        cause = f"{type(error).__name__}: {error}"
        if task.feed and isinstance(task.feed.reader, DaskReader):
            where = describe(task.feed.blocks.region(*task.arguments[0]))
            return UnreadableSourceError(f"cannot compute {where} of {task.feed.label}: {cause}")
        return JobError(f"a worker failed: {cause}")
    finally:
        if hasattr(future, "release"):
            future.release()
