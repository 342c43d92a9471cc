"""`decompress --portable`. tensorstore, which knows nothing of gpuzarr, is the reader."""

import json
import math

import netCDF4
import numpy as np
import pytest
import tensorstore
import xarray
import zarr

import gpuzarr
import gpuzarr.cosmology
from gpuzarr.cli.main import main
from tests.support import awkward
from tests.support.checks import assert_same_bits
from tests.support.stores import spy_on_writes, zarr_objects

VALUES = awkward.field((6, 20, 24))
AXES = ("time", "y", "x")
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:.*multiple fill")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store.zarr"


def read_elsewhere(path):
    """Returns an array's floats as the manual says to make them, and its integers."""
    is_old = (path / ".zarray").exists()
    spec = {"driver": "zarr" if is_old else "zarr3", "kvstore": f"file://{path}"}
    integers = tensorstore.open(spec).result().read().result()
    attributes = json.loads((path / (".zattrs" if is_old else "zarr.json")).read_text())
    attributes = attributes.get("attributes", attributes)
    floats = (integers * attributes["scale_factor"]).astype(attributes["gpuzarr_dtype"])
    return floats, integers


@pytest.mark.parametrize(
    ("values", "bound", "version", "integers"),
    [
        (VALUES, 0.01, 3, "int16"),
        (VALUES.astype(">f8"), 1e-12, 3, "int64"),
        (VALUES.astype("f8"), 3e-7, 2, "int32"),
        (np.linspace(0, 251, 999, dtype="f4"), 0.5, 3, "uint8"),
        (np.linspace(0, 252, 999, dtype="f4"), 0.5, 3, "int16"),
        (np.linspace(-124, 127, 999, dtype="f4"), 0.5, 2, "int8"),
        (np.array(2.5, "f4"), 0.1, 3, "int8"),
        (np.zeros((0, 3), "f4"), 0.1, 3, "int8"),
    ],
)
def test_integers_give_the_stores_values_bit_for_bit(
    values, bound, version, integers, store, target
):
    gpuzarr.compress_store(values, store, abs_error=bound)
    report = gpuzarr.decompress_store(store, target, portable=True, zarr_format=version)
    floats, codes = read_elsewhere(target)
    assert (codes.dtype, report.nbytes) == (integers, values.nbytes)
    assert_same_bits(np.asarray(floats), np.asarray(gpuzarr.read(store), floats.dtype))
    assert gpuzarr.verify_store(target, store).ok
    assert gpuzarr.verify_store(target, values).ok


@pytest.mark.parametrize("version", [2, 3])
def test_columns_that_differ_are_transposed(version, store, target):
    walks = np.random.default_rng(0).integers(-1, 2, (4000, 3)).cumsum(0) * [1, 1, 0] + [0, 900, 5]
    gpuzarr.compress_store(walks.astype("f4"), store, abs_error=0.5)
    gpuzarr.decompress_store(store, target, portable=True, zarr_format=version)
    metadata = (target / ("zarr.json" if version == 3 else ".zarray")).read_text()
    assert '"transpose"' in metadata or '"F"' in metadata
    np.testing.assert_array_equal(read_elsewhere(target)[0], walks)
    np.testing.assert_array_equal(zarr.open_array(target)[...], walks)


@pytest.mark.parametrize("version", [2, 3])
def test_xarray_shows_the_same_dataset(version, store, target, tmp_path):
    holed = VALUES.copy()
    holed[0, :3], holed[1, :3] = 1e20, np.nan
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        for name, length in zip(AXES, VALUES.shape, strict=True):
            file.createDimension(name, length)
        file.createVariable("time", "f8", "time")[:] = np.arange(6) + 0.123
        file.createVariable("holed", "f4", AXES, fill_value=1e20)[:] = holed
        file.createVariable("double", "f8", AXES)[:] = VALUES
        file["double"].units = "K"
    gpuzarr.compress_store(tmp_path / "in.nc", store, abs_error=0.01)
    report = gpuzarr.decompress_store(store, target, portable=True, zarr_format=version)
    assert {a.path for a in report.arrays if a.scale_factor} == {"holed", "double"}
    ours, theirs = xarray.open_zarr(store), xarray.open_zarr(target)
    xarray.testing.assert_equal(theirs.assign(holed=theirs["holed"].astype("f4")), ours)
    assert (theirs["double"].units, theirs["double"].gpuzarr_abs_error) == ("K", 0.01)
    assert gpuzarr.verify_store(target, store).ok
    gpuzarr.decompress_store(target, tmp_path / "back.nc")
    xarray.testing.assert_equal(xarray.open_dataset(tmp_path / "back.nc"), theirs)


