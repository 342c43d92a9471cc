"""Joined sources give what xarray shows of them, or an error that names two files."""

import json
import os
import pickle
import re

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.errors import JobError, UsageError
from gpuzarr.pipelines.runtime.inputs import Inputs
from gpuzarr.sources.opening import open_source
from gpuzarr.sources.views.request import Selection
from tests.support.series import (
    assert_holds,
    concatenated,
    loaded,
    values_at,
    write_steps,
)
from tests.support.stores import spy_on_writes, zarr_objects


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def join(sources, dimension="time", **options):
    bound = {} if options.keys() & {"abs_error", "range_error"} else {"lossless": True}
    report = gpuzarr.compress_store(sources, "out.zarr", join=dimension, **bound, **options)
    verdict = gpuzarr.verify_store("out.zarr", sources)
    assert verdict.ok, verdict.problems
    assert not [warning for warning in verdict.warnings if "selection" not in warning]
    return report


def opened(sources, dimension="time"):
    return Inputs(sources, open_source).open(dimension, Selection())


def test_the_command_takes_names_and_patterns_and_verify_learns_the_join(capsys):
    files = [write_steps(f"{name}.nc", [2 * n, 2 * n + 1]) for n, name in enumerate("cab")]
    flags = ["--join", "time", "--range-error", "1e-3", "--zarr-format", "2", "--json"]
    assert main(["compress", "a.nc", "[bc].nc", "out.zarr", *flags]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["source"], report["warnings"]) == ("c.nc and 2 more", [])
    assert_holds("out.zarr", concatenated(files), report["abs_error"])
    assert main(["verify", "out.zarr", "--against", *sorted(files)]) == 0
    assert main(["verify", "--against", "*.nc", "out.zarr"]) == 0
    write_steps("a.nc", [2, 3], TS=(values_at([2, 4]), {"units": "K"}))
    assert main(["verify", "out.zarr", "--against", "*.nc"]) == 1
    assert main(["compress", "*.nc", "other.zarr", "--lossless"]) == 2
    assert (
        "3 sources: name the dimension to join them along, with --join" in capsys.readouterr().err
    )


@pytest.mark.parametrize(
    ("first", "times", "units", "stored"),
    [
        ([0.0], [36.0], "hours since 2000-01-01", "days since 2000-01-01"),
        ([0.0], [25.0], "hours since 2000-01-01", "hours since 2000-01-01"),
        (
            np.int32([0]),
            np.int32([30]),
            "minutes since 2000-01-02 3:00 +01:00",
            "minutes since 2000-01-01",
        ),
        (
            np.float32([0]),
            [3],
            "milliseconds since 2000-01-02 00:00:00.5",
            "milliseconds since 2000-01-01",
        ),
        ([0.0], [730_120.25], "days since 0001-01-01", "days since 2000-01-01"),
    ],
)
def test_times_keep_the_first_units_only_if_those_hold_them_exactly(first, times, units, stored):
    options = {"calendar": "proleptic_gregorian"}
    files = [
        write_steps("a.nc", [0], times=first, **options),
        write_steps("b.nc", [1], times=times, units=units, **options),
    ]
    join(files)
    coder = xarray.coders.CFDatetimeCoder(use_cftime=True)
    found = loaded("out.zarr", decode_times=coder)
    expected = [xarray.load_dataset(file, decode_times=coder).time.item() for file in files]
    assert list(found.time.values) == list(found.time_bnds[:, 1].values) == expected
    assert found.time.encoding["units"] == stored


def test_nanoseconds_survive():
    times = np.array(["2020-01-01", "2021-06-01T00:00:00.000000007"], "M8[ns]")
    parts = [xarray.Dataset({"n": ("time", [n])}, {"time": times[[n]]}) for n in (1, 0)]
    join(parts)
    assert (loaded("out.zarr").time.values == times).all()


