"""Real dask-cuda workers, which run the kernels on the emulator."""

import json
import subprocess

import distributed
import pytest

import gpuzarr
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.errors import JobError
from tests.cluster.processes import (
    NO_HTTP,
    PYTHON,
    have_ended,
    needs_dask_cuda,
    report_of,
    running,
    wait_until,
    watched,
    with_emulated_gpus,
)
from tests.emulator import library
from tests.support.stores import contents

pytestmark = needs_dask_cuda
SETTINGS = {"abs_error": 0.01, "shards": (4, 1024)}
# A job this small would otherwise be left to threads.
AS_IF_LARGE = (
    "import gpuzarr.pipelines.runtime.workers as w, gpuzarr.__main__ as m; "
    "w._SMALL_JOB_BYTES = 0; m.run_and_exit()"
)


def test_the_command_starts_a_worker_for_each_gpu_on_loopback(case, target, tmp_path):
    command = [PYTHON[0], "-c", AS_IF_LARGE, *case.arguments(target), "--json"]
    done, family, addresses = watched(
        [*command, "--profile", tmp_path / "trace.json"], env=with_emulated_gpus("3,5")
    )
    report = report_of(done)
    assert report["backends"] == ["cuda (emulated 3)", "cuda (emulated 5)"]
    assert contents(target) == contents(case.serial)
    assert (report["warnings"], addresses) == ([], {"127.0.0.1"})
    assert len(done.stderr.splitlines()) == 1
    wait_until(lambda: have_ended(family))

    rows = [row for row in report["profile"]["stages"] if row["worker"].endswith("GPU 5)")]
    stages = ["read", "to device", "encode", "from device", "write", "idle"]
    assert [row["stage"] for row in rows] == stages


@pytest.mark.parametrize(
    ("flags", "backends"),
    [
        ("--workers 1 --device cpu", ["cpu"]),
        ("--workers 3", ["cuda (emulated 0)", "cuda (emulated 1)"]),
    ],
)
def test_the_flags_override_that(case, target, flags, backends):
    command = case.command(target, "--json", *flags.split())
    done = subprocess.run(command, env=with_emulated_gpus(), capture_output=True, text=True)
    assert [
        name.removesuffix(f" ({CpuBackend().instruction_set})")
        for name in report_of(done)["backends"]
    ] == backends
    assert contents(target) == contents(case.serial)


def test_a_mixed_cluster_with_a_faulty_gpu_gives_the_same_store(case, target, tmp_path):
    """One GPU is sound and one is not, and the third worker has none."""
    library.library_path("kernels-I32")
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    http = {"dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=1, processes=False, scheduler_kwargs=http, **local
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
        running(
            [
                *PYTHON,
                "dask",
                "cuda",
                "worker",
                cluster.scheduler_address,
                *NO_HTTP,
                "--host=127.0.0.1",
                "--device-memory-limit=0",
            ],
            env=with_emulated_gpus(GPUZARR_TEST_FAULTY_GPU="1"),
        ),
    ):
        client.wait_for_workers(3, timeout=120)
        with pytest.raises(JobError, match=r"GPU 1\): cannot use a GPU .*self-test") as refusal:
            gpuzarr.compress_store(case.source, target, client=client, device="cuda", **SETTINGS)
        assert str(refusal.value).count("cannot use a GPU") == 2
        assert "GPU 0)" not in str(refusal.value)
        assert not target.exists()

        report = gpuzarr.compress_store(case.source, target, client=client, **SETTINGS)
    assert contents(target) == contents(case.serial)
    assert [name[:4] for name in report.backends] == ["cpu ", "cuda"]
    [warning] = report.warnings
    assert "GPU 1) used its CPU, not its GPU" in warning
    assert "failed its self-test" in json.dumps(report.to_dict())


@pytest.mark.gpu
def test_real_gpus_give_the_same_store(case, target):
    pytest.importorskip("cupy")
    command = [PYTHON[0], "-c", AS_IF_LARGE, *case.arguments(target), "--json", "--device=cuda"]
    report = report_of(subprocess.run(command, capture_output=True, text=True))
    assert {name[:4] for name in report["backends"]} == {"cuda"}
    assert contents(target) == contents(case.serial)
