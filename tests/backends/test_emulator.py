"""The emulator must be able to fail: it runs under sanitizers, and it catches planted faults."""

import os
import re
import shutil
import subprocess
import sys

import pytest

import gpuzarr
from gpuzarr.backends.cuda import self_tested
from gpuzarr.errors import DeviceError
from tests.backends.test_nvrtc import IS_RECORDED
from tests.emulator import library
from tests.support import awkward
from tests.support.toolchain import CODECS, CXX, ROOT


def sanitizer_environment():
    names = ("libasan.so", "libstdc++.so")  # the second lets the first find the exception runtime
    found = [
        subprocess.check_output([*CXX, f"-print-file-name={name}"], text=True).strip()
        for name in names
    ]
    if not all(map(os.path.isabs, found)) and "CI" not in os.environ:
        pytest.skip("needs GCC's AddressSanitizer")
    options = "detect_leaks=0:detect_stack_use_after_return=0"
    return {**os.environ, "LD_PRELOAD": " ".join(found), "ASAN_OPTIONS": options}


def test_the_kernels_are_clean_under_address_and_undefined_behaviour_sanitizers():
    environment = sanitizer_environment()
    modules = ["kernels-F32", "dense-F32", "compare"]
    if not IS_RECORDED:  # the kernels have changed, so one type of each size is tried
        modules += [f"kernels-{name}" for name in ("U8", "F16", "F64", "PF32")]
        modules += ["dense-F64", "dense-PF32"]
    for module in modules:  # here, as the compiler itself should not run under a sanitizer
        library.library_path(module, sanitize=True)
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-qs",
            "-p",
            "no:cacheprovider",
            "-m",
            "small and not gpu",
            "tests/backends/test_compare.py",
            "tests/backends/test_cuda.py",
            "tests/backends/test_cuda_dense.py",
            "tests/api/test_regions.py",
            "tests/api/test_exact_size.py",
        ],
        env={**environment, library.SANITIZE: " ".join(modules)},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 50


@pytest.fixture
def plant(emulated, monkeypatch, tmp_path):
    """Gives the emulated GPU a copy of the kernels with one piece of text replaced."""

    def plant(file, right, wrong):
        for folder in ("common", "cuda"):
            shutil.copytree(CODECS / folder, tmp_path / folder)
        text = (tmp_path / file).read_text()
        assert right in text
        (tmp_path / file).write_text(text.replace(right, wrong, 1))
        load, planted = library.load, "dense-F32" if "shared" in file else "kernels-F32"
        faulty = load(planted, tmp_path, tmp_path)
        monkeypatch.setattr(library, "load", lambda name: faulty if name == planted else load(name))
        monkeypatch.setattr(self_tested, "_backends", {})

    return plant


@pytest.mark.parametrize(
    "fault",
    [
        ("cuda/pack.cuh", "  __syncthreads();\n", ""),
        ("cuda/pack.cuh", "staged[i] = {};", ";"),
        (
            "common/elements.h",
            "widen(u32 bits) { return",
            "widen(u32 bits) { return !(bits & kInfinity) ? 0 :",
        ),
        (
            "common/quantise.h",
            "magnitude(value - decoded) <= bound_",
            "magnitude(value - decoded) <= 1.1f * bound_",
        ),
    ],
    ids=["missing barrier", "uncleared shared memory", "flush to zero", "slack in the bound"],
)
def test_a_faulty_gpu_fails_its_self_test_and_is_refused_from_then_on(emulated, plant, fault):
    plant(*fault)
    with pytest.raises(DeviceError, match=r"GPU 0 .* failed its self-test"):
        gpuzarr.compress(awkward.field(), abs_error=0.01, device="cuda")
    emulated.machine.launches.clear()
    with pytest.raises(DeviceError, match="failed its self-test"):
        gpuzarr.compress(awkward.field().astype("i4"), device="cuda")
    assert emulated.machine.launches == []


def test_a_fault_in_the_dense_kernels_fails_their_own_self_test(emulated, plant):
    plant(
        "cuda/shared_decode.cuh",
        "  }\n  __syncthreads();\n",
        "  }\n  memory.filters.first[1] = 0;\n",
    )
    gpuzarr.compress(awkward.field(), abs_error=0.01, device="cuda")
    with pytest.raises(DeviceError, match="failed its self-test"):
        gpuzarr.compress(awkward.field(), abs_error=0.01, mode="dense", device="cuda")


def test_a_barrier_that_only_some_threads_reach_is_reported(plant):
    plant("cuda/pack.cuh", "  __syncthreads();\n", "  if (live) __syncthreads();\n")
    with pytest.raises(library.LaunchError, match=r"deadlock|different places"):
        gpuzarr.compress(awkward.field(), abs_error=0.01, device="cuda")
