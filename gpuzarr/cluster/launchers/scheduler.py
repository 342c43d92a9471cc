"""A program that runs a scheduler, alone or in a LocalCUDACluster, until standard input closes.

Its own process spares the job's one a busy scheduler, and its script from being imported again by
each of dask-cuda's workers. It reads an order as a line of JSON, and answers with one.
"""

from __future__ import annotations

import asyncio
import json
import logging
import os
import signal
import sys
import traceback
from typing import Any, NoReturn

from gpuzarr.cluster.launchers.open_files import open_file_limit

GPU_TASKS = 3
"""How many tasks a GPU worker runs at once, so that one task's start overlaps another's end."""


def main() -> NoReturn:
    """Start the cluster that standard input describes, and kill it all when that closes."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints is no answer
    try:
        cluster = _start(**json.loads(sys.stdin.readline()))
        answer = {"address": cluster.scheduler_address, "dashboard": cluster.dashboard_link}
        print(json.dumps(answer), file=answers, flush=True)
        sys.stdin.read()
    except BaseException:
        traceback.print_exc()
    sys.stderr.flush()
    os.killpg(0, signal.SIGKILL)  # it leads a session, which has its workers too
    raise SystemExit


def _start(gpus: int, dashboard: int | None, key: str | None, interface: str | None) -> Any:
    import distributed

    http = f"127.0.0.1:{dashboard or 0}"
    options: dict[str, Any] = {
        "dashboard_address": None if dashboard is None else http,
        "scheduler_kwargs": {"dashboard_address": http, "idle_timeout": "1000 days"},
        "silence_logs": logging.ERROR,
    }
    if key:
        from gpuzarr.cluster.launchers.tls import security_of

        make_cluster: Any = distributed.LocalCluster
        where = {"interface": interface} if interface else {"host": ""}
        cluster = make_cluster(
            n_workers=0, protocol="tls", security=security_of(key), **where, **options
        )
        # Dask would give half the files to its calls to workers, which can as well wait their turn.
        calls = cluster.scheduler.rpc
        calls.limit = max(open_file_limit() // 8, 1)
        calls.semaphore = asyncio.Semaphore(calls.limit)
        return cluster

    from dask_cuda import LocalCUDACluster

    # Tasks bound their own memory, and keep no results to spill.
    limits = {"memory_limit": 0, "device_memory_limit": None}
    size = {"n_workers": gpus, "threads_per_worker": GPU_TASKS}
    return LocalCUDACluster(protocol="tcp", host="127.0.0.1", **size, **limits, **options)


if __name__ == "__main__":
    main()
