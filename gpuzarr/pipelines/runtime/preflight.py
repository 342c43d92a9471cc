"""Checks that a worker can take part in a job: its version, its view of the storage, and its GPU.

All are asked before any work. One that joins later asks itself, before its first task.
"""

from __future__ import annotations

import asyncio
import enum
import os
import pkgutil
import socket
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

from gpuzarr.cluster.identity import has_own_gpu, worker_name
from gpuzarr.errors import GPUZarrError, JobError, os_errors
from gpuzarr.format.header import Header
from gpuzarr.messages import Message
from gpuzarr.sources.core.protocol import Source
from gpuzarr.storage.protocol import Folder, Listing, join

_MOST_SENTINELS = 4
_MOST_NAMED = 8
# A GPU may have to compile its kernels first.
_TIMEOUT_SECONDS = 600
# Only the standard library is sure to be on a worker.
_find_version = partial(pkgutil.resolve_name, "gpuzarr:__version__")


class GpuUse(enum.Enum):
    """Says when a worker uses a GPU: never, if it has its own, if one works, or without fail."""

    NEVER = enum.auto()
    IF_OWN = enum.auto()
    IF_SOUND = enum.auto()
    ALWAYS = enum.auto()


class Sentinel(NamedTuple):
    """An object that shows that a source is within reach."""

    folder: Listing
    key: str
    size: int | None


class WorkerStatus(NamedTuple):
    """What the check of one worker has found."""

    name: str
    fault: str | None = None
    """Why it cannot take part."""
    uses_gpu: bool = False
    gpu_fault: str | None = None
    """Why it works on its CPU instead."""
    cores: tuple[str, frozenset[int]] | None = None
    """If it uses a GPU: its machine, and the cores that it may run on."""


@dataclass(frozen=True, eq=False)
class Preflight:
    """The check that each worker passes before it runs a job's tasks."""

    sentinels: tuple[Sentinel, ...]
    gpu_use: GpuUse
    headers: tuple[Header, ...]
    """One for each set of kernels that the job needs."""
    compares: bool = False
    version: str = field(default_factory=_find_version)
    job: str = field(default_factory=lambda: uuid.uuid4().hex)

    def status(self, worker: Any) -> WorkerStatus:
        """Return a worker's status. This runs on the worker, and checks it once for each job."""
        known = _status_by_worker(self.job)
        if worker.address not in known:
            known[worker.address] = self._examine(worker)
        return known[worker.address]

    def revise(self, worker: Any, status: WorkerStatus) -> None:
        """Replace what was found, for the rest of the job."""
        _status_by_worker(self.job)[worker.address] = status

    def _examine(self, worker: Any) -> WorkerStatus:
        name = worker_name(worker)
        if fault := _version_fault(_find_version(), self.version) or self._source_fault():
            return WorkerStatus(name, fault)
        if self.gpu_use is GpuUse.NEVER:
            return WorkerStatus(name)
        if self.gpu_use is GpuUse.IF_OWN and not has_own_gpu(worker):
            return WorkerStatus(name)
        fault = self._gpu_fault()
        if fault and self.gpu_use is GpuUse.ALWAYS:
            return WorkerStatus(name, Message("cannot use a GPU ({})", fault))
        return WorkerStatus(name, None, not fault, fault, None if fault else _own_cores())

    def _source_fault(self) -> str | None:
        from gpuzarr.format.native import cpu_module

        for folder, key, size in self.sentinels:
            place = join(folder.location, key)
            try:
                entry = folder.stat(key)
                if entry is None:
                    return f"cannot see the source {place}"
                if entry.size != size:
                    return f"sees another file of {entry.size} bytes as the source {place}"
                folder.read(key, last=1)
            except (OSError, GPUZarrError) as error:
                return f"cannot read the source {place} ({getattr(error, 'strerror', 0) or error})"
        try:
            cpu_module()
        except GPUZarrError as error:
            return f"has a broken gpuzarr ({error})"
        return None

    def _gpu_fault(self) -> str | None:
        """Start compiling and testing the kernels. It waits only if no CPU may step in later."""
        from gpuzarr.backends.cuda.self_tested import self_tested_backend

        try:
            self_tested_backend().prepare(self.headers, compare=self.compares)
            for header in self.headers if self.gpu_use is GpuUse.ALWAYS else ():
                self_tested_backend().tested_for(header)
        except GPUZarrError as error:
            return error.text
        except Exception as error:  # CuPy's have no other base in common
            return str(error) or type(error).__name__
        return None


