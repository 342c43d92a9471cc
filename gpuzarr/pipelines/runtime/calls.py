"""Carries one task to a worker, runs it there, and brings back its result or its error."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any, NamedTuple

from gpuzarr.backends.cpu import usable_cores
from gpuzarr.backends.cuda.self_tested import SelfTestedBackend, self_tested_backend
from gpuzarr.errors import DeviceError, GPUZarrError, JobError, UnreadableSourceError
from gpuzarr.indexing.regular_grid import describe
from gpuzarr.messages import Message, Remedy, Setting
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.preflight import Preflight, WorkerStatus
from gpuzarr.profiling.timings import Recorder, Timings
from gpuzarr.sources.objects.arrays import DaskReader

THIS_PROCESS = WorkerStatus("this process")


class Task(NamedTuple):
    """One call of a function that a runner is to make, with its weight for the progress bar."""

    tag: Any
    """Comes back with the result."""
    work: Callable[..., Any]
    arguments: tuple[Any, ...]
    weight: int
    block_reader: BlockReader | None = None
    """If given, it goes before the arguments, which are then a `RangeSet` of its blocks."""
    is_local: bool = False


class TaskContext(NamedTuple):
    """What a running task knows of its job and its worker."""

    gpu: Callable[[], SelfTestedBackend] | None = None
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
        """Return whether the job has ended early, so that no further block should begin."""
        return self.stopped is not None and self.stopped.is_set()


task_context = contextvars.ContextVar("task_context", default=TaskContext())  # noqa: B039


class Outcome(NamedTuple):
    """What comes back from a task: its result, its worker's status, and its timings."""

    result: Any
    """The result, or a foreseen error. If that were raised, the worker would log a traceback."""
    worker: WorkerStatus | None = None
    timings: Timings | None = None


class Call:
    """Runs a task, in a form that Dask does not look into. With `most_spans`, its stages are timed.

    With a `preflight` it runs on a Dask worker. Unless the device is "cuda", a task whose GPU turns
    out to be unusable runs again on the CPU, and so do that worker's later tasks.
    """

    def __init__(
        self, task: Task, given: TaskContext, preflight: Preflight | None, most_spans: int | None
    ) -> None:
        self._task, self._given = task._replace(tag=None), given
        self._preflight, self._most_spans = preflight, most_spans

    def __call__(self, reader: Any = None) -> Outcome:
        worker, given = THIS_PROCESS, self._given
        if self._preflight:
            from distributed import get_worker

            worker = self._preflight.status(get_worker())
            given = given._replace(gpu=self_tested_backend if worker.uses_gpu else None)
        if worker.fault:
            late = Message("worker {}, which joined late, {}", worker.name, worker.fault)
            return Outcome(JobError(late))
        recorder = None if self._most_spans is None else Recorder(self._most_spans)
        result = self._result_in(given._replace(recorder=recorder), reader)
        if isinstance(result, DeviceError) and given.uses_gpu and given.device is None:
            worker = worker._replace(uses_gpu=False, gpu_fault=result.text)
            if self._preflight:
                self._preflight.revise(get_worker(), worker)
            result = self._result_in(given._replace(gpu=None, recorder=recorder), reader)
        timings = recorder.finish("task", self._task.weight) if recorder else None
        return Outcome(result, worker, timings)

    def _result_in(self, given: TaskContext, reader: Any) -> Any:
        token = task_context.set(given)
        try:
            return self._result(reader)
        finally:
            task_context.reset(token)

    def _result(self, reader: Any) -> Any:
        work, arguments, block_reader = (
            self._task.work,
            self._task.arguments,
            self._task.block_reader,
        )
        try:
            if block_reader is None:
                return work(*arguments)
            return work(
                replace(block_reader, reader=reader) if reader else block_reader, *arguments
            )
        except GPUZarrError as error:
            return error
        except MemoryError:
            return JobError(
                "a worker ran out of memory",
                Remedy("use smaller {}, or fewer {}", Setting("shards"), Setting("workers")),
            )
        except RuntimeError as error:  # the base of CUDA's errors
            return JobError(f"a worker failed: {type(error).__name__}: {error}")


def outcome_of(future: Any, task: Task) -> Outcome:
    """Fetch a task's outcome from a Dask future, which may mean waiting for the worker."""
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
    if task.block_reader and isinstance(task.block_reader.reader, DaskReader):
        where = describe(task.block_reader.blocks.region(*task.arguments[0]))
        return UnreadableSourceError(
            f"cannot compute {where} of {task.block_reader.label}: {cause}"
        )
    return JobError(f"a worker failed: {cause}")
