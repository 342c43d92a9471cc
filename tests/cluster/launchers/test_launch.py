"""`--launch`: a scheduler with a key of its own, and workers by the user's command."""

import contextlib
import os
import re
import signal
import ssl
import stat
import subprocess
import sys
from pathlib import Path

import distributed
import pytest

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.cluster.launchers.command import LaunchedCluster, launched
from tests.cluster.processes import (
    DASK_WORKER,
    LOOPBACK,
    have_ended,
    report_of,
    running,
    shards_in,
    wait_until,
    watched,
)
from tests.support.stores import contents

WORKER = " ".join([*DASK_WORKER, "--no-nanny"])
FLAGS = ["--launch", WORKER, "--interface", LOOPBACK]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "submitted").mkdir()
    monkeypatch.chdir(tmp_path / "submitted")
    return Path.cwd()


def test_a_job_that_is_terminated_resumes_and_leaves_nothing_behind(case, target, folder):
    with running(case.command(target, *FLAGS), stderr=subprocess.PIPE) as job:
        wait_until(lambda: shards_in(target))
        family = job.children(recursive=True)
        job.send_signal(signal.SIGTERM)
        assert job.communicate()[1].endswith("terminated; run the same command again to resume\n")
    assert (len(family), have_ended(family), list(folder.iterdir())) == (2, True, [])

    done, family, addresses = watched(case.command(target, *FLAGS, "--json"))
    assert (report_of(done)["status"], addresses) == ("resumed", {"127.0.0.1"})
    assert contents(target) == contents(case.serial)
    assert (have_ended(family), list(folder.iterdir())) == (True, [])


def test_only_the_jobs_own_key_opens_its_scheduler(folder):
    with contextlib.closing(LaunchedCluster(WORKER, LOOPBACK, None)) as cluster:
        client = cluster.client()
        assert cluster.size == 1
        [key] = folder.glob("*/*")
        assert [stat.S_IMODE(path.stat().st_mode) for path in (key.parent, key)] == [0o700, 0o600]
        addresses = [client.scheduler.address, *client.nthreads()]
        assert [address[:6] for address in addresses] == ["tls://"] * 2
        stranger = distributed.Security.temporary()
        stranger.tls_ca_file = str(key)  # it trusts the scheduler, which does not trust it
        for address, security in [(addresses[0], stranger), (f"tcp{addresses[0][3:]}", None)]:
            with pytest.raises((OSError, ssl.SSLError)):
                distributed.Client(address, security=security, timeout=1, set_as_default=False)
    with pytest.raises(gpuzarr.GPUZarrError, match="the scheduler has gone"):
        cluster.keep_alive()


LAUNCHING = """
import resource, sys, time
from gpuzarr.cluster.clients import thread_counts
from gpuzarr.cluster.launchers.command import launched
count, soft, hard = map(int, sys.argv[1:4])
resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
with launched(*sys.argv[4:]) as client:
    while len(thread_counts(client)) < count:
        time.sleep(0.1)
    print(len(thread_counts(client)))
"""


def launch_stand_ins(count, soft, hard):
    command = f"{sys.executable} {Path(__file__).with_name('stand_ins.py')} {count}"
    arguments = [sys.executable, "-c", LAUNCHING, *map(str, (count, soft, hard)), command, LOOPBACK]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=300)


def test_hundreds_of_workers_start_under_a_soft_limit_of_1024_open_files():
    """Each costs 25 ms for TLS, so only GPUZARR_TEST_WORKERS=1000 tries all that 4,096 allow."""
    count = int(os.environ.get("GPUZARR_TEST_WORKERS", 350))
    done = launch_stand_ins(count, soft=1024, hard=4096)
    assert (done.returncode, done.stdout) == (0, f"{count}\n"), done.stderr[-3000:]


def test_a_hard_limit_that_is_too_low_is_named():
    done = launch_stand_ins(50, soft=64, hard=128)
    assert re.search("all the 128 open files.*ulimit -Hn", done.stderr.splitlines()[-1])


def test_workers_that_cannot_start_end_the_job():
    with pytest.raises(gpuzarr.GPUZarrError, match="`false` ended with status 1, before the job"):
        launched("false", LOOPBACK).__enter__()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--launch", ""], "is empty"),
        (["--launch", "'srun"], "cannot split"),
        (["--launch", "srun", "--interface", "ib9"], "no network interface ib9, only"),
        (["--interface", LOOPBACK], "is for the cluster that --launch starts"),
        (["--launch", "no-such-srun", "--interface", LOOPBACK], "cannot run no-such-srun"),
    ],
)
def test_wrong_flags_get_one_line(flags, message, case, target, capsys, folder):
    assert main([*map(str, case.arguments(target)), *flags]) == 2
    assert re.fullmatch(f"gpuzarr: .*{message}.*\n", capsys.readouterr().err)
    assert (target.exists(), list(folder.iterdir())) == (False, [])
