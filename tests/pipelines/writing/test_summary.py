"""What the summary says of the source's size on disk, and of the target's name."""

import h5py
import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from gpuzarr.pipelines.export.decompress import decompress_store
from tests.support import awkward
from tests.support.stores import contents

REPEATED = np.tile(np.random.default_rng(0).normal(size=(10, 512)).astype("f4"), (20, 1))


def save(kind, values, path):
    """Returns its size on disk."""
    if kind == "hdf5":
        with h5py.File(path, "w") as file:
            file.create_dataset("a", data=values, chunks=values.shape, compression="gzip")
        return path.stat().st_size
    if kind == "zip":
        with zarr.storage.ZipStore(path, mode="w") as store:
            zarr.create_array(store, data=values)
        return path.stat().st_size
    zarr.create_group(path, zarr_format=kind).create_array("g/a", data=values)
    return sum(map(len, contents(path).values()))


@pytest.mark.parametrize("kind", ["hdf5", "zip", 2, 3])
@pytest.mark.parametrize("grows", [False, True])
def test_the_size_is_given_against_the_source_on_disk(kind, grows, target, tmp_path):
    size = save(kind, REPEATED if grows else awkward.field((200, 512)), tmp_path / "in")
    for _ in ("written", "already finished"):
        report = gpuzarr.compress_store(tmp_path / "in", target, abs_error=0.01)
        ratio = size / sum(map(len, contents(target).values()))
        assert (report.source_nbytes_on_disk, report.ratio_on_disk) == (size, ratio)
        assert (report.ratio > 1, ratio < 1) == (True, grows)
        assert ["is larger than the source" in w for w in report.warnings] == [True] * grows
        assert f"{ratio:.2f} against the source" in " ".join(str(report).split())
        assert report.to_dict()["ratio_on_disk"] == ratio


def test_values_in_memory_have_no_size_on_disk(target, tmp_path):
    xarray.Dataset({"a": (("y", "x"), REPEATED)}).to_netcdf(tmp_path / "in.nc")
    with xarray.open_dataset(tmp_path / "in.nc") as dataset:
        report = gpuzarr.compress_store(dataset.isel(y=slice(9)), target, abs_error=0.01)
    assert (report.source_nbytes_on_disk, "on disk" in str(report)) == (None, False)


def test_a_plan_gives_a_files_size_and_decompressing_does_not_warn(source, target, tmp_path):
    plan = gpuzarr.compress_store(source, target, abs_error=0.01, dry_run=True)
    assert (plan.source_nbytes_on_disk, plan.ratio_on_disk) == (source.stat().st_size, None)
    gpuzarr.compress_store(source, target, abs_error=0.01)
    assert decompress_store(target, tmp_path / "plain.zarr").warnings == ()


@pytest.mark.parametrize("name", ["out.zip", "out.zarr.ZIP", "out.tar.gz", "out.grib", "out.h5/"])
def test_a_store_that_is_named_like_a_file_is_warned_of(name, source, tmp_path):
    for dry_run in (True, False):
        report = gpuzarr.compress_store(
            source, f"{tmp_path}/{name}", abs_error=0.1, dry_run=dry_run
        )
        assert ["is a folder" in warning for warning in report.warnings] == [True]


def test_so_is_a_plain_store_but_not_a_real_file(source, tmp_path):
    assert "no .zip file" in decompress_store(source, tmp_path / "out.zip").warnings[0]
    assert decompress_store(source, tmp_path / "out.npy").warnings == ()
