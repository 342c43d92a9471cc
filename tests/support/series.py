"""Small files of a series in time, written by netCDF4 with only the attributes that are named."""

import netCDF4
import numpy as np
import xarray

DAYS = "days since 2000-01-01"


def values_at(days, shape=(6, 8)):
    """A smooth field with noise, whose values depend on the day alone."""
    y, x = np.indices(shape)
    noise = (np.random.default_rng(abs(round(24 * day))).normal(0, 0.02, shape) for day in days)
    fields = [280 + 9 * np.sin(x / 9 + day / 7) * np.cos(y / 8) + next(noise) for day in days]
    return np.array(fields, "f4").reshape(len(fields), *shape)


def write_steps(path, days, *, times=None, units=DAYS, calendar="noleap", shape=(6, 8), **arrays):
    """Writes TS, or else the `arrays`: each is its values, or a tuple of them and attributes.

    `times` are the numbers in `units`, if they are not the days themselves. Bounds are 0 wide.
    """
    times = np.asarray(days, float) if times is None else np.asarray(times)
    lat = arrays.pop("lat", np.linspace(-60, 60, shape[0]))
    form = arrays.pop("format", "NETCDF3_64BIT_DATA")
    with netCDF4.Dataset(path, "w", format=form) as file:
        for name, length in zip(("time", "lat", "lon", "nv"), (None, *shape, 2), strict=True):
            file.createDimension(name, length)
        time = file.createVariable("time", times.dtype, "time")
        time.setncatts({"units": units, "calendar": calendar, "bounds": "time_bnds"})
        time[:] = times
        file.createVariable("time_bnds", times.dtype, ("time", "nv"))[:] = np.c_[times, times]
        file.createVariable("lat", "f8", "lat")[:] = lat
        for name, given in (arrays or {"TS": (values_at(days, shape), {"units": "K"})}).items():
            values, attributes = given if isinstance(given, tuple) else (given, {})
            attributes, axes = dict(attributes), ("time", "lat", "lon")[-values.ndim :]
            fill = attributes.pop("_FillValue", None)
            variable = file.createVariable(name, values.dtype, axes, fill_value=fill)
            variable.setncatts(attributes)
            variable.set_auto_maskandscale(False)
            variable[:] = values
    return str(path)


def loaded(store, **options):
    return xarray.open_zarr(store, chunks=None, **options).load()


def concatenated(files):
    """What xarray shows of the files, which are in order."""
    parts = [xarray.load_dataset(file) for file in files]
    return xarray.concat(parts, "time", data_vars="minimal", coords="minimal", compat="equals")


def assert_holds(store, expected, bound=0.0):
    found = loaded(store)
    assert set(found.variables) == set(expected.variables)
    for name, variable in expected.variables.items():
        assert found[name].dims == variable.dims
        if bound and name in expected.data_vars and variable.dtype.kind == "f":
            ours, theirs = (np.asarray(v, "f8") for v in (found[name], variable))
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name].values, variable.values, err_msg=name)


def split_in_ten(whole, folder):
    """Writes each of a file's ten days alone, under shuffled names and in three time units."""
    units = [
        "days since 1920-01-01",
        "hours since 1900-01-01 06:00:00",
        "seconds since 1920-01-03T00:00:00",
    ]
    dataset, files = xarray.load_dataset(whole)[["TS", "time_bnds", "gw"]], []
    for day, letter in enumerate("gcjaehbfid"):
        part = dataset.isel(time=[day])
        for name in ("time", "time_bnds"):
            part[name].encoding = {"units": units[day % 3], "calendar": "noleap", "dtype": "f8"}
        files.append(str(folder / f"ts_{letter}.nc"))
        part.to_netcdf(files[-1])
    return dataset, files
