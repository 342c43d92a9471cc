"""A job whose cluster is lost for good ends with an error, and does not wait."""

from concurrent.futures import Future
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from distributed.client import ClosedClientError

from gpuzarr.cluster.launchers import gpus
from gpuzarr.errors import JobError
from gpuzarr.pipelines.runtime.calls import Task
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.workers import Workers


def test_gpu_workers_that_never_come_back(monkeypatch):
    clock, threads = SimpleNamespace(now=0), {}
    monkeypatch.setattr(gpus, "time", SimpleNamespace(monotonic=lambda: clock.now))
    host = SimpleNamespace(address="", dashboard_link="")
    monkeypatch.setattr(gpus, "Host", lambda **_: nullcontext(host))
    client = SimpleNamespace(nthreads=lambda: threads)
    monkeypatch.setattr(gpus, "connected", lambda _: nullcontext(client))
    cluster = gpus.GpuCluster(1, None)
    cluster.client()
    for clock.now, threads in [(10, {}), (200, {"new": 1}), (400, {}), (600, {})]:  # noqa: B007
        cluster.keep_alive()
    clock.now = 800
    with pytest.raises(JobError, match="do not start again"):
        cluster.keep_alive()


@pytest.mark.parametrize("is_refused", [False, True])
def test_a_client_that_closes_as_a_task_is_sent(is_refused):
    def submit(*_, **__):
        if is_refused:
            raise ClosedClientError("Client is closed")
        return Future()

    workers = Workers([SimpleNamespace(arrays=[])])
    workers.client = SimpleNamespace(submit=submit, status="closed", nthreads=lambda: {"one": 1})
    workers.preflight = object()
    with Runner(workers) as runner, pytest.raises(JobError, match=r"has gone|Client is closed"):
        list(runner.run("Trying", [Task(None, print, (), 1)], 1))
