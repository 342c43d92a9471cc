"""Starts a cluster of many nodes for one job: a scheduler here, and workers by a user's command."""

from __future__ import annotations

import contextlib
import logging
import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from typing import Any, Self

import psutil

from gpuzarr.cluster.clients import check_connected, connected, thread_counts
from gpuzarr.cluster.launchers.local import check_dashboard
from gpuzarr.cluster.launchers.open_files import (
    FILES_A_WORKER,
    MANY_FILES,
    allow_open_files,
    open_file_limit,
)
from gpuzarr.cluster.launchers.processes import Host, worker_environment
from gpuzarr.cluster.launchers.protocol import announce_dashboard
from gpuzarr.cluster.launchers.tls import job_key, security_of
from gpuzarr.errors import JobError, UsageError

# The job begins once no further worker has come for this long. Later ones join it.
_SETTLING_SECONDS = 2.0
_POLL_SECONDS = 0.1
_SHUTDOWN_SECONDS = 10
_QUIET = {"DASK_LOGGING__DISTRIBUTED": "warning"}


class LaunchedCluster:
    """A `Cluster` with its scheduler on this machine, and workers that the user's command starts.

    `command` is like "srun dask worker", and is given the scheduler's address and the job's key.
    As a context manager, it replaces a JobError by its cause if the cluster itself has failed.
    """

    def __init__(self, command: str, interface: str | None, dashboard: int | None) -> None:
        words = _words(command)
        if dashboard is not None:
            check_dashboard(dashboard)
        if interface is not None and interface not in psutil.net_if_addrs():
            names = ", ".join(psutil.net_if_addrs())
            raise UsageError(f"this machine has no network interface {interface}, only {names}")
        allow_open_files(MANY_FILES)  # for the scheduler, and a launcher's pipes to each worker
        with contextlib.ExitStack() as stack:
            key = stack.enter_context(job_key())
            host = stack.enter_context(Host(key=key, interface=interface, dashboard=dashboard))
            self._client = stack.enter_context(connected(host.address, security_of(key)))
            stack.enter_context(_watching_files(host, self._client))
            _hide_shutdown_errors(self._client)
            words += _worker_arguments(host.address, key, interface)
            process = stack.enter_context(_running(words, host, self._client))
            stack.enter_context(_reporting_early_exit(command, process))
            self._stack, self.dashboard_link = stack.pop_all(), host.dashboard_link

    @property
    def size(self) -> int:
        return sum(thread_counts(self._client))

    def client(self) -> Any:
        count, changed = 0, time.monotonic()
        while not count or time.monotonic() < changed + _SETTLING_SECONDS:
            time.sleep(_POLL_SECONDS)
            self.keep_alive()
            if (now := self.size) != count:
                count, changed = now, time.monotonic()
        return self._client

    def keep_alive(self) -> None:
        """Raise JobError if the command has ended or the scheduler is out of open files."""
        check_connected(self._client)  # the threads that watch for either close the client

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)


@contextlib.contextmanager
def launched(command: str, interface: str | None, dashboard: int | None = None) -> Iterator[Any]:
    """Run a `LaunchedCluster` for the length of a `with` block, and yield its client."""
    with LaunchedCluster(command, interface, dashboard) as cluster:
        if dashboard is not None:
            announce_dashboard(cluster)
        yield cluster.client()


def _hide_shutdown_errors(client: Any) -> None:
    """Keep workers from logging the tracebacks that Dask's shutdown gives by chance.

    A heartbeat may find the scheduler gone, and a closed worker its nanny's queue. Both happen
    after a sound job. The job itself reports a scheduler that is lost earlier.
    """
    from distributed import WorkerPlugin

    class Quiet(WorkerPlugin):  # nested, so that it is sent whole, and a worker needs no gpuzarr
        def setup(self, worker: Any) -> None:
            logger = logging.getLogger("distributed.worker")
            logger.addFilter(lambda record: "scheduler during heartbeat" not in str(record.msg))

        def teardown(self, worker: Any) -> None:
            logging.disable(logging.ERROR)

    client.register_plugin(Quiet())


@contextlib.contextmanager
def _reporting_early_exit(command: str, process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Replace a JobError by one that names the command, if that has ended before the job."""
    try:
        yield
    except JobError as error:
        if process.returncode is None:
            raise
        ended = JobError(f"`{command}` ended with status {process.returncode}, before the job")
        for note in getattr(error, "__notes__", ()):
            ended.add_note(note)
        raise ended from error


@contextlib.contextmanager
def _watching_files(host: Host, client: Any) -> Iterator[None]:
    """Ends the job if the scheduler runs out of open files, as it would then hang with no word."""

    def watch() -> None:
        while not ended.wait(2 * _POLL_SECONDS):
            if host.is_out_of_files():
                is_out.set()
                client.close()
                return

    ended, is_out = threading.Event(), threading.Event()
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except JobError as error:
        if not is_out.is_set():
            raise
        limit = open_file_limit()
        raise JobError(
            f"the scheduler has used all the {limit} open files that it may have, which serve "
            f"about {limit // FILES_A_WORKER} workers: launch fewer, or have the hard limit "
            "(`ulimit -Hn`) raised; the same command then resumes the job"
        ) from error
    finally:
        ended.set()


def _words(command: str) -> list[str]:
    try:
        if words := shlex.split(command):
            return words
    except ValueError as error:
        raise UsageError(f"cannot split the command {command!r} into words: {error}") from error
    raise UsageError("the command that launches the workers is empty")


def _worker_arguments(address: str, key: str, interface: str | None) -> list[str]:
    """Return options for `dask worker` or `dask cuda worker`. Tasks bound their own memory."""
    options = {
        **dict.fromkeys(("tls-ca-file", "tls-cert", "tls-key"), key),
        "protocol": "tls",
        "nthreads": "1",
        "memory-limit": "0",
        "death-timeout": "120",
        "dashboard-address": "127.0.0.1:0",
        **({"interface": interface} if interface else {}),
    }
    return [address, "--no-dashboard", *(f"--{name}={value}" for name, value in options.items())]


@contextlib.contextmanager
def _running(words: list[str], host: Host, client: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Run the workers' command. If it ends, so does the client, or the job would hang."""
    try:
        process = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=2,  # standard output is for the job's result
            env=_QUIET | worker_environment(),
            start_new_session=True,
        )
    except OSError as error:
        raise UsageError(f"cannot run {words[0]}: {error.strerror}") from error

    def watch() -> None:
        process.wait()
        if not dismissed.is_set():
            client.close()

    def dismiss() -> None:
        with contextlib.suppress(OSError, RuntimeError):
            client.shutdown()  # so that they end by themselves, and Slurm logs no error

    dismissed = threading.Event()
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield process
        dismissed.set()
        shutdown = threading.Thread(target=dismiss, daemon=True)
        shutdown.start()
        watcher.join(_SHUTDOWN_SECONDS)
        host.kill()  # it would go on to tell each worker of every other's leaving, for minutes
        shutdown.join(_SHUTDOWN_SECONDS)
    finally:
        dismissed.set()
        for number in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, number)
            watcher.join(_SHUTDOWN_SECONDS)
