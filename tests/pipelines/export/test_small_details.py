"""Comments, links, odd text, uncounted records and bare axes, through a store and back."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from gpuzarr.pipelines.verification.details import compare_details
from gpuzarr.sources.opening import open_source


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_chars_that_are_not_the_utf8_they_declare_stay_bytes(file_format, tmp_path, target):
    names = np.array([b"Oslo", b"N\xeemes"], "S6")
    with netCDF4.Dataset(source := tmp_path / "in.nc", "w", format=file_format) as root:
        root.createDimension("station", 2)
        root.createDimension("length", 6)
        variable = root.createVariable("name", "S1", ("station", "length"))
        variable[:] = names[:, None].view("S1")
        variable._Encoding = "utf-8"
    [warning] = gpuzarr.compress_store(source, target, lossless=True).warnings
    assert "/name declares utf-8 but holds other bytes" in warning
    assert zarr.open_group(target)["name"][:].tolist() == names.tolist()
    assert gpuzarr.verify_store(target, source).ok
    gpuzarr.decompress_store(target, tmp_path / "back.nc")
    with netCDF4.Dataset(tmp_path / "back.nc") as root:
        root.set_auto_chartostring(False)
        root.set_auto_mask(False)
        assert (root["name"][:].tobytes(), root["name"]._Encoding) == (names.tobytes(), "utf-8")


def test_comments_come_back_and_are_verified(tmp_path, target):
    comments = {b"/": b"run 7", b"g": b"caf\xe9", b"g/a": b"calibrated twice"}
    with h5py.File(source := tmp_path / "in.h5", "w") as root:
        root["g/a"] = [1, 2]
        for name, comment in comments.items():
            root.id.set_comment(name, comment)
    assert len(gpuzarr.compress_store(source, target).warnings) == 3
    assert gpuzarr.verify_store(target, source).ok
    gpuzarr.decompress_store(target, tmp_path / "back.h5")
    with h5py.File(tmp_path / "back.h5") as root:
        assert {name: root.id.get_comment(name) for name in comments} == comments
    with h5py.File(source, "a") as root:
        root.id.set_comment(b"g/a", b"do not use")
    assert "comment of /g/a" in gpuzarr.verify_store(target, source).not_held[0]


def test_a_link_that_the_store_has_no_record_of_is_named(tmp_path, target):
    with h5py.File(source := tmp_path / "in.h5", "w") as root:
        root.update(a=[1, 2], old=h5py.SoftLink("/a"))
    gpuzarr.compress_store(source, target)
    with h5py.File(source, "a") as root:
        root["new"] = h5py.SoftLink("/a")
    compare_details(origin := open_source(source), open_source(target))
    assert origin.not_carried == ["the link /new to /a: no record has it"]


@pytest.mark.parametrize("axes", ["", "x", "xy"])
def test_an_hdf5_export_warns_if_netcdf4_cannot_open_it(axes, tmp_path, target):
    dataset = xarray.Dataset({"a": (("y", "x"), np.eye(2, dtype="i4"))}, {n: [7, 8] for n in axes})
    gpuzarr.compress_store(dataset, target)
    warnings = gpuzarr.decompress_store(target, back := tmp_path / "back.h5").warnings
    assert any("write a .nc file" in warning for warning in warnings) == (axes == "x")
    if axes != "x":
        with netCDF4.Dataset(back) as root:
            assert root["a"][:].tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("deflate", [0, 4])
def test_numpys_strings_reach_a_netcdf_export(deflate, tmp_path, target):
    names = ["Oslo", "Nîmes ", ""]
    dataset = xarray.Dataset({"note": ("city", names[::-1]), "one": "abc"}, {"city": names})
    gpuzarr.compress_store(dataset, target)
    options = {"deflate": deflate} if deflate else {}
    gpuzarr.decompress_store(target, back := tmp_path / "back.nc", **options)
    xarray.testing.assert_equal(xarray.load_dataset(back), dataset)


def test_records_that_a_classic_header_does_not_count_are_not_held(tmp_path, target):
    dataset = xarray.Dataset({"a": (("time", "x"), np.ones((5, 4), "i4"))})
    dataset.to_netcdf(source := tmp_path / "in.nc", format="NETCDF3_64BIT", unlimited_dims=["time"])
    assert open_source(source).not_held == []
    with source.open("r+b") as file:
        file.seek(4)
        file.write((2).to_bytes(4, "big"))
    assert "3 more records" in gpuzarr.compress_store(source, target).not_carried[0]
    assert not gpuzarr.verify_store(target, source).ok


@pytest.mark.parametrize("kind", ["i1", "i2"])
def test_the_padding_after_a_lone_variables_records_is_no_record(kind, tmp_path):
    with netCDF4.Dataset(source := tmp_path / "in.nc", "w", format="NETCDF3_CLASSIC") as root:
        root.createDimension("time")
        root.createVariable("a", kind, "time")[:3] = 1
    stored = source.read_bytes()
    end = stored.rindex(np.ones(3, f">{kind}").tobytes()) + 3 * int(kind[1])
    source.write_bytes(stored[:end] + bytes(4 - int(kind[1])))
    assert open_source(source).not_held == []
    source.write_bytes(stored[:end] + bytes(4))
    assert "1 more records" in open_source(source).not_held[0]
