import json
import shutil
import sys

import matplotlib.image
import ml_dtypes
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.format.elements import named_dtype
from gpuzarr.pipelines.measures.comparison import ErrorStats
from tests.support import awkward


@pytest.fixture
def group(tmp_path):
    group = zarr.create_group(tmp_path / "in")
    values = awkward.field()
    values[:3], values[3, :5] = np.nan, -999
    group.create_array("g/a", data=values, attributes={"missing_value": -999}, chunks=(16, 96))
    group.create_array("ids", data=np.arange(2**60, 2**60 + 50))
    group.create_array("names", shape=2, dtype=str)[:] = ["one", "two"]
    return group


@pytest.fixture(params=[2, 3])
def store(request, group, target):
    layout = {"chunks": (8, 48), "shards": (16, 96)} if request.param == 3 else {"chunks": (16, 96)}
    gpuzarr.compress_store(group, target, abs_error=0.01, zarr_format=request.param, **layout)
    return target


def objects_of(store, path="g/a"):
    return sorted(p for p in (store / path).rglob("[0-9]") if p.is_file())


def test_the_measures_are_those_of_numpy(store, group, client):
    verdict = gpuzarr.verify_store(store, group, client=client)
    original, decoded = (g["g/a"][...].astype("f8") for g in (group, zarr.open_group(store)))
    real = np.isfinite(original) & (original != -999)
    errors, found = (decoded - original)[real], verdict.arrays[0]
    rmse = np.sqrt(np.mean(errors**2))
    assert (verdict.ok, verdict.warnings, found.objects) == (True, (), 4)
    assert (found.max_error, found.abs_error, found.masked) == (
        np.abs(errors).max(),
        0.01,
        3 * 96 + 5,
    )
    assert (found.rmse, found.psnr) == pytest.approx(
        (rmse, 20 * np.log10(np.ptp(original[real]) / rmse))
    )


def test_each_missing_or_damaged_object_is_named(store):
    gone, empty, cut, _ = objects_of(store)
    gone.unlink()
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[40:])
    verdict = gpuzarr.verify_store(store)
    keys = [str(path.relative_to(store)) for path in (gone, empty, cut)]
    assert (verdict.arrays[0].missing, verdict.arrays[0].damaged) == ((keys[0],), tuple(keys[1:]))
    assert [problem.split()[0] for problem in verdict.problems] == keys
    assert not verdict


@pytest.mark.parametrize("path", ["g/a", "ids", "names"])
def test_a_flipped_bit_anywhere_in_an_object_is_found(path, store):
    victim = objects_of(store, path)[-1]
    content = victim.read_bytes()
    for position in np.linspace(8, len(content) - 1, 12).astype(int):
        victim.write_bytes(
            content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]
        )
        [problem] = gpuzarr.verify_store(store).problems
        assert problem.startswith(f"{victim.relative_to(store)} is damaged")


def test_lost_or_damaged_metadata_is_named(store):
    shutil.rmtree(store / "ids")
    next(p for p in (store / "names/zarr.json", store / "names/.zarray") if p.exists()).write_text(
        "{"
    )
    damaged, lost = gpuzarr.verify_store(store).problems
    assert (damaged.startswith("names in"), lost) == (True, "ids is missing")


def test_swapped_objects_show_against_the_source(store, group):
    first, second = objects_of(store)[2:]
    shutil.copy(first, second)
    assert gpuzarr.verify_store(store, group).arrays[0].differing == (
        str(second.relative_to(store)),
    )


@pytest.mark.parametrize(
    ("path", "index", "value", "message"),
    [
        ("g/a", (40, 5), 30, "1 values of /g/a are off by more than 0.01"),
        ("g/a", (40, 5), np.nan, "1 values of /g/a have gained, lost or changed a mask"),
        ("g/a", (3, 0), -998.999, "1 values of /g/a have gained, lost or changed a mask"),
        ("ids", 7, 2**60 + 8, "1 values of /ids are not exact"),
        ("names", 0, "One", "1 values of /names are not exact"),
    ],
)
def test_one_wrong_value_fails_it(path, index, value, message, store, group):
    group[path][index] = value
    [problem] = gpuzarr.verify_store(store, group).problems
    assert problem.startswith(message)


def test_another_structure_fails_it_and_other_attributes_warn(store, group):
    group.create_array("extra", data=np.ones(2))
    group["ids"].resize(51)
    group.attrs["title"] = "new"
    verdict = gpuzarr.verify_store(store, group)
    assert [problem.split(" is ")[0] for problem in verdict.problems] == [
        "the source's array /extra",
        "/ids",
    ]
    assert "the attribute title of / differs from the source's" in verdict.warnings


