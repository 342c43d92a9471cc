"""The example that feeds PyTorch from a store runs as it stands. It needs the extra `training`."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support.toolchain import ROOT


@pytest.mark.skipif(not (find_spec("torch") or "CI" in os.environ), reason="needs PyTorch")
def test_a_model_learns_from_batches_that_are_read_from_a_store(tmp_path):
    program = [sys.executable, ROOT / "examples/training/from_store.py"]
    done = subprocess.run(program, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    losses = [float(line.split()[-1]) for line in done.stdout.splitlines()]
    assert losses[-1] < losses[0] / 2
