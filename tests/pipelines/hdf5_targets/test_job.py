"""Sets of files, resuming, devices and clusters, and sources that are not HDF5."""

import json
import os
import resource
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.errors import JobError, TargetHeldError, UsageError
from gpuzarr.pipelines.hdf5_targets import job, mirror
from gpuzarr.pipelines.writing.lock import Lock
from gpuzarr.storage.locations import folder_at
from tests.cosmology.test_exports import COMOVING
from tests.support.awkward import field
from tests.support.checks import assert_within
from tests.support.filtered_files import damage_chunk, has_filter, raw_chunks, read
from tests.support.hdf5_files import describe
from tests.support.snapshots import BOX, particles, write_gadget, write_hdf5, write_tipsy
from tests.support.stores import contents

FIELDS = particles((30, 900, 0, 0, 2, 0))
POSITIONS, VELOCITIES = "PartType1/Coordinates", "PartType1/Velocities"
NAMES = [f"snap.{n}.hdf5" for n in range(3)]


@pytest.fixture
def snapdir(tmp_path):
    (tmp_path / "snapdir").mkdir()
    write_hdf5(tmp_path / "snapdir" / "snap", FIELDS, 3)
    return tmp_path / "snapdir"


@pytest.fixture
def small(tmp_path):
    return tmp_path / "small"


def compress(source, target, **settings):
    settings = {"file_format": "hdf5", "preset": "cosmology"} | settings
    return gpuzarr.compress_store(source, target, **settings)


def joined(folder, path):
    return np.concatenate([read(folder / name, path) for name in NAMES])


def streams_in(folder):
    found = {}
    for name in NAMES:
        with h5py.File(folder / name) as root:
            found[name] = raw_chunks(root[POSITIONS]), raw_chunks(root[VELOCITIES])
    return found


def test_a_set_keeps_its_files_and_each_field_has_one_bound(snapdir, small, capsys):
    command = f"compress {snapdir} {small}/ --format hdf5 --preset cosmology --json"
    assert main(command.split()) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["status"], report["format"]) == ("written", "hdf5")
    assert sorted(contents(small)) == NAMES
    assert report["compressed_nbytes"] == sum(path.stat().st_size for path in small.iterdir())
    bound = 1e-4 * np.ptp(FIELDS[VELOCITIES].astype("f8"))
    for name in NAMES:
        with h5py.File(small / name) as ours, h5py.File(snapdir / name) as theirs:
            assert repr(dict(ours["Header"].attrs)) == repr(dict(theirs["Header"].attrs))
            assert ours[VELOCITIES].attrs["gpuzarr_abs_error"] == pytest.approx(bound, rel=1e-12)
    assert_within(joined(small, VELOCITIES), FIELDS[VELOCITIES], bound)
    assert_within(joined(small, POSITIONS), FIELDS[POSITIONS], 5e-7 * BOX)
    verdict = gpuzarr.verify_store(small, snapdir)
    assert verdict.problems == verdict.warnings == ()
    [info] = (a for a in gpuzarr.describe_store(small).arrays if a.path == POSITIONS)
    stored = sum(len(s) for positions, _ in streams_in(small).values() for s in positions.values())
    assert (info.abs_error, info.objects, info.compressed_nbytes) == (5e-7 * BOX, 3, stored)


def test_a_set_resumes_file_by_file_and_an_unfinished_file_has_no_name(snapdir, small, monkeypatch):
    write = mirror.Mirror.write

    def failing(self, draft, fill):
        outcome = write(self, draft, fill)
        assert not (small / self.file.name).exists()
        if self.file.name == NAMES[1]:
            raise OSError("the disk is full")
        return outcome

    monkeypatch.setattr(mirror.Mirror, "write", failing)
    with pytest.raises(JobError, match="disk is full"):
        compress(snapdir, small)
    monkeypatch.undo()
    before = {path.name: path.stat().st_ino for path in small.iterdir()}
    assert NAMES[0] in before.keys() <= {NAMES[0], NAMES[2]}
    with pytest.raises(JobError, match=r"snap\.1\.hdf5 is missing"):
        gpuzarr.verify_store(small)

    measured = []
    monkeypatch.setattr(job, "measure_ranges", lambda _, states: measured.extend(states))
    report = compress(snapdir, small, overwrite=True)
    assert (report.status, measured) == ("resumed", [])
    assert before.items() <= {path.name: path.stat().st_ino for path in small.iterdir()}.items()
    assert gpuzarr.verify_store(small, snapdir).ok
    again = compress(snapdir, small)
    assert again.status == "already finished"
    assert [a.compressed_nbytes for a in again.arrays] == [
        a.compressed_nbytes for a in report.arrays
    ]


