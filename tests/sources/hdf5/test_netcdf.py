"""Files that the NetCDF library wrote, compared with what it reads from them."""

import random
import warnings

import netCDF4
import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.sources.opening import open_source
from tests.support import awkward

CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]


def assert_same_dataset(file, store, report, **options):
    """All is identical, but for the values of lossy fields, whose masks are."""
    bounds = {array.path: array.abs_error for array in report.arrays}
    with warnings.catch_warnings():
        warnings.simplefilter("error", (RuntimeWarning))
        warnings.simplefilter("ignore", xarray.SerializationWarning)
        ours = xarray.open_zarr(store, **options).load()
        theirs = xarray.load_dataset(file, engine="netcdf4", **options)
    for name, variable in theirs.variables.items():
        path = f"{options['group']}/{name}" if options else name
        assert variable.attrs.pop("gpuzarr_abs_error", bounds[path]) == bounds[path]  # an export's
        if variable.dtype.kind == "f" and "scale_factor" in variable.encoding:
            # JSON has no float32, so xarray unpacks in double precision.
            np.testing.assert_allclose(
                ours[name], variable, 1e-6, 1e-6 * abs(variable).max().item()
            )
        elif bounds[path]:
            np.testing.assert_allclose(ours[name].astype("f8"), variable, 0, bounds[path])
        else:
            continue
        ours[name] = ours[name].variable.copy(data=variable.values)
    xarray.testing.assert_identical(ours, theirs)


def write_model_output(path, file_format):
    with netCDF4.Dataset(path, "w", format=file_format) as root:
        root.setncatts({"title": "Zürich", "levels": [1.5, 2.5], "run": np.int32(7), "none": ""})
        for name, length in {"t": None, "y": 30, "x": 41, "two": 2, "letters": 5}.items():
            root.createDimension(name, length)

        def add(name, dtype, dimensions, values, fill_value=None, **attributes):
            variable = root.createVariable(name, dtype, dimensions, fill_value=fill_value)
            variable.setncatts(attributes)
            variable.set_auto_maskandscale(False)
            variable[tuple(slice(n) for n in np.shape(values)) or ...] = values

        field, days = awkward.field((3, 30, 41)), np.array([0.123456, 31.7, 59.01])
        land = np.where(field > 5, -999, field)
        add(
            "t",
            "f8",
            ("t",),
            days,
            units="days since 2000-01-01",
            calendar="noleap",
            bounds="edges",
        )
        add("edges", "f8", ("t", "two"), np.stack([days - 0.4321, days + 0.4321], 1))
        add("y", "f4", ("y",), np.linspace(-1, 1, 30))
        add("nav", "f4", ("y", "x"), field[0])
        add("sst", "f4", ("t", "y", "x"), land, -999, coordinates="nav", units="K")
        add("ice", "f8", ("t", "y", "x"), np.where(field > 5, 0.31, field), missing_value=0.31)
        add("calm", "f4", ("y", "x"), np.where(field[1] > 5, 0, field[1] / 100), 0)
        add("packed", "i2", ("t", "y", "x"), land * 10, -9990, scale_factor=0.1, add_offset=3.0)
        add("odd", "i1", ("t",), [0, 1, 2])
        add("late", "f4", ("t", "x"), field[:2, 0], -1)  # a record short
        add("label", "S1", ("two", "letters"), np.array([list("north"), list("up\0\0\0")], "S1"))
        add("p0", "f8", (), 1013.251)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("file_format", [*CLASSIC, "NETCDF4", "NETCDF4_CLASSIC"])
def test_xarray_sees_the_same_dataset(file_format, zarr_format, tmp_path, target):
    write_model_output(tmp_path / "in.txt", file_format)
    report = gpuzarr.compress_store(
        tmp_path / "in.txt", target, abs_error=0.1, zarr_format=zarr_format
    )
    assert {a.path for a in report.arrays if a.abs_error} == {"sst", "ice", "calm", "late"}
    assert report.not_carried == ()
    assert_same_dataset(tmp_path / "in.txt", target, report)
    verdict = gpuzarr.verify_store(target, tmp_path / "in.txt")
    assert (verdict.problems, verdict.warnings) == ((), ())


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_store_goes_back_to_netcdf(zarr_format, tmp_path, target):
    write_model_output(tmp_path / "in.nc", "NETCDF4")
    report = gpuzarr.compress_store(
        tmp_path / "in.nc", target, abs_error=0.1, zarr_format=zarr_format
    )
    assert main(["decompress", str(target), str(tmp_path / "back.nc")]) == 0
    assert_same_dataset(tmp_path / "back.nc", target, report)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_groups_text_and_odd_coordinates_carry_over(zarr_format, tmp_path, target):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as root:
        root.createDimension("x", 3)
        root.createDimension("y", 2)
        root.createDimension("spare", 4)
        root.setncattr_string("tags", ["a", "b"])
        root.createVariable("y", "f4", ("x",))[:] = [0.11, 0.22, 0.33]  # named as another axis
        root.createVariable("x", "f4", ("x", "y"))[:] = awkward.field((3, 2))
        root.createVariable("city", str, ("y",))[:] = np.array(["Århus", ""], object)
        root.createVariable("unwritten", "f4", ("x", "y"))
        root.createVariable("g/inner", "f8", ("x", "y"))[:] = awkward.field((3, 2))
    report = gpuzarr.compress_store(
        tmp_path / "in.nc", target, abs_error=0.1, zarr_format=zarr_format
    )
    assert report.not_carried == ("the dimension /spare: no variable has it",)
    assert_same_dataset(tmp_path / "in.nc", target, report)
    assert_same_dataset(tmp_path / "in.nc", target, report, group="g")