def test_other_packing_is_unpacked_and_the_same_stays_packed():
    codes = np.arange(48, dtype="i2").reshape(1, 6, 8)
    packings = [(0.5, 0, 3), (0.01, 250, 7), (0.01, 250, 7)]
    files = [
        write_steps(
            f"{n}.nc",
            [n],
            TS=(
                codes,
                {
                    "scale_factor": np.float32(scale),
                    "add_offset": np.float32(offset),
                    "_FillValue": fill,
                },
            ),
        )
        for n, (scale, offset, fill) in enumerate(packings)
    ]
    assert "unpacked, as float32" in join(files).warnings[0]
    assert_holds("out.zarr", concatenated(files))
    gpuzarr.decompress_store("out.zarr", "back.nc")
    xarray.testing.assert_equal(xarray.load_dataset("back.nc"), concatenated(files))
    join(files[1:], overwrite=True)
    assert zarr.open_array("out.zarr/TS").dtype == "i2"
    assert_holds("out.zarr", concatenated(files[1:]), 2e-5)  # which unpacks in float32


@pytest.mark.parametrize("dtypes", [("i4", "f4"), ("f4", "i4"), ("i8", "u8"), ("i2", "i4")])
def test_integers_that_become_floats_get_a_warning(dtypes):
    values = np.arange(48).reshape(1, 6, 8)
    files = [write_steps(f"{n}.nc", [n], TS=values.astype(dtype)) for n, dtype in enumerate(dtypes)]
    warnings = " ".join(join(files, abs_error=0.1).warnings)
    assert ("/TS is integers in some sources" in warnings) == (dtypes != ("i2", "i4"))


@pytest.mark.parametrize("dtype", ["f4", "u1"])
def test_one_files_fill_value_may_be_anothers_value(dtype):
    values = np.arange(48, dtype=dtype).reshape(1, 6, 8)
    files = [write_steps(f"{n}.nc", [n], TS=(values, {"_FillValue": 5 + n})) for n in (0, 1)]
    join(files)
    assert_holds("out.zarr", concatenated(files))
    assert loaded("out.zarr").TS.isnull().sum() == 2


def test_variables_of_other_files_are_merged_and_missing_where_no_file_has_them():
    counts = np.full((2, 6, 8), 255, "u1")
    files = [
        write_steps("ts2.nc", [2, 3]),
        write_steps("n.nc", [1, 2], times=[24.0, 48.0], units="hours since 2000-1-1", n=counts),
        write_steps("ts0.nc", [0, 1]),
    ]
    xarray.Dataset({"height": ("lat", np.arange(6.0))}).to_netcdf("grid.nc")
    assert "no source has /n at 2 of the 4 steps" in join(["grid.nc", *files]).warnings[0]
    others = [xarray.load_dataset(name) for name in ("n.nc", "grid.nc")]
    expected = xarray.merge(
        [concatenated(files[::-2]), *others], join="outer", compat="no_conflicts"
    )
    assert_holds("out.zarr", expected)


def test_a_gap_is_a_warning_but_a_short_month_is_none():
    for name, day in zip("abcde", [0, 31, 59, 90, 151], strict=True):
        write_steps(f"{name}.nc", [day])
    assert opened("*.nc").warnings == [
        "time has a gap between d.nc, which ends at 2000-04-01 00:00:00, and e.nc, which begins "
        "at 2000-06-01 00:00:00"
    ]


@pytest.mark.parametrize(
    ("days", "options", "cause"),
    [
        ([1, 2], {}, "overlap in time"),
        ([0.5], {}, "overlap in time"),
        ([2], {"calendar": "360_day"}, "the calendar noleap .* the calendar 360_day"),
        ([2], {"units": "months since 2000-01-01"}, "no fixed length"),
        ([2], {"shape": (6, 9)}, "lon=8.*lon=9"),
        ([2], {"lat": np.arange(6.0)}, "differ in lat.* different grids"),
        ([2], {"TS": (values_at([2]), {"units": "degC"})}, "the units 'K'.*'degC'"),
        ([1], {"TS": values_at([5]), "PS": values_at([1])}, "different values of TS"),
        ([3, 2], {}, "rises in a.nc, but falls"),
    ],
)
def test_files_that_do_not_go_together_are_both_named(days, options, cause, tmp_path):
    files = write_steps("a.nc", [0, 1]), write_steps("b.nc", days, **options)
    with pytest.raises(JobError, match=cause) as caught:
        gpuzarr.compress_store(files, "out.zarr", join="time", lossless=True)
    assert all(file in str(caught.value) for file in files)
    assert not (tmp_path / "out.zarr").exists()


