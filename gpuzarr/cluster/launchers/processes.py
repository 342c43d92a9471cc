"""Starts the child processes that a job's cluster needs."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from typing import IO, Any, Self

import psutil

from gpuzarr.cluster.launchers.open_files import open_file_limit
from gpuzarr.errors import JobError

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
# With an arena for each thread, glibc keeps twice the memory that a worker needs.
_FEW_ARENAS = {"MALLOC_ARENA_MAX": "2"}
# Dask's profiler calls sys._current_frames(), which can deadlock Python 3.11 as a thread starts.
# The environment reaches every worker, also those that a nanny or a user's launcher starts.
_NO_PROFILER = {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False"}


def worker_environment() -> dict[str, str]:
    """Return the environment for a worker, with one thread for each numerical library."""
    return {**_FEW_ARENAS, **_NO_PROFILER, **os.environ, **_ONE_THREAD}


def start_module(module: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """Run a module in a new Python, with this one's search path and a pipe for standard input."""
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        bufsize=0,
        env=worker_environment() | {"PYTHONPATH": search_path},
        **options,
    )


def last_line(log: IO[bytes]) -> str:
    """Return the last line of a child's log, which usually says why it failed."""
    size = os.fstat(log.fileno()).st_size
    tail = os.pread(log.fileno(), 4096, max(size - 4096, 0))
    return tail.decode(errors="replace").strip().rpartition("\n")[2]


class Host:
    """Runs `scheduler.py` in a child process, which ends with this one, however that ends."""

    def __init__(
        self,
        *,
        gpus: int = 0,
        dashboard: int | None = None,
        key: str | None = None,
        interface: str | None = None,
    ) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = start_module(
            "gpuzarr.cluster.launchers.scheduler",
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,
        )
        order = {"gpus": gpus, "dashboard": dashboard, "key": key, "interface": interface}
        try:
            assert self._process.stdin
            assert self._process.stdout
            self._process.stdin.write(f"{json.dumps(order)}\n".encode())
            if not (line := self._process.stdout.readline()):
                what = "dask-cuda's workers" if gpus else "the scheduler"
                remedy = "; the device 'cpu' does without them" * bool(gpus)
                raise JobError(f"{what} cannot start: {last_line(self._log)}{remedy}")
        except BaseException:
            self.close()
            raise
        answer = json.loads(line)
        self.address: str = answer["address"]
        self.dashboard_link: str = answer["dashboard"]

    def is_out_of_files(self) -> bool:
        """Return whether the child is near its limit on open files, which is this process's too."""
        try:
            return bool(psutil.Process(self._process.pid).num_fds() + 8 >= open_file_limit())
        except psutil.Error:
            return False

    def kill(self) -> None:
        """End the child and its workers at once."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        """Kill the child, and wait for it."""
        with self._process, self._log:
            self.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