def test_refusals_alter_nothing(snapdir, small, tmp_path):
    assert compress(snapdir, small, dry_run=True).status == "planned"
    assert not small.exists()
    compress(snapdir, small)
    before = contents(small), contents(snapdir)
    for words, target, settings in [
        ("with other settings", small, {"mode": "dense"}),
        ("overlaps the source", snapdir, {"overwrite": True}),
        ("shards is for Zarr", small, {"shards": (512, 3)}),
        ("must be zarr, hdf5 or netcdf", small, {"file_format": "npy"}),
    ]:
        with pytest.raises(UsageError, match=words):
            compress(snapdir, target, **settings)
    with Lock(folder_at(small, "target")).held(), pytest.raises(TargetHeldError):
        compress(snapdir, small, overwrite=True)
    os.utime(snapdir / NAMES[2], (1, 1))
    with pytest.raises(UsageError, match="one that has changed"):
        compress(snapdir, small)
    assert (contents(small), contents(snapdir)) == before
    (tmp_path / "notes.h5").write_text("no HDF5")
    with pytest.raises(UsageError, match="is no hdf5 file"):
        compress(snapdir, tmp_path / "notes.h5", overwrite=True)
    assert compress(snapdir, small, overwrite=True).status == "written"


@pytest.mark.parametrize("name", ["one.hdf5", "snap.0.hdf5"])
def test_a_full_disk_is_an_error_and_leaves_no_file(name, tmp_path):
    write_hdf5(tmp_path / "one", FIELDS), write_hdf5(tmp_path / "snap", FIELDS, 2)
    size = compress(tmp_path / name, tmp_path / "whole.h5").compressed_nbytes
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        for room in (size // 5, size - 2000, size - 1):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            with pytest.raises(JobError, match="too large"):
                compress(tmp_path / name, tmp_path / "out.h5")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before


def test_a_source_that_changes_meanwhile_gives_no_file(tmp_path, monkeypatch):
    [source], write = write_hdf5(tmp_path / "one", FIELDS), mirror.Mirror.write

    def disturbed(self, draft, fill):
        os.utime(source, (1, 1))
        return write(self, draft, fill)

    monkeypatch.setattr(mirror.Mirror, "write", disturbed)
    with pytest.raises(JobError, match="changed while it was read"):
        compress(source, tmp_path / "small.hdf5")
    assert list(contents(tmp_path)) == ["one.hdf5"]


def test_swifts_virtual_file_stays_a_view_of_the_compressed_set(snapdir, small):
    with h5py.File(snapdir / "snap.hdf5", "w") as root:
        root.create_group("Header").attrs["NumFilesPerSnapshot"] = 1
        layout = h5py.VirtualLayout((900, 3), "f4")
        for n, name in enumerate(NAMES):
            layout[300 * n : 300 * n + 300] = h5py.VirtualSource(name, POSITIONS, (300, 3))
        root.create_virtual_dataset(POSITIONS, layout)
    compress(snapdir, small)
    assert sorted(contents(small)) == [*NAMES, "snap.hdf5"]
    np.testing.assert_array_equal(read(small / "snap.hdf5", POSITIONS), joined(small, POSITIONS))
    [array] = gpuzarr.verify_store(small / "snap.hdf5", snapdir / "snap.hdf5").arrays
    assert array.ok
    assert 0 < array.max_error <= array.abs_error == 5e-7 * BOX


def test_verify_names_the_file_and_the_chunk_that_is_damaged(snapdir, small):
    compress(snapdir, small, chunks=(100, 3))
    damage_chunk(small / NAMES[1], POSITIONS, 2)
    verdict = gpuzarr.verify_store(small)
    assert [key for array in verdict.arrays for key in array.damaged] == [
        f"snap.1.hdf5:{POSITIONS}[200:300, 0:3]"
    ]
    with pytest.raises(JobError, match="no HDF5 file with the gpuzarr filter"):
        gpuzarr.verify_store(snapdir, small)


def test_a_gpu_writes_the_same_streams_and_verifies_a_set(snapdir, small, tmp_path, cupy):
    settings = {"chunks": (128, 3), "preset": None, "abs_error": 0.01}
    assert compress(snapdir, small, device="cuda", **settings).backends[0].startswith("cuda")
    compress(snapdir, tmp_path / "cpu", device="cpu", **settings)
    assert streams_in(small) == streams_in(tmp_path / "cpu")
    ours, theirs = (gpuzarr.verify_store(small, snapdir, device=d) for d in ("cuda", "cpu"))
    assert [name[:4] for name in ours.backends] == ["cuda"]
    assert [a.max_error for a in ours.arrays] == [a.max_error for a in theirs.arrays]
    gpuzarr.decompress_store(small, tmp_path / "plain.hdf5", device="cuda")
    np.testing.assert_array_equal(
        read(tmp_path / "plain.hdf5", POSITIONS), joined(small, POSITIONS)
    )


def test_a_cluster_writes_a_set_by_files_and_one_file_by_blocks(snapdir, small, tmp_path, client):
    report = compress(snapdir, small, client=client, profile=tmp_path / "trace.json")
    assert {"encode", "write"} <= {stage.stage for stage in report.profile.stages}
    assert gpuzarr.verify_store(small, snapdir).ok
    compress(snapdir, tmp_path / "one.hdf5", client=client, chunks=(128, 3))
    np.testing.assert_array_equal(read(tmp_path / "one.hdf5", POSITIONS), joined(small, POSITIONS))
    assert gpuzarr.verify_store(tmp_path / "one.hdf5", snapdir).problems == ()


def test_a_binary_snapshot_becomes_one_file_in_the_folder(small, tmp_path):
    write_gadget(tmp_path / "snap_007", FIELDS, 2, version=2)
    compress(tmp_path / "snap_007", small)
    assert_within(read(small / "snap_007.hdf5", POSITIONS), FIELDS[POSITIONS], 5e-7 * BOX)
    assert gpuzarr.verify_store(small, tmp_path / "snap_007").problems == ()
    assert compress(tmp_path / "snap_007", small).status == "already finished"


def test_a_selection_is_written_and_verified_as_such(snapdir, tmp_path):
    compress(snapdir, tmp_path / "part.hdf5", only=POSITIONS, slices={"particle": slice(0, 500)})
    assert_within(read(tmp_path / "part.hdf5", POSITIONS), FIELDS[POSITIONS][:500], 5e-7 * BOX)
    verdict = gpuzarr.verify_store(tmp_path / "part.hdf5", snapdir)
    assert verdict.problems == ()
    assert [array.path for array in verdict.arrays if array.max_error] == [POSITIONS]


def test_a_set_may_lose_fields_and_is_joined_if_it_loses_particles(snapdir, small, tmp_path):
    compress(snapdir, small, drop="Velocities")
    with h5py.File(small / NAMES[2]) as root:
        assert list(root["PartType1"]) == ["Coordinates", "ParticleIDs"]
    assert gpuzarr.verify_store(small, snapdir).problems == ()
    [warning] = compress(snapdir, tmp_path / "dark", only="PartType1").warnings
    assert warning.startswith("the 3 files are joined into one")
    with h5py.File(tmp_path / "dark" / "snap.hdf5") as root:
        assert root["Header"].attrs["NumPart_Total"].tolist() == [0, 900, 0, 0, 0, 0]


def test_each_member_of_a_run_is_mirrored_in_its_own_place(snapdir, small, tmp_path):
    (run := tmp_path / "run").mkdir()
    snapdir.rename(run / "snapdir_001")
    write_gadget(run / "ics", FIELDS, version=2)
    assert gpuzarr.compress_run(run, small, file_format="hdf5", preset="cosmology").ok
    assert sorted(contents(small)) == ["ics.hdf5", *(f"snapdir_001/{name}" for name in NAMES)]
    assert gpuzarr.verify_run(small, run).ok


@pytest.mark.parametrize(("name", "file_format"), [("out.h5", "hdf5"), ("out.nc", "netcdf")])
def test_values_in_memory_become_a_file_that_verifies(name, file_format, tmp_path):
    values, days = field((6, 40, 50)), np.arange(6).astype("M8[D]").astype("M8[s]")
    axes = "time", "y", "x"
    given = {"t": (axes, values), "half": (axes, values.astype("f2")), "wet": (axes, values > 0)}
    dataset = xarray.Dataset(given, {"time": days})
    gpuzarr.compress_store(dataset, tmp_path / name, abs_error=0.01, file_format=file_format)
    assert gpuzarr.verify_store(tmp_path / name, dataset).problems == ()
    assert_within(read(tmp_path / name, "t"), values, 0.01)
    with pytest.raises(UsageError, match="exists"):  # nothing shows whether they are the same
        gpuzarr.compress_store(dataset, tmp_path / name, abs_error=0.01, file_format=file_format)


def test_one_array_is_named_after_its_file_and_its_folder_stands_for_it(source, small):
    gpuzarr.compress_store(source, small, pointwise_error=0.01, file_format="netcdf")
    with h5py.File(small / "in.nc") as root:
        assert has_filter(root["in"])
    [array] = gpuzarr.verify_store(small, source).arrays
    assert 0 < array.max_pointwise_error <= 0.01


def edited(path, change):
    with h5py.File(path, "r+") as root:
        change(root)


def test_verify_compares_each_file_of_a_set_with_its_own_original(snapdir, small):
    for name in NAMES:
        edited(snapdir / name, lambda root: root.create_dataset("Extra/table", data=np.arange(9)))
    h5py.File(snapdir / "snap.hdf5", "w").close()
    compress(snapdir, small)
    edited(small / NAMES[1], lambda root: root["Extra"].pop("table"))
    edited(small / NAMES[2], lambda root: root["Header"].attrs.create("Note", 1))
    edited(snapdir / NAMES[2], lambda root: root["Header"].attrs.create("Note", 2))
    (small / "snap.hdf5").unlink()
    verdict = gpuzarr.verify_store(small, snapdir)
    assert {
        "the source's file snap.hdf5 has no copy",
        "the source's /Extra/table is not in snap.1.hdf5",
    } <= set(verdict.problems)
    warning = "the attribute Note of /Header in snap.2.hdf5 differs from the source's"
    assert warning in verdict.warnings


@pytest.mark.parametrize("deflate", [None, 1])
def test_decompress_gives_the_files_of_a_set_back(deflate, snapdir, small, tmp_path):
    compress(snapdir, small, mode="archive" if deflate else "fast")
    back = partial(gpuzarr.decompress_store, small, plain := tmp_path / "plain", file_format="hdf5")
    assert [Path(file).name for file in back(deflate=deflate).files] == NAMES
    assert sorted(contents(plain)) == NAMES
    for name in NAMES:
        assert describe(plain / name) == describe(small / name)
        with h5py.File(plain / name) as root:
            assert not has_filter(root[POSITIONS])
            assert root[POSITIONS].compression == (deflate and "gzip")
    for words, settings in ("exists", {}), ("takes no drop", {"drop": "Velocities"}):
        with pytest.raises(UsageError, match=words):
            back(**settings)
    damage_chunk(small / NAMES[1], POSITIONS, 0)
    with pytest.raises(JobError, match=r"cannot copy .*snap\.1\.hdf5"):
        back(overwrite=True)
    assert NAMES[1] not in contents(plain)


def test_verify_expects_attributes_in_the_form_that_netcdf_gives_them(tmp_path):
    attributes = {"one": [3], "flag": True, "table": {"a": 1}, "other": [4]}
    dataset = xarray.Dataset({"t": ("x", field((50,)))}, attrs=attributes)
    gpuzarr.compress_store(dataset, tmp_path / "out.nc", abs_error=0.01, file_format="netcdf")
    verdict = gpuzarr.verify_store(tmp_path / "out.nc", dataset.assign_attrs(other=[5]))
    assert verdict.warnings == ("the attribute other of / differs from the source's",)


def test_verify_expects_tipsys_units_as_the_file_restates_them(tmp_path):
    source, copy = tmp_path / "run.00128", tmp_path / "run.hdf5"
    (tmp_path / "run.param").write_text(COMOVING)
    write_tipsy(source)
    compress(source, copy)
    edited(copy, lambda root: root["Units"].attrs.create("UnitMass_in_g", 1.0))
    [warning] = (w for w in gpuzarr.verify_store(copy, source).warnings if "attribute" in w)
    assert warning.startswith("the attribute UnitMass_in_g of /Units differs")


@pytest.mark.parametrize("chunks", [None, (7, 50)])
def test_a_store_becomes_a_file_with_no_bound_and_no_change(chunks, tmp_path):
    store, file = tmp_path / "t.zarr", tmp_path / "t.h5"
    gpuzarr.compress_store(field((40, 50)), store, abs_error=0.3, mode="archive")
    assert gpuzarr.compress_store(store, file, chunks=chunks, file_format="hdf5").warnings == ()
    np.testing.assert_array_equal(read(file, "t"), gpuzarr.read(store, device="cpu"))
    with h5py.File(file) as root:
        assert root["t"].attrs["gpuzarr_abs_error"] == 0.3
