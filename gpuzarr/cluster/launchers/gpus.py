"""Starts a cluster with a worker for each GPU of this machine, through dask-cuda."""

from __future__ import annotations

import contextlib
import os
import time
from importlib.util import find_spec
from typing import Any

from gpuzarr.backends.cuda.gpu import gpu_count
from gpuzarr.cluster.clients import connected, thread_counts
from gpuzarr.cluster.launchers.processes import Host
from gpuzarr.cluster.launchers.scheduler import GPU_TASKS
from gpuzarr.errors import DeviceError, JobError
from gpuzarr.messages import Remedy, Setting

_COUNTING_SECONDS = 5
# A nanny replaces a worker well within this, if it can at all.
_RESTART_SECONDS = 300


def has_dask_cuda() -> bool:
    """Return whether dask-cuda is installed, without importing it."""
    return find_spec("dask_cuda") is not None


def visible_gpus() -> list[str]:
    """List the GPUs as CUDA_VISIBLE_DEVICES names them. Without CuPy or a driver there are none."""
    try:
        count = gpu_count()
    except DeviceError:
        return []
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (
        [name.strip() for name in named.split(",")][:count] if named else [*map(str, range(count))]
    )


class GpuCluster:
    """A `Cluster` on loopback, whose workers dask-cuda ties each to one GPU and its cores."""

    def __init__(self, workers: int, dashboard: int | None) -> None:
        self.size, self._stack = workers * GPU_TASKS, contextlib.ExitStack()
        self._host = self._stack.enter_context(Host(gpus=workers, dashboard=dashboard))
        self.dashboard_link = self._host.dashboard_link
        self._client: Any = None
        self._counted = time.monotonic()
        self._empty_since: float | None = None

    def client(self) -> Any:
        self._client = self._stack.enter_context(connected(self._host.address))
        return self._client

    def keep_alive(self) -> None:
        """Raise JobError after long with no worker: nannies give up on one that cannot start."""
        if (now := time.monotonic()) < self._counted + _COUNTING_SECONDS:
            return
        self._counted = now
        if thread_counts(self._client):
            self._empty_since = None
        elif self._empty_since is None:
            self._empty_since = now
        elif now > self._empty_since + _RESTART_SECONDS:
            raise JobError(
                "dask-cuda's workers have died, and do not start again",
                Remedy(
                    "check the GPUs with `gpuzarr doctor`, or give {}", Setting("device", "cpu")
                ),
            )

    def close(self) -> None:
        self._stack.close()
