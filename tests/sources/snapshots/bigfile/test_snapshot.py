"""Snapshots that the bigfile package wrote, beside the values that it was given."""

import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.errors import JobError
from gpuzarr.sources.opening import open_source
from tests.sources.snapshots.bigfile import write
from tests.support.snapshots import values_of

PLACES = {
    "0/Position": "PartType0/Coordinates",
    "0/Metals": "PartType0/Metals",
    "1/Position": "PartType1/Coordinates",
    "1/Velocity": "PartType1/Velocities",
    "1/ID": "PartType1/ParticleIDs",
    "1/Mass": "PartType1/Masses",
    "FOFGroups/Mass": "FOFGroups/Mass",
}


@pytest.fixture
def snapshot(tmp_path):
    return shutil.copytree(Path(__file__).with_name("PART_007"), tmp_path / "PART_007")


def assert_columns(found, count=20):
    given = write.columns(count)
    for name, place in PLACES.items():
        assert found[place].dtype.name == given[name].dtype.name
        np.testing.assert_array_equal(found[place][...], given[name])


def test_it_is_stored_in_the_layout_of_gadget(snapshot, target):
    report = gpuzarr.compress_store(snapshot, target, lossless=True)
    assert (report.warnings, report.not_carried) == ((), ())
    root = zarr.open_group(target)
    assert_columns(root)
    assert sorted(root.group_keys()) == ["FOFGroups", "Header", "PartType0", "PartType1"]
    header = root["Header"].attrs
    assert {name: header[name] for name in write.HEADER} == {
        name: np.asarray(value).tolist() for name, value in write.HEADER.items()
    }
    assert (header["Redshift"], header["NumPart_ThisFile"]) == (3, [6, 20, 0, 0, 0, 0])
    assert root["PartType1/Velocities"].attrs["a_scaling"] == 0
    assert root["PartType1/Masses"].attrs["units"] == "1e10 Msun/h"
    assert gpuzarr.verify_store(target, snapshot / "Header")


def test_the_preset_knows_its_fields(snapshot, target):
    report = gpuzarr.compress_store(snapshot, target, preset="cosmology")
    bounds = {array.path: array.abs_error for array in report.arrays}
    assert (bounds["PartType1/Coordinates"], bounds["FOFGroups/Mass"]) == (5e-7 * 1000, None)
    assert gpuzarr.verify_store(target, snapshot, power_spectrum=True)


def test_one_block_is_an_array_and_the_header_is_optional(snapshot):
    [values] = values_of(snapshot / "1/Position").values()
    assert (values == write.columns()["1/Position"]).all()
    shutil.rmtree(snapshot / "Header")
    assert_columns(values_of(snapshot))


def test_attributes_of_the_first_version_and_empty_ones(snapshot):
    old = struct.pack("<ii8s", 2, 3, b"<i4") + b"Old" + struct.pack("<2i", 7, -8)
    (snapshot / "attr").write_bytes(old)
    (snapshot / "attr-v2").write_text("Note <a1 0  #HUMANE [  ]\nFlag <b1 1 01 #HUMANE [ 1 ]\n")
    assert open_source(snapshot).groups[""] == {"Old": [7, -8], "Note": "", "Flag": True}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("1/Position/000001", None, "000001 is missing"),
        ("1/ID/000000", b"short", "000000 is truncated"),
        ("1/ID/header", b"DTYPE: <u8\nNMEMB: 1\nNFILE: 2\n000000: 20 : 0 : 0", "its 2 files"),
        ("1/ID/header", b"DTYPE: <O8\nNMEMB: 1\nNFILE: 0", "its type, <O8, is not known"),
        ("1/ID/header", b"", "header is damaged"),
        ("Header/attr-v2", b"Time <f8 2 0000000000408F40", "does not have its 2 values"),
    ],
)
def test_damage_is_named(snapshot, name, content, message):
    (snapshot / name).unlink()
    if content is not None:
        (snapshot / name).write_bytes(content)
    with pytest.raises(JobError, match=message):
        open_source(snapshot)


def test_what_no_header_counts_is_not_held(snapshot):
    (snapshot / "1/Mass/header").unlink()
    (snapshot / "1/ID/000000").write_bytes(bytes(168))
    shutil.rmtree(snapshot / "0")
    source = open_source(snapshot)
    lost = [note.partition(":")[0] for note in source.not_held]
    assert lost == ["the last 8 bytes of 1/ID/000000", "1/Mass/000000"]
    assert "6 of PartType0, but there are 0" in source.warnings[0]


def test_a_larger_one_from_the_package_itself(tmp_path, target):
    pytest.importorskip("bigfile")
    write.write(tmp_path / "PART", 100_001)
    gpuzarr.compress_store(tmp_path / "PART", target, lossless=True, chunks=(30_000, 3))
    assert_columns(zarr.open_group(target), 100_001)
