"""Sends tasks to Dask through a window of fixed size, so that any number take the same memory."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from distributed import KilledWorker, as_completed
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from gpuzarr.errors import GPUZarrError, JobError

Result = TypeVar("Result")

_TASKS_A_THREAD = 3


def run_tasks(
    client: Any, task: Callable[[int], Result], count: int, label: str, progress: bool
) -> Iterator[Result]:
    """Yield `task(n)` for each n below `count`, in any order."""
    prefix = f"gpuzarr-{label.split()[0].lower()}-{uuid.uuid4().hex}"
    futures = (client.submit(_attempt, task, n, key=(prefix, n)) for n in range(count))
    window = _TASKS_A_THREAD * max(sum(client.nthreads().values()), 1)
    pending = as_completed(list(itertools.islice(futures, window)), loop=client.loop)  # type: ignore[no-untyped-call]
    failure: GPUZarrError | None = None
    columns = (
        TextColumn(label),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("shards"),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), disable=not progress) as bar:
        row = bar.add_task(label, total=count)
        # After a failure, tasks under way are left to end, so that none writes after the job.
        for future in pending:
            try:
                result = future.result()
            except KilledWorker as error:
                result = JobError(
                    f"a task keeps killing its worker, perhaps for lack of memory: {error}"
                )
            future.release()
            if isinstance(result, GPUZarrError):
                failure = failure or result
            elif failure is None:
                pending.update(list(itertools.islice(futures, 1)))  # type: ignore[no-untyped-call]
                bar.advance(row)
                yield result
    if failure is not None:
        raise failure


def _attempt(task: Callable[[int], Result], number: int) -> Result | GPUZarrError:
    """Return a foreseen error. If it were raised, the worker would log a traceback."""
    try:
        return task(number)
    except GPUZarrError as error:
        return error
    except MemoryError:
        return JobError("a worker ran out of memory: use smaller shards, or fewer workers")
    except RuntimeError as error:  # the base of CUDA's errors
        return JobError(f"a worker failed on shard {number}: {type(error).__name__}: {error}")
