"""`verify` fails if an attribute gives readers other values than the source's, and only then."""

import shutil

import netCDF4
import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from tests.support.series import values_at, write_steps


@pytest.fixture(scope="module")
def compressed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("attributes")
    codes = np.zeros((2, 6, 8), "i2")
    source = write_steps(
        folder / "run.nc",
        [0, 1],
        format="NETCDF4",
        TS=(values_at([0, 1]), {"units": "K", "valid_min": np.float32(100)}),
        PS=(codes, {"scale_factor": 0.5}),
        kind=(codes, {"flag_values": np.int16([0, 1]), "flag_meanings": "land sea"}),
    )
    with netCDF4.Dataset(source, "a") as file:
        file.createDimension("chars", 3)
        file.createVariable("label", "S1", ("time", "chars"))[:] = [list("abc"), list("def")]
    gpuzarr.compress_store(source, folder / "run.zarr", abs_error=0.01)
    return source, folder / "run.zarr"


@pytest.mark.filterwarnings("ignore:.*specification")
@pytest.mark.parametrize(
    ("path", "name", "value", "is_ok"),
    [
        ("time", "units", "days since 2001-01-01", False),
        ("time", "units", "days since 2000-1-1 00:00:00", True),
        ("time", "calendar", "360_day", False),
        ("time", "calendar", "365_day", True),
        ("TS", "valid_min", 285.0, False),
        ("TS", "valid_max", 285.0, False),
        ("TS", "missing_value", 280.0, False),
        ("kind", "flag_meanings", "sea land", False),
    ],
)
def test_an_edited_attribute(compressed, tmp_path, path, name, value, is_ok):
    source, store = compressed[0], shutil.copytree(compressed[1], tmp_path / "edited.zarr")
    zarr.open_array(store / path, mode="r+").attrs[name] = value
    zarr.consolidate_metadata(store)
    verdict = gpuzarr.verify_store(store, source)
    assert verdict.ok == is_ok
    found = verdict.warnings if is_ok else verdict.problems
    assert f"the attribute {name} of /{path} differs from the source's" in found


def test_the_same_values_a_year_later_are_not_in_the_store(tmp_path):
    this, later = (
        xarray.Dataset({"count": ("time", [1, 2])}, {"time": xarray.date_range(year, periods=2)})
        for year in ("2001", "2002")
    )
    gpuzarr.compress_store(this, tmp_path / "out.zarr")
    assert not gpuzarr.verify_store(tmp_path / "out.zarr", later).ok


@pytest.mark.parametrize("name", ["kept.nc", "kept.h5"])
def test_a_files_own_form_of_attributes_and_text_is_no_change(compressed, tmp_path, name):
    gpuzarr.decompress_store(compressed[1], tmp_path / name, keep_compressed=True)
    for source in compressed:
        verdict = gpuzarr.verify_store(tmp_path / name, source)
        assert (verdict.problems, verdict.warnings) == ((), ())
