"""Between a Zarr store and an HDF5 or NetCDF file with the filter, streams are copied."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.errors import JobError, UsageError
from gpuzarr.hdf5 import Filter
from gpuzarr.pipelines.runtime.workspace import Workspace
from tests.support.awkward import field
from tests.support.checks import assert_same_bits
from tests.support.filtered_files import damage_chunk, raw_chunks, read
from tests.support.snapshots import particles, write_hdf5

VALUES = field((10, 40, 50))


@pytest.fixture
def forbid_encoding(monkeypatch):
    return lambda: monkeypatch.delattr(Workspace, "encode")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("out.hdf5", {"abs_error": 0.01, "mode": "archive"}),
        ("out.nc", {"pointwise_error": 0.01, "abs_error": 1e-3, "mode": "dense"}),
        ("out.h5", {"lossless": True}),
    ],
)
def test_there_and_back_changes_no_byte_of_a_stream(
    name, settings, target, tmp_path, forbid_encoding
):
    dataset = xarray.Dataset({"t": (("time", "y", "x"), VALUES)}, {"x": np.arange(50.0)})
    layout = {"chunks": (4, 64, 50), "zarr_format": 2}  # longer than the array, along y
    gpuzarr.compress_store(dataset, target, **settings, **layout)
    streams = {(4 * n, 0, 0): (target / f"t/{n}/0/0").read_bytes() for n in range(3)}
    forbid_encoding()
    assert main(["decompress", str(target), str(tmp_path / name), "--keep-compressed"]) == 0
    with h5py.File(tmp_path / name) as root:
        assert raw_chunks(root["t"]) == streams
        assert_same_bits(root["t"][...], zarr.open_array(target / "t")[...])
        assert root["t"].attrs.get("gpuzarr_abs_error") == settings.get("abs_error")
    if name.endswith(".nc"):
        with netCDF4.Dataset(tmp_path / name) as root:
            assert_same_bits(root["t"][...].data, zarr.open_array(target / "t")[...])
    back = tmp_path / "back.zarr"
    gpuzarr.compress_store(tmp_path / name, back, only="t", drop="x", zarr_format=2)
    assert [(back / f"t/{n}/0/0").read_bytes() for n in range(3)] == list(streams.values())
    ours, theirs = (zarr.open_array(store / "t") for store in (back, target))
    assert ours.compressors == theirs.compressors
    assert not [name for name in ours.attrs if name.startswith("gpuzarr")]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_what_the_filter_wrote_goes_to_zarr_without_a_bound(zarr_format, target, tmp_path):
    path, settings = tmp_path / "in.h5", Filter(abs_error=0.01, mode="archive")
    with h5py.File(path, "w") as root:
        options = {"chunks": (4, 40, 50), "fillvalue": -5, "fletcher32": True}
        root.create_dataset("t", VALUES.shape, ">f4", **options, **settings)[:4] = VALUES[:4]
        root["plain"] = VALUES[0]
    assert gpuzarr.compress_store(path, target, zarr_format=zarr_format).warnings == ()
    for name in "t", "plain":
        assert_same_bits(zarr.open_array(target / name)[...], read(path, name))


@pytest.mark.parametrize("mode", ["fast", "archive"])
def test_values_whose_streams_do_not_fit_are_unchanged_too(mode, target, tmp_path):
    fields, name = particles((0, 9000, 0, 0, 0, 0)), "PartType1/Velocities"
    source, small = write_hdf5(tmp_path / "snap", fields, 2)[0], tmp_path / "small"
    gpuzarr.compress_store(source, small, file_format="hdf5", abs_error=0.5, mode=mode)
    values = np.concatenate([read(small / f"snap.{n}.hdf5", name) for n in range(2)])
    gpuzarr.compress_store(small, target)
    assert_same_bits(zarr.open_array(target / name)[...], values)
    part = {"particle": slice(7, None)}
    gpuzarr.decompress_store(target, tmp_path / "part.h5", keep_compressed=True, slices=part)
    with h5py.File(tmp_path / "part.h5") as root:
        assert_same_bits(root[name][...], values[7:])
        assert root[name].attrs["gpuzarr_abs_error"] == 0.5


@pytest.mark.parametrize(("dtype", "order"), [("<f4", "F"), (">f4", "C")])
def test_a_store_in_another_order_keeps_its_values(dtype, order, target, tmp_path):
    codec = gpuzarr.GPUZarr(abs_error=0.01)
    options = {"zarr_format": 2, "order": order, "compressors": codec}
    array = zarr.create_array(target, data=VALUES.astype(dtype), **options)
    report = gpuzarr.decompress_store(target, tmp_path / "out.h5", keep_compressed=True)
    assert report.arrays[0].ratio > 3
    assert_same_bits(read(tmp_path / "out.h5", "out"), array[...])
    gpuzarr.compress_store(tmp_path / "out.h5", tmp_path / "back", zarr_format=2)
    assert_same_bits(zarr.open_array(tmp_path / "back" / "out")[...], array[...])


def test_damage_is_not_copied(source, target, tmp_path):
    gpuzarr.compress_store(source, tmp_path / "in.h5", abs_error=0.01, file_format="hdf5")
    damage_chunk(tmp_path / "in.h5", "in", 0)
    with pytest.raises(JobError, match=r"the chunk .*in\.h5:/in/0,0,0"):
        gpuzarr.compress_store(tmp_path / "in.h5", target)
    with pytest.raises(UsageError, match="is for HDF5 and NetCDF files, not for npy"):
        gpuzarr.decompress_store(source, tmp_path / "out.npy", keep_compressed=True)


@pytest.mark.parametrize("name", ["part.h5", "part.nc"])
def test_a_selection_verifies_against_the_whole_source(name, target, tmp_path):
    whole = xarray.Dataset(dict.fromkeys("tu", (("time", "y", "x"), VALUES)))
    gpuzarr.compress_store(whole, target, abs_error=0.01, only="t", slices="time=2:5")
    gpuzarr.decompress_store(target, tmp_path / name, keep_compressed=True, slices="y=1:")
    for source in whole, target:
        assert gpuzarr.verify_store(tmp_path / name, source).problems == ()
    assert not gpuzarr.verify_store(tmp_path / name, whole.roll(time=1)).ok


@pytest.mark.parametrize("keep_order", [False, True])
def test_sorted_values_of_the_archive_mode_verify_within_their_bound(keep_order, target, tmp_path):
    fields, name = particles((0, 3000, 0, 0, 0, 0)), "PartType1/Velocities"
    source, kept = write_hdf5(tmp_path / "snap", fields, 1)[0], tmp_path / "kept.hdf5"
    options = {"mode": "archive", "order": "ids", "keep_order": keep_order}
    gpuzarr.compress_store(source, target, abs_error=0.5, **options)
    gpuzarr.decompress_store(target, kept, keep_compressed=True)
    assert gpuzarr.verify_store(kept, source).problems == ()
    with h5py.File(source, "r+") as root:
        root[name][0] += 2
    [problem] = gpuzarr.verify_store(kept, source).problems
    assert "off by more than 0.5" in problem


def test_a_bound_that_the_source_had_already_excuses_no_difference(target, tmp_path):
    plain, kept = tmp_path / "plain.h5", tmp_path / "kept.h5"
    gpuzarr.compress_store({"t": VALUES}, target, abs_error=0.5, mode="archive")
    gpuzarr.decompress_store(target, plain)
    gpuzarr.compress_store(plain, kept, file_format="hdf5", lossless=True)
    with h5py.File(plain, "r+") as root:
        root["t"][0, 0, 0] += 0.1
    [problem] = gpuzarr.verify_store(kept, plain).problems
    assert "not exact" in problem


def test_only_a_zarr_target_is_told_of_the_format_that_ome_wants(target, tmp_path):
    image = xarray.Dataset({"t": (("y", "x"), VALUES[0])}, attrs={"multiscales": [{"name": "t"}]})
    reports = [
        gpuzarr.compress_store(image, target, lossless=True),
        gpuzarr.compress_store(image, tmp_path / "a.h5", lossless=True, file_format="hdf5"),
        gpuzarr.decompress_store(target, tmp_path / "b.nc", keep_compressed=True),
        gpuzarr.decompress_store(target, tmp_path / "c.h5"),
    ]
    assert ["OME-Zarr" in str(r.warnings) for r in reports] == [True, False, False, False]
