import os

import pytest

from tests.fuzz import library
from tests.fuzz.run import fuzz, has_libfuzzer


def test_the_decoder_survives_forged_streams_under_sanitizers():
    if not has_libfuzzer() and "CI" not in os.environ:
        pytest.skip("needs clang++ with libFuzzer")
    done = fuzz("-seed=1", "-runs=3000", level="-O0", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
    assert "Done 3000 runs" in done.stderr


def test_the_c_interface_survives_forged_headers_and_bricks_under_sanitizers():
    if not has_libfuzzer() and "CI" not in os.environ:
        pytest.skip("needs clang++ with libFuzzer")
    options = "-seed=1", "-runs=1000", "-print_funcs=0"
    done = library.fuzz(*options, level="-O0", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
    assert "Done 1000 runs" in done.stderr
