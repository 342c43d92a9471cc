"""Archive streams that are on file decode to the same values in every later version.

Before a release, `python -m tests.archive.test_golden` writes them anew.
"""

import hashlib
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import gpuzarr
from tests.archive.fields import holed, in_bricks, smooth
from tests.reference import archive as reference

FOLDER = Path(__file__).parents[1] / "golden" / "0.2.0" / "archive"
TYPES = {"f2": "f2", "bf16": ml_dtypes.bfloat16, "f4": "f4", "f8": "f8"}
BOUNDS = {"abs": {"abs_error": 0.05}, "pointwise": {"pointwise_error": 0.03}}
NAMES = [*(f"{name}-{kind}" for name in TYPES for kind in BOUNDS), "complex", "two-bricks"]


def digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()


@pytest.mark.parametrize("name", NAMES)
def test_a_stream_decodes_to_its_pinned_values(name):
    stream = (FOLDER / f"{name}.gpz").read_bytes()
    pinned = json.loads((FOLDER / "values.json").read_text())[name]
    assert digest(gpuzarr.decompress(stream)) == pinned
    if name != "two-bricks":  # which would take NumPy some seconds
        assert digest(reference.decode(stream)) == pinned


if __name__ == "__main__":
    streams = {
        f"{name}-{kind}": in_bricks(holed((4, 13, 29), dtype), **bound, keep=-1000)
        for name, dtype in TYPES.items()
        for kind, bound in BOUNDS.items()
    }
    streams["complex"] = in_bricks(smooth((300, 3)) * np.complex64(1 - 2j), abs_error=0.01)
    streams["two-bricks"] = in_bricks(smooth((129, 128, 129)), abs_error=0.5)
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, stream in streams.items():
        (FOLDER / f"{name}.gpz").write_bytes(stream)
    pins = {name: digest(reference.decode(stream)) for name, stream in streams.items()}
    (FOLDER / "values.json").write_text(json.dumps(pins, indent=1) + "\n")
