"""`verify` on stores that were appended to, resized or edited after the pipeline wrote them."""

import json
import math
import shutil

import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuzarr
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.pipelines.export.decompress import decompress_store
from gpuzarr.storage.record import renumbered
from tests.support import awkward

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
VALUES = awkward.field((8, 12))


@pytest.fixture(params=[2, 3])
def version(request):
    return request.param


def write(source, target, version, chunks=(4, 6)):
    layout = {"chunks": chunks, "shards": chunks if version == 3 else None}
    return gpuzarr.compress_store(source, target, abs_error=0.01, zarr_format=version, **layout)


def dataset(values=VALUES):
    return xarray.Dataset({"a": (("t", "x"), values)})


def key(version, name, path=""):
    return f"{path}{'c/' * (version == 3)}{name}"


def edit(file, change):
    document = json.loads(file.read_text())
    change(document)
    file.write_text(json.dumps(document))


def metadata(target, version):
    return target / ("zarr.json" if version == 3 else ".zarray")


def as_of_0_1_0(folder):
    edit(folder / ".gpuzarr.json", lambda record: record.pop("metadata"))


@given(st.data())
@settings(max_examples=60)
def test_objects_keep_their_places_in_any_other_grid(data):
    rank = data.draw(st.integers(1, 4))
    old, new = (data.draw(st.tuples(*[st.integers(least, 4)] * rank)) for least in (1, 0))
    numbers = data.draw(st.sets(st.integers(0, math.prod(old) - 1)))
    places = [np.unravel_index(number, old) for number in numbers]
    kept = [int(np.ravel_multi_index(p, new)) for p in places if np.less(p, new).all()]
    assert renumbered(RangeSet.of(numbers), old, new) == RangeSet.of(kept)


@pytest.mark.parametrize(("axis", "is_old"), [("t", False), ("x", False), ("x", True)])
def test_a_lost_object_is_named_after_xarray_has_appended(axis, is_old, version, target, tmp_path):
    write(dataset(), target, version)
    if is_old:
        as_of_0_1_0(target / "a")
    dataset().to_zarr(target, append_dim=axis)
    verdict = gpuzarr.verify_store(target)
    assert (verdict.problems, verdict.warnings) == ((), ())
    (target / key(version, "1/0", "a/")).unlink()
    assert gpuzarr.verify_store(target).problems == (f"{key(version, '1/0', 'a/')} is missing",)
    with pytest.raises(gpuzarr.GPUZarrError, match="has lost 1 of its objects"):
        decompress_store(target, tmp_path / "plain")


def test_an_appended_object_is_lost_if_its_folder_shows_it_and_else_in_doubt(version, target):
    write(dataset(), target, version, chunks=(4, 12))
    dataset().to_zarr(target, append_dim="t")
    victim = target / key(version, "3/0", "a/")
    victim.unlink()
    assert gpuzarr.verify_store(target).arrays[0].missing == (key(version, "3/0", "a/"),)
    shutil.rmtree(victim.parent)
    verdict = gpuzarr.verify_store(target)
    assert verdict.ok
    assert f"lacks 1 object, such as {key(version, '3/0')}" in verdict.warnings[0]


def test_appending_nothing_but_fill_is_no_damage(version, target):
    write(dataset(), target, version)
    fill = zarr.open_array(target / "a").fill_value
    dataset(np.full_like(VALUES, fill)).to_zarr(target, append_dim="t", write_empty_chunks=False)
    assert gpuzarr.verify_store(target).problems == ()


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("path", ["", "a"])
def test_an_append_through_zarr_passes(rows, path, version, target):
    write(dataset(VALUES[:6]) if path else VALUES[:6], target, version)
    zarr.open_array(target / path).append(np.full((rows, 12), 7, "f4"))
    verdict = gpuzarr.verify_store(target)
    assert verdict.problems == ()
    assert ["consolidate_metadata" in warning for warning in verdict.warnings] == [True] * len(path)


