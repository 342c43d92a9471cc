"""What `xarray.open_mfdataset` returns is stored whole, though its encoding is the first file's."""

import netCDF4
import numpy as np
import pytest
import xarray

import gpuzarr

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")


def add(file, dtype, values, fill=None, **attributes):
    variable = file.createVariable("a", dtype, ("time", "n")[: np.ndim(values)], fill_value=fill)
    variable.setncatts(attributes)
    variable.set_auto_maskandscale(False)
    variable[:] = np.array(values, object if dtype is str else dtype)


def bounds(file, n):
    file["time"].bounds = "a"
    add(file, "f8", 3 * n + np.array([[0, 1], [1, 2], [2, 3]]))


def times(dtype, units, values=(1, 2, 3), fill=None):
    return lambda f, n: add(f, dtype, values, fill, units=units[n], calendar=f["time"].calendar)


def in_months(file, n):
    file["time"].units = "months since 2000-01-01"


SINCE = "days since 2000-01-01"
# Each with a part of the warning that it needs.
CASES = {
    "bounds": (bounds, "standard", None),
    "cftime bounds": (bounds, "noleap", None),
    "other units": (times("i4", [SINCE, "hours since 2001-01-01"]), "standard", "nanoseconds"),
    "float32 times": (
        times("f4", ["seconds since 2000-01-01", "seconds since 2009-01-01"]),
        "360_day",
        "microseconds",
    ),
    "missing times": (times("i4", [SINCE] * 2, (1, -1, 3), -1), "standard", None),
    "months": (in_months, "360_day", "microseconds"),
    "durations": (lambda f, n: add(f, "f4", [0.25, 1, n], units="days"), "standard", None),
    "wider text": (lambda f, n: add(f, str, ["a", "é" * (n + 2), ""]), "standard", None),
    "characters": (lambda f, n: add(f, "S1", [[b"a", b"\xff"]] * 3), "standard", None),
    "text in one": (lambda f, n: n or add(f, str, ["a", "b", ""]), "standard", "missing strings"),
    "integers in one": (lambda f, n: n or add(f, "i2", [1, 2, 3]), "standard", "unpacked"),
    "other packing": (
        lambda f, n: add(f, "i2", [1, -9, 3], -9, scale_factor=0.5 + n / 7, add_offset=99.0 * n),
        "standard",
        "unpacked",
    ),
    "other fill": (lambda f, n: add(f, "i2", [-9, -1, 3], [-9, -1][n]), "standard", "unpacked"),
    "other float fill": (
        lambda f, n: add(f, "f4", [-9, -1, 3], [-9, -1][n]),
        "standard",
        "unpacked",
    ),
    "two masks": (
        lambda f, n: add(f, "f4", [1e20, -99, n], 1e20, missing_value=np.float32(-99)),
        "standard",
        None,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_dataset_of_several_files_opens_as_it_was(name, tmp_path, target):
    write, calendar, warning = CASES[name]
    for number in range(2):
        with netCDF4.Dataset(tmp_path / f"{number}.nc", "w") as file:
            file.createDimension("time", None), file.createDimension("n", 2)
            time = file.createVariable("time", "f8", "time")
            time.setncatts({"units": SINCE, "calendar": calendar})
            time[:] = 3 * number + np.arange(3) + 0.5
            write(file, number)
    with xarray.open_mfdataset(f"{tmp_path}/?.nc", data_vars="all", decode_timedelta=True) as given:
        report = gpuzarr.compress_store(given, target, lossless=True)
        stored = xarray.open_zarr(target, decode_timedelta=True)
        xarray.testing.assert_equal(stored.load(), given.compute())
        assert gpuzarr.verify_store(target, given).ok
    assert [warning in note for note in report.warnings] == [True] * bool(warning)


def test_times_in_memory_are_not_rounded_to_their_encoding(target):
    dates = np.array(["2020-01-01T00:00:01", "2020-01-01T00:00:02"], "M8[ns]")
    dataset = xarray.Dataset({"a": ("x", dates)})
    dataset.a.encoding = {"units": "seconds since 1970-01-01", "dtype": "f4"}
    gpuzarr.compress_store(dataset, target)
    np.testing.assert_array_equal(xarray.open_zarr(target).a, dates)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_variable_of_mixed_objects_is_refused_by_name(lazy, target):
    dataset = xarray.Dataset({"odd": ("x", np.array(["a", 1], object))})
    with pytest.raises(gpuzarr.GPUZarrError, match="odd holds Python objects"):
        gpuzarr.compress_store(dataset.chunk(x=1) if lazy else dataset, target)
