"""What the jobs of release 0.2.0 stored, or left unfinished, opens and goes on in this version.

The files are in `0.2.0/jobs`, and `0.2.0-jobs.json` has the call that made each. The unfinished
ones are what that release left when it got SIGKILL. Nothing can write them again.
"""

import hashlib
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

pytest.importorskip("h5py")

import h5py

import gpuzarr
from gpuzarr.cosmology import read_region
from gpuzarr.format.hdf5_filter import filter_settings
from gpuzarr.format.settings import check_settings
from gpuzarr.pipelines.writing import lock
from tests.golden.files import digest
from tests.golden.jobs import arrays_of, run
from tests.support.checks import assert_same_bits
from tests.support.stores import contents, is_data

FOLDER = Path(__file__).with_name("0.2.0") / "jobs"
PINS = json.loads(Path(__file__).with_name("0.2.0-jobs.json").read_text())
FINISHED, UNFINISHED = PINS["finished"], PINS["unfinished"]
MONTHS = [f"sources/m{number}.nc" for number in range(3)]


@pytest.fixture
def restore(tmp_path, monkeypatch):
    """Copies the sources, and any targets named, into the current folder, with their old times."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.01)  # another machine's lock is watched for life

    def copy(*names):
        for name in {"sources", *(n for n in names if str(n).partition("/")[0] != "sources")}:
            (shutil.copytree if (FOLDER / name).is_dir() else shutil.copy)(FOLDER / name, name)
        for path in tmp_path.rglob("*"):
            os.utime(path, ns=(PINS["time_ns"],) * 2)

    return copy


def restore_job(restore, name, job):
    restore(name, *[job["source"]] * isinstance(job["source"], str))


def digests(path):
    return {name: digest(array) for name, array in arrays_of(Path(path)).items()}


def test_every_file_is_there_and_as_it_was():
    found = {k: v for k, v in contents(FOLDER).items() if ".DS_Store" not in k}
    assert {k: hashlib.sha256(v).hexdigest()[:32] for k, v in found.items()} == PINS["files"]


@pytest.mark.parametrize("name", [*FINISHED, "filter.h5"])
def test_a_target_opens_with_its_pinned_values(name):
    assert digests(FOLDER / name) == PINS["values"][name] != {}


@pytest.mark.parametrize("name", FINISHED)
def test_a_target_verifies_and_its_job_knows_it_as_finished(name, restore):
    job = FINISHED[name]
    restore_job(restore, name, job)
    source = MONTHS[:2] if name == "appended" else job["source"]
    assert gpuzarr.verify_store(name, source).problems == ()
    if name != "kept.h5":  # a file from `decompress` keeps no record of its job
        assert run(job, name).status.startswith("already")


@pytest.mark.parametrize("name", UNFINISHED)
def test_an_unfinished_job_goes_on_to_the_values_of_a_clean_run(name, restore):
    job = UNFINISHED[name]
    restore_job(restore, name, job)
    kept = [p for p in Path(name).glob("**/*") if p.is_file() and ".gpuzarr" not in str(p)]
    kept = [p for p in kept if is_data(str(p)) or p.suffix == ".hdf5"]
    status = run(job, name).status
    assert digests(name) == PINS["values"][name]
    assert not Path(name, ".gpuzarr-unfinished").exists()
    if "append" in job["settings"]:
        assert gpuzarr.verify_store(name, MONTHS[:2]).problems == ()
    else:
        assert status == "resumed"
        assert {path.stat().st_mtime_ns for path in kept} == {PINS["time_ns"]}


@pytest.mark.parametrize("name", ["joined", "joined-format2", "appended"])
def test_a_series_can_grow(name, restore):
    restore(name)
    assert gpuzarr.compress_store(MONTHS[2], name, append="time").appended.length == 9
    grown, old = arrays_of(Path(name)), arrays_of(FOLDER / name)
    assert grown["time"].tolist() == list(range(9))
    assert_same_bits(grown["TS"][:6], old["TS"])


def test_an_archive_can_grow_and_keeps_its_values(restore):
    restore("archive-format2")
    gpuzarr.compress_store("sources/wave1.nc", "archive-format2", append="time")
    old = arrays_of(FOLDER / "archive-format2")["h"]
    assert_same_bits(arrays_of(Path("archive-format2"))["h"][:1], old)
    assert gpuzarr.verify_store("archive-format2", ["sources/wave0.nc", "sources/wave1.nc"]).ok


@pytest.mark.parametrize("name", ["boxes", "cells", "lattice", "compact-format2"])
def test_an_index_finds_the_particles_of_a_region(name):
    positions = arrays_of(FOLDER / name)["PartType1/Coordinates"]
    upper = float(positions.max()) * 0.6
    found = read_region(FOLDER / name, 0, upper)["PartType1/Coordinates"]
    assert len(found)
    assert_same_bits(found, positions[(positions < upper).all(axis=1)])


def test_a_kept_order_is_restored(tmp_path):
    gpuzarr.decompress_store(FOLDER / "cells", tmp_path / "back")
    back = digests(tmp_path / "back")
    assert back.items() >= PINS["values"]["boxes"].items()


def test_a_portable_store_scales_to_the_values_of_its_original():
    array, original = (zarr.open(FOLDER / n / "TS", mode="r") for n in ("portable", "joined"))
    present = original[...] != -999
    scaled = (array[...] * array.attrs["scale_factor"]).astype(array.attrs["gpuzarr_dtype"])
    assert_same_bits(scaled[present], original[...][present])


@pytest.mark.parametrize(("name", "file_format"), [("gadget", "gadget2"), ("tipsy", "tipsy")])
def test_the_details_of_a_snapshot_give_its_bytes_back(name, file_format, tmp_path):
    gpuzarr.decompress_store(FOLDER / name, tmp_path / "snap", file_format=file_format)
    assert (tmp_path / "snap").read_bytes() == (FOLDER / "sources" / name).read_bytes()


def test_the_details_of_netcdf_give_its_types_and_dimensions_back(tmp_path):
    gpuzarr.decompress_store(FOLDER / "groups", tmp_path / "back.nc")
    with h5py.File(tmp_path / "back.nc") as back:
        assert back.attrs["count"].dtype == np.int16
        assert back["ocean/u"].maxshape == (None, 5)
        assert [axis[0].name for axis in back["ocean/u"].dims] == ["/time", "/x"]
        assert list(back["ocean/name"].asstr()) == ["a", "bé"]


def test_the_details_of_hdf5_give_its_tables_and_links_back(tmp_path):
    gpuzarr.decompress_store(FOLDER / "tables", tmp_path / "back.h5")
    with h5py.File(tmp_path / "back.h5") as back, h5py.File(FOLDER / "sources/tables.h5") as source:
        assert back["table"][...].tobytes() == source["table"][...].tobytes()
        assert list(back["text"].asstr()) == ["a", "bé"]
        assert back.get("soft", getlink=True).path == "/table"
        assert back["hard"] == back["text"]


def test_a_filtered_dataset_can_be_written_to_with_its_stored_settings(restore):
    restore("filter.h5")
    with h5py.File("filter.h5", "r+") as file:
        for name in ("fast", "dense", "integers"):
            file[name][1:10, 2:18] = file[name][1:10, 2:18]
    assert digests("filter.h5") == PINS["values"]["filter.h5"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("fast", {"abs_error": 0.01}),
        ("archive", {"abs_error": 0.01, "mode": "archive"}),
        (
            "dense",
            {"abs_error": 1e-3, "pointwise_error": 0.01, "mode": "dense", "limits": (-1e3, 1e3)},
        ),
    ],
)
def test_python_writes_and_reads_the_cd_values_of_a_filtered_dataset(name, settings):
    with h5py.File(FOLDER / "filter.h5") as file:
        code, _, stored, _ = file[name].id.get_create_plist().get_filter(0)
    options = gpuzarr.hdf5.Filter(**settings).filter_options
    assert (code, stored[: len(options)]) == (gpuzarr.hdf5.FILTER_ID, options)
    assert filter_settings(stored) == check_settings(**settings)


@pytest.mark.parametrize("name", PINS["held"])
def test_a_saved_or_pickled_array_loads_with_its_values_and_bounds(name):
    saved = gpuzarr.CompressedArray.load(FOLDER / f"arrays/{name}.saved")
    for held in (saved, pickle.loads((FOLDER / f"arrays/{name}.pickle").read_bytes())):
        bounds = {"abs_error": held.abs_error, "pointwise_error": held.pointwise_error}
        assert {"values": digest(np.asarray(held)), **bounds} == PINS["held"][name]


def test_pickled_codecs_load_with_their_settings():
    settings = {"abs_error": 0.01, "pointwise_error": 0.1, "mode": "dense"}
    expected = [gpuzarr.GPUZarr(**settings), gpuzarr.GPUZarrCodec(**settings)]
    assert pickle.loads((FOLDER / "codecs.pickle").read_bytes()) == expected
