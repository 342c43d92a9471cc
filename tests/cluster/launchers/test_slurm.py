"""The job scripts, on a real Slurm of one node. Opt in, as root, with Debian's slurm-wlm and munge:

    GPUZARR_TEST_SLURM=1 tests/run.sh tests/cluster/launchers/test_slurm.py -n0

Slurm runs in namespaces of its own, with no route out, and its two GPUs are emulated.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.processes import Case, running, shards_in, wait_until, with_emulated_gpus
from tests.support.stores import contents
from tests.support.toolchain import ROOT

pytestmark = pytest.mark.skipif("GPUZARR_TEST_SLURM" not in os.environ, reason="opt-in")

CONFIGURATION = """
ClusterName=test
SlurmctldHost=node(10.99.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0
MpiDefault=none
ReturnToService=2
GresTypes=gpu
NodeName=node NodeAddr=10.99.0.1 CPUs=4 RealMemory=16000 Gres=gpu:2
PartitionName=batch Nodes=node State=UP
"""
START = """
set -e
hostname node
ip link set lo up
ip address add 10.99.0.1/24 dev lo
echo "127.0.0.1 localhost
10.99.0.1 node" >hosts
mount --bind hosts /etc/hosts
mungekey --create --keyfile munge.key
munged --force --key-file munge.key --socket "$PWD/munge.socket" --pid-file munge.pid \
    --log-file munge.log --seed-file munge.seed
slurmctld -D &
slurmd -D &
wait
"""
# The workers write no more than this many shards until the file is gone.
HOLD = """
import os, time
from gpuzarr.storage.local import LocalFolder
def holding(folder, key, *rest, write=LocalFolder.write, count=iter(range(10))):
    while key.startswith("c/") and next(count, None) is None and os.path.exists({file!r}):
        time.sleep(0.1)
    write(folder, key, *rest)
LocalFolder.write = holding
"""


class Slurm:
    def __init__(self, leader, environment):
        self._enter = ["nsenter", f"--target={leader.pid}", "--net", "--uts", "--mount"]
        self._environment = environment

    def __call__(self, *command, folder="/", **variables):
        command = [*self._enter, "env", f"--chdir={folder}", *command]
        done = subprocess.run(
            command, env=self._environment | variables, capture_output=True, text=True
        )
        return (done.stdout if done.returncode == 0 else done.stderr).strip()

    def outcome(self, job, folder):
        """Its state and its log, once the queue is empty."""
        wait_until(lambda: not self("squeue", "--noheader"), 240)
        state = re.search(r"JobState=(\w+)", self("scontrol", "show", "job", job))[1]
        return state, (folder / f"slurm-{job}.out").read_text()


@pytest.fixture
def slurm(daemons):
    yield daemons
    daemons("scancel", "--user=root")


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = with_emulated_gpus("", SLURM_CONF=str(folder / "slurm.conf"), PATH=path)
    del environment["CUDA_VISIBLE_DEVICES"]
    isolated = ["unshare", "--net", "--uts", "--mount", "bash", "-c", START]
    with (
        (folder / "log").open("w") as log,
        running(isolated, cwd=folder, env=environment, stderr=log) as leader,
    ):
        try:
            wait_until((folder / "munge.socket").exists)
            slurm = Slurm(leader, environment)
            wait_until(lambda: slurm("sinfo", "--noheader", "--format=%t") == "idle")
            yield slurm
        finally:
            subprocess.run(["pkill", "--pidfile", folder / "munge.pid"])


@pytest.mark.parametrize("gpus", [0, 2], ids=["cpu", "gpu"])
@pytest.mark.parametrize("kind", ["allocation", "jobqueue"])
def test_a_job_that_meets_its_time_limit_resumes(kind, gpus, slurm, tmp_path, target):
    case, hold, folder = Case(tmp_path, 100), tmp_path / "hold", tmp_path / "submitted"
    folder.mkdir()
    hold.touch()
    (tmp_path / "sitecustomize.py").write_text(HOLD.format(file=str(hold)))
    if kind == "allocation":
        name, arguments = f"slurm-{'gpu' if gpus else 'cpu'}.sbatch", case.arguments(target)
        size = ["--nodes=1", *[f"--gpus-per-node={gpus}"] * bool(gpus)]
    else:
        (tmp_path / "bounds.toml").write_text("abs_error = 0.01\nshards = [4, 1024]")
        name, arguments = "with_jobqueue.py", [case.source, target, tmp_path / "bounds.toml"]
        size = []
        arguments += ["--jobs=1", "--cores=2", "--memory=4GiB", f"--gpus={gpus}"]
    script = (ROOT / "cluster" / name).read_text()
    script = script.replace("YOUR_ACCOUNT", "science").replace("YOUR_PARTITION", "batch")
    (tmp_path / name).write_text(script)

    def submit():
        paths = f"{tmp_path}:{with_emulated_gpus()['PYTHONPATH']}"
        command = ["sbatch", "--parsable", *size, tmp_path / name, *arguments]
        job = slurm(*command, folder=folder, PYTHONPATH=paths)
        assert job.isdecimal(), job
        return job

    job = submit()
    wait_until(
        lambda: shards_in(target) >= 10 or not slurm("squeue", "--noheader", f"--jobs={job}")
    )
    listening = slurm("ss", "--listening", "--tcp", "--numeric", "--processes", "--no-header")
    keys = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".out"]
    assert keys, (folder / f"slurm-{job}.out").read_text()
    assert {path.stat().st_mode & 0o777 for path in keys} == {0o600}
    ports = re.findall(r"^\S+ +\d+ +\d+ +(?!127\.)\S+:(\d+) .*\(\(.(?!slurm|srun)", listening, re.M)
    assert len(ports) >= 3
    for port in ports:
        greeting = slurm(
            "sh", "-c", f"openssl s_client -connect 10.99.0.1:{port} </dev/null 2>&1; true"
        )
        assert "dask-internal" in greeting, listening

    slurm("scontrol", "update", f"JobId={job}", "EndTime=now+1")
    state, log = slurm.outcome(job, folder)
    assert (state, "again to resume" in log) == ("TIMEOUT", True), log
    assert shards_in(target) < case.shards

    hold.unlink()
    state, log = slurm.outcome(submit(), folder)
    assert (state, "resumed" in log) == ("COMPLETED", True), log
    assert ("cuda (emulated" in log) == bool(gpus)
    assert contents(target) == contents(case.serial)
    assert {path.suffix for path in folder.iterdir()} == {".out"}