def test_other_spellings_of_a_calendar_and_of_units_are_the_same():
    spellings = [("noleap", "m/s"), ("365_day", "m s**-1")]
    for day, (calendar, units) in enumerate(spellings):
        write_steps(f"{day}.nc", [day], calendar=calendar, U=(values_at([day]), {"units": units}))
    assert opened("*.nc").arrays[-1].shape == (2, 6, 8)


def test_a_variable_that_disagrees_can_be_dropped_and_the_rest_sliced():
    for day in range(3):
        write_steps(f"{day}.nc", [day], TS=values_at([day]), ice=values_at([day])[0])
    with pytest.raises(JobError, match=r"0\.nc and 1\.nc differ in ice"):
        join("*.nc", only="ice")
    join("*.nc", drop="ice", slices={"time": slice(1, 3), "lon": slice(0, 4)})
    np.testing.assert_array_equal(loaded("out.zarr").TS, values_at([1, 2])[..., :4])


def test_arrays_are_stacked_in_the_order_of_their_numbers():
    steps = values_at(range(11))
    for number, step in enumerate(steps):
        np.save(f"step_{number}.npy", np.asfortranarray(step) if number % 2 else step.astype(">f4"))
    assert join("step_*.npy", "step").warnings == ()
    array = zarr.open_array("out.zarr")
    np.testing.assert_array_equal(array[...], steps)
    assert array.metadata.dimension_names[0] == "step"
    assert gpuzarr.verify_store("out.zarr", steps).ok
    [warning] = opened(sorted(f"step_{n}.npy" for n in range(11)), "step").warnings
    assert "step_10.npy before step_2.npy" in warning


def test_a_scalar_coordinate_becomes_the_dimension_and_other_coordinates_stay():
    parts = [
        xarray.Dataset(
            {"T": (("y", "x"), values_at([day])[0])},
            {
                "time": np.datetime64("2001-01-01", "ns") + np.timedelta64(day, "h"),
                "y": range(6),
                "height": 2.0,
                "run": day,
            },
        )
        for day in range(3)
    ]
    for name, part in zip("bca", parts, strict=True):
        part.to_netcdf(f"{name}.nc")
    join("*.nc")
    expected = xarray.concat(parts, "time", data_vars="all", coords="different", compat="equals")
    assert_holds("out.zarr", expected)
    gpuzarr.decompress_store("out.zarr", "back.nc")
    xarray.testing.assert_equal(xarray.load_dataset("back.nc"), expected)


def test_the_bounds_of_a_scalar_time_are_stacked_with_it():
    for day in range(2):
        attributes = {"units": "days since 2000-01-01", "bounds": "span"}
        coordinates = {"t": ((), float(day), attributes)}
        xarray.Dataset({"span": ("nv", [day, day + 1.0])}, coordinates).to_netcdf(f"{day}.nc")
    join("*.nc", "scan")
    assert loaded("out.zarr", decode_times=False).span.values.tolist() == [[0, 1], [1, 2]]


def test_a_joined_netcdf_file_is_verified_without_a_record_of_the_join():
    files = [write_steps(f"{day}.nc", [day]) for day in range(2)]
    gpuzarr.compress_store(files, "joined.nc", join="time", abs_error=0.01, file_format="netcdf")
    assert gpuzarr.verify_store("joined.nc", files).ok


