"""Real processes, really killed."""

import contextlib
import os
import random
import re
import resource
import signal
import subprocess
import sys
import time
import urllib.request

import numpy as np
import psutil
import pytest

import gpuzarr
from tests.cluster.processes import DASK_SCHEDULER, DASK_WORKER
from tests.support import awkward
from tests.support.stores import contents

SHARDS = 800
SETTINGS = {"range_error": 1e-3, "shards": (2, 1024)}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    np.save(folder / "in.npy", awkward.field((2 * SHARDS, 1024)))
    gpuzarr.compress_store(folder / "in.npy", folder / "out", **SETTINGS)
    return folder


def start(clean, target, *flags, **options):
    command = [sys.executable, "-m", "gpuzarr", "compress", clean / "in.npy", target]
    command += ["--range-error", "1e-3", "--shards", "2,1024", "--workers", "2", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return psutil.Popen(command, start_new_session=True, **pipes, **options)


def wait_for_shards(job, target, count):
    while not (target / "c").is_dir() or len(list((target / "c").iterdir())) < count:
        assert job.poll() is None, job.communicate()
        time.sleep(0.005)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_resumes(clean, target):
    assert gpuzarr.compress_store(clean / "in.npy", target, **SETTINGS).status == "resumed"
    assert contents(target) == contents(clean / "out")


def test_a_job_killed_again_and_again_ends_with_the_same_bytes(clean, target):
    for count in sorted(random.Random(0).sample(range(1, SHARDS * 3 // 4), 3)):
        with start(clean, target) as job:
            time.sleep(0.1)
            wait_for_shards(job, target, count)
            os.killpg(job.pid, signal.SIGKILL)
        assert not (target / "zarr.json").exists()
    assert_resumes(clean, target)


def test_workers_do_not_outlive_a_killed_job(clean, target):
    with start(clean, target) as job:
        wait_for_shards(job, target, 10)
        family = job.children(recursive=True)
        job.kill()
    deadline = time.monotonic() + 30
    while any(map(is_running, family)) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert (len(family), list(filter(is_running, family))) == (3, [])
    assert_resumes(clean, target)


@pytest.mark.parametrize("victim", ["a worker", "the supervisor"])
def test_a_killed_worker_costs_only_its_tasks(victim, clean, target):
    with start(clean, target) as job:
        wait_for_shards(job, target, 10)
        [supervisor] = job.children()
        (supervisor.children()[0] if victim == "a worker" else supervisor).kill()
        errors = job.communicate()[1]
    assert (job.returncode, len(errors.splitlines())) == (0, 2), errors
    assert contents(target) == contents(clean / "out")


@pytest.mark.parametrize(
    ("number", "word"), [(signal.SIGINT, "interrupted"), (signal.SIGTERM, "terminated")]
)
def test_a_signal_ends_the_job_with_one_line(number, word, clean, target):
    with start(clean, target, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as job:
        wait_for_shards(job, target, 10)
        os.killpg(job.pid, number)
        printed, errors = job.communicate()
    assert re.fullmatch(
        f"Measuring .*\ngpuzarr: {word}; run the same command again to resume\n", errors
    )
    assert (job.returncode, printed) == (128 + number, "")
    assert_resumes(clean, target)


def test_a_write_that_the_system_refuses_ends_the_job_with_one_line(clean, target):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    with start(clean, target, preexec_fn=limit) as job:
        errors = job.communicate()[1]
    assert re.fullmatch(
        "(Measuring .*\n)?gpuzarr: cannot write .*File too large.*resumes.*\n", errors
    )
    assert job.returncode == 1
    assert_resumes(clean, target)


def test_a_second_command_is_refused_while_the_first_runs(clean, target):
    with start(clean, target, "--dashboard") as job:
        link = re.fullmatch(
            r"Dashboard +(http://127\.0\.0\.1:\d+/status)\n", job.stderr.readline()
        )[1]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(link) as page:
            assert b"Dask" in page.read()
        job.suspend()
        with start(clean, target) as second:
            assert "another job is writing" in second.communicate()[1]
        job.resume()
        job.communicate()
    assert (job.returncode, second.returncode) == (0, 2)
    assert contents(target) == contents(clean / "out")


def test_a_scheduler_that_dies_ends_the_job_with_one_line(clean, target, tmp_path):
    file = tmp_path / "scheduler.json"
    serve = [*DASK_SCHEDULER, "--host", "127.0.0.1", "--port", "0"]
    serve += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
    command = [sys.executable, "-m", "gpuzarr", "compress", clean / "in.npy", target]
    command += ["--range-error", "1e-3", "--shards", "2,1024", "--scheduler", file]
    work = [*DASK_WORKER, "--host", "127.0.0.1", "--no-nanny"]
    work += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
    with contextlib.ExitStack() as stack:

        def run(words, stderr=subprocess.DEVNULL):
            process = stack.enter_context(subprocess.Popen(words, stderr=stderr, text=True))
            stack.callback(process.kill)
            return process

        scheduler = run(serve)
        while not (file.exists() and file.stat().st_size) and scheduler.poll() is None:
            time.sleep(0.05)
        job = run(command, subprocess.PIPE)
        first = job.stderr.readline()
        run(work)
        wait_for_shards(job, target, 10)
        scheduler.kill()
        errors = job.communicate()[1]
    assert re.fullmatch("Waiting +for the cluster to have workers\n", first)
    assert re.fullmatch("Measuring .*\ngpuzarr: .*resumes the job\n", errors)
    assert job.returncode == 1
    assert_resumes(clean, target)
