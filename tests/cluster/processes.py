"""Schedulers, workers and jobs as real processes, and the store that each job has to give."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from importlib.util import find_spec

import numpy as np
import psutil
import pytest

import gpuzarr
from tests.emulator import library
from tests.support import awkward
from tests.support.toolchain import ROOT

PYTHON = [sys.executable, "-m"]
# `dask scheduler` and `dask worker`, without the import of dask-cuda that triples their start-up.
DASK_SCHEDULER = [*PYTHON, "distributed.cli.dask_scheduler"]
DASK_WORKER = [*PYTHON, "distributed.cli.dask_worker"]
NO_HTTP = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
LOOPBACK = next(name for name in psutil.net_if_addrs() if name.startswith("lo"))

needs_dask_cuda = pytest.mark.skipif(
    not (find_spec("dask_cuda") or "CI" in os.environ), reason="needs the extra multigpu"
)


class Case:
    """A source of that many shards, and the store of a serial run."""

    def __init__(self, folder, shards):
        self.source, self.serial, self.shards = folder / "in.npy", folder / "serial", shards
        np.save(self.source, awkward.field((4 * shards, 1024)))
        gpuzarr.compress_store(self.source, self.serial, abs_error=0.01, shards=(4, 1024))

    def arguments(self, target, bound=0.01):
        return ["compress", self.source, target, "--abs-error", str(bound), "--shards", "4,1024"]

    def command(self, target, *flags):
        return [*PYTHON, "gpuzarr", *self.arguments(target), *flags]


def with_emulated_gpus(visible="0,1", **others):
    """An environment in which dask-cuda starts with no GPU, and its workers run the emulator."""
    library.library_path("kernels-F32")
    paths = [ROOT / "tests" / "emulator" / "as_cupy", ROOT]
    gpus = {"CUDA_VISIBLE_DEVICES": visible, "DASK_CUDA_TEST_DISABLE_DEVICE_SPECIFIC": "1"}
    return {**os.environ, **gpus, "PYTHONPATH": os.pathsep.join(map(str, paths)), **others}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.01)
    return found


def shards_in(target):
    return len(list(target.glob("c/*/*")))


@contextlib.contextmanager
def running(command, **options):
    """It is killed at the end, with all that it has started."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options}
    with psutil.Popen(command, start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def watched(command, **options):
    """Returns how it ended, and each process and listening address that it had."""
    family, addresses = set(), set()
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as job:
        while True:
            with contextlib.suppress(psutil.Error):
                family |= {job, *job.children(recursive=True)}
            listening = (c for c in psutil.net_connections("tcp") if c.status == "LISTEN")
            pids = {process.pid for process in family}
            addresses |= {c.laddr.ip for c in listening if c.pid in pids}
            with contextlib.suppress(subprocess.TimeoutExpired):
                printed, errors = job.communicate(timeout=0.3)
                break
    done = subprocess.CompletedProcess(command, job.returncode, printed, errors)
    return done, family, addresses


def report_of(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def have_ended(processes):
    def has_ended(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    return all(map(has_ended, processes))
