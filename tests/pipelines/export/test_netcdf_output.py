"""What `decompress` writes as NetCDF, and what exports say of their bounds."""

import os
import shutil
import subprocess

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from gpuzarr import decompress_store
from gpuzarr.cli.main import main
from tests.support import awkward
from tests.support.netcdf_files import header_of

USER_TYPES = """netcdf in {
types:
  ubyte enum cloud {clear = 0, cumulus = 4, missing = 255};
  compound wind {short u; double v; float levels(2);};
  compound station {int id; wind last; char code(3);};
  opaque(5) blob;
  int(*) unused;
dimensions:
  x = 2; y = 3; never = 7; time = UNLIMITED;
variables:
  cloud sky(time); cloud sky:_FillValue = missing; cloud sky:usual = cumulus;
  wind winds(x); wind winds:calm = {1, 2, {3, 4}};
  station stations(x);
  blob blobs(x);
  float x(x, y); x:units = "m"; x:_FillValue = -1.f;
  float y(x);
  char letter; letter:_FillValue = "-";
data:
  sky = clear, _, cumulus;
  winds = {1, 2, {3, 4}}, {5, 6, {7, 8}};
  stations = {1, {1, 2, {3, 4}}, {"ab"}}, {2, {5, 6, {7, 8}}, {"cde"}};
  blobs = 0X0102030405, 0XFF00000000;
  x = 1, 2, 3, 4, _, 6;
  y = 1, 2;
  letter = "q";
group: inner {
  dimensions: x = 4;
  variables: short outer(/x); short own(x); cloud skies(x);
  data: outer = 1, 2; own = 1, 2, 3, 4; skies = clear, clear, cumulus, clear;
}}"""


@pytest.fixture
def back(tmp_path):
    return tmp_path / "back.nc"


def write_with_fill(path, values, fill, **attributes):
    """With a `_FillValue` of any type, which old libraries allowed and today's does not."""
    with netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC") as root:
        root.createDimension("x", len(values))
        variable = root.createVariable("level", values.dtype, ("x",))
        variable[:] = values
        variable.setncatts({"xFillValue": fill, **attributes})
    path.write_bytes(path.read_bytes().replace(b"xFillValue", b"_FillValue"))
    return path


def series(first=0):
    days = np.arange(first, first + 4.0)
    return xarray.Dataset({"tas": (("time", "y", "x"), awkward.field((4, 30, 40)))}, {"time": days})


@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_an_unlimited_dimension_is_unlimited_again(file_format, tmp_path, target, back):
    """netcdf-c#1898. It takes the length that xarray has appended to, and can grow further."""
    series().to_netcdf(tmp_path / "in.nc", format=file_format, unlimited_dims=["time"])
    gpuzarr.compress_store(tmp_path / "in.nc", target, abs_error=0.01)
    series(4).to_zarr(target, append_dim="time")
    decompress_store(target, back)
    with netCDF4.Dataset(back, "a") as root:
        assert root.data_model == ("NETCDF4" if file_format == "NETCDF4" else "NETCDF4_CLASSIC")
        assert (root.dimensions["time"].isunlimited(), len(root.dimensions["time"])) == (True, 8)
        root["time"][8] = 8
    with netCDF4.Dataset(back) as root:
        np.testing.assert_array_equal(root["tas"][:8], zarr.open_array(target / "tas")[:])
        assert root["tas"][8].mask.all()


@pytest.mark.parametrize("is_opened", [False, True])
def test_bytes_packed_with_a_float32_decode_as_float32_again(is_opened, tmp_path, target, back):
    """xarray#9041"""
    packing = {"dtype": "i1", "scale_factor": np.float32(0.1), "_FillValue": -128}
    source = tmp_path / "in.nc"
    series().clip(-9, 9).to_netcdf(source, encoding={"tas": packing}, unlimited_dims=["time"])
    original = xarray.load_dataset(source)
    gpuzarr.compress_store(original if is_opened else source, target, lossless=True)
    decompress_store(target, back)
    exported = xarray.load_dataset(back)
    assert (exported.tas.dtype, exported.encoding["unlimited_dims"]) == ("f4", {"time"})
    xarray.testing.assert_identical(exported, original)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("fill", [np.nan, 1e20, np.int32(-99999), 7.5, 7.0, "7"])
@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
def test_a_fill_value_of_another_type(fill, zarr_format, tmp_path, target, back):
    """xarray-data#28"""
    source = write_with_fill(tmp_path / "in.nc", np.arange(20, dtype="i2"), fill)
    report = gpuzarr.compress_store(source, target, zarr_format=zarr_format)
    assert sum("_FillValue" in warning for warning in report.warnings) == (fill != 7)
    expected = np.where(np.arange(20) == (7 if fill == 7 else -1), np.nan, np.arange(20))
    np.testing.assert_array_equal(xarray.open_zarr(target).level, expected)
    assert gpuzarr.verify_store(target, source).ok
    decompress_store(target, back)
    assert header_of(back) == header_of(source)


def test_an_unsigned_fill_value_masks_its_bits(tmp_path, target):
    values = np.array([1, -2, -1], "i1")
    source = write_with_fill(tmp_path / "in.nc", values, np.int16(255), _Unsigned="true")
    gpuzarr.compress_store(source, target)
    np.testing.assert_array_equal(xarray.open_zarr(target).level, [1, 254, np.nan])


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    ("first", "second"), [([b"ab", b"cde"], [b"f", b"ghi"]), (["é", "ab"], ["far longer é", ""])]
)
def test_xarray_appends_to_a_char_variable(first, second, zarr_format, tmp_path, target, back):
    """xarray#5224"""
    for name, labels, days in ("a.nc", first, [0, 1]), ("b.nc", second, [2, 3]):
        dataset = xarray.Dataset({"label": ("time", labels), "flag": ("time", [1, 2])})
        dataset.assign_coords(time=days).to_netcdf(tmp_path / name, format="NETCDF3_CLASSIC")
    gpuzarr.compress_store(tmp_path / "a.nc", target, zarr_format=zarr_format)
    xarray.load_dataset(tmp_path / "b.nc").to_zarr(target, append_dim="time")
    assert xarray.open_zarr(target).label.values.tolist() == first + second
    decompress_store(target, back)
    assert xarray.load_dataset(back).label.values.tolist() == first + second


