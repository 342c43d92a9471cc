"""Starts a Dask cluster of processes on this machine, on loopback, for the length of a job."""

from __future__ import annotations

import contextlib
import logging
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from typing import Any

from gpuzarr.backends.cpu import usable_cores
from gpuzarr.cluster.launchers.open_files import FILES_A_WORKER, allow_open_files
from gpuzarr.cluster.launchers.processes import last_line, start_module
from gpuzarr.errors import JobError, UsageError, import_extra

_WORKER_BYTES = 768 << 20
_MAX_RESTARTS = 8
_OWN_FILES = 256


def check_dashboard(port: int) -> None:
    """Refuse a dashboard that cannot have its port.

    Dask would warn, and take another port than the one that a tunnel leads to.
    """
    import_extra("bokeh", "dashboard", "the dashboard")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError, TypeError) as error:
        raise UsageError(
            f"the dashboard cannot have the port {port} ({error}): name another, or none"
        ) from error


class LocalCluster:
    """A `Cluster` with its scheduler in this process, and workers that a supervisor forks.

    `preload` names modules that the tasks will need. A `dashboard` is a port, or 0 for any. The
    workers take turns at the `gpus`, if there are any.
    """

    def __init__(
        self,
        workers: int | None,
        preload: Sequence[str],
        dashboard: int | None,
        gpus: Sequence[str],
    ) -> None:
        self._preload, self._gpus, self._restarts = preload, gpus, 0
        self._stack = contextlib.ExitStack()
        try:
            self._log = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._supervisor = self._spawn()
            self._stack.callback(self._stop_workers)
            self._start(workers, dashboard)
        except BaseException:
            self.close()
            raise

    def _start(self, workers: int | None, dashboard: int | None) -> None:
        import dask.system
        import distributed

        # It would print a traceback for a message to a worker that has just been stopped.
        logging.getLogger("distributed.batched").setLevel(logging.WARNING)
        fitting = max(distributed.system.MEMORY_LIMIT // _WORKER_BYTES, 1)
        self.size = workers or min(usable_cores(), dask.system.CPU_COUNT, fitting)
        allow_open_files(FILES_A_WORKER * self.size + _OWN_FILES)
        http = f"127.0.0.1:{dashboard or 0}"
        make_cluster: Any = distributed.LocalCluster
        self._cluster = make_cluster(
            n_workers=0,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=None if dashboard is None else http,
            scheduler_kwargs={"dashboard_address": http, "idle_timeout": "1000 days"},
            silence_logs=logging.CRITICAL,
        )
        self._stack.enter_context(self._cluster)
        self._stack.callback(self._stop_workers)  # first, so that none is waited for
        self._order_workers()

    def client(self) -> Any:
        import distributed

        make_client: Any = distributed.Client
        client = self._stack.enter_context(make_client(self._cluster, set_as_default=False))
        while len(self._cluster.scheduler.workers) < self.size:
            self.keep_alive()
            time.sleep(0.005)
        return client

    @property
    def dashboard_link(self) -> str:
        return str(self._cluster.dashboard_link)

    def keep_alive(self) -> None:
        """Replace a supervisor that was killed, and raise JobError for one that failed."""
        status = self._supervisor.poll()
        if status is None:
            return
        self._restarts += 1
        if status > 0 or self._restarts > _MAX_RESTARTS:
            cause = (status > 0 and last_line(self._log)) or "they keep being killed"
            raise JobError(f"the workers cannot run: {cause}")
        self._stop_workers()
        self._supervisor = self._spawn()
        self._order_workers()

    def close(self) -> None:
        self._stack.close()

    def _spawn(self) -> subprocess.Popen[bytes]:
        logs = {"stdout": self._log, "stderr": self._log}
        return start_module("gpuzarr.cluster.launchers.supervisor", *self._preload, **logs)

    def _order_workers(self) -> None:
        assert self._supervisor.stdin
        with contextlib.suppress(BrokenPipeError):  # `keep_alive` will tell why
            order = " ".join([self._cluster.scheduler_address, str(self.size), *self._gpus])
            self._supervisor.stdin.write(f"{order}\n".encode())

    def _stop_workers(self) -> None:
        with self._supervisor:
            self._supervisor.kill()
