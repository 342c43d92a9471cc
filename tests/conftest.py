import gc
import os
import sys
from pathlib import Path

import hypothesis
import numpy as np
import pytest

from gpuzarr.backends.cpu import instruction_sets
from gpuzarr.backends.cuda import modules, self_tested
from gpuzarr.backends.cuda.gpu import gpu_count
from gpuzarr.errors import DeviceError
from gpuzarr.pipelines.runtime import overlap
from tests.emulator import cupy as emulated_cupy
from tests.emulator import streams as emulated_streams
from tests.emulator.library import stand_in_cubin
from tests.support import awkward

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# Shared by all tests, so that an emulated GPU tests itself once, as a real one does.
_EMULATED_BACKENDS = {}

# swiftsimio would take longer to compile its few loops than to run them as Python.
os.environ.setdefault("NUMBA_DISABLE_JIT", "1")
# The idle threads of these libraries spin, in every process that the tests start.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Dask's sampling profiler can deadlock Python 3.11: see "Checks" in docs/clusters.md.
os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"

# Waiting for the disk is a third of a small job's work, and no test can see what it brings. So in
# this process a sync only checks its descriptor, unless the test asks for `real_fsync`.
_FSYNC, os.fsync = os.fsync, os.fstat


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One process more than there are cores, since many tests wait for another process."""
    from dask.system import CPU_COUNT

    return CPU_COUNT + 1


def pytest_collection():
    # With gc.disable(), dask.array would note at its import that it is to leave the collector off.
    gc.set_threshold(0)


def pytest_collection_finish():
    """Keep the garbage collector off the test modules and their imports, and run it less often."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def real_fsync(monkeypatch):
    monkeypatch.setattr(os, "fsync", _FSYNC)


def _real_data(name):
    """Where the variable names the folder, a missing file is a failure."""
    named = os.environ.get("GPUZARR_TEST_DATA")
    folder = Path(named or Path(__file__).parents[2] / "shared" / "data") / name
    if not named and not folder.is_dir():
        pytest.skip(f"no real data: set GPUZARR_TEST_DATA to a folder that has {name}/")
    return folder


@pytest.fixture(scope="session")
def corpus():
    return _real_data("corpus")


@pytest.fixture(scope="session")
def real_files():
    return _real_data("files")


@pytest.fixture(scope="session")
def real_snapshots():
    return _real_data("snapshots")


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "in.npy", awkward.field((40, 64, 96)))
    return tmp_path / "in.npy"


@pytest.fixture
def target(tmp_path):
    return tmp_path / "out.zarr"


@pytest.fixture(scope="module")
def client():
    """Of a cluster whose workers are threads of this process."""
    from tests.support.stores import loopback_client

    with loopback_client(processes=False) as client:
        yield client


@pytest.fixture(params=instruction_sets())
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("GPUZARR_CPU", request.param)
    return request.param


@pytest.fixture
def emulated(monkeypatch):
    """Puts the emulator in the place of CuPy and NVRTC, and returns it."""
    monkeypatch.setitem(sys.modules, "cupy", emulated_cupy)
    monkeypatch.setattr(emulated_streams, "machine", emulated_streams.Machine())
    monkeypatch.setattr(modules, "cached_cubin", stand_in_cubin)
    monkeypatch.setattr(self_tested, "_backends", _EMULATED_BACKENDS)
    monkeypatch.setattr(overlap, "_resources", overlap._Resources())  # with the last one's buffers
    return emulated_cupy


@pytest.fixture(params=["emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def cupy(request):
    """Runs a test on the emulator, and on a real GPU if there is one."""
    if request.param == "emulated":
        return request.getfixturevalue("emulated")
    try:
        gpu_count()
    except DeviceError:
        if "GPUZARR_TEST_REQUIRE_GPU" in os.environ:
            raise
        pytest.skip("no GPU")
    if "GPUZARR_TEST_NO_POOL" in os.environ:  # a pool hides stray accesses from compute-sanitizer
        sys.modules["cupy"].cuda.set_allocator(None)
    return sys.modules["cupy"]
