"""What would change a value's meaning in a join or an append is refused, or fails `verify`."""

from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from gpuzarr.errors import JobError
from gpuzarr.sources.joining.patterns import expand
from gpuzarr.sources.joining.placing import positions_by_coordinate
from gpuzarr.sources.joining.times import UnfitError, clock_of
from tests.support.series import values_at, write_steps


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def join(sources, dimension="time", **options):
    return gpuzarr.compress_store(sources, "out.zarr", join=dimension, lossless=True, **options)


def append(source, dimension="time"):
    return gpuzarr.compress_store(source, "out.zarr", append=dimension)


@pytest.mark.parametrize(
    ("reference", "seconds"),
    [
        ("2000-1-1 0:0:1.5", 1.5),
        ("2000-01-01 00", 0),
        ("2000-01-01T06:00Z", 21600),
        ("2000-01-01 00:00:0.0 0:00", 0),
        ("2000-01-01 00:00:00 -06:00", 21600),
        ("2000-01-01 00:00:00+0530", -19800),
    ],
)
def test_a_reference_time_is_read_in_full(reference, seconds):
    clocks = (clock_of(f"days since {text}", "standard") for text in (reference, "2000-01-01"))
    assert next(clocks).epoch - next(clocks).epoch == seconds * 10**9


@pytest.mark.parametrize("time", [" 12", "T12Z", "  12:00:00", " 1200", " 3:00 PM", " 0:00 EST"])
def test_a_reference_time_that_readers_disagree_on_is_not_converted(time):
    with pytest.raises(UnfitError, match="readers differ"):
        clock_of(f"days since 2000-01-01{time}", "standard")


def test_times_that_cannot_be_converted_do_not_agree_by_their_numbers():
    for n in range(2):
        write_steps(f"{n}.nc", [n], onset=(np.zeros(8), {"units": f"months since 200{n}-01-01"}))
    with pytest.raises(JobError, match="differ in onset"):
        join("?.nc")


def test_an_append_hides_no_value_behind_the_stores_valid_range_and_a_join_drops_it():
    for n, (top, value) in enumerate([(290, 280), (285, 300), (400, 300)]):
        values = np.full((1, 6, 8), value, "f4")
        write_steps(f"{n}.nc", [n], TS=(values, {"valid_range": np.float32([0, top])}))
    join("0.nc")
    assert append("1.nc").status == "appended"  # its own range masks that value too
    with pytest.raises(JobError, match=r"value 300\.0, .* valid range, 0 to 290"):
        append("2.nc")
    [note] = join("?.nc", overwrite=True).not_carried
    assert note.startswith("the valid range of /TS")
    assert gpuzarr.verify_store("out.zarr", "?.nc").not_carried == (note,)


def test_appended_values_are_not_rounded_across_the_valid_range():
    values = np.linspace(0.9, 1.1, 96, dtype="f4").reshape(2, 1, 6, 8)[::-1]
    for n in range(2):
        write_steps(f"{n}.nc", [n], TS=(values[n], {"valid_max": np.float32(0.99)}))
        gpuzarr.compress_store(f"{n}.nc", "out.zarr", append="time", abs_error=0.05)
    gpuzarr.decompress_store("out.zarr", "out.nc")
    with netCDF4.Dataset("out.nc") as file:
        np.testing.assert_array_equal(file["TS"][:].mask, values[:, 0] > np.float32(0.99))


def test_a_zero_is_not_appended_to_a_store_in_which_it_means_missing():
    first, second = (
        xarray.Dataset({"count": ("time", np.int32([n]))}, {"time": [1 - n]}) for n in (1, 0)
    )
    first.to_netcdf("first.nc", encoding={"count": {"_FillValue": 0}})
    second.to_zarr("second.zarr", consolidated=False)
    join("first.nc")
    with pytest.raises(JobError, match="the value 0, which would be read as missing"):
        append("second.zarr")


def test_flags_with_other_meanings_are_not_held():
    for n, meanings in enumerate(["land sea", "sea land"]):
        attributes = {"flag_values": np.int8([0, 1]), "flag_meanings": meanings}
        write_steps(f"{n}.nc", [n], kind=(np.zeros((1, 6, 8), "i1"), attributes))
    join("0.nc")
    assert "the meanings of the flags of /kind" in append("1.nc").not_carried[0]
    verdicts = [gpuzarr.verify_store("out.zarr", source) for source in ("0.nc", "1.nc", "?.nc")]
    assert [verdict.ok for verdict in verdicts] == [True, False, False]


def test_each_of_two_equal_steps_needs_its_own_place_in_the_store():
    found = positions_by_coordinate(np.array([0, 1, 1, 2, 3]), np.array([1, 1, 3, 3, 4]))
    assert found.tolist() == [1, 2, 4, -1, -1]


