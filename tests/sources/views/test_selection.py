"""--only, --drop and --slice give what xarray's own selection gives, and verify knows of them."""

import h5py
import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.errors import JobError, UsageError
from gpuzarr.sources.opening import open_source
from gpuzarr.sources.views.request import check_selection
from gpuzarr.sources.views.selection import select
from tests.support import snapshots
from tests.support.awkward import field
from tests.support.stores import spy_on_writes

AXES = ("time", "lat", "lon")
GRID = {"time", "time_bnds", "lat", "lon"}


def climate():
    days = np.arange(8.0)
    return xarray.Dataset(
        {
            "TS": (AXES, field((8, 6, 10)), {"grid_mapping": "crs: lat lon"}),
            "TMAX": (AXES, field((8, 6, 10)) + 1),
            "depth": (("station",), np.arange(3.0), {"coordinates": "label"}),
            "label": (("station",), np.arange(3)),
            "time_bnds": (("time", "nbnd"), np.stack([days, days + 1], 1)),
            "crs": ((), 0),
        },
        {
            "time": ("time", days, {"units": "days since 2000-01-01", "bounds": "time_bnds"}),
            "lat": np.linspace(-75, 75, 6),
            "lon": np.arange(10.0),
        },
    )


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("climate") / "in.nc"
    climate().to_netcdf(path, unlimited_dims=["time"])
    return path


def selected(source, **selection):
    return {
        a.path: a.shape for a in select(open_source(source), check_selection(**selection)).arrays
    }


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({"only": "TS"}, {"TS", "crs", *GRID}),
        ({"only": "T*", "drop": "TS"}, {"TMAX", *GRID}),
        ({"only": "TMAX,depth"}, {"TMAX", "depth", "label", *GRID}),
        ({"only": ["TMAX"], "drop": ["l*"]}, {"TMAX", *GRID}),
        ({"only": "TMAX", "drop": "time_bnds"}, {"TMAX", "time", "lat", "lon"}),
        ({"drop": "T*"}, {"depth", "label", "crs", *GRID}),
    ],
)
def test_a_variable_brings_its_coordinates_unless_one_is_dropped_by_name(file, selection, expected):
    assert selected(file, **selection).keys() == expected


@pytest.mark.parametrize(
    ("given", "length"),
    [("time=2:5", 3), ("time=-3:", 3), ("time=::3", 3), ("time=-1", 1), ("time=4:99", 4)]
    + [({"time": form}, 3) for form in (slice(2, 5), (2, 5), range(2, 8, 2), "2:5")],
)
def test_a_slice_is_pythons(file, given, length):
    shapes = selected(file, slices=given)
    assert (shapes["TS"], shapes["time_bnds"], shapes["depth"]) == (
        (length, 6, 10),
        (length, 2),
        (3,),
    )


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"only": "TSS"}, "'TSS' of only matches nothing: the source has TS"),
        ({"drop": "TS,rain"}, "'rain' of drop matches nothing"),
        ({"only": []}, "nothing is selected"),
        ({"drop": "*"}, "leaves none"),
        ({"slices": "tim=0:2"}, "no dimension of the selected arrays: they have time, lat"),
        ({"only": "depth", "slices": "time=0:2"}, "they have station"),
        (
            {"slices": "time=2000:2010"},
            "is empty: it takes indices, and those of time run from 0 to 7",
        ),
        ({"slices": "lat=-30.5:30.5"}, "not values of its coordinate"),
        ({"slices": "time=::-1"}, "must be 1 or more"),
        ({"slices": "0:5"}, "such as time=0:120"),
        ({"slices": ["time=0:2", "time=4:6"]}, "names time twice"),
    ],
)
def test_a_selection_that_makes_no_sense_is_refused(file, selection, message):
    with pytest.raises(UsageError, match=message):
        selected(file, **selection)


def test_the_store_is_xarrays_selection_and_verifies_against_the_whole(file, target, capsys):
    flags = "--lossless --only TMAX --slice time=1:7:2 --slice lon=-4: --field TS:abs=1"
    assert main(["compress", str(file), str(target), *flags.split()]) == 0
    expected = xarray.load_dataset(file).isel(time=slice(1, 7, 2), lon=slice(-4, None))
    expected = expected[["TMAX", "time_bnds"]]
    xarray.testing.assert_identical(xarray.open_zarr(target), expected)
    assert "5 of the 8 indices of time, outside the slice 1:7:2" in capsys.readouterr().out

    verdict = gpuzarr.verify_store(target, file)
    assert verdict.ok
    assert any("the rest is in the source alone" in warning for warning in verdict.warnings)
    changed = climate()
    changed.TMAX[2, 0, 9] += 1  # which is not selected
    assert gpuzarr.verify_store(target, changed).ok
    changed.TMAX[3, 0, 9] += 1
    assert not gpuzarr.verify_store(target, changed).ok
    assert not gpuzarr.verify_store(target, climate().assign(rain=changed.TS)).ok
    cut = climate()[["TMAX", "time_bnds"]].isel(time=slice(1, 7, 2), lon=slice(-4, None))
    assert gpuzarr.verify_store(target, cut).ok