def test_a_valid_range_masks_the_same_values(store, target):
    values = np.linspace(-3, 3, 500, dtype="f4")
    codec = gpuzarr.GPUZarrCodec(abs_error=0.05)
    attributes = {"valid_range": [-1.0, 2.0], "valid_max": 1e9}
    zarr.create_array(store, data=values, serializer=codec, compressors=None, attributes=attributes)
    gpuzarr.decompress_store(store, target, portable=True)
    floats, codes = read_elsewhere(target)
    low, high = zarr.open_array(target).attrs["valid_range"]
    np.testing.assert_array_equal((codes < low) | (codes > high), (floats < -1) | (floats > 2))
    assert zarr.open_array(target).attrs["valid_max"] == 127


def test_what_has_no_grid_stays_plain_and_is_named(store, target, capsys):
    stray, negative_zero = VALUES.copy(), np.abs(VALUES) + 1
    stray[-1, -1, -1], negative_zero[0, 0, 0] = math.inf, -0.0
    cases = {
        "good": (VALUES, {"abs_error": 0.01}, None),
        "dense": (VALUES, {"abs_error": 0.01, "mode": "dense"}, None),
        "stray": (stray, {"abs_error": 0.01}, "such as inf"),
        "zero": (negative_zero, {"abs_error": 0.01, "keep": [0]}, "such as -0.0"),
        "pointwise": (VALUES, {"pointwise_error": 0.01}, "pointwise"),
        "archive": (VALUES, {"abs_error": 0.01, "mode": "archive"}, "archive"),
        "half": (VALUES.astype("f2"), {"abs_error": 0.1}, "float16"),
        "lossless": (VALUES, {"lossless": True}, "exact"),
    }
    arrays, fields = ({name: case[n] for name, case in cases.items()} for n in range(2))
    gpuzarr.compress_store(arrays, store, fields=fields, shards=(2, 20, 24))
    assert main(["decompress", str(store), str(target), "--portable", "--json"]) == 0
    for entry in json.loads(capsys.readouterr().out)["arrays"]:
        name, reason = entry["path"], cases[entry["path"]][2]
        assert reason in entry["plain_because"] if reason else entry["scale_factor"], entry
        found = zarr.open_array(target / name)[...] if reason else read_elsewhere(target / name)[0]
        assert_same_bits(found, gpuzarr.read(store / name))
    assert main(["decompress", str(store), str(target), "--portable"]) == 0
    assert "stray: it has values off its grid" in capsys.readouterr().out


@pytest.mark.parametrize(("fill", "is_scaled"), [(math.nan, True), (0, True), (0.123, False)])
def test_parts_that_were_never_written_keep_their_fill(fill, is_scaled, store, target):
    codec = gpuzarr.GPUZarrCodec(abs_error=0.01)
    layout = {"shape": (1 << 26,), "chunks": (64,), "dtype": "f4", "compressors": None}
    zarr.create_array(store, serializer=codec, fill_value=fill, **layout)[:64] = 1
    [array] = gpuzarr.decompress_store(store, target, portable=True).arrays
    assert (bool(array.scale_factor), array.objects) == (is_scaled, 1)
    found = zarr.open_array(target)
    assert found[-1] == (found.attrs["_FillValue"] if math.isnan(fill) else np.float32(fill))


