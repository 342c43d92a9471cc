"""Workers in network namespaces of their own, which die, are cut off, and come back late."""

import contextlib
import os
import shutil
import signal
import subprocess
import uuid

import pytest

import gpuzarr
from tests.cluster.processes import (
    DASK_SCHEDULER,
    DASK_WORKER,
    NO_HTTP,
    PYTHON,
    Case,
    report_of,
    running,
    shards_in,
    wait_until,
)
from tests.support.stores import contents

# Before its first rename into the target, the worker says so and stops, as a swapped-out one might.
STALL = """
import os, pathlib, signal
def stalling(draft, final, link=os.link):
    if "/c/" in str(final) and not os.path.exists({flag!r}):
        pathlib.Path({flag!r}).write_text(str(final))
        signal.raise_signal(signal.SIGSTOP)  # at this thread, which could outrun one at the process
        try:
            return link(draft, final)
        finally:
            pathlib.Path({flag!r}).write_text("tried")
    return link(draft, final)
os.link = stalling
"""
# Each write takes a moment, so that the job lasts.
SLOW = """
import time
from gpuzarr.storage.local import LocalFolder
LocalFolder.write = lambda *given, write=LocalFolder.write: time.sleep(0.05) or write(*given)
"""
# By default a silent worker has 30 seconds to 5 minutes.
IMPATIENT = {
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s",
    "DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "8s",
}


class Network:
    """Host 0 has a bridge, and each other host a cable to it. None has any other route."""

    def __init__(self, stack, hosts):
        self.names = [f"gpuzarr-{uuid.uuid4().hex[:8]}-{host}" for host in range(hosts)]
        for host, name in enumerate(self.names):
            subprocess.run(["ip", "netns", "add", name], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", name])
            self.ip(host, "link set lo up")
            if host:
                self.ip(0, f"link add port{host} type veth peer name net netns {name}")
                self.ip(0, f"link set port{host} master net up")
            else:
                self.ip(0, "link add net type bridge")
            self.ip(host, f"address add 10.77.0.{host + 1}/24 dev net")
            self.ip(host, "link set net up")

    def ip(self, host, words):
        subprocess.run(["ip", "-n", self.names[host], *words.split()], check=True)

    def on(self, host, *command):
        return ["ip", "netns", "exec", self.names[host], *command]


def can_make_namespaces():
    trial = ["unshare", "--net", "ip", "link", "add", "net", "type", "bridge"]
    return shutil.which("unshare") and not subprocess.run(trial, capture_output=True).returncode


@pytest.mark.skipif(not can_make_namespaces(), reason="needs the right to make network namespaces")
def test_one_worker_killed_one_cut_off_and_back_too_late(tmp_path, target):
    case, file, flag = Case(tmp_path, 400), tmp_path / "scheduler.json", tmp_path / "stalled"
    environment = os.environ | IMPATIENT
    with contextlib.ExitStack() as stack:
        network = Network(stack, 4)

        def start(host, *command, **options):
            return stack.enter_context(
                running(network.on(host, *command), env=environment, **options)
            )

        shared = ["--interface=net", f"--scheduler-file={file}", *NO_HTTP]
        start(0, *DASK_SCHEDULER, *shared)
        wait_until(file.exists)
        worker = [*DASK_WORKER, "--no-nanny", "--nthreads=1", *shared]
        preloads = [SLOW, SLOW, STALL.format(flag=str(flag))]
        _, killed, late = (
            start(host, *worker, f"--preload={code}") for host, code in enumerate(preloads, start=1)
        )
        client = f"distributed.Client(scheduler_file='{file}', timeout=60)"
        wait = f"import distributed; {client}.wait_for_workers(3)"
        assert start(0, PYTHON[0], "-c", wait, stderr=None).wait(120) == 0

        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        job = start(0, *case.command(target, "--scheduler", file, "--json"), **pipes)
        wait_until(lambda: flag.exists() and shards_in(target) > 20)
        killed.kill()
        network.ip(0, "link set port3 down")
        assert shards_in(target) < case.shards / 2
        outputs = job.communicate(timeout=180)
        report = report_of(subprocess.CompletedProcess([], job.returncode, *outputs))
        assert contents(target) == contents(case.serial)
        assert "has no TLS" in report["warnings"][0]

        # It wakes, with a finished draft in hand, on a store that another job has replaced.
        assert flag.read_text().startswith(str(target))
        gpuzarr.compress_store(case.source, target, abs_error=1, shards=(4, 1024), overwrite=True)
        replaced = contents(target)
        network.ip(0, "link set port3 up")
        late.send_signal(signal.SIGCONT)
        wait_until(lambda: flag.read_text() == "tried")
        late.wait(120)
    assert contents(target) == replaced
