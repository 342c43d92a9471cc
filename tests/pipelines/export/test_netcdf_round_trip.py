"""Random NetCDF files look the same to netCDF4 and xarray in a store, and after a round trip.

GPUZARR_TEST_SEEDS=2000 tries that many files.
"""

import warnings

import netCDF4
import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from gpuzarr import decompress_store
from tests.support.cases import examples
from tests.support.netcdf_files import BOUND_ATTRIBUTE, RandomFile, groups_of, header_of

BOUNDS = [
    {"abs_error": 0.3},
    {"abs_error": 0.125},
    {"range_error": 0.03},
    {"range_error": 1e-3},
    {"pointwise_error": 0.02},
    {"lossless": True},
]


def assert_within(decoded, original, array, scale=1):
    if not (array.abs_error or array.pointwise_error):
        np.testing.assert_array_equal(decoded, original, strict=True)
        return
    assert decoded.dtype == original.dtype
    share, error = array.pointwise_error or 0, (array.abs_error or 0) * scale
    np.testing.assert_allclose(decoded.astype("f8"), original.astype("f8"), share, error)


def assert_same_to_netcdf4(before, after, array):
    for variable in before, after:
        variable.set_auto_scale(before.dtype != str and np.dtype(before.dtype).kind != "f")
    ours, theirs = before[...], after[...]
    if np.asarray(ours).dtype.kind in "iuf":
        np.testing.assert_array_equal(np.ma.getmaskarray(theirs), np.ma.getmaskarray(ours))
    if array.range_error:
        valid = np.ma.masked_invalid(ours).compressed().astype("f8")
        assert array.abs_error == pytest.approx(array.range_error * np.ptp(valid), rel=1e-12)
    for variable in before, after:
        variable.set_auto_maskandscale(False)
    assert_within(np.asarray(after[...]), np.asarray(before[...]), array)
    recorded = [after.getncattr(name) for name in after.ncattrs() if BOUND_ATTRIBUTE.match(name)]
    assert recorded == list(filter(None, [array.abs_error, array.pointwise_error]))


def assert_same_to_xarray(before, after, arrays, group, *, is_store):
    assert set(after.variables) == set(before.variables)
    for name, ours in before.variables.items():
        theirs, array = after.variables[name], arrays[f"{group}/{name}".lstrip("/")]
        assert theirs.dims == ours.dims
        values, scale = theirs.values, ours.encoding.get("scale_factor", 1)
        if is_store and ours.dtype.kind in "OSUT":  # each back end has its own types of text
            assert str(values.tolist()) == str(ours.values.tolist())
        elif is_store and ours.dtype.names:  # a store's records have no padding
            assert values.tolist() == ours.values.tolist()
        elif is_store and scale != 1:  # JSON has no float32, so xarray unpacks in double precision
            size = np.abs(np.nan_to_num(ours.values)) + ours.encoding.get("add_offset", 0)
            allowed = (1e-6 + (array.pointwise_error or 0)) * size + (array.abs_error or 0) * scale
            np.testing.assert_array_equal(np.isnan(values), np.isnan(ours.values))
            assert not (np.abs(values - ours.values) > allowed + np.finfo("f4").tiny).any()
        elif ours.dtype == object:
            assert str(values.tolist()) == str(ours.values.tolist())
        else:
            assert_within(values, ours.values, array, scale)


@pytest.mark.parametrize("seed", range(examples(12)))
def test_readers_see_the_same_file(seed, tmp_path, target):
    warnings.simplefilter("ignore")  # of attributes that the readers ignore, on both sides alike
    chance, source, back = RandomFile(seed), tmp_path / "in.nc", tmp_path / "back.nc"
    chance.write(source)
    options = chance.pick(BOUNDS) | {"mode": chance.pick(["fast", "dense"])}
    report = gpuzarr.compress_store(source, target, zarr_format=chance.pick([2, 3]), **options)
    arrays = {array.path: array for array in report.arrays}
    assert gpuzarr.verify_store(target, source).problems == ()
    assert decompress_store(target, back, deflate=chance.pick([None, 1])).warnings == ()

    assert header_of(back) == header_of(source)
    with netCDF4.Dataset(source) as before, netCDF4.Dataset(back) as after:
        paths = [group.path for group in groups_of(before)]
        for ours, theirs in zip(groups_of(before), groups_of(after), strict=True):
            for name, variable in ours.variables.items():
                array = arrays[f"{ours.path}/{name}".lstrip("/")]
                assert_same_to_netcdf4(variable, theirs[name], array)
    for path in paths:
        original = xarray.load_dataset(source, engine="netcdf4", group=path)
        exported = xarray.load_dataset(back, engine="netcdf4", group=path)
        stored = xarray.open_zarr(target, group=path[1:] or None, chunks=None, consolidated=False)
        assert_same_to_xarray(original, exported, arrays, path, is_store=False)
        assert_same_to_xarray(original, stored, arrays, path, is_store=True)
        assert list(zarr.open_group(target, path=path[1:], mode="r").attrs) == list(original.attrs)
