"""One task, on its way to a worker and back."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any, NamedTuple

from gpuzarr.backends.cpu import usable_cores
from gpuzarr.backends.cuda.self_tested import TrustedBackend, trusted_backend
from gpuzarr.errors import DeviceError, GPUZarrError, JobError, UnreadableSourceError
from gpuzarr.indexing.regular_grid import describe
from gpuzarr.pipelines.runtime.block_reader import Feed
from gpuzarr.pipelines.runtime.preflight import Checkup, Fitness
from gpuzarr.profiling.timings import Recorder, Timings
from gpuzarr.sources.objects.arrays import DaskReader

THIS_PROCESS = Fitness("this process")


class Task(NamedTuple):
    tag: Any
    """Comes back with the result."""
    work: Callable[..., Any]
    arguments: tuple[Any, ...]
    weight: int
    feed: Feed | None = None
    """If given, it goes before the arguments, which are then a `Runs` of its blocks."""
    is_local: bool = False


class Surroundings(NamedTuple):
    """What a running task knows of its job and its worker."""

    gpu: Callable[[], TrustedBackend] | None = None
    """Gives the worker's GPU, if it is to use one."""
    device: str | None = None
    """What the user asked for."""
    gpu_workers: int = 1
    """How many GPU workers share this one's cores."""
    recorder: Recorder | None = None
    stopped: threading.Event | None = None
    """Is set when the job ends early, if the job runs in this process."""

    @property
    def uses_gpu(self) -> bool:
        return self.gpu is not None

    @property
    def cores(self) -> int:
        """This worker's share of the cores."""
        return max(usable_cores() // self.gpu_workers, 1)

    def is_stopped(self) -> bool:
        return self.stopped is not None and self.stopped.is_set()


surroundings = contextvars.ContextVar("surroundings", default=Surroundings())  # noqa: B039


class Outcome(NamedTuple):
    result: Any
    """Or a foreseen error. If that were raised, the worker would log a traceback."""
    worker: Fitness | None = None
    timings: Timings | None = None


class Call:
    """Runs a task, in a form that Dask does not look into. With `most_spans`, its stages are timed.

    With a `checkup` it runs on a Dask worker. Unless the device is "cuda", a task whose GPU turns
    out to be unusable runs again on the CPU, and so do that worker's later tasks.
    """

    def __init__(
        self, task: Task, given: Surroundings, checkup: Checkup | None, most_spans: int | None
    ) -> None:
        self._task, self._given = task._replace(tag=None), given
        self._checkup, self._most_spans = checkup, most_spans

    def __call__(self, reader: Any = None) -> Outcome:
        worker, given = THIS_PROCESS, self._given
        if self._checkup:
            from distributed import get_worker

            worker = self._checkup.fitness(get_worker())
            given = given._replace(gpu=trusted_backend if worker.uses_gpu else None)
        if worker.fault:
            return Outcome(JobError(f"worker {worker.name}, which joined late, {worker.fault}"))
        recorder = None if self._most_spans is None else Recorder(self._most_spans)
        result = self._result_in(given._replace(recorder=recorder), reader)
        if isinstance(result, DeviceError) and given.uses_gpu and given.device is None:
            worker = worker._replace(uses_gpu=False, gpu_fault=str(result))
            if self._checkup:
                self._checkup.revise(get_worker(), worker)
            result = self._result_in(given._replace(gpu=None, recorder=recorder), reader)
        timings = recorder.finish("task", self._task.weight) if recorder else None
        return Outcome(result, worker, timings)

    def _result_in(self, given: Surroundings, reader: Any) -> Any:
        token = surroundings.set(given)
        try:
            return self._result(reader)
        finally:
            surroundings.reset(token)

    def _result(self, reader: Any) -> Any:
        work, arguments, feed = self._task.work, self._task.arguments, self._task.feed
        try:
            if feed is None:
                return work(*arguments)
            return work(replace(feed, reader=reader) if reader else feed, *arguments)
        except GPUZarrError as error:
            return error
        except MemoryError:
            return JobError("a worker ran out of memory: use smaller shards, or fewer workers")
        except RuntimeError as error:  # the base of CUDA's errors
            return JobError(f"a worker failed: {type(error).__name__}: {error}")


def outcome_of(future: Any, task: Task) -> Outcome:
    """For a future of Dask's. It may have to wait for the worker."""
    try:
        outcome: Outcome = future.result()
        return outcome
    except CancelledError:
        return Outcome(JobError("the scheduler has gone, or has cancelled the job"))
    except Exception as error:
        return Outcome(_explained(error, task))
    finally:
        future.release()


def _explained(error: Exception, task: Task) -> GPUZarrError:
    if type(error).__name__ == "KilledWorker":
        return JobError(f"a task keeps killing its worker, perhaps for lack of memory: {error}")
    cause = f"{type(error).__name__}: {error}"
    if task.feed and isinstance(task.feed.reader, DaskReader):
        where = describe(task.feed.blocks.region(*task.arguments[0]))
        return UnreadableSourceError(f"cannot compute {where} of {task.feed.label}: {cause}")
    return JobError(f"a worker failed: {cause}")
