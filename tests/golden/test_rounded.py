"""Streams of format 2 with shifted tiles, stepped tiles or a floor open unchanged in this version.

They are in `0.2.0/rounded`, as that release wrote them. Nothing can write them again.
"""

import hashlib
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import gpuzarr
from tests.golden.files import digest
from tests.reference import decoder as reference
from tests.support import rounded
from tests.support.checks import assert_in_bound

FOLDER = Path(__file__).with_name("0.2.0") / "rounded"
PINS = json.loads(Path(__file__).with_name("0.2.0-rounded.json").read_text())
SHAPE = 3, 14, 44


def originals():
    """Each array and its settings, by name."""
    cases = {name: (array, {"lossless": True}) for name, array in rounded.arrays(SHAPE).items()}
    wind = rounded.with_holes((rounded.walk(SHAPE) - 650) ** 3 / 2**16, np.nan, -9999)
    floored = {"pointwise_error": 0.02, "abs_error": 0.05, "keep": [-9999], "limits": (-1e5, 1e5)}
    for dtype in map(np.dtype, ("f2", ml_dtypes.bfloat16, "f4", "f8")):
        cases[f"floor-{dtype.name}"] = wind.astype(dtype), floored
    cases["floor-tight"] = wind.astype("f4"), {"pointwise_error": 1e-9, "abs_error": 1e-5}
    return cases


def streams_of(name):
    return [(FOLDER / f"{name}-{mode}.gpz").read_bytes() for mode in ("fast", "dense")]


def test_every_file_is_there_and_as_it_was():
    found = {p.name: hashlib.sha256(p.read_bytes()).hexdigest()[:32] for p in FOLDER.glob("*.gpz")}
    assert found == PINS["files"]


def test_the_streams_use_all_that_the_encoder_writes():
    layouts = [reference.layout(stream) for name in PINS["values"] for stream in streams_of(name)]
    stubs = [stub for layout in layouts for span in layout.dense_spans for stub in span.stubs]
    for tiles in ([tile for layout in layouts for tile in layout.tiles], stubs):
        kinds = {(tile.kind, bool(tile.shift), bool(tile.masks)) for tile in tiles}
        assert {(4, True, False), (5, True, False), (5, True, True), (5, False, False)} <= kinds
    assert len({layout.header.element for layout in layouts if layout.header.floor}) == 4


@pytest.mark.parametrize("name", PINS["values"])
def test_a_stream_decodes_to_its_pinned_values_on_the_same_grid(name, instruction_set):
    original, settings = originals()[name]
    for stream in (*streams_of(name), gpuzarr.compress(original, **settings)):
        decoded = gpuzarr.decompress(stream)
        assert (digest(decoded), gpuzarr.inspect(stream).format_version) == (
            PINS["values"][name],
            2,
        )
        assert_in_bound(decoded, original, settings)


def test_the_format_pages_describe_the_streams():
    found = {name: digest(reference.decode(streams_of(name)[0])) for name in PINS["values"]}
    assert found == PINS["values"]