@pytest.mark.skipif(
    not (shutil.which("ncgen") or "CI" in os.environ),
    reason="it needs ncgen, of Debian's netcdf-bin",
)
@pytest.mark.parametrize("deflate", [0, 4])
def test_user_types_and_odd_dimensions_come_back(deflate, tmp_path, target, back):
    subprocess.run(["ncgen", "-4", "-o", tmp_path / "in.nc"], input=USER_TYPES.encode(), check=True)
    gpuzarr.compress_store(tmp_path / "in.nc", target, lossless=True)
    decompress_store(target, back, deflate=deflate)
    before, after = (
        subprocess.check_output(["ncdump", "-n", "x", p]) for p in (tmp_path / "in.nc", back)
    )
    assert after.decode() == before.decode()


def test_real_files_come_back_with_their_headers(real_files, tmp_path):
    for number, source in enumerate(sorted(real_files.glob("netcdf*/*.nc"))):
        gpuzarr.compress_store(source, tmp_path / f"{number}.zarr", range_error=1e-3)
        decompress_store(tmp_path / f"{number}.zarr", tmp_path / f"{number}.nc")
        assert header_of(tmp_path / f"{number}.nc") == header_of(source)


def test_edits_of_a_store_reach_the_export(tmp_path, target, back):
    dataset = series()
    dataset.tas.attrs = {"gone": 1, "count": np.int16(1), "big": np.int8(1), "old": "a"}
    dataset.to_netcdf(tmp_path / "in.nc")
    gpuzarr.compress_store(tmp_path / "in.nc", target, lossless=True)
    attributes = zarr.open_array(target / "tas", mode="r+").attrs
    del attributes["gone"]
    attributes.update(count=2, big=300, old=0.5, new="b")
    decompress_store(target, back)
    with netCDF4.Dataset(back) as root:
        found = {name: repr(value) for name, value in vars(root["tas"]).items()}
    expected = [np.float32("nan"), np.int16(2), np.int64(300), np.float64(0.5), "b"]
    assert found == dict(
        zip(["_FillValue", "count", "big", "old", "new"], map(repr, expected), strict=True)
    )


@pytest.mark.parametrize("name", ["back.nc", "back.h5"])
def test_deflate_shrinks_a_file_and_changes_no_value(name, tmp_path, target):
    gpuzarr.compress_store(series(), target, abs_error=0.25, chunks=(3, 16, 16))
    plain, deflated = tmp_path / name, tmp_path / f"small-{name}"
    decompress_store(target, plain)
    assert main(["decompress", str(target), str(deflated), "--deflate", "4"]) == 0
    with h5py.File(deflated) as root:
        assert (root["tas"].compression, root["tas"].compression_opts) == ("gzip", 4)
        assert root["tas"].id.get_storage_size() < root["tas"].nbytes / 2
        np.testing.assert_array_equal(root["tas"], zarr.open_array(target / "tas")[:])


@pytest.mark.parametrize(("name", "level"), [("a.nc", 10), ("a.nc", "4"), ("a.npy", 1), ("a", 1)])
def test_deflate_is_refused_where_it_cannot_be_had(name, level, tmp_path, target):
    with pytest.raises(gpuzarr.GPUZarrError, match="deflate"):
        decompress_store(target, tmp_path / name, deflate=level)


@pytest.mark.parametrize("name", ["back.nc", "back.h5", "back.zarr"])
def test_an_export_records_each_bound(name, tmp_path, target):
    dataset = series().assign(rain=lambda d: d.tas**2, exact=lambda d: d.tas)
    fields = {"rain": {"pointwise_error": 0.01}, "exact": {"lossless": True}}
    gpuzarr.compress_store(dataset, target, abs_error=0.0625, fields=fields)
    decompress_store(target, tmp_path / name)
    root = zarr.open_group(tmp_path / name) if "zarr" in name else h5py.File(tmp_path / name)
    found = {key: {k: v for k, v in root[key].attrs.items() if "gpuzarr" in k} for key in dataset}
    assert found == {
        "tas": {"gpuzarr_abs_error": 0.0625},
        "rain": {"gpuzarr_pointwise_error": 0.01},
        "exact": {},
    }


def test_an_export_that_is_compressed_again_lists_the_bounds_that_add_up(tmp_path):
    source, recorded = series(), []
    for number, bound in enumerate([0.1, 0.1, 0.3]):
        report = gpuzarr.compress_store(source, tmp_path / f"{number}.zarr", abs_error=bound)
        decompress_store(tmp_path / f"{number}.zarr", source := tmp_path / f"{number}.nc")
        recorded.append(np.ravel(xarray.load_dataset(source).tas.gpuzarr_abs_error).tolist())
    assert recorded == [[0.1], [0.1], [0.1, 0.3]]
    assert "already lossy (gpuzarr_abs_error)" in report.warnings[0]


def test_a_file_with_no_attributes_is_said_to_lack_the_bound(source, tmp_path, target):
    gpuzarr.compress_store(source, target, abs_error=0.25)
    [note] = decompress_store(target, tmp_path / "back.npy").not_carried
    assert "0.25" in note
    assert "lossy" in note
