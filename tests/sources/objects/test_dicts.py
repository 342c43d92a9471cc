"""A dict of arrays as a source."""

import dask.array
import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from tests.support.awkward import field
from tests.support.checks import assert_within


def test_keys_name_arrays_and_dicts_or_slashes_make_groups(target, tmp_path):
    values = field((6, 8))
    stored = zarr.create_array(tmp_path / "in.zarr", data=values, attributes={"units": "K"})
    given = {
        "a": values,
        "step": 7,
        "gas/T": dask.array.from_array(values, 4),
        "/gas/deep/ids": np.arange(5),
        "layers": {0: stored, "../x": values},
    }
    report = gpuzarr.compress_store(given, target, abs_error=0.1, fields={"T": {"lossless": True}})
    root = zarr.open_group(target)
    assert len(report.arrays) == 6
    assert (root["step"][()], root["gas/deep/ids"][:].tolist()) == (7, [0, 1, 2, 3, 4])
    assert_within(root["a"][:], values, 0.1)
    assert_within(root["layers/0"][:], values, 0.1)
    assert root["layers/0"].attrs["units"] == "K"
    assert (root["gas/T"][:] == values).all()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.zarr", "out.zarr"]
    assert gpuzarr.verify_store(target, given)
    assert not gpuzarr.verify_store(target, given | {"a": values + 1})


def test_data_arrays_bring_their_coordinates_which_must_agree(target):
    first = xarray.DataArray([1.0, 2.0], {"x": [0.1, 0.2]}, attrs={"units": "m"})
    gpuzarr.compress_store({"a": first, "b": 2 * first}, target, abs_error=0.5)
    expected = xarray.Dataset({"a": first, "b": 2 * first})
    xarray.testing.assert_identical(xarray.open_zarr(target, chunks=None), expected)
    with pytest.raises(gpuzarr.GPUZarrError, match="differ in their coordinates"):
        gpuzarr.describe_store({"a": first, "b": first.assign_coords(x=[0.1, 0.3])})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "empty dict"),
        ({"a": "run.nc"}, "a in <dict> must be an array"),
        ({("a", 1): np.ones(2)}, "must be names"),
        ({"a": np.ones(2), "a/b": np.ones(2)}, "two keys for 'a'"),
        ({1: np.ones(2), "1": np.ones(2)}, "two keys for '1'"),
    ],
)
def test_what_names_no_arrays_is_refused(given, message):
    with pytest.raises(gpuzarr.GPUZarrError, match=message):
        gpuzarr.describe_store(given)