def test_a_chunk_that_only_one_side_has_is_compared(tmp_path, target):
    array = zarr.create_array(tmp_path / "in", shape=(800,), dtype="i4", chunks=(8,))
    array[:8] = 1
    gpuzarr.compress_store(array, target, shards=(8,))
    assert gpuzarr.verify_store(target, array).ok
    array[:8], array[400:403] = 0, 1
    assert gpuzarr.verify_store(target, array).arrays[0].over_bound == 11
    other_fill = zarr.create_array({}, shape=(800,), dtype="i4", chunks=(8,), fill_value=1)
    assert gpuzarr.verify_store(target, other_fill).arrays[0].over_bound == 792


def test_a_store_that_zarr_wrote_is_checked_as_far_as_it_can_be(target):
    codec = gpuzarr.GPUZarrCodec(abs_error=0.1)
    zarr.create_array(target, data=awkward.field(), serializer=codec, compressors=None)
    verdict = gpuzarr.verify_store(target, awkward.field())
    assert (verdict.ok, verdict.arrays[0].abs_error) == (True, 0.1)
    assert verdict.warnings == ("/ has no record of its objects, so a lost one looks like fill",)


@pytest.mark.parametrize(("original", "over"), [(-1e-30, 1), (0, 0), (1e-30, 0)])
def test_an_error_that_rounds_to_the_bound_is_judged_exactly(original, over):
    stats = ErrorStats(1.0)
    stats.add(np.array([original, -original], "f8"), np.array([1.0, -1.0]), ())
    assert stats.over_bound == 2 * over


@pytest.mark.parametrize("shape", [(), (500,), (500, 3), (64, 96), (2, 9, 30, 40)])
def test_a_plot_is_drawn_for_any_rank(shape, target, tmp_path):
    gpuzarr.compress_store(awkward.field(shape), target, abs_error=0.01)
    gpuzarr.verify_store(target, awkward.field(shape), plot=tmp_path / "p.png")
    panels = np.array_split(matplotlib.image.imread(tmp_path / "p.png")[..., :3], 4, axis=1)
    assert all(np.ptp(panel, axis=2).max() > 0.3 for panel in panels)  # each has colour in it


def test_a_store_that_has_lost_an_object_is_not_decompressed(store, tmp_path, capsys):
    objects_of(store)[1].unlink()
    assert main(["decompress", str(store), str(tmp_path / "back.h5")]) == 1
    assert "has lost 1 of its objects" in capsys.readouterr().err
    assert not list(tmp_path.glob("*back*"))


def test_a_store_is_no_proof_of_itself(store):
    for itself in (store, zarr.open_group(store, mode="r"), store / "g" / ".."):
        with pytest.raises(gpuzarr.GPUZarrError, match="is the store itself"):
            gpuzarr.verify_store(store, itself)


@pytest.mark.parametrize(
    "edit", [{"_FillValue": -8}, {"_FillValue": None}, {"scale_factor": 2}, {"add_offset": 1}]
)
def test_a_changed_mask_or_packing_fails(edit, target, tmp_path):
    attributes = {"_FillValue": -9, "scale_factor": 0.5}
    source = zarr.create_array(tmp_path / "in", data=np.array([1, -9]), attributes=attributes)
    gpuzarr.compress_store(source, target)
    zarr.open_array(target).attrs.update(edit)
    [name] = edit
    problem = f"the attribute {name} of / differs from the source's"
    assert gpuzarr.verify_store(target, source).problems == (problem,)


@pytest.mark.parametrize(
    ("old", "new"), [("-999\n", "-998\n"), ('"abs_error": 0.01', '"abs_error": 0.03')]
)
def test_damage_to_the_consolidated_metadata_fails(old, new, store):
    copy = store / ("zarr.json" if (store / "zarr.json").exists() else ".zmetadata")
    copy.write_text(json.dumps(json.loads(copy.read_text()), indent=1).replace(old, new))
    [problem] = gpuzarr.verify_store(store).problems
    assert problem.startswith("/g/a and its consolidated metadata differ in ")


def test_lost_attributes_fail(group, target):
    gpuzarr.compress_store(group, target, abs_error=0.01, zarr_format=2)
    (target / "g/a/.zattrs").unlink()
    assert "differ in missing_value" in gpuzarr.verify_store(target).problems[0]


def test_a_file_among_the_chunks_of_the_source_is_named(store, group, tmp_path):
    (tmp_path / "in/ids/notes.txt").write_text("only here")
    assert "notes.txt" in gpuzarr.verify_store(store, group).not_carried[0]


def test_a_missing_extra_is_not_reported_as_damage(target, monkeypatch):
    gpuzarr.compress_store(np.ones(9, ml_dtypes.bfloat16), target, lossless=True)
    named_dtype.cache_clear()
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(gpuzarr.GPUZarrError, match=r"pip install 'ml.dtypes>="):
        gpuzarr.verify_store(target)