@lru_cache(maxsize=16)
def _status_by_worker(job: str) -> dict[str, WorkerStatus]:
    """Return a job's statuses by address, as workers may be threads of one process."""
    return {}


def _own_cores() -> tuple[str, frozenset[int]]:
    return socket.gethostname(), frozenset(os.sched_getaffinity(0))


def most_sharing_cores(workers: Iterable[WorkerStatus]) -> int:
    """Return the largest number of GPU workers that may all run on one core."""
    places = [worker.cores for worker in workers if worker.cores]
    counts = Counter((machine, core) for machine, cores in places for core in cores)
    return max(counts.values(), default=1)


def sentinels_of(sources: Iterable[Source]) -> tuple[Sentinel, ...]:
    """Pick a few objects of each source that a worker must be able to read."""
    found = []
    for source in sources:
        objects: list[tuple[Listing, str]] = [(file.folder, file.name) for file in source.files]
        objects += [array.sentinel for array in source.arrays if array.sentinel]
        with os_errors(f"cannot read {source.name}"):
            for folder, key in objects[:: -(-len(objects) // _MOST_SENTINELS) or 1]:
                if entry := folder.stat(key):
                    found.append(Sentinel(folder, key, entry.size))
    return tuple(found)


def examine_all(client: Any, preflight: Preflight) -> list[WorkerStatus]:
    """Check every worker, and return their statuses. A JobError names each that is unfit."""
    answers = client.run(_find_version, on_error="return")
    versions = {f"worker {at}": v for at, v in answers.items() if not isinstance(v, OSError)}
    try:
        versions["the scheduler"] = client.run_on_scheduler(_find_version)
    except ImportError:
        versions["the scheduler"] = None
    faults = {name: _version_fault(found, preflight.version) for name, found in versions.items()}
    _refuse(faults, f"install gpuzarr {preflight.version} on every node")
    found = _ask_all(client, preflight.status)
    remedy = "mend them, or leave them out of the cluster"
    _refuse({f"worker {status.name}": status.fault for status in found}, remedy)
    return found


def check_target(client: Any, target: Folder, permit: str) -> None:
    """Have each worker write an object beside the job's permit, as it will write its drafts."""
    found = _ask_all(client, partial(_try_target, target, permit))
    remedy = "use storage that all workers share, and may write"
    _refuse({f"worker {status.name}": status.fault for status in found}, remedy)


def _try_target(target: Folder, permit: str, worker: Any) -> WorkerStatus:
    fault, place = None, target.location
    try:
        if target.stat(permit) is None:
            fault = f"cannot see the target {place}"
        else:
            target.write(f"{permit}-{uuid.uuid4().hex}", [b"trial"], permit)
    except (OSError, GPUZarrError) as error:
        fault = f"cannot write the target {place} ({getattr(error, 'strerror', 0) or error})"
    return WorkerStatus(worker_name(worker), fault)


def _ask_all(client: Any, question: Callable[[Any], WorkerStatus]) -> list[WorkerStatus]:
    """Run a check on every worker. One that cannot be reached has left, or soon will: no harm."""
    answers = client.run(_answer, question, on_error="return")
    return [
        answer
        if isinstance(answer, WorkerStatus)
        else WorkerStatus(address, f"failed its check ({answer})")
        for address, answer in answers.items()
        if not isinstance(answer, OSError)
    ]


async def _answer(question: Callable[[Any], WorkerStatus], dask_worker: Any) -> WorkerStatus:
    """Run a check in a thread, so that the worker goes on answering its scheduler."""
    try:
        return await asyncio.wait_for(asyncio.to_thread(question, dask_worker), _TIMEOUT_SECONDS)
    except TimeoutError:
        return WorkerStatus(worker_name(dask_worker), "hangs on the storage or its GPU")


def _version_fault(found: object, wanted: str) -> str | None:
    """Say how a version differs from ours. No other is sure to understand our pickled tasks."""
    if found == wanted:
        return None
    return f"has gpuzarr {found}, not {wanted}" if isinstance(found, str) else "has no gpuzarr"


def _refuse(faults: Mapping[str, str | None], remedy: str) -> None:
    names_by_fault: dict[str, list[str]] = {}
    for name, fault in sorted(faults.items()):
        if fault:
            names_by_fault.setdefault(fault, []).append(name)
    if names_by_fault:
        causes = [
            Message("{}: {}", _listed(names), fault) for fault, names in names_by_fault.items()
        ]
        parts = [*causes[:_MOST_NAMED], remedy]
        raise JobError(Message("; ".join(["{}"] * len(parts)), *parts))


def _listed(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {rest} more" * (rest > 0)
