import dask.array
import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from tests.support import awkward
from tests.support.checks import assert_within
from tests.support.stores import contents, zarr_objects

SETTINGS = {"range_error": 1e-3, "chunks": (8, 32, 96), "shards": (16, 64, 96)}


@pytest.mark.parametrize("on_a_cluster", [False, True])
@pytest.mark.parametrize(
    "wrap", [np.asarray, np.asfortranarray, lambda a: dask.array.from_array(a, (7, 64, 50))]
)
def test_an_array_gives_the_store_that_its_file_does(
    wrap, on_a_cluster, source, target, client, tmp_path
):
    gpuzarr.compress_store(source, tmp_path / "file", **SETTINGS)
    array = wrap(np.load(source))
    gpuzarr.compress_store(array, target, client=client if on_a_cluster else None, **SETTINGS)
    assert zarr_objects(target) == zarr_objects(tmp_path / "file")
    assert gpuzarr.verify_store(target, array, client=client if on_a_cluster else None).ok


def test_an_array_that_a_cluster_holds_is_compressed_there(client, target):
    array = client.persist(dask.array.from_array(awkward.field(), (16, 96)) * 2)
    gpuzarr.compress_store(array, target, abs_error=0.01, client=client)
    assert_within(zarr.open_array(target)[...], awkward.field() * 2, 0.01)


@pytest.mark.parametrize("on_a_cluster", [False, True])
def test_a_graph_that_fails_is_named_as_the_cause(on_a_cluster, client, target):
    array = dask.array.ones(8, chunks=4).map_blocks(lambda block: block / len(None), dtype="f8")
    with pytest.raises(gpuzarr.GPUZarrError, match=r"\[0:8\] of .*has no len"):
        gpuzarr.compress_store(array, target, abs_error=1, client=client if on_a_cluster else None)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("lazy", [False, True])
def test_a_dataset_opens_as_it_was(lazy, zarr_format, target):
    values = np.where(awkward.field((5, 96)) > 5, np.nan, awkward.field((5, 96)))
    coordinates = {
        "time": xarray.date_range("2001", periods=5, calendar="360_day", use_cftime=True),
        "where": ("x", np.linspace(0, 1, 96)),
        "site": ("time", np.array(list("abcdé"), object)),
    }
    variables = {"t": (("time", "x"), values, {"units": "K"}), "wet": ("x", values[0] > 0)}
    dataset = xarray.Dataset(variables, coordinates, {"history": np.float32(2)})
    dataset["packed"] = dataset.t.astype("f8").round()
    dataset.packed.encoding = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -999}
    given = dataset.chunk(time=2) if lazy else dataset
    report = gpuzarr.compress_store(given, target, abs_error=0.1, zarr_format=zarr_format)
    assert [array.path for array in report.arrays if array.abs_error] == ["t"]
    read = xarray.open_zarr(target).load()
    assert_within(read.t.values, values, 0.1)
    read["t"].values = values
    xarray.testing.assert_identical(read, dataset)
    assert gpuzarr.verify_store(target, given).ok


def test_a_tree_keeps_its_groups(target):
    tree = xarray.DataTree.from_dict(
        {"/": xarray.Dataset({"x": [1, 2]}), "g": xarray.Dataset({"a": ("x", [3, 4])})}
    )
    gpuzarr.compress_store(tree, target)
    xarray.testing.assert_identical(xarray.open_datatree(target, engine="zarr").load(), tree)