def test_a_valid_value_stays_in_the_valid_range(tmp_path, target):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as root:
        root.createDimension("x", 100)
        variable = root.createVariable("share", "f4", ("x",), least_significant_digit=6)
        variable.valid_range = np.array([0.25, 1], "f4")
        variable[:] = np.linspace(0.25, 1, 100)
    report = gpuzarr.compress_store(tmp_path / "in.nc", target, abs_error=0.3)
    values = zarr.open_array(target / "share")[:]
    assert (values.min(), values.max()) == (0.25, 1)
    assert "already lossy (least_significant_digit)" in str(report)


@pytest.mark.parametrize("file_format", CLASSIC)
def test_one_record_variable_has_no_padding(file_format, tmp_path, target):
    with netCDF4.Dataset(tmp_path / "in.nc", "w", format=file_format) as root:
        root.createDimension("t", None)
        root.createVariable("a", "i2", ("t",))[:] = [1, 2, 3]
    gpuzarr.compress_store(tmp_path / "in.nc", target)
    assert zarr.open_array(target / "a")[:].tolist() == [1, 2, 3]


@pytest.mark.parametrize("file_format", [*CLASSIC, "NETCDF4"])
@pytest.mark.parametrize("length", [30, 700, -8])
def test_a_truncated_file_is_named_as_such(file_format, length, tmp_path, target):
    write_model_output(file := tmp_path / "in.nc", file_format)
    file.write_bytes(file.read_bytes()[:length])
    with pytest.raises(gpuzarr.GPUZarrError, match=r"in\.nc is (a )?truncated"):
        gpuzarr.compress_store(file, target, abs_error=0.1)
    assert not target.exists()


@pytest.mark.parametrize("file_format", CLASSIC)
def test_a_damaged_header_is_an_error_or_describes_bytes_that_are_there(file_format, tmp_path):
    write_model_output(file := tmp_path / "in.nc", file_format)
    content, chance, refused = file.read_bytes(), random.Random(0), 0
    for _ in range(400):
        damaged = bytearray(content)
        damaged[chance.randrange(4, 1200)] = chance.choice([0, 1, 127, 255])
        file.write_bytes(damaged)
        try:
            assert all(array.nbytes <= len(content) for array in open_source(file).arrays)
        except gpuzarr.GPUZarrError:
            refused += 1
    assert refused > 100


def test_a_name_cannot_lead_out_of_the_target(tmp_path):
    with netCDF4.Dataset(file := tmp_path / "in.nc", "w", format="NETCDF3_CLASSIC") as root:
        root.createVariable("escaping", "i4", ())[...] = 5
    file.write_bytes(file.read_bytes().replace(b"escaping", b"../../up"))
    report = gpuzarr.compress_store(file, tmp_path / "a/b/out")
    assert zarr.open_group(tmp_path / "a/b/out")["..%2F..%2Fup"][...] == 5
    assert "is no name for a Zarr node" in report.warnings[0]
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["b"]


def test_records_that_an_unfilled_variable_lacks_read_as_in_netcdf(target, tmp_path):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as root:
        root.createDimension("t", None)
        root.createVariable("t", "i4", "t")[:3] = [1, 2, 3]
        for kind in ("f4", "f8", *(sign + size for sign in "iu" for size in "1248")):
            root.createVariable(kind, kind, "t", fill_value=False)[:1] = 1
    report = gpuzarr.compress_store(tmp_path / "in.nc", target, lossless=True)
    assert_same_dataset(tmp_path / "in.nc", target, report)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_text_that_a_format_2_store_masks_stays_masked(zarr_format, target, tmp_path):
    dataset = xarray.Dataset({"a": ("x", np.array(["one", "NA"], object))})
    dataset.to_zarr(tmp_path / "in", zarr_format=2, encoding={"a": {"_FillValue": "NA"}})
    report = gpuzarr.compress_store(tmp_path / "in", target, zarr_format=zarr_format)
    assert xarray.open_zarr(target).a.isnull().values.tolist() == [False, True]
    assert (report.warnings, gpuzarr.verify_store(target, tmp_path / "in").warnings) == ((), ())


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.filterwarnings("ignore:variable 'two' has multiple fill values")
def test_the_mask_of_text_is_carried_or_named(zarr_format, target, tmp_path):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as root:
        root.createDimension("x", 3)
        root.createVariable("blank", str, "x", fill_value="")[0] = "a"
        two = root.createVariable("two", str, "x", fill_value="NA")
        two[0], two[1], two.missing_value = "a", "?", "?"
        root.createVariable("letters", "S1", "x", fill_value=b"-")[0] = b"a"
    report = gpuzarr.compress_store(tmp_path / "in.nc", target, zarr_format=zarr_format)
    masks = xarray.open_zarr(target).isnull()
    assert masks.blank.values.tolist() == masks.two.values.tolist() == [False, True, True]
    assert [note.partition(":")[0] for note in report.not_carried] == ["the mask of /letters"]
