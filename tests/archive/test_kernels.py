"""The archive mode's kernels under the sanitizers, and under NVRTC."""

import sys

import pytest

from tests.backends.test_nvrtc import IS_RECORDED, arithmetic_of_sound_build
from tests.fuzz import pyramid, run

KERNELS = {
    *("find_codes", "measure_roughness", "start_passes", "try_stencils"),
    *("split_pass", "join_pass", "find_patches", "write_values"),
}


def test_no_brick_upsets_the_sanitizers():
    if not run.has_libfuzzer():
        pytest.skip("needs clang with libFuzzer")
    options = "-runs=300", "-len_control=0", *run.SHORT_RUN
    done = pyramid.fuzz(*options, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "Done 300 runs" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is for Linux")
@pytest.mark.parametrize("arch", ["sm_90"] if IS_RECORDED else ["sm_80", "sm_90", "sm_100"])
def test_the_kernels_build_with_no_spills_or_stack_or_fused_arithmetic(arch):
    assert {"add.rn", "mul.rn"} <= arithmetic_of_sound_build("pyramid", arch, KERNELS)