def test_a_file_that_a_slice_left_out_is_not_taken_to_be_in_the_store():
    for n in range(4):
        np.save(f"{n}.npy", np.full((2, 3), n, "f4"))
    join("?.npy", "step", slices={"step": slice(1, 3)})
    is_held = [gpuzarr.verify_store("out.zarr", f"{n}.npy").ok for n in range(4)]
    assert is_held == [False, True, True, False]
    assert append(["2.npy", "3.npy"], "step").appended.skipped == ("2.npy",)
    assert zarr.open_array("out.zarr")[:, 0, 0].tolist() == [1, 2, 3]
    gpuzarr.compress_store("out.zarr", "cut.zarr", lossless=True, slices={"step": slice(2)})
    assert not gpuzarr.verify_store("cut.zarr", "3.npy").ok


def test_a_gap_is_found_where_the_variables_change_too():
    write_steps("0.nc", [0, 1, 2])
    write_steps("1.nc", [9, 10], TS=values_at([9, 10]), PS=values_at([9, 10]))
    assert "time has a gap between 0.nc" in join("?.nc", dry_run=True).warnings[0]


def test_a_folder_with_brackets_in_its_name_matches_no_other():
    for folder in "run [1]", "run 1":
        Path(folder).mkdir()
        Path(folder, "a.nc").touch()
    assert expand("run [1]/*.nc", None, None) == ["run [1]/a.nc"]
    assert expand("run [12]/*.nc", None, None) == ["run 1/a.nc"]


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_verify_fails_for_the_files_whose_cells_lose_their_mask_with_their_valid_range(dtype):
    for n, (top, value) in enumerate([(290, 280), (285, 300)]):
        values = np.full((1, 6, 8), value, dtype)
        attributes = {"valid_range": np.array([0, top], dtype), "_FillValue": -1}
        write_steps(f"{n}.nc", [n], TS=(values, attributes))
    join("?.nc")
    assert gpuzarr.verify_store("out.zarr", "0.nc").ok
    for source in "1.nc", "?.nc":
        if dtype == "i2":
            with pytest.raises(JobError, match=r"1\.nc .* masks the value 300, and the store does"):
                gpuzarr.verify_store("out.zarr", source)
        else:
            [problem] = gpuzarr.verify_store("out.zarr", source).problems
            assert problem.startswith("48 values of /TS have gained, lost or changed a mask")


def test_a_packed_variables_valid_range_in_floats_is_in_physical_units():
    for n, code in enumerate([-1000, 1000, 30000]):
        attributes = {"scale_factor": 0.01, "add_offset": 280.0 + n, "valid_max": 350.0}
        write_steps(f"{n}.nc", [n], TS=(np.full((1, 6, 8), code, "i2"), attributes))
    join("?.nc")
    assert [gpuzarr.verify_store("out.zarr", f"{n}.nc").ok for n in range(3)] == [True, True, False]


@pytest.mark.parametrize("fill", [1e20, np.nan])
def test_cells_that_were_never_written_stay_masked_under_another_fill_value(fill):
    values = values_at([1])
    values[:, 0] = netCDF4.default_fillvals["f4"]
    write_steps("0.nc", [0], TS=(values_at([0]), {"_FillValue": fill}))
    write_steps("1.nc", [1], TS=values)
    join("?.nc")
    assert gpuzarr.verify_store("out.zarr", "?.nc").ok
    gpuzarr.decompress_store("out.zarr", "out.nc")
    with netCDF4.Dataset("out.nc") as file:
        np.testing.assert_array_equal(file["TS"][1:].mask, values > 1e30)


def test_stacked_scalars_stay_exact():
    frames = [{"image": values_at([n])[0], "exposure": 0.1 * (n + 1)} for n in range(3)]
    gpuzarr.compress_store(frames, "out.zarr", join="frame", abs_error=5)
    assert zarr.open_array("out.zarr/exposure")[:].tolist() == [0.1, 0.2, 0.1 * 3]


def test_joined_stores_keep_their_settings_and_an_append_warns_of_an_added_error():
    values = values_at([0, 1, 2])
    values[:, 0] = -999
    for n, bound in enumerate([0.1, 0.1, 0.3]):
        gpuzarr.compress_store(values[n], f"{n}.zarr", abs_error=bound, keep=-999)
    report = gpuzarr.compress_store("[01].zarr", "out.zarr", join="step")
    assert report.abs_error == 0.1
    assert not any("lossy" in warning for warning in report.warnings)
    assert "the new error adds to the old" in append("2.zarr", "step").warnings[0]
    gpuzarr.compress_store("?.zarr", "loose.zarr", join="step", abs_error=0.7)
    assert (zarr.open_array("loose.zarr")[:, 0] == -999).all()


def test_a_stack_in_an_hdf5_file_is_verified_though_its_axes_have_no_names():
    frames = [{"image": values_at([n])[0], "exposure": 0.5 * n} for n in range(2)]
    gpuzarr.compress_store(frames, "out.h5", join="frame", abs_error=0.1, file_format="hdf5")
    verdict = gpuzarr.verify_store("out.h5", frames, join="frame")
    assert (verdict.problems, verdict.warnings) == ((), ())
    assert not gpuzarr.verify_store("out.h5", frames[::-1], join="frame").ok
