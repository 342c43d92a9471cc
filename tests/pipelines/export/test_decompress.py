import h5py
import numpy as np
import pytest
import tensorstore
import xarray
import zarr

import gpuzarr
from gpuzarr.pipelines.export.decompress import decompress_store
from gpuzarr.pipelines.planning import layout
from tests.support import awkward
from tests.support.checks import assert_same_bits


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that a small array is cut along every axis, as a large one is."""
    for name in ("_CHUNK_BYTES", "_SHARD_BYTES", "_ALIGNED_BYTES"):
        monkeypatch.setattr(layout, name, 8192)


@pytest.fixture
def store(target):
    values = awkward.field((9, 30, 70))
    values[2] = np.nan
    variables = {
        "a": (("z", "y", "x"), values, {"units": "K", "odd": np.inf, "tree": {"x": 1}}),
        "g": ("z", np.arange(9) > 3),
        "names": ("z", np.array(list("abcdefghé"), object)),
        "one": 1.5,
    }
    dataset = xarray.Dataset(variables, {"x": np.linspace(0, 1, 70)}, {"title": "test"})
    gpuzarr.compress_store(dataset, target, abs_error=0.01, chunks=(4, 16, 32))
    return zarr.open_group(target, mode="r")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_tensorstore_reads_the_plain_store(zarr_format, store, target, tmp_path):
    report = decompress_store(target, tmp_path / "plain", zarr_format=zarr_format)
    for name in ("a", "g", "x", "one"):
        where = {"driver": "file", "path": str(tmp_path / "plain" / name)}
        spec = {"driver": "zarr3" if zarr_format == 3 else "zarr", "kvstore": where}
        assert_same_bits(
            tensorstore.open(spec).result().read().result(), np.asarray(store[name][...])
        )
    assert report.warnings == ("the attribute a/odd has inf as text, as JSON lacks that number",)
    xarray.testing.assert_equal(xarray.open_zarr(tmp_path / "plain"), xarray.open_zarr(target))
    assert gpuzarr.verify_store(tmp_path / "plain", target).ok


def test_hdf5_has_the_values_attributes_and_axes(store, target, tmp_path):
    decompress_store(target, tmp_path / "back.h5", workers=2)
    with h5py.File(tmp_path / "back.h5") as root:
        assert (sorted(root), dict(root.attrs)) == (sorted(store), {"title": "test"})
        for name in ("a", "g", "x", "one"):
            assert_same_bits(root[name][...], np.asarray(store[name][...]))
        assert root["names"].asstr()[-1] == "é"
        attributes = root["a"].attrs
        assert (attributes["units"], attributes["odd"], attributes["tree"]) == (
            "K",
            np.inf,
            '{"x": 1}',
        )
        assert (np.isnan(attributes["_FillValue"]), attributes["_FillValue"].dtype) == (True, "f4")
        assert ([axis.label for axis in root["a"].dims], root["a"].dims[2][0]) == (
            list("zyx"),
            root["x"],
        )


@pytest.mark.parametrize("name", ["a", "g", "one"])
def test_one_array_goes_to_npy_or_raw(name, store, target, tmp_path):
    expected = np.asarray(store[name][...])
    decompress_store(target / name, tmp_path / "back.npy")
    decompress_store(target / name, tmp_path / "back", file_format="raw")
    assert_same_bits(np.load(tmp_path / "back.npy"), expected)
    assert (tmp_path / "back").read_bytes() == expected.tobytes()


@pytest.mark.parametrize("fill", [0, 7])
def test_what_a_sparse_store_lacks_is_its_fill(fill, target, tmp_path):
    array = zarr.create_array({}, shape=(200, 200), dtype="i4", chunks=(20, 20), fill_value=fill)
    array[150:160, 30:90] = 1
    gpuzarr.compress_store(array, target)
    decompress_store(target, tmp_path / "back.npy")
    assert_same_bits(np.load(tmp_path / "back.npy"), array[...])


def test_a_failure_leaves_the_old_file_and_no_other(store, target, tmp_path):
    np.save(tmp_path / "back.npy", [1])
    (target / "a/c/1/0/0").write_bytes(b"spoilt" * 20)
    for options, message in [({}, "exists"), ({"overwrite": True}, "cannot read")]:
        with pytest.raises(gpuzarr.GPUZarrError, match=message):
            decompress_store(target / "a", tmp_path / "back.npy", **options)
    with pytest.raises(
        gpuzarr.GPUZarrError, match=r"hold one array, not 5: name one, such as .*/a$"
    ):
        decompress_store(target, tmp_path / "all.npy")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["back.npy", "out.zarr"]
    assert np.load(tmp_path / "back.npy").tolist() == [1]


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_the_names_of_a_record_survive_npy_both_ways(target, tmp_path):
    values = np.array([(1, 2)], [("é€", "f4"), ("温度", "i2")])
    np.save(tmp_path / "in.npy", values)
    gpuzarr.compress_store(tmp_path / "in.npy", target)
    decompress_store(target, tmp_path / "back.npy")
    back = np.load(tmp_path / "back.npy", mmap_mode="r")
    assert (back.dtype, back.tolist(), back.offset % 64) == (values.dtype, [(1, 2)], 0)


def test_netcdf_reads_what_it_has_no_form_for(target, tmp_path):
    group = zarr.create_group(tmp_path / "in", attributes={"on": True, "table": [[1, 2], [3, 4]]})
    arrays = {
        "half": (["x"], np.array([0.1, 2, 3], "f2")),
        "wet": (["x"], np.array([True, False, True])),
        "x": (["x", "s"], np.ones((3, 2))),
        "s": (["x"], np.arange(3)),
    }
    for name, (axes, values) in arrays.items():
        group.create_array(name, data=values, dimension_names=axes)
    gpuzarr.compress_store(group, target, lossless=True)
    assert len(decompress_store(target, tmp_path / "back.nc").warnings) == 2
    expected = xarray.Dataset(arrays, attrs={"on": 1, "table": "[[1, 2], [3, 4]]"})
    back = xarray.load_dataset(tmp_path / "back.nc", engine="netcdf4")
    xarray.testing.assert_identical(back, expected)
    assert (back.half.dtype, back.wet.dtype) == ("f4", bool)


def test_a_file_that_another_job_has_just_finished_is_not_emptied(
    store, target, tmp_path, monkeypatch
):
    draft = tmp_path / ".back.npy.gpuzarr-unfinished"
    draft.write_bytes(b"the other job's")
    monkeypatch.setattr("fcntl.flock", lambda *_: draft.replace(tmp_path / "back.npy"))
    with pytest.raises(gpuzarr.GPUZarrError, match="another job"):
        decompress_store(target / "a", tmp_path / "back.npy")
    assert (tmp_path / "back.npy").read_bytes() == b"the other job's"
