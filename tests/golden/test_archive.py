"""Streams of the archive mode open unchanged in this version.

They are in `0.2.0/archive`, as that release wrote them. Nothing can write them again.
"""

import hashlib
import json
from pathlib import Path

import pytest

import gpuzarr
from tests.library import binding
from tests.reference import archive as reference
from tests.support.checks import assert_same_bits

FOLDER = Path(__file__).with_name("0.2.0") / "archive"
PINS = json.loads(Path(__file__).with_name("0.2.0-archive.json").read_text())


def digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()


def test_every_file_is_there_and_as_it_was():
    found = {p.name: hashlib.sha256(p.read_bytes()).hexdigest()[:32] for p in FOLDER.glob("*.gpz")}
    assert found == PINS["files"]


@pytest.mark.parametrize("name", PINS["values"])
def test_a_stream_decodes_to_its_pinned_values(name):
    stream = (FOLDER / f"{name}.gpz").read_bytes()
    decoded = gpuzarr.decompress(stream)
    assert (digest(decoded), gpuzarr.inspect(stream).mode) == (PINS["values"][name], "archive")
    assert_same_bits(binding.decompress(stream), decoded.astype(decoded.dtype.newbyteorder("=")))
    if name != "two-bricks":  # which would take NumPy some seconds
        assert digest(reference.decode(stream)) == PINS["values"][name]