def test_a_job_resumes_on_any_workers_and_damage_shows(store, target, tmp_path, client, cupy):
    gpuzarr.compress_store(VALUES, store, abs_error=0.01)
    part = {"portable": True, "slices": {"0": slice(1, 5)}}
    gpuzarr.decompress_store(store, tmp_path / "clean", device="cuda", **part)
    with pytest.MonkeyPatch.context() as patch:
        spy_on_writes(patch, room=0)
        with pytest.raises(gpuzarr.GPUZarrError, match="No space"):
            gpuzarr.decompress_store(store, target, **part)
    with pytest.raises(gpuzarr.GPUZarrError, match="unfinished job"):
        gpuzarr.decompress_store(store, target, slices=part["slices"])
    assert gpuzarr.decompress_store(store, target, client=client, **part).status == "resumed"
    assert zarr_objects(target) == zarr_objects(tmp_path / "clean")
    assert_same_bits(read_elsewhere(target)[0], gpuzarr.read(store)[1:5])

    zarr.open_array(target).attrs["scale_factor"] *= 1.001
    assert not gpuzarr.verify_store(target, store).ok
    shard = tmp_path / "clean/c/0/0/0"
    shard.write_bytes(
        bytes([*shard.read_bytes()[:40], shard.read_bytes()[40] ^ 1]) + shard.read_bytes()[41:]
    )
    assert gpuzarr.verify_store(tmp_path / "clean").arrays[0].damaged


def test_sorted_particles_come_back_in_their_order(store, target, tmp_path):
    gpuzarr.cosmology.write_zeldovich_snapshot(tmp_path / "snap", 8)
    settings = {"preset": "cosmology", "order": "cells", "keep_order": True}
    gpuzarr.compress_store(tmp_path / "snap", store, **settings)
    gpuzarr.decompress_store(store, tmp_path / "plain")
    gpuzarr.decompress_store(store, target, portable=True)
    plain = zarr.open_array(tmp_path / "plain/PartType1/Velocities")[...]
    assert_same_bits(read_elsewhere(target / "PartType1/Velocities")[0], plain)


def test_a_joined_store_is_what_its_portable_copy_is_verified_against(store, target):
    parts = [xarray.Dataset({"a": (AXES, VALUES[n : n + 1])}, {"time": [n]}) for n in range(2)]
    gpuzarr.compress_store(parts, store, join="time", abs_error=0.01)
    gpuzarr.decompress_store(store, target, portable=True)
    assert gpuzarr.verify_store(target, store).ok
    with pytest.raises(gpuzarr.GPUZarrError, match="not against 2 sources"):
        gpuzarr.verify_store(target, parts)
    assert gpuzarr.verify_store(target, xarray.concat(parts, "time")).ok


@pytest.mark.parametrize("version", [2, 3])
def test_against_the_original_the_floats_are_held_to_the_bound(version, store, target, tmp_path):
    original = tmp_path / "in.nc"
    with netCDF4.Dataset(original, "w") as file:
        for name, length in zip(AXES, VALUES.shape, strict=True):
            file.createDimension(name, length)
        file.createVariable("holed", "f4", AXES, fill_value=1e20)[:] = VALUES
        file["holed"][0, :2] = np.ma.masked
        file.createVariable("plain", "f8", AXES)[:] = VALUES
        file.createVariable("packed", "i4", AXES).scale_factor = 0.001
        file["packed"][:] = VALUES
    fields = {name: {"abs_error": 0.01} for name in ("holed", "packed")}
    gpuzarr.compress_store(original, store, fields=fields | {"plain": {"pointwise_error": 0.01}})
    gpuzarr.decompress_store(store, target, portable=True, zarr_format=version)
    verdict = gpuzarr.verify_store(target, original)
    assert verdict.ok, verdict
    assert verdict.arrays == gpuzarr.verify_store(store, original).arrays

    with netCDF4.Dataset(original, "a") as file:
        file["holed"][0, 0, 0] = 1
        for name in ("holed", "packed", "plain"):
            file[name][1, 1, 1] = file[name][1, 1, 1] * 1.03 + np.sign(VALUES[1, 1, 1]) * 0.03
    faults = {
        a.path: (a.over_bound, a.mask_changes)
        for a in gpuzarr.verify_store(target, original).arrays
    }
    assert faults == {"holed": (1, 1), "packed": (1, 0), "plain": (1, 0)}


def test_a_file_cannot_be_portable(source, tmp_path):
    with pytest.raises(gpuzarr.GPUZarrError, match="portable is for Zarr stores"):
        gpuzarr.decompress_store(source, tmp_path / "out.nc", portable=True)
