"""Files that other programs wrote, compared through readers that are not gpuzarr's."""

import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from tests.sources.hdf5.test_netcdf import assert_same_dataset
from tests.support.checks import assert_within

pytestmark = pytest.mark.filterwarnings("ignore:Both zarr.json")
FORMATS = pytest.mark.parametrize("zarr_format", [2, 3])


@FORMATS
@pytest.mark.parametrize(
    "name",
    [
        "netcdf4_cesm_fv/orig.TS.10days.nc",
        "netcdf_observations/issue671.nc",
        "netcdf_observations/20171025_2056.Cloud_Top_Height.nc",
    ],
)
def test_xarray_sees_the_same_dataset(name, zarr_format, real_files, target):
    report = gpuzarr.compress_store(
        real_files / name, target, range_error=1e-3, zarr_format=zarr_format
    )
    # The cloud heights are deflated integers, which the fast mode does not shrink as well.
    said = ["is larger than the source" in warning for warning in report.warnings]
    assert (said, report.not_carried) == ([True] * ("Cloud" in name), ())
    assert {array.path for array in report.arrays if array.abs_error} <= {"TS", "gw"}
    assert_same_dataset(real_files / name, target, report)
    assert gpuzarr.verify_store(target, real_files / name).warnings == ()


@FORMATS
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("ome_zarr/v0.4", 3),
        ("ome_zarr/v0.5", 3),
        ("zarr_v2_fortran_order/array_blosc_F.zarr", 1),
        *(
            (f"zarr_v3_zarrs/{name}.zarr", 1)
            for name in (
                "array_blosc_transpose",
                "array_gzip",
                "array_write_read",
                "array_zstd",
                "sharded_array_write_read",
            )
        ),
    ],
)
def test_stores_keep_their_values_and_metadata(name, count, zarr_format, real_files, target):
    report = gpuzarr.compress_store(
        real_files / name, target, abs_error=0.01, zarr_format=zarr_format
    )
    assert (len(report.arrays), report.not_carried) == (count, ())
    for array in report.arrays:
        theirs, ours = (
            zarr.open_array(root / array.path, mode="r") for root in (real_files / name, target)
        )
        assert_within(ours[...], theirs[...], array.abs_error or 0)
        # In format 2, xarray would mask a fill value of 0, so none is stated.
        np.testing.assert_equal(ours.fill_value or 0, theirs.fill_value)
        assert theirs.attrs.asdict().items() <= ours.attrs.asdict().items()
    if "ome" in name:
        assert (
            zarr.open(target).attrs.asdict()
            == zarr.open(real_files / name, mode="r").attrs.asdict()
        )
        assert ("OME-Zarr readers" in str(report)) == (("0.4" in name) == (zarr_format == 3))


def test_a_raw_file_is_read_in_c_order(real_files, corpus, target):
    raw = real_files / "raw_f32/vorticity.128_128_41"
    report = gpuzarr.compress_store(raw, target, range_error=1e-3, shape=(41, 128, 128), dtype="f4")
    assert_within(
        zarr.open_array(target)[...], np.load(corpus / "turb_vorticity_3d.npy"), report.abs_error
    )


def test_a_file_that_xarray_has_open_gives_the_same_dataset(real_files, target):
    name = real_files / "netcdf4_cesm_fv/orig.TS.10days.nc"
    with xarray.open_dataset(name) as dataset:
        report = gpuzarr.compress_store(dataset, target, abs_error=0.01)
    assert_same_dataset(name, target, report)