def test_stacked_hdf5_files_export_again():
    for number in range(2):
        with h5py.File(f"{number}.h5", "w") as file:
            file.create_dataset("fields/rho", data=values_at([number])[0], maxshape=(None, 8))
            file.attrs["time"] = number
    assert "time of /" in join("*.h5", "step").not_carried[0]
    gpuzarr.decompress_store("out.zarr", "back.hdf5")
    with h5py.File("back.hdf5") as file:
        np.testing.assert_array_equal(file["fields/rho"], values_at([0, 1]))


def test_an_inner_falling_axis_of_zarr_stores_is_joined_and_a_change_to_one_shows(client):
    whole = xarray.Dataset({"T": (("z", "y", "x"), values_at(range(3)))}, {"y": -np.arange(6)})
    for name, rows in ("a", slice(4, 6)), ("b", slice(0, 4)):
        whole.isel(y=rows).to_zarr(f"{name}.zarr", zarr_format=2)
    join("*.zarr", "y", chunks=(2, 3, 8), client=client)
    assert_holds("out.zarr", whole)
    assert join("*.zarr", "y", chunks=(2, 3, 8)).status == "already finished"
    os.utime("a.zarr/T/0.0.0", (0, 0))
    with pytest.raises(UsageError, match="has changed"):
        join("*.zarr", "y", chunks=(2, 3, 8))


def test_text_is_joined():
    for day, word in enumerate(["ab", "cde"]):
        with netCDF4.Dataset(write_steps(f"{day}.nc", [day], format="NETCDF4"), "a") as file:
            file.createDimension("chars", 3)
            file.createVariable("date", "S1", ("time", "chars"))[:] = [[*word.ljust(3, "\0")]]
            file.createVariable("note", str, "time")[0] = word
    join("*.nc")
    assert_holds("out.zarr", concatenated(["0.nc", "1.nc"]))


def test_a_join_resumes_to_the_bytes_of_a_clean_run(monkeypatch, tmp_path):
    files = [write_steps(f"{day}.nc", [day]) for day in range(4)]
    options = {"join": "time", "range_error": 1e-3, "shards": (1, 6, 8)}
    with monkeypatch.context() as patch:
        spy_on_writes(patch, room=4)
        with pytest.raises(JobError, match="No space"):
            gpuzarr.compress_store(files, "out.zarr", **options)
    assert gpuzarr.compress_store(files[::-1], "out.zarr", **options).status == "resumed"
    gpuzarr.compress_store(files, "clean.zarr", **options)
    assert zarr_objects(tmp_path / "out.zarr") == zarr_objects(tmp_path / "clean.zarr")


def test_a_reader_takes_little_room_for_each_file_and_names_one_that_has_gone():
    for number in range(100):
        np.save(f"{number}.npy", np.full(3, number))
    [array] = opened("*.npy", "step").arrays
    sent = pickle.dumps(array.reader)
    assert len(sent) < 100 * 100
    np.testing.assert_array_equal(
        pickle.loads(sent).read((slice(40, 60), slice(1, 2)))[:, 0], range(40, 60)
    )
    os.rename("50.npy", "gone")  # noqa: PTH104
    with pytest.raises(JobError, match=r"in 50\.npy"):
        array.reader.read((slice(0, 100), slice(0, 3)))


@pytest.mark.parametrize(
    ("sources", "cause"),
    [("no_*.nc", "the pattern no_*.nc matches nothing"), (["a.nc", "./a.nc"], "the same file")],
)
def test_slips_in_naming_the_sources_are_refused(sources, cause):
    write_steps("a.nc", [0])
    with pytest.raises(gpuzarr.GPUZarrError, match=re.escape(cause)):
        opened(sources)


def test_patterns_reach_into_folders_and_a_name_with_brackets_is_no_pattern(tmp_path):
    (tmp_path / "2000" / "01").mkdir(parents=True)
    for day, name in enumerate(["2000/a.nc", "2000/01/a.nc", "2000/.a.nc", "b[1].nc"]):
        write_steps(name, [day])
    assert opened("**/*a.nc").arrays[-1].shape[0] == 2
    assert opened(["*/a.nc", "b[1].nc"]).name == "2000/a.nc and 1 more"