def test_a_selection_of_a_selection_verifies_against_both_sources(file, tmp_path):
    first, second = tmp_path / "first.zarr", tmp_path / "second.zarr"
    gpuzarr.compress_store(file, first, lossless=True, only="TMAX", slices="time=2:")
    gpuzarr.decompress_store(first, second, slices="time=1:3")
    assert gpuzarr.verify_store(second, first).ok
    assert gpuzarr.verify_store(second, file).ok
    gpuzarr.decompress_store(first, tmp_path / "out.nc", drop="lon", slices="time=1:3")
    expected = xarray.load_dataset(file)[["TMAX", "time_bnds"]].isel(time=slice(3, 5))
    xarray.testing.assert_identical(
        xarray.load_dataset(tmp_path / "out.nc"), expected.drop_vars("lon")
    )
    gpuzarr.decompress_store(first, tmp_path / "out.npy", only="TMAX")
    assert np.array_equal(np.load(tmp_path / "out.npy"), climate().TMAX[2:])


def test_a_job_resumes_with_its_own_slice_and_no_other(source, target, monkeypatch):
    settings = {"abs_error": 0.1, "chunks": (2, 64, 96), "shards": (2, 64, 96)}
    with monkeypatch.context() as patch:
        spy_on_writes(patch, room=2)
        with pytest.raises(JobError):
            gpuzarr.compress_store(source, target, slices={0: slice(0, 10)}, **settings)
    with pytest.raises(UsageError, match="with other settings"):
        gpuzarr.compress_store(source, target, slices={0: slice(10, 20)}, **settings)
    assert gpuzarr.compress_store(source, target, slices="0=:10", **settings).status == "resumed"
    assert abs(zarr.open_array(target)[...] - np.load(source)[:10]).max() <= 0.1


def test_a_cluster_computes_only_the_slice_of_a_dask_array(client, target):
    def only_early(block, block_id):
        assert block_id[0] < 2
        return block

    values = climate().TMAX.chunk(time=2)
    lazy = values.copy(data=values.data.map_blocks(only_early, meta=values.data))
    gpuzarr.compress_store(lazy, target, lossless=True, slices={"time": slice(1, 4)}, client=client)
    assert np.array_equal(zarr.open_array(target / "TMAX")[...], values[1:4])


def test_a_snapshot_counts_the_selected_particles_and_has_no_dangling_link(tmp_path, target):
    fields = snapshots.particles()
    [path] = snapshots.write_hdf5(tmp_path / "snap", fields)
    with h5py.File(path, "r+") as root:
        root["Gas"], root["Dark"] = h5py.SoftLink("/PartType0"), h5py.SoftLink("/PartType1")
        root.create_group("Units").attrs["length"] = 2.0
    gpuzarr.compress_store(path, target, lossless=True, only="PartType[14]", slices="particle=:20")
    assert gpuzarr.verify_store(target, path).ok
    gpuzarr.decompress_store(target, tmp_path / "out.hdf5")
    with h5py.File(tmp_path / "out.hdf5") as root:
        assert set(root) == {"Header", "Units", "PartType1", "PartType4", "Dark"}
        assert list(root["Header"].attrs["NumPart_Total"]) == [0, 20, 0, 0, 7, 0]
        assert np.array_equal(root["Dark/Velocities"], fields["PartType1/Velocities"][:20])


def test_what_zarr_cannot_hold_fails_verify_only_if_it_is_selected(tmp_path):
    with h5py.File(path := tmp_path / "in.h5", "w") as root:
        root["a"], root["b"] = np.arange(4), np.arange(5)
        root.create_dataset("refs", data=[root["a"].ref], dtype=h5py.ref_dtype)
    for name, selection, is_held in ("x", {"only": "a"}, True), ("y", {"drop": "b"}, False):
        gpuzarr.compress_store(path, tmp_path / name, **selection)
        assert gpuzarr.verify_store(tmp_path / name, path).ok == is_held
    with pytest.raises(UsageError, match="the length 4 in a but 5 in b"):
        gpuzarr.compress_store(path, tmp_path / "z", slices="0=:2")


def test_the_axes_of_a_simulations_grids_go_by_their_numbers(real_snapshots):
    found = selected(real_snapshots / "nyx_hdf5/z255_32.h5", only="temperature", slices="0=:8")
    assert found == {"native_fields/temperature": (8, 32, 32)}


def test_only_the_losses_of_what_is_left_out_are_forgiven():
    source = open_source({"my": np.arange(3), "my var": np.arange(3)})
    for what in (
        "the attribute k of /my",
        "the attribute k of /my var",
        "the other 3 of the 4 files",
    ):
        source.leave_out(what, "it is not in /data/run")
    assert select(source, check_selection(only="my var")).not_held == source.not_held[1:]