@pytest.mark.parametrize(
    "opener",
    [
        xarray.open_zarr,
        lambda path: xarray.open_zarr(path).a * 2,
        lambda path: xarray.open_dataset(path, engine="zarr"),
        lambda path: dask.array.from_zarr(path / "a") + 1,
    ],
)
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_the_store_behind_a_lazy_source_is_not_overwritten(opener, target):
    xarray.Dataset({"a": (("y", "x"), awkward.field())}).to_zarr(target)
    before = contents(target)
    with pytest.raises(gpuzarr.GPUZarrError, match="overlaps the source"):
        gpuzarr.compress_store(opener(target), target, abs_error=1, overwrite=True)
    assert contents(target) == before


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({1.0, 2.0}, "not a set"),
        (np.array([None, 1]), "Python objects"),
        (np.ma.masked_equal([1.0, 2.0], 2), "lose its mask"),
        (dask.array.ma.masked_equal(dask.array.ones(2), 1), "lose its mask"),
        (dask.array.ones(4)[dask.array.ones(4) > 0], "no known shape"),
        (xarray.Dataset(), "has no array"),
    ],
)
def test_what_cannot_be_a_source_says_why(given, message, target):
    with pytest.raises(gpuzarr.GPUZarrError, match=message):
        gpuzarr.compress_store(given, target, abs_error=1)
    assert not target.exists()


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("value", "encoding"),
    [
        (1.23, {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -9}),
        (1e6, {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -9}),
        (-4.5, {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -9}),
        (np.inf, {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -9}),
        (np.nan, {"dtype": "i2"}),
        (0.1, {"dtype": "f4"}),
        (70000, {"dtype": "i2"}),
    ],
)
@pytest.mark.filterwarnings("ignore:saving variable", "ignore:invalid value")
def test_an_encoding_that_would_change_a_value_is_refused(value, encoding, lazy, target):
    dataset = xarray.Dataset({"a": ("x", [1, value])})
    dataset.a.encoding = encoding
    with pytest.raises(gpuzarr.GPUZarrError, match=r"encoding of a .* drop_encoding"):
        gpuzarr.compress_store(dataset.chunk() if lazy else dataset, target, lossless=True)
    assert not (target / "zarr.json").exists()


@pytest.mark.parametrize("options", [{}, {"chunks": 999}, {"mask_and_scale": False}])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_packed_values_from_a_file_keep_their_integers(kind, options, target, tmp_path):
    packed = np.arange(-32768, 32768, dtype="i2")
    attributes = {"scale_factor": kind(0.0017), "add_offset": kind(273.15), "_FillValue": packed[0]}
    variables = {"a": ("x", packed, attributes), "one": ((), packed[9], attributes)}
    xarray.Dataset(variables).to_netcdf(tmp_path / "in.nc")
    with xarray.open_dataset(tmp_path / "in.nc", **options) as dataset:
        gpuzarr.compress_store(dataset, target)
    np.testing.assert_array_equal(zarr.open_array(target / "a")[...], packed)


def test_a_change_to_the_file_behind_a_lazy_dataset_shows(target, tmp_path):
    def compress(values):
        xarray.Dataset({"a": ("x", values)}).to_netcdf(tmp_path / "in.nc")
        with xarray.open_dataset(tmp_path / "in.nc") as dataset:
            gpuzarr.compress_store(dataset, target, shards=(1,))

    compress(np.arange(40))
    with pytest.raises(gpuzarr.GPUZarrError, match="has changed"):
        compress(np.where(np.arange(40) == 1, 7, np.arange(40)))


def test_a_coordinate_can_be_the_source(target):
    gpuzarr.compress_store(xarray.Dataset({"x": [1, 2]}).x, target)
    assert xarray.open_zarr(target)["data"].values.tolist() == [1, 2]


def test_a_graph_that_gives_fewer_values_than_it_claims_is_not_padded(target):
    array = dask.array.ones(10).map_blocks(lambda block: block[:7], dtype=float)
    with pytest.raises(gpuzarr.GPUZarrError, match=r"gives \(7,\), but says"):
        gpuzarr.compress_store(array, target, lossless=True)


def test_a_task_that_cannot_be_sent_fails_the_job(source, target, client, monkeypatch):
    def closed(*_, **__):
        raise Exception("the client is closed")

    monkeypatch.setattr(client, "submit", closed)
    with pytest.raises(gpuzarr.GPUZarrError, match="cannot send a task"):
        gpuzarr.compress_store(source, target, client=client, lossless=True)
