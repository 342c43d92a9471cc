"""The CPU kernels, cross-compiled for aarch64 and run by QEMU, give this machine's bytes.

It needs Debian's g++-aarch64-linux-gnu and qemu-user, and GPUZARR_TEST_AARCH64=1.
"""

import os
import re
import subprocess

import numpy as np
import pytest

import gpuzarr
from gpuzarr.format.header import read_header
from tests.golden import originals
from tests.support import awkward
from tests.support.cases import CORPUS, FLOAT_TYPES, INTEGER_TYPES, corpus_case, random_case
from tests.support.toolchain import CODECS, ROOT, build, sources_in

pytestmark = pytest.mark.skipif(
    "GPUZARR_TEST_AARCH64" not in os.environ, reason="set GPUZARR_TEST_AARCH64=1"
)


@pytest.fixture(scope="module", params=["neon", "portable"])
def program(request):
    """Built with the flags of a wheel, since aarch64 fuses multiply and add unless told not to."""
    options = re.findall(r"compile_options\((.*)\)", (ROOT / "CMakeLists.txt").read_text())
    flags = [flag for flag in " ".join(options).split() if flag.startswith("-")]
    name = request.param
    flags += ["-static", "-pthread", f"-DGPUZARR_ISA={name}", f'-DGPUZARR_ISA_NAME="{name}"']
    flags += ["-DGPUZARR_NEON"] if name == "neon" else []
    # The list of usable instruction sets is never asked for, so the others need not be built.
    flags += ["-ffunction-sections", "-Wl,--gc-sections"]
    driver = ROOT / "tests" / "aarch64" / "round_trip.cpp"
    return build(
        f"aarch64-{name}",
        [*flags, driver, CODECS / "cpu" / "body.cpp", CODECS / "cpu" / "kernels.cpp"],
        sources=[driver, *sources_in(CODECS / "common", CODECS / "cpu")],
        compiler=["aarch64-linux-gnu-g++"],
    )


def native_bytes(array):
    return array.astype(array.dtype.newbyteorder("=")).tobytes()


def assert_same_bytes(program, cases):
    requests, replies = [], []
    for array, settings in cases:
        for mode in ("fast", "dense") if array.size else ():
            stream = gpuzarr.compress(array, **settings, mode=mode)
            header = read_header(lambda count, stream=stream: stream[:count], len(stream))
            requests += [header.plan, native_bytes(array)]
            reply = stream[len(header.encoded) :] + native_bytes(gpuzarr.decompress(stream))
            replies.append((reply, (array.dtype, array.shape, settings, mode)))
    done = subprocess.run(["qemu-aarch64", program], input=b"".join(requests), capture_output=True)
    assert done.returncode == 0, done.stderr
    start = 0
    for reply, case in replies:
        is_same = done.stdout[start : start + len(reply)] == reply
        assert is_same, case
        start += len(reply)
    assert start == len(done.stdout) > 0


def test_every_type_and_kind_of_bound(program):
    assert_same_bytes(program, originals.streams().values())


@pytest.mark.parametrize("kind", ["abs_error", "pointwise_error"])
def test_awkward_arrays(program, kind):
    cases = [
        (np.asarray(array), {kind: bound if kind == "abs_error" else 1e-3})
        for _, array, bound in awkward.cases()
    ]
    assert_same_bytes(program, cases)


@pytest.mark.parametrize("dtype", FLOAT_TYPES + INTEGER_TYPES)
def test_mixed_cases(program, dtype):
    assert_same_bytes(program, (random_case(dtype, seed) for seed in range(100)))


@pytest.mark.parametrize("name", CORPUS)
def test_real_data(program, corpus, name):
    assert_same_bytes(program, [corpus_case(corpus, name, 1e-3)])
