"""Workers that cannot take part are named, before anything is altered."""

import contextlib
import errno
import functools
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.backends.cuda import self_tested
from gpuzarr.cluster.clients import exposed_address
from gpuzarr.errors import JobError
from gpuzarr.pipelines.runtime import preflight, workers
from gpuzarr.storage.local import LocalFolder
from tests.cluster.processes import DASK_WORKER, NO_HTTP, running
from tests.support.stores import contents


@pytest.fixture
def odd_one(client, monkeypatch):
    """Alters a method of LocalFolder for one worker's checks, and returns its address."""
    address, checking = min(client.nthreads()), threading.local()

    def watch(owner, name):
        original = getattr(owner, name)

        @functools.wraps(original)
        def noting(*arguments):
            checking.address = arguments[-1].address
            try:
                return original(*arguments)
            finally:
                checking.address = None

        monkeypatch.setattr(owner, name, noting)

    def alter(method, replacement):
        original = getattr(LocalFolder, method)

        def altered(folder, *arguments, **options):
            is_odd = getattr(checking, "address", None) == address
            return (replacement if is_odd else original)(folder, *arguments, **options)

        monkeypatch.setattr(LocalFolder, method, altered)
        return address

    watch(preflight.Preflight, "_examine")
    watch(preflight, "_try_target")
    return alter


STAT = LocalFolder.stat


def refusing(*_, **__):
    raise OSError(errno.EACCES, "Permission denied")


@pytest.mark.parametrize(
    ("method", "replacement", "cause"),
    [
        ("stat", lambda *_: None, "cannot see the source .*in.npy"),
        ("stat", lambda *a: STAT(*a)._replace(size=5), "sees another file of 5 bytes"),
        ("read", refusing, r"cannot read the source .*\(Permission denied\)"),
        ("stat", lambda f, key: None if "permit" in key else STAT(f, key), "cannot see the target"),
        ("write", refusing, r"cannot write the target .*\(Permission denied\)"),
    ],
)
def test_a_worker_that_cannot_reach_the_storage_is_named(
    method, replacement, cause, odd_one, client, source, target
):
    gpuzarr.compress_store(source, target, abs_error=1)
    before, address = contents(target), odd_one(method, replacement)
    with pytest.raises(JobError, match=rf"^worker {address} \(\S+\): {cause}") as refusal:
        gpuzarr.compress_store(source, target, abs_error=0.1, client=client, overwrite=True)
    assert str(refusal.value).count("tcp://") == 1
    assert contents(target) == before


def test_verify_checks_its_workers_too(odd_one, client, source, target):
    gpuzarr.compress_store(source, target, abs_error=1)
    odd_one("stat", lambda folder, key: None if key == "zarr.json" else STAT(folder, key))
    with pytest.raises(JobError, match=r"cannot see the source .*out\.zarr"):
        gpuzarr.verify_store(target, source, client=client)


def test_a_worker_that_joins_late_checks_itself(odd_one, client, source, target, monkeypatch):
    monkeypatch.setattr(workers, "examine_all", lambda *_: [])
    address = odd_one("read", refusing)
    with pytest.raises(JobError, match=f"{address} .*which joined late, cannot read the source"):
        gpuzarr.compress_store(source, target, abs_error=1, shards=(1, 64, 96), client=client)


def test_a_zarr_source_that_goes_out_of_reach_is_not_read_as_fill(tmp_path, target, monkeypatch):
    zarr.create_array(tmp_path / "in", data=np.ones((40, 64), "f4"), chunks=(4, 64))
    write = LocalFolder.write

    def unmounting(folder, key, *rest):
        write(folder, key, *rest)
        if key == "c/0/0":
            (tmp_path / "in").rename(tmp_path / "away")

    monkeypatch.setattr(LocalFolder, "write", unmounting)
    with pytest.raises(JobError, match=r"zarr\.json has gone, or is out of this worker's reach"):
        gpuzarr.compress_store(tmp_path / "in", target, abs_error=0.25, shards=(4, 64))
    monkeypatch.undo()
    (tmp_path / "away").rename(tmp_path / "in")
    assert (
        gpuzarr.compress_store(tmp_path / "in", target, abs_error=0.25, shards=(4, 64)).status
        == "resumed"
    )
    assert (zarr.open_array(target)[...] == 1).all()


def test_workers_with_another_gpuzarr_or_none_are_named(client, source, target, tmp_path):
    preloads = {
        "older": "import gpuzarr; gpuzarr.__version__ = '0.0.1'\n",
        "none": "import sys; sys.modules['gpuzarr'] = None\n",
    }
    with contextlib.ExitStack() as stack:
        for name, code in preloads.items():
            command = [*DASK_WORKER, client.scheduler.address, "--host=127.0.0.1"]
            command += [*NO_HTTP, "--no-nanny", f"--name={name}", f"--preload={code}"]
            stack.enter_context(running(command))
        client.wait_for_workers(4, timeout=120)
        addresses = {w.name: a for a, w in client.cluster.scheduler.workers.items()}
        with pytest.raises(JobError, match=r"install gpuzarr .* on every node") as refusal:
            gpuzarr.compress_store(source, target, abs_error=1, client=client)
        client.retire_workers([addresses[name] for name in preloads])
    assert f"worker {addresses['older']}: has gpuzarr 0.0.1, not" in str(refusal.value)
    assert f"worker {addresses['none']}: has no gpuzarr" in str(refusal.value)
    assert not target.exists()


@pytest.mark.parametrize(
    ("address", "exposed"),
    [
        ("tcp://10.0.0.5:1", True),
        ("ucx://10.0.0.5:1", True),
        ("tls://10.0.0.5:1", False),
        ("tcp://[::1]:1", False),
        ("inproc://10.0.0.5/1/1", False),
    ],
)
def test_a_scheduler_beyond_loopback_without_tls_is_exposed(address, exposed):
    client = SimpleNamespace(scheduler_info=lambda: {"address": address})
    assert exposed_address(client) == (address if exposed else None)


def test_a_worker_whose_cupy_cannot_compile_uses_its_cpu(
    emulated, monkeypatch, client, source, target
):
    def compile_kernel(*_):
        raise Exception("cannot open cuda_fp16.h")  # as CuPy's CompileException is

    monkeypatch.setattr(self_tested, "_backends", {})
    monkeypatch.setattr(emulated.ndarray, "__setitem__", compile_kernel)
    monkeypatch.setattr(preflight, "has_own_gpu", lambda worker: True)
    report = gpuzarr.compress_store(source, target, abs_error=1, client=client)
    assert [name[:3] for name in report.backends] == ["cpu"]
    [warning] = report.warnings
    assert "used its CPU, not its GPU" in warning
    assert "cannot open cuda_fp16.h" in warning
