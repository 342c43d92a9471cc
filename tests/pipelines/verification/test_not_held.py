"""Data that a store lacks makes `verify --against` fail, whichever reader left it out."""

import json

import h5py
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from tests.support.snapshots import particles, write_hdf5


def region_references(path):
    with h5py.File(path, "w") as root:
        root["a"] = [1, 2]
        root.create_dataset("lost", (1,), h5py.regionref_dtype)[0] = root["a"].regionref[:1]


def link_to_a_missing_file(path):
    with h5py.File(path, "w") as root:
        root["a"], root["lost"] = [1, 2], h5py.ExternalLink("absent.h5", "/")


def file_in_a_group(path):
    zarr.create_group(path).create_array("a", data=np.arange(2))
    (path / "lost.xml").write_text("only here")


def file_among_chunks(path):
    zarr.create_group(path).create_array("a", data=np.arange(2))
    (path / "a/lost.txt").write_text("only here")


@pytest.mark.parametrize(
    "write", [region_references, link_to_a_missing_file, file_in_a_group, file_among_chunks]
)
def test_verify_says_that_the_source_is_not_fully_held(write, tmp_path, target, capsys):
    write(source := tmp_path / "in")
    [note] = gpuzarr.compress_store(source, target).not_carried
    assert "lost" in note
    assert gpuzarr.verify_store(target).ok

    command = ["verify", str(target), "--against", str(source)]
    assert main([*command, "--json"]) == 1
    verdict = json.loads(capsys.readouterr().out)
    assert (verdict["ok"], verdict["not_held"]) == (False, [note])
    assert main(command) == 1
    assert "not fully held" in " ".join(capsys.readouterr().out.rpartition("result")[2].split())


def test_a_store_that_has_lost_its_roots_metadata_fails(tmp_path, target):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["a"] = np.arange(5)
    gpuzarr.compress_store(tmp_path / "in.h5", target)
    (target / "zarr.json").unlink()
    problems = gpuzarr.verify_store(target).problems
    assert problems == ("the group / has no metadata, so Zarr cannot open it",)


def test_rows_of_varying_length_are_not_held_without_the_record_of_their_type(tmp_path, target):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("a", (2,), h5py.vlen_dtype("i4"))[0] = [1, 2, 3]
    gpuzarr.compress_store(tmp_path / "in.h5", target)
    assert gpuzarr.verify_store(target, tmp_path / "in.h5").ok
    (target / "a" / ".gpuzarr-details.json").unlink()
    [lacking] = gpuzarr.verify_store(target, tmp_path / "in.h5").not_held
    assert "the types of the rows of /a" in lacking


@pytest.mark.parametrize("file_format", ["zarr", "hdf5"])
def test_a_snapshots_table_of_masses_is_data(file_format, tmp_path):
    paths, copy = write_hdf5(tmp_path / "snap", particles((0, 8)), 2), tmp_path / "copy"
    gpuzarr.compress_store(paths[0], copy, lossless=True, file_format=file_format)
    assert gpuzarr.verify_store(copy, paths[0]).ok
    if file_format == "zarr":
        zarr.open_group(copy / "Header").attrs["MassTable"] = [0.0] * 6
    else:
        with h5py.File(copy / paths[1].name, "r+") as root:
            root["Header"].attrs["MassTable"] = [0.0] * 6
    [problem] = gpuzarr.verify_store(copy, paths[0]).problems
    assert problem.startswith("the attribute MassTable of /Header")