@pytest.mark.parametrize("is_old", [False, True])
def test_shrinking_is_reported_and_so_is_an_object_lost_since(is_old, version, target):
    write(VALUES, target, version)
    if is_old:
        as_of_0_1_0(target)
    zarr.open_array(target).resize((8, 6))
    (target / key(version, "1/0")).unlink()
    shrunk, lost = gpuzarr.verify_store(target).problems
    assert ("was written with" in shrunk, lost) == (True, f"{key(version, '1/0')} is missing")


EDITS = {
    2: [
        *[("dtype", dtype) for dtype in (">f4", "<i4")],
        ("chunks", [6, 4]),
        ("order", "F"),
        ("dimension_separator", "."),
        ("compressor", {"id": "gpuzarr", "abs_error": 0.001, "mode": "fast"}),
        ("filters", [{"id": "delta", "dtype": "<f4"}]),
    ],
    3: [
        ("data_type", "int32"),
        ("chunk_key_encoding", {"name": "v2"}),
        ("chunk_grid", {"name": "regular", "configuration": {"chunk_shape": [8, 6]}}),
    ],
}
SHARED = [("shape", [5, 12]), ("shape", [7, 12]), ("shape", [6, 90]), ("fill_value", 3)]


@pytest.mark.parametrize(
    ("version", "name", "value"), [(v, *edit) for v in EDITS for edit in EDITS[v] + SHARED]
)
def test_changed_metadata_of_a_lone_array_fails(version, name, value, target):
    write(VALUES[:6], target, version)
    edit(metadata(target, version), lambda document: document.update({name: value}))
    assert name in " ".join(gpuzarr.verify_store(target).problems)


def test_a_changed_bound_inside_a_shard_fails_and_other_commands_say_so(source, target, tmp_path):
    gpuzarr.compress_store(source, target, abs_error=0.01)
    file = metadata(target, 3)
    file.write_text(file.read_text().replace("0.01", "0.001"))
    assert "differs in its codecs" in gpuzarr.verify_store(target).problems[0]
    assert "differs in its codecs" in decompress_store(target, tmp_path / "a.npy").warnings[0]
    with pytest.raises(gpuzarr.GPUZarrError, match="whose metadata has changed since"):
        gpuzarr.compress_store(source, target, abs_error=0.01)


@pytest.mark.parametrize(
    ("name", "value"), [("dtype", ">f4"), ("dtype", "<i4"), ("chunks", [6, 4])]
)
def test_with_no_copy_in_the_record_a_stream_shows_the_change(name, value, target):
    write(VALUES[:4, :4], target, 2)
    as_of_0_1_0(target)
    assert gpuzarr.verify_store(target).ok
    edit(target / ".zarray", lambda document: document.update({name: value}))
    assert "but its chunks hold" in gpuzarr.verify_store(target).problems[0]


def test_other_attributes_and_another_spelling_are_no_change(version, target):
    write(VALUES, target, version)
    zarr.open_array(target).attrs["units"] = "K"
    spelling = {"chunk_key_encoding": {"name": "default"}} if version == 3 else {"filters": []}
    edit(metadata(target, version), lambda document: document.update(spelling))
    assert gpuzarr.verify_store(target).problems == ()


def test_a_job_does_not_mend_an_object_that_held_appended_values(version, target):
    write(VALUES[:6], target, version, chunks=(4, 12))
    zarr.open_array(target).append(VALUES[6:])
    (target / key(version, "1/0")).unlink()
    with pytest.raises(gpuzarr.GPUZarrError, match="whose metadata has changed since"):
        write(VALUES[:6], target, version, chunks=(4, 12))


def test_a_job_mends_its_own_part_of_a_store_that_has_grown(version, target):
    write(VALUES, target, version)
    zarr.open_array(target).append(VALUES)
    before = zarr.open_array(target)[...]
    (target / key(version, "1/0")).unlink()
    assert write(VALUES, target, version).status == "resumed"
    assert np.array_equal(zarr.open_array(target)[...], before)
