import os

import pytest

from tests.fuzz import library
from tests.fuzz.run import SHORT_RUN, fuzz, has_libfuzzer


def test_the_decoder_survives_forged_streams_under_sanitizers():
    if not has_libfuzzer() and "CI" not in os.environ:
        pytest.skip("needs clang++ with libFuzzer")
    done = fuzz(*SHORT_RUN, "-runs=3000", level="-O0", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
    assert "Done 3000 runs" in done.stderr


def test_the_c_interface_survives_forged_headers_and_bricks_under_sanitizers():
    if not has_libfuzzer() and "CI" not in os.environ:
        pytest.skip("needs clang++ with libFuzzer")
    done = library.fuzz(*SHORT_RUN, "-runs=1000", level="-O0", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
    assert "Done 1000 runs" in done.stderr
