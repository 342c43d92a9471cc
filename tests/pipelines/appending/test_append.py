"""An append adds steps in the store's own form, and changes no earlier value."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.errors import JobError, UsageError
from tests.support.series import (
    assert_holds,
    concatenated,
    loaded,
    split_in_ten,
    values_at,
    write_steps,
)
from tests.support.stores import contents

LAYOUT = {"chunks": (2, 4, 8), "shards": (4, 4, 8)}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def begin(days=(0, 1, 2), arrays=None, **options):
    file = write_steps("first.nc", days, **(arrays or {}))
    return gpuzarr.compress_store(file, "out.zarr", **(options or {"abs_error": 0.01, **LAYOUT}))


def append(source, **options):
    return gpuzarr.compress_store(source, "out.zarr", append="time", **options)


def test_ten_shuffled_days_of_real_data_equal_the_whole_file_joined_or_appended(
    real_files, tmp_path
):
    whole = real_files / "netcdf4_cesm_fv" / "orig.TS.10days.nc"
    expected, files = split_in_ten(whole, tmp_path)
    assert main(["compress", "ts_*.nc", "all.zarr", "--join", "time", "--abs-error", "0.01"]) == 0
    for file in files:
        assert main(["compress", file, "out.zarr", "--append", "time", "--abs-error", "0.01"]) == 0
    for store in "all.zarr", "out.zarr":
        assert_holds(store, expected, 0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"range_error": 1e-3, **LAYOUT},
        {"pointwise_error": 1e-4, "mode": "dense", "chunks": (2, 4, 8), "zarr_format": 2},
    ],
)
def test_earlier_values_the_bound_and_the_layout_stay(options):
    begin(**options)
    files, described = ["first.nc"], zarr.open_array("out.zarr/TS").metadata.to_dict()
    for days in [3], range(4, 11):
        before, hours = loaded("out.zarr").TS.values, 24.0 * (np.array(days) - 1)
        values = values_at(days) * 50, {"units": "K"}  # far outside the first range
        files.append(
            write_steps(f"{days[0]}.nc", days, times=hours, units="hours since 2000-1-2", TS=values)
        )
        report = append(files[-1])
        assert (report.status, report.appended.steps, report.warnings) == (
            "appended",
            len(days),
            (),
        )
        np.testing.assert_array_equal(loaded("out.zarr").TS[: len(before)], before)
    assert zarr.open_array("out.zarr/TS").metadata.to_dict() == described | {"shape": (11, 6, 8)}
    assert_holds("out.zarr", concatenated(files), report.abs_error or 1.5)
    verdict = gpuzarr.verify_store("out.zarr", files)
    assert (verdict.problems, verdict.warnings) == ((), ())
    next(Path("out.zarr/TS").glob("**/2/1/0")).unlink()
    assert "is missing" in gpuzarr.verify_store("out.zarr").problems[0]


def test_a_gpu_appends_the_bytes_that_a_cpu_does(emulated, tmp_path):
    begin(abs_error=0.01, **LAYOUT)
    copy = shutil.copytree(tmp_path / "out.zarr", tmp_path / "copy.zarr")
    assert "cpu" not in str(append(write_steps("next.nc", range(3, 6)), device="cuda").backends)
    gpuzarr.compress_store("next.nc", copy, append="time", device="cpu")
    assert contents(copy) == contents(tmp_path / "out.zarr")


def test_the_archive_mode_codes_no_value_twice():
    shape = (40, 48)
    smooth = np.sin(np.indices((16, *shape)) / 15).sum(axis=0).astype("f4")
    files = [
        write_steps(f"{a}.nc", range(a, b), shape=shape, TS=smooth[a:b])
        for a, b in [(0, 7), (7, 14), (14, 16)]
    ]
    layout = {"chunks": (4, *shape), "shards": (8, *shape)}
    gpuzarr.compress_store(files[0], "out.zarr", abs_error=1e-3, mode="archive", **layout)
    for file in files[1:]:
        before = gpuzarr.read("out.zarr/TS", device="cpu")
        append(file)
        np.testing.assert_array_equal(
            gpuzarr.read("out.zarr/TS", device="cpu")[: len(before)], before
        )
    assert gpuzarr.verify_store("out.zarr", files).ok
    found = []
    for key in "01":
        shard = Path(f"out.zarr/TS/c/{key}/0/0").read_bytes()
        index = np.frombuffer(shard[-36:-4], "<u8").reshape(2, 2).tolist()
        found += [gpuzarr.inspect(shard[offset : offset + size]) for offset, size in index]
    assert [info.lossless or info.mode for info in found] == ["archive", True, "archive", "dense"]


def test_the_same_file_twice_changes_nothing_and_says_so(tmp_path, capsys):
    begin()
    write_steps("next.nc", [3, 4])
    assert main(["compress", "next.nc", "out.zarr", "--append", "time", "--dry-run"]) == 0
    assert loaded("out.zarr").sizes["time"] == 3
    append("next.nc")
    before = contents(tmp_path / "out.zarr")
    leftover = Path("out.zarr/.gpuzarr-unfinished/append")  # of a kill at the very end
    leftover.mkdir(parents=True)
    (leftover / "copy").touch()
    for name in "next.nc", "first.nc":
        assert main(["compress", name, "out.zarr", "--append", "time"]) == 0
        assert "already appended" in capsys.readouterr().out
    assert contents(tmp_path / "out.zarr") == before
    write_steps("later.nc", [7])
    assert main(["compress", "*.nc", "out.zarr", "--append", "time", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["appended"]["skipped"] == ["first.nc", "next.nc"]
    assert (report["appended"]["steps"], report["appended"]["length"]) == (1, 6)
    [warning] = report["warnings"]
    assert "gap between out.zarr, which ends at 2000-01-05" in warning


@pytest.mark.parametrize(
    ("days", "file", "options", "cause"),
    [
        ([2, 3], {}, {}, "overlap in time"),
        ([-1], {}, {}, "out of order"),
        ([2], {"TS": values_at([9])}, {}, "different values of TS"),
        ([3], {"calendar": "standard"}, {}, "calendar noleap in out.zarr"),
        ([3], {"lat": np.arange(6.0)}, {}, "differ in lat"),
        ([3], {"shape": (6, 9)}, {}, "lon=9"),
        ([3], {"PS": values_at([3])}, {}, "no array /TS"),
        ([3], {}, {"abs_error": 1e-3}, "bound 0.01, which an append keeps"),
        ([3], {}, {"overwrite": True}, "does not go with overwrite"),
    ],
)
def test_what_does_not_follow_the_store_is_refused_untouched(days, file, options, cause, tmp_path):
    begin()
    before = contents(tmp_path / "out.zarr")
    with pytest.raises(gpuzarr.GPUZarrError, match=cause):
        append(write_steps("next.nc", days, **file), **options)
    assert contents(tmp_path / "out.zarr") == before


def test_values_are_converted_to_the_stored_packing_only_if_none_changes():
    codes = np.arange(48, dtype="i2").reshape(1, 6, 8)

    def packed(day, scale, fill):
        return write_steps(
            f"{day}.nc", [day], TS=(codes, {"scale_factor": scale, "_FillValue": fill})
        )

    append(packed(0, 0.25, 7), lossless=True)
    append(packed(1, 0.5, 3))
    for scale, fill, cause in (
        (0.3, 3, "would change if packed"),
        (0.25, 3, "value 7, which would be"),
    ):
        with pytest.raises(JobError, match=cause):
            append(packed(2, scale, fill))
    assert_holds("out.zarr", concatenated(["0.nc", "1.nc"]))


def test_a_packed_variable_with_a_bound_takes_any_packing():
    codes = np.arange(48, dtype="i2").reshape(1, 6, 8)
    files = [write_steps(f"{n}.nc", [n], TS=(codes, {"scale_factor": 0.1 + n / 7})) for n in (0, 1)]
    for file in files:
        append(file, fields={"TS": {"abs_error": 0.5}})
    assert_holds("out.zarr", concatenated(files), 0.5)


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_of_one_time_takes_later_hours_in_one_chunk(version):
    times = np.datetime64("2020-05-01", "ns") + np.array([0, 6, 7], "m8[h]")
    whole = xarray.Dataset({"n": ("time", [4, 5, 6])}, {"time": times})
    for step in range(3):
        whole.isel(time=[step]).to_netcdf(f"{step}.nc")
        append(f"{step}.nc", zarr_format=version)
    assert_holds("out.zarr", whole)
    assert loaded("out.zarr", consolidated=False).equals(whole)
    assert zarr.open_array("out.zarr/time").nchunks == 1


def test_hours_in_a_store_of_days_are_decoded_as_whole_hours():
    begin(arrays={"calendar": "standard"})
    hours = {"times": np.arange(1, 24), "units": "hours since 2031-05-06", "calendar": "standard"}
    append(write_steps("next.nc", range(23), **hours))
    assert (loaded("out.zarr").time[3:].values == xarray.load_dataset("next.nc").time.values).all()


def test_times_that_the_stored_type_cannot_hold_are_refused():
    begin(arrays={"times": np.int32([0, 1, 2])})
    with pytest.raises(JobError, match=r"^next\.nc does not fit, as its times would change"):
        append(write_steps("next.nc", [3], times=[84], units="hours since 2000-01-01"))


def test_values_outside_the_stored_limits_keep_the_bound():
    begin(abs_error=0.5, limits=(270, 290))
    append(write_steps("next.nc", [3], TS=values_at([3]) - 280))
    assert_holds("out.zarr", concatenated(["first.nc", "next.nc"]), 0.5)


def test_verify_takes_only_the_new_file_and_fails_for_one_that_is_not_there():
    begin()
    append(write_steps("next.nc", [3, 4]))
    verdict = gpuzarr.verify_store("out.zarr", "next.nc")
    assert verdict.ok
    assert "3 of the 5 steps of time were decoded but not compared" in verdict.warnings[0]
    error = loaded("out.zarr").TS.values[3:].astype("f8") - values_at([3, 4])
    [rmse] = [array.rmse for array in verdict.arrays if array.path == "TS"]
    assert rmse == pytest.approx(np.sqrt(np.mean(error**2)))
    assert not gpuzarr.verify_store("out.zarr", write_steps("a.nc", [3], TS=values_at([4]))).ok
    verdict = gpuzarr.verify_store("out.zarr", ["next.nc", write_steps("later.nc", [5])])
    assert "1 step of time in later.nc" in verdict.not_held[0]


def test_steps_without_a_coordinate_are_known_by_their_names_and_values():
    def add(name, day):
        np.save(name, values_at([day])[0])
        return gpuzarr.compress_store(name, "out.zarr", append="step", lossless=True).status

    steps = [("a.npy", 0), ("b.npy", 0), ("b.npy", 0), ("a.npy", 0), ("b.npy", 1)]
    done = ["written", "appended", "already appended", "already appended", "appended"]
    assert [add(*step) for step in steps] == done
    np.testing.assert_array_equal(zarr.open_array("out.zarr")[...], values_at([0, 0, 1]))
    assert gpuzarr.verify_store("out.zarr", "b.npy").ok


def test_a_stores_selection_applies_to_what_is_appended():
    def arrays(days):
        return {"TS": values_at(days), "PS": values_at(days)}

    cuts = {"time": slice(1, 3), "lon": slice(2, 5)}
    begin(arrays=arrays([0, 1, 2]), lossless=True, only="TS", slices=cuts)
    append(write_steps("next.nc", [3, 4, 5], **arrays([3, 4, 5])))
    np.testing.assert_array_equal(loaded("out.zarr").TS, values_at(range(1, 6))[..., 2:5])


def test_a_dataset_is_appended_along_an_inner_axis_of_a_group_on_a_cluster(client):
    names = np.array(["a", "bc", "def", "g", "hi"], object)
    whole = xarray.Dataset(
        {"T": (("y", "time"), values_at([0])[0, :, :5]), "name": ("time", names)}
    )
    whole = whole.assign_coords(time=range(5))
    first, rest = (
        xarray.DataTree.from_dict({"g": whole.isel(time=s)}) for s in (slice(3), slice(3, 5))
    )
    gpuzarr.compress_store(first, "out.zarr", lossless=True, chunks=(2, 2), shards=(4, 4))
    append(rest.chunk(), client=client)
    xarray.testing.assert_equal(
        xarray.open_datatree("out.zarr", engine="zarr")["g"].to_dataset(), whole
    )
    assert gpuzarr.verify_store("out.zarr").ok


def test_a_store_with_records_of_the_first_release_takes_an_append():
    begin()
    for path in Path("out.zarr").glob("*/.gpuzarr*.json"):
        record = {k: v for k, v in json.loads(path.read_text()).items() if k != "metadata"}
        path.unlink() if "details" in path.name else path.write_text(json.dumps(record))
    append(write_steps("next.nc", [3, 4]))
    assert gpuzarr.verify_store("out.zarr", "*.nc").ok


def test_a_lost_last_object_is_not_written_over_as_fill():
    begin()
    shutil.rmtree("out.zarr/TS/c/0/1")
    with pytest.raises(JobError, match="TS/c/0/1/0, as it is missing"):
        append(write_steps("next.nc", [3]))


def test_a_portable_copy_of_a_series_is_verified_but_takes_no_append():
    append(write_steps("first.nc", range(3)), abs_error=0.1)
    gpuzarr.decompress_store("out.zarr", "copy.zarr", portable=True)
    assert gpuzarr.verify_store("copy.zarr", "out.zarr").ok
    with pytest.raises(UsageError, match="portable copy"):
        gpuzarr.compress_store(write_steps("next.nc", [3]), "copy.zarr", append="time")


def test_another_writers_codecs_are_refused():
    xarray.load_dataset(write_steps("first.nc", [0])).to_zarr("out.zarr", zarr_format=2)
    with pytest.raises(UsageError, match="blosc"):
        append(write_steps("next.nc", [1]))


def test_another_slice_of_an_axis_without_coordinates_is_refused():
    steps = [xarray.Dataset({"T": (("time", "y", "x"), values_at([day]))}) for day in range(2)]
    gpuzarr.compress_store(steps[0], "out.zarr", lossless=True, slices="x=2:5")
    before = contents(Path("out.zarr"))
    with pytest.raises(UsageError, match=r"slice 2:5 of the axis x, so steps with the slice 3:6"):
        append(steps[1], slices="x=3:6")
    assert contents(Path("out.zarr")) == before
    append(steps[1], slices="x=2:5")
    assert gpuzarr.verify_store("out.zarr", xarray.concat(steps, "time")).problems == ()


def test_a_slice_is_appended_to_a_store_that_recorded_none():
    steps = [xarray.Dataset({"T": (("time", "y", "x"), values_at([day]))}) for day in range(2)]
    gpuzarr.compress_store(steps[0].isel(x=slice(2, 5)), "out.zarr", lossless=True)
    append(steps[1], slices="x=2:5")
    np.testing.assert_array_equal(loaded("out.zarr")["T"], values_at([0, 1])[..., 2:5])
