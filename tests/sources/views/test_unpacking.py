"""Packed integers take a bound in physical units, if a field names them."""

import netCDF4
import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from gpuzarr.errors import JobError
from tests.support.stores import spy_on_writes

BOUND = {"sst": {"abs_error": 0.25}}
SINGLE = {"scale_factor": np.float32(0.01), "add_offset": np.float32(280)}


def write(path, dtype="i2", fill=-32767, **attributes):
    limits = np.iinfo(dtype)
    codes = (
        np.random.default_rng(0).normal(0, 20, (30, 200)).cumsum(axis=1).astype("i8").astype(dtype)
    )
    codes[0, :4] = limits.min, limits.min + 2, limits.max, 7
    if fill is not None:
        codes[5:9] = fill
    with netCDF4.Dataset(path, "w") as root:
        root.createDimension("y", 30), root.createDimension("x", 200)
        variable = root.createVariable("sst", dtype, ("y", "x"), fill_value=fill)
        variable.setncatts(attributes)
        variable.set_auto_maskandscale(False)
        variable[:] = codes
    return path


def masked(path):
    with netCDF4.Dataset(path) as root:
        return np.ma.getmaskarray(root["sst"][:])


@pytest.mark.filterwarnings("ignore:.*multiple fill values")
@pytest.mark.parametrize(
    "form",
    [
        SINGLE,
        {"scale_factor": -0.01, "valid_min": np.int16(-100), "missing_value": np.int16(7)},
        {**SINGLE, "valid_range": np.array([-150, 150], "i2")},
        {"dtype": "i1", "fill": -1, "_Unsigned": "true", "scale_factor": np.float32(0.1)},
        {"dtype": "i4", "fill": None, "scale_factor": 1e-3, "add_offset": 1e5},
    ],
)
def test_the_bound_holds_for_what_readers_show_and_masks_stay(form, tmp_path, target):
    path = write(tmp_path / "in.nc", **form)
    report = gpuzarr.compress_store(path, target, fields=BOUND)
    gpuzarr.decompress_store(target, tmp_path / "out.nc")
    given = xarray.load_dataset(path).sst
    for found in xarray.open_zarr(target).sst, xarray.load_dataset(tmp_path / "out.nc").sst:
        assert found.dtype == given.dtype
        assert np.array_equal(found.isnull(), given.isnull())
        assert 0.2 < abs(found.astype("f8") - given).max() <= 0.25
    assert np.array_equal(masked(tmp_path / "out.nc"), masked(path))
    verdict = gpuzarr.verify_store(target, path)
    assert verdict.ok
    assert 0.2 < verdict.arrays[0].max_error <= report.abs_error == 0.25


@pytest.mark.parametrize(
    "settings",
    [
        {"abs_error": 0.25},
        {"fields": {"s*": {"abs_error": 0.25}}},
        {"fields": {"sst": {"abs_error": 0.004}}},
    ],
)
def test_without_its_name_or_any_gain_it_stays_packed(settings, tmp_path):
    plan = gpuzarr.compress_store(
        write(tmp_path / "in.nc", **SINGLE), tmp_path / "out", dry_run=True, **settings
    )
    assert (plan.arrays[0].dtype, plan.arrays[0].exact_because) == ("int16", "packed integers")


def test_it_is_smaller_than_exact_and_is_not_taken_for_the_exact_job(tmp_path, target):
    path = write(tmp_path / "in.nc", **SINGLE)
    exact = gpuzarr.compress_store(path, target)
    with pytest.raises(gpuzarr.GPUZarrError, match="with other settings"):
        gpuzarr.compress_store(path, target, fields=BOUND)
    lossy = gpuzarr.compress_store(path, target, fields=BOUND, overwrite=True)
    assert lossy.arrays[0].compressed_nbytes < 0.6 * exact.arrays[0].compressed_nbytes
    other = write(tmp_path / "other.nc", **SINGLE | {"add_offset": np.float32(281)})
    assert not gpuzarr.verify_store(target, other).ok


def test_a_lazy_dataset_takes_a_share_of_its_physical_range(tmp_path, target, client):
    dataset = xarray.open_dataset(write(tmp_path / "in.nc", **SINGLE), chunks={"y": 15})
    fields = {"sst": {"range_error": 1e-3}}
    report = gpuzarr.compress_store(dataset, target, fields=fields, client=client)
    assert report.abs_error == pytest.approx(1e-3 * float(dataset.sst.max() - dataset.sst.min()))
    assert abs(xarray.open_zarr(target).sst - dataset.sst).max() <= report.abs_error


def test_an_unfinished_job_that_kept_it_exact_goes_on_so(tmp_path, target, monkeypatch):
    """Version 0.1.0 ignored the bound."""
    path = write(tmp_path / "in.nc", **SINGLE)
    with monkeypatch.context() as patch:
        spy_on_writes(patch, room=0)
        with pytest.raises(JobError):
            gpuzarr.compress_store(path, target)
    assert gpuzarr.compress_store(path, target, fields=BOUND).status == "resumed"
    assert zarr.open_array(target / "sst").dtype == "i2"


def test_a_scale_that_is_no_number_is_refused(tmp_path, target):
    with pytest.raises(JobError, match="cannot be unpacked, as its scale_factor is 'small'"):
        gpuzarr.compress_store(
            write(tmp_path / "in.nc", scale_factor="small"), target, fields=BOUND
        )
