"""What the first use of a GPU compiles, where the result is kept, and what the user is told."""

import errno
import fcntl
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuzarr
from gpuzarr.backends.cuda import compile as compiler
from gpuzarr.backends.cuda import modules, node, self_tested
from gpuzarr.backends.cuda.notice import SlowBuildNotice
from gpuzarr.errors import DeviceError
from gpuzarr.format.header import make_header
from gpuzarr.format.settings import Settings
from tests.emulator.library import stand_in_cubin
from tests.support import awkward

PATIENCE = 60
KEY, CUBIN = ("encoder-F32", "sm_90"), b"('encoder-F32', 'sm_90')"


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """Puts a list in the place of NVRTC, and every folder in `tmp_path`."""
    for name in ("common/format.h", "cuda/encoder.cu"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("one")
    builds = []

    def build(*key):
        builds.append(key)
        time.sleep(0.05)  # for others to arrive meanwhile
        return compiler.Build(repr(key).encode(), "", "")

    monkeypatch.setenv("GPUZARR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(node, "_SHARED_MEMORY", str(tmp_path))
    monkeypatch.setattr(compiler, "source_folder", lambda: str(tmp_path))
    monkeypatch.setattr(compiler, "compile_kernels", build)
    monkeypatch.setattr(compiler, "_nvrtc", lambda function: [13, 5])
    monkeypatch.setattr(compiler, "_notice", SlowBuildNotice(PATIENCE))
    return builds


def test_each_type_and_architecture_is_built_once(builds):
    keys = [KEY, ("encoder-F64", "sm_90"), ("encoder-F32", "sm_80")]
    assert [compiler.cached_cubin(*key) for key in keys * 2] == [repr(k).encode() for k in keys * 2]
    assert builds == keys


def test_a_change_to_an_included_file_builds_again(builds, tmp_path):
    compiler.cached_cubin(*KEY)
    (tmp_path / "common/format.h").write_text("two")
    compiler.cached_cubin(*KEY)
    assert len(builds) == 2


def test_a_damaged_entry_is_built_again(builds, tmp_path):
    compiler.cached_cubin(*KEY)
    [entry] = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert compiler.cached_cubin(*KEY) == CUBIN
    assert len(builds) == 2


@pytest.mark.parametrize("cache", ["writable", "not writable"])
def test_callers_that_start_together_share_one_build(builds, tmp_path, cache):
    if cache == "not writable":
        (tmp_path / "cache").write_text("a file is in the way")
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: compiler.cached_cubin(*KEY), range(4))) == {CUBIN}
    assert builds == [KEY]
    assert not list(tmp_path.glob("cache/*.lock"))


def test_another_process_holds_the_lock_until_it_is_killed(builds, tmp_path):
    script = (
        "import runpy, sys; node = runpy.run_path(sys.argv[1]); lock = node['node_lock']\n"
        "lock.__wrapped__.__globals__['_SHARED_MEMORY'] = sys.argv[2]\n"
        "with lock('name'): print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, node.__file__, tmp_path]
    has_lock = threading.Event()

    def take_lock():
        with node.node_lock("name"):
            has_lock.set()

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        threading.Thread(target=take_lock).start()
        assert not has_lock.wait(0.1)
        holder.kill()
    assert has_lock.wait(PATIENCE)


def test_a_lock_that_is_never_released_only_delays_a_build(builds, monkeypatch):
    monkeypatch.setattr(node, "_PATIENCE_SECONDS", 0.05)
    with node.node_lock(f"encoder-F32-sm_90-{compiler._fingerprint()}.cubin"):
        assert compiler.cached_cubin(*KEY) == CUBIN


def test_a_machine_with_no_locks_builds_all_the_same(builds, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert compiler.cached_cubin(*KEY) == CUBIN


def test_a_folder_that_others_can_write_to_is_not_used(builds, monkeypatch, tmp_path):
    node.node_folder().chmod(0o777)
    monkeypatch.setattr(node.tempfile, "gettempdir", lambda: tmp_path / "cuda")
    assert node.node_folder() == tmp_path / "cuda" / f"gpuzarr-kernels-{os.getuid()}"


def test_only_a_slow_build_is_announced_and_only_once(builds, monkeypatch, capsys):
    compiler.cached_cubin(*KEY)
    assert capsys.readouterr() == ("", "")

    def slow_build(*_):
        compiler._notice._timer.join(PATIENCE)
        return compiler.Build(CUBIN, "", "")

    monkeypatch.setattr(compiler, "_notice", SlowBuildNotice(0.01))
    monkeypatch.setattr(compiler, "compile_kernels", slow_build)
    for arch in ("sm_80", "sm_100"):
        compiler.cached_cubin("encoder-F32", arch)
    out, error = capsys.readouterr()
    assert (out, error.count("compiling kernels")) == ("", 1)


@pytest.fixture
def fresh_gpu(emulated, monkeypatch):
    monkeypatch.setattr(self_tested, "_backends", {})
    return self_tested.self_tested_backend()


def header_of(dtype, **settings):
    return make_header((64, 64), np.dtype(dtype), Settings(**settings))


def test_a_job_compiles_its_own_modules_side_by_side(fresh_gpu, monkeypatch):
    asked, all_at_once = [], threading.Barrier(3, timeout=PATIENCE)

    def build(module, arch):
        asked.append(module)
        all_at_once.wait()
        return stand_in_cubin(module, arch)

    monkeypatch.setattr(modules, "cached_cubin", build)
    monkeypatch.setattr(modules, "usable_cores", lambda: 4)
    gpuzarr.decompress(gpuzarr.compress(np.arange(99, dtype="i4"), device="cuda"), device="cuda")
    assert sorted(asked) == ["decoder-I32", "encoder-I32", "values-I32"]


def test_prepare_returns_before_the_build_and_a_call_waits_for_it(emulated, fresh_gpu, monkeypatch):
    asked, may_finish = [], threading.Event()

    def build(module, arch):
        asked.append(module)
        assert may_finish.wait(PATIENCE)
        return stand_in_cubin(module, arch)

    monkeypatch.setattr(modules, "cached_cubin", build)
    preparing = fresh_gpu.prepare([header_of("f4", abs_error=1), header_of("i4")])
    array = awkward.field()
    with ThreadPoolExecutor(1) as pool:
        stream = pool.submit(gpuzarr.compress, array, abs_error=0.01, device="cuda")
        assert preparing.is_alive()
        assert not emulated.machine.launches
        may_finish.set()
        assert stream.result() == gpuzarr.compress(array, abs_error=0.01)
    preparing.join()
    assert set(asked) == {f"{s}-{t}" for s in modules.FAST_SOURCES for t in ("F32", "I32")}
    emulated.machine.launches.clear()
    fresh_gpu.tested_for(header_of("i4"))
    assert not emulated.machine.launches


def test_an_error_while_preparing_is_raised_by_the_call_that_needs_the_kernels(
    fresh_gpu, monkeypatch
):
    def build(module, arch):
        raise DeviceError("CUDA needs NVRTC")

    monkeypatch.setattr(modules, "cached_cubin", build)
    fresh_gpu.prepare([header_of("i4")]).join()
    with pytest.raises(DeviceError, match="needs NVRTC"):
        gpuzarr.compress(np.arange(99, dtype="i4"), device="cuda")
