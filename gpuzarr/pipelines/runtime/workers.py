"""Provides a job's workers: the user's cluster, a local one that starts on demand, or threads."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from gpuzarr.backends.cpu import usable_cores
from gpuzarr.backends.cuda.self_tested import SelfTestedBackend
from gpuzarr.cluster.clients import (
    asking,
    check_client,
    check_connected,
    default_client,
    exposed_address,
    thread_counts,
)
from gpuzarr.cluster.launchers.gpus import GpuCluster, has_dask_cuda
from gpuzarr.cluster.launchers.kept import kept_cluster
from gpuzarr.cluster.launchers.local import LocalCluster, check_dashboard
from gpuzarr.cluster.launchers.protocol import Cluster, announce_dashboard
from gpuzarr.cluster.launchers.scheduler import GPU_TASKS
from gpuzarr.errors import UsageError
from gpuzarr.format.header import Header
from gpuzarr.format.settings import check_count
from gpuzarr.messages import Message, all_of
from gpuzarr.pipelines.runtime.calls import THIS_PROCESS, TaskContext
from gpuzarr.pipelines.runtime.devices import DeviceChoice
from gpuzarr.pipelines.runtime.preflight import (
    GpuUse,
    Preflight,
    WorkerStatus,
    check_target,
    examine_all,
    most_sharing_cores,
    sentinels_of,
)
from gpuzarr.sources.core.protocol import Origin, Source
from gpuzarr.sources.objects.arrays import DaskReader
from gpuzarr.sources.zarr.arrays import ZarrReader
from gpuzarr.storage.protocol import Folder

# Threads finish this much before a cluster has started.
_SMALL_JOB_BYTES = 64 << 20
_RESIZE_SECONDS = 5
_POLL_SECONDS = 0.25


class Workers:
    """Chooses, starts and checks the threads or Dask workers that run a job's tasks.

    `device`, `headers`, `compares` and `has_other_gpu_work` are as for `DeviceChoice`.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        *,
        client: Any = None,
        count: int | None = None,
        dashboard: int | None = None,
        device: str | None = None,
        headers: Sequence[Header] = (),
        compares: bool = False,
        has_other_gpu_work: bool = False,
        progress: bool = False,
    ) -> None:
        self._count, self._dashboard = check_count("workers", count), dashboard
        if client is not None:
            check_client(client)
            if count or dashboard is not None:
                raise UsageError(
                    Message(
                        "{} are for a local cluster, not for a client or scheduler",
                        all_of(["workers", "dashboard"]),
                    )
                )
        self._kept = kept_cluster.get()
        if dashboard is not None and not (self._kept and self._kept.is_running):
            check_dashboard(dashboard)
        arrays = sources[0].arrays
        if client is None and any(isinstance(array.reader, DaskReader) for array in arrays):
            client = default_client()
        stored = [array for array in arrays if array.origin is Origin.STAMPED]
        is_large = sum(array.nbytes for array in stored) > _SMALL_JOB_BYTES
        self._wants_cluster = bool(stored) and (is_large or bool(count) or dashboard is not None)
        needs_zarr = any(isinstance(array.reader, ZarrReader) for array in stored)
        self._preload = ["gpuzarr.pipelines.writing.tasks", *["zarr"] * needs_zarr]
        self._sources, self._progress = sources, progress
        self._devices = DeviceChoice(device, headers, compares, has_other_gpu_work)
        self._gpu_workers = 1
        self._cluster: Cluster | None = None
        self._counted = -float("inf"), 1
        self._exposed: str | None = None
        self.client, self.is_users = client, client is not None
        self.own_threads = count or usable_cores()
        self.preflight: Preflight | None = None
        self.known: dict[str, WorkerStatus] = {}
        self._starting = 0.0, 0.0
        """When the cluster began to start, and how long that took."""

    def choose_gpus(self, *, alone: bool = False) -> None:
        """Look for this machine's GPUs, once. With just one, this process does the work itself.

        Its kernels then start to compile. With `alone`, it takes the current GPU of several too.
        """
        if self._devices.cluster_gpus is not None:
            return
        self._devices.find_gpus(is_large=self._wants_cluster, is_elsewhere=self.is_users)
        gpus: list[str] = self._devices.cluster_gpus or []
        is_one = alone or (self._count or len(gpus)) == 1
        if gpus and (not self._wants_cluster or (is_one and self._dashboard is None)):
            self.use_gpu(self._devices.prepare_current_gpu())

    def use_gpu(self, gpu: Callable[[], SelfTestedBackend]) -> None:
        """Have this process do all the work, on the GPU that `gpu` gives."""
        self._devices.cluster_gpus, self._devices.own_gpu = [], gpu
        self._wants_cluster, self.own_threads = False, max(self.own_threads, GPU_TASKS)

    def keep_in_process(self) -> None:
        """Have this process do all the work, in threads, whatever cluster there is."""
        self.close()
        self.client = self._cluster = self.preflight = self._devices.cluster_gpus = None
        self.is_users = False
        self.choose_gpus(alone=True)
        self._wants_cluster = False

    def task_context(self, *, is_local: bool) -> TaskContext:
        """Return what a task needs to know, if it runs in this process or else on the cluster."""
        if is_local:
            return TaskContext(self._devices.own_gpu, self._devices.asked)
        return TaskContext(None, self._devices.asked, self._gpu_workers)

    def note(self, worker: WorkerStatus) -> None:
        """Take in what a task has found out about its worker."""
        if worker.name == THIS_PROCESS.name and worker.gpu_fault:
            self._devices.own_gpu, self._devices.own_gpu_fault = None, worker.gpu_fault
        elif self.preflight and (worker.gpu_fault or worker.name not in self.known):
            self.known[worker.name] = worker

    @property
    def has_gpu_workers(self) -> bool:
        return bool(self._devices.own_gpu) or any(worker.uses_gpu for worker in self.known.values())

    def start(self) -> None:
        """Start or check the cluster. Call it before any task that this process need not do."""
        self.choose_gpus()
        if self.preflight or not (self.is_users or self._wants_cluster):
            return
        start = time.perf_counter()
        sentinels = sentinels_of(self._sources) if self.is_users else ()
        preflight = self._devices.preflight(sentinels, is_users=self.is_users)
        if self.is_users:
            self._wait_for_any()
            self._exposed = exposed_address(self.client)
        else:
            self._start_cluster()
        if self.is_users or preflight.gpu_use is not GpuUse.NEVER:
            with asking():
                self.known = {worker.name: worker for worker in examine_all(self.client, preflight)}
        self._gpu_workers = most_sharing_cores(self.known.values())
        self.preflight, self._starting = preflight, (start, time.perf_counter() - start)

    def seconds_since(self, start: float) -> float:
        """Return the time since a `perf_counter`, less the cluster's start if that lay in it."""
        began, seconds = self._starting
        return time.perf_counter() - start - (seconds if began >= start else 0.0)

    def check_target(self, target: Folder, permit: str) -> None:
        """Start the workers and, on a user's cluster, check that each can write the target."""
        self.start()
        if self.is_users:
            with asking():
                check_target(self.client, target, permit)

    @property
    def warnings(self) -> list[str]:
        """Warnings of GPUs that were given up, and of a scheduler that is open to anyone."""
        found: list[str] = [
            Message("worker {} used its CPU, not its GPU: {}", worker.name, worker.gpu_fault)
            for worker in self.known.values()
            if worker.gpu_fault
        ]
        if fault := self._devices.own_gpu_fault:
            found.append(Message("the job used the CPU, not the GPU: {}", fault))
        if self._exposed:
            found.append(
                f"the scheduler {self._exposed} has no TLS, so anyone who can "
                "reach it can run code as you"
            )
        return found

    def thread_count(self) -> int:
        """Return how many tasks can run at once, which on a user's cluster may change."""
        if self._cluster:
            return self._cluster.size
        if self.client is None:
            return self.own_threads
        if time.monotonic() > self._counted[0] + _RESIZE_SECONDS:  # workers come and go
            self._count_threads()
        return max(self._counted[1], 1)

    def keep_alive(self) -> None:
        """Replace lost workers, or raise JobError if the cluster has gone. Call it often."""
        if self._cluster:
            self._cluster.keep_alive()
        if self.preflight:
            check_connected(self.client)

    def close(self) -> None:
        """Stop the cluster, if this job started it and no later job is to have it."""
        if self._cluster and not self._kept:
            self._cluster.close()

    def _start_cluster(self) -> None:
        gpus = self._devices.cluster_gpus or []
        if self._kept:
            start = partial(self._new_cluster, gpus)
            self._cluster, self.client = self._kept.cluster_for((self._count, *gpus), start)
        else:
            self.client = self._new_cluster(gpus).client()

    def _new_cluster(self, gpus: list[str]) -> Cluster:
        count = self._count or len(gpus)
        if gpus and count <= len(gpus) and has_dask_cuda():
            self._cluster = GpuCluster(count, self._dashboard)
        else:
            self._cluster = LocalCluster(count, self._preload, self._dashboard, gpus)
        import_module("zarr")  # every job will need it, and there is time to spare now
        if self._dashboard is not None:
            announce_dashboard(self._cluster)
        return self._cluster

    def _wait_for_any(self) -> None:
        while not self._count_threads():
            time.sleep(_POLL_SECONDS)

    def _count_threads(self) -> int:
        count = sum(thread_counts(self.client))
        if self._progress and self._counted[1] and not count:
            print(f"{'Waiting':12}for the cluster to have workers", file=sys.stderr, flush=True)
        self._counted = time.monotonic(), count
        return count
