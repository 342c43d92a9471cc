"""What was stored with a release opens, whole and unchanged, in this version."""

import hashlib
import json
import pickle
import shutil
import struct

import numpy as np
import pytest
import zarr

import gpuzarr
from tests.golden import originals
from tests.golden.files import FOLDER, PINS, STORES, STREAMS, digest
from tests.reference import decoder as reference_decoder
from tests.support.checks import assert_in_bound, assert_same_bits
from tests.support.tampering import reseal

CASES = originals.streams()
MODES = ["fast", "dense"]


def stream_at(path):
    return (FOLDER / path).read_bytes()


def test_every_file_is_there_and_as_it_was():
    found = {
        str(path.relative_to(FOLDER)): hashlib.sha256(path.read_bytes()).hexdigest()[:32]
        for path in FOLDER.rglob("*")
        if path.is_file() and path.name != ".DS_Store"
    }
    assert found == PINS["files"]
    assert [f"streams/{name}-{mode}.gpz" for name in CASES for mode in MODES] == STREAMS


def test_the_streams_use_all_that_the_encoder_writes():
    layouts = [reference_decoder.layout(stream_at(path)) for path in STREAMS]
    tiles = [tile for layout in layouts for tile in layout.tiles]
    headers = [layout.header for layout in layouts]
    elements = {(header.element.name, header.dense) for header in headers}
    assert len(elements) == len(reference_decoder.ELEMENT_TYPES) * len(MODES)
    assert {header.bound_kind for header in headers} == {0, 1, 2}
    assert all(any(getattr(h, flag) for h in headers) for flag in ("big_endian", "transposed"))
    assert {tile.kind for tile in tiles} == {0, 1, 2}
    assert max(tile.masks for tile in tiles) > 1
    assert any(tile.patch_width for tile in tiles)
    assert len({p for tile in tiles for p in tile.predictors}) == 13 + len(["flat", "shared"])
    spans = [span for layout in layouts for span in layout.dense_spans]
    assert {plane for span in spans for plane in span.planes} == {0, 1}
    assert any(span.first_tile for span in spans)


@pytest.mark.parametrize("name", CASES)
def test_a_stream_decodes_to_its_pinned_values(name, instruction_set):
    original, settings = CASES[name]
    for mode in MODES:
        path = f"streams/{name}-{mode}.gpz"
        decoded, info = gpuzarr.decompress(stream_at(path)), gpuzarr.inspect(stream_at(path))
        assert digest(decoded) == PINS["values"][path]
        assert decoded.dtype == original.dtype
        assert_in_bound(decoded, original, settings)
        assert (info.format_version, info.mode, info.shape) == (1, mode, original.shape)
        region = (slice(1, None, 3),) * original.ndim
        assert_same_bits(gpuzarr.decompress(stream_at(path), region=region), decoded[region])


def test_the_format_pages_describe_the_streams():
    decoded = {path: digest(reference_decoder.decode(stream_at(path))) for path in STREAMS}
    assert decoded.items() <= PINS["values"].items()


def test_a_gpu_decodes_them_alike(cupy):
    for path in STREAMS:
        decoded = gpuzarr.decompress(stream_at(path), device="cuda").get()
        assert digest(decoded) == PINS["values"][path], path


@pytest.mark.parametrize("name", CASES)
def test_the_grid_is_the_same_so_rewriting_old_data_changes_nothing(name):
    original, settings = CASES[name]
    path = f"streams/{name}-fast.gpz"
    for array in (original, gpuzarr.decompress(stream_at(path))):
        rewritten = gpuzarr.decompress(gpuzarr.compress(array, **settings))
        assert digest(rewritten) == PINS["values"][path]


@pytest.mark.parametrize("store", STORES)
def test_a_store_opens_with_its_pinned_values(store):
    group = zarr.open_group(FOLDER / store, mode="r")
    assert sorted(group) == sorted(originals.stored_arrays())
    for name, (original, settings) in originals.stored_arrays().items():
        decoded = group[name][...]
        assert digest(decoded) == PINS["values"][f"arrays/{name}"], name
        assert_in_bound(decoded, original, settings)
        assert_same_bits(group[name][3:5, 30:34], decoded[3:5, 30:34])


@pytest.mark.parametrize("store", STORES)
def test_a_store_verifies_and_can_be_written_to(store, tmp_path):
    copy = shutil.copytree(FOLDER / store, tmp_path / store)
    source = zarr.create_group(zarr.storage.MemoryStore())
    for name, (original, _) in originals.stored_arrays().items():
        source.create_array(name, data=original)
        array = zarr.open_array(copy / name, mode="r+")
        array[2:7, 30:34] = original[2:7, 30:34]
        assert digest(array[...]) == PINS["values"][f"arrays/{name}"], name
    assert gpuzarr.verify_store(copy, source).problems == ()


@pytest.mark.parametrize(("store", "key"), [("pipeline2", "0/1"), ("pipeline3", "c/0/0")])
def test_the_pipelines_record_still_names_a_lost_object(store, key, tmp_path):
    copy = shutil.copytree(FOLDER / store, tmp_path / store)
    (copy / "abs" / key).unlink()
    missing = {array.path: array.missing for array in gpuzarr.verify_store(copy).arrays}
    assert [found.removeprefix("abs/") for found in missing["abs"]] == [key]


@pytest.mark.parametrize("name", originals.held_arrays())
def test_a_pickled_array_loads_with_its_values_and_bound(name):
    original, settings = originals.held_arrays()[name]
    path = f"pickles/{name}.pickle"
    held = pickle.loads(stream_at(path))
    assert digest(np.asarray(held)) == PINS["values"][path]
    assert held.abs_error == settings.get("abs_error")
    assert_in_bound(np.asarray(held), original, settings)


def test_a_chunk_of_a_later_format_asks_for_an_upgrade(tmp_path):
    copy = shutil.copytree(FOLDER / "zarr3" / "abs", tmp_path / "abs")
    stream = bytearray((copy / "c.0.0").read_bytes())
    struct.pack_into("<H", stream, 4, 3)
    (copy / "c.0.0").write_bytes(reseal(bytes(stream)))
    for index in (..., (0, slice(2))):
        with pytest.raises(gpuzarr.GPUZarrError, match=r"format version 3.*upgrade gpuzarr"):
            zarr.open_array(copy, mode="r")[index]


def test_a_record_of_a_later_version_asks_for_an_upgrade(tmp_path):
    copy = shutil.copytree(FOLDER / "pipeline3", tmp_path / "store")
    (copy / "abs" / ".gpuzarr.json").write_text(json.dumps({"version": 2}))
    assert "upgrade gpuzarr" in str(gpuzarr.verify_store(copy).problems)
