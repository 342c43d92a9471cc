"""A folder of snapshots and catalogues is compressed, resumed and verified as a whole."""

import json
import shutil

import h5py
import numpy as np
import pytest

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.errors import UsageError
from gpuzarr.pipelines.runtime import workers
from tests.support.snapshots import particles, write_catalogue, write_gadget, write_hdf5
from tests.support.stores import contents, spy_on_writes
from tests.support.toolchain import ROOT

EARLY, LATE = particles((0, 50, 0, 0, 0, 0)), particles((0, 50, 0, 0, 7, 0), seed=1)
LATE = {path: values for path, values in LATE.items() if path.endswith(("Coordinates", "IDs"))}
HALOS = {"Group/GroupMass": np.arange(10.0)}
NAMES = ["groups_001/tab_001", "snap_000", "snapdir_001/snap_001"]


@pytest.fixture
def run(tmp_path):
    folder = tmp_path / "output"
    for name in ("snapdir_001", "groups_001"):
        (folder / name).mkdir(parents=True)
    write_gadget(folder / "snap_000", EARLY, 2)
    write_hdf5(folder / "snapdir_001" / "snap_001", LATE, 3)
    write_catalogue(folder / "groups_001" / "tab_001", HALOS, {"Group": "Ngroups"}, 2)
    (folder / "notes.txt").write_text("a note")
    return folder


@pytest.fixture
def stores(tmp_path):
    return tmp_path / "stores"


def statuses(report):
    return [member.report.status if member.report else "failed" for member in report.members]


def test_each_member_gets_a_store_and_a_row(run, stores, capsys):
    (run / "loop").symlink_to(run)
    flags = ["--preset", "cosmology", "--field", "PartType4/Coordinates:abs=0.01"]
    assert main(["compress", str(run), str(stores), "--each", *flags]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[:4] for line in lines[1:4]] == [
        [NAMES[0], "catalogue", "-", "2"],
        [NAMES[1], "snapshot", "1.00", "2"],
        [NAMES[2], "snapshot", "1.00", "3"],
    ]
    assert lines[-1].startswith("not carried notes.txt")
    masses = gpuzarr.read(stores / "groups_001/tab_001.zarr/Group/GroupMass")
    np.testing.assert_array_equal(masses, HALOS["Group/GroupMass"])
    stars = gpuzarr.read(stores / "snapdir_001/snap_001.zarr/PartType4/Coordinates")
    assert 1e-3 < np.abs(stars - LATE["PartType4/Coordinates"]).max() <= 0.01

    flags = ["--each", "--halos", "--power-spectrum", "--spectrum-mesh", "4", "--json"]
    assert main(["verify", str(stores), "--against", str(run), *flags]) == 0
    members = json.loads(capsys.readouterr().out)["members"]
    assert [len(member["verdict"]["analyses"]) for member in members] == [0, 1, 2]


def test_a_run_resumes_and_takes_up_new_snapshots(run, monkeypatch):
    stores = run / "stores"
    with monkeypatch.context() as patch:
        spy_on_writes(patch, room=2)
        report = gpuzarr.compress_run(run, stores, lossless=True)
    assert (statuses(report), report.ok) == (["written", "failed", "failed"], False)
    assert "No space left" in str(report)
    first = contents(stores / "groups_001")
    write_hdf5(run / "snapdir_001" / "snap_002", LATE)
    report = gpuzarr.compress_run(run, stores, lossless=True)
    assert statuses(report) == ["already finished", "resumed", "resumed", "written"]
    assert contents(stores / "groups_001") == first
    assert gpuzarr.verify_run(stores, run).ok


def test_a_broken_member_fails_alone(run, stores, capsys):
    (run / "snapdir_001" / "snap_001.1.hdf5").unlink()
    assert main(["compress", str(run), str(stores), "--each", "--lossless"]) == 1
    printed = capsys.readouterr().out
    assert printed.count("snap_001.1.hdf5 is missing") == 1
    assert "1 of 3 FAILED" in printed
    assert [member.ok for member in gpuzarr.verify_run(stores, run).members] == [True, True, False]


def test_verify_fails_while_any_data_is_in_the_run_alone(run, stores):
    gpuzarr.compress_run(run, stores, lossless=True)
    (run / "groups_001" / "tab.bin").write_bytes(b"\0\1\2" * 9)
    verdict = gpuzarr.verify_run(stores, run)
    assert not verdict
    assert verdict.not_held[0].startswith("groups_001/tab.bin")
    write_hdf5(run / "snap_002", LATE)
    assert "snap_002: it has no store" in str(gpuzarr.verify_run(stores, run))


def test_names_stay_apart_and_a_view_is_not_stored_twice(run, stores):
    write_hdf5(run / "snap_000", EARLY)
    with h5py.File(run / "offsets.hdf5", "w") as root:
        root["offsets"] = np.arange(5)
    with h5py.File(run / "simulation.hdf5", "w") as root:
        root["late"] = h5py.ExternalLink("snapdir_001/snap_001.0.hdf5", "/PartType1")
    report = gpuzarr.compress_run(run, stores, lossless=True, dry_run=True)
    assert {member.name for member in report.members} == {*NAMES, "snap_000.hdf5", "offsets"}
    assert not stores.exists()


def test_hdf5_targets_mirror_the_run(run, stores):
    assert gpuzarr.compress_run(run, stores, preset="cosmology-compact", file_format="hdf5").ok
    copies = {str(path.relative_to(run)) for path in run.rglob("*.hdf5")}
    assert set(contents(stores)) == {*copies, "snap_000.hdf5"}
    verdict = gpuzarr.verify_run(stores, run, halos=True)
    assert verdict.ok, str(verdict)
    assert [len(member.verdict.analyses) for member in verdict.members] == [0, 1, 2]


def test_a_snapshot_that_is_a_folder_is_one_member(tmp_path, stores):
    for path in ("amrex/plt00010", "bigfile/PART_007"):
        shutil.copytree(ROOT / "tests/sources/snapshots" / path, tmp_path / "run" / path)
    report = gpuzarr.compress_run(tmp_path / "run", stores, lossless=True, dry_run=True)
    assert [member.name for member in report.members] == ["amrex/plt00010", "bigfile/PART_007"]
    assert (report.ok, report.not_carried) == (True, ())


def test_only_snapshots_are_sorted(run, stores):
    assert gpuzarr.compress_run(run, stores, lossless=True, order="ids").ok
    ids = gpuzarr.read(stores / "snap_000.zarr/PartType1/ParticleIDs")
    assert ids.tolist() == sorted(EARLY["PartType1/ParticleIDs"])


def test_a_selection_applies_where_it_matches(run, stores):
    report = gpuzarr.compress_run(run, stores, lossless=True, only="Coordinates", drop="PartType4")
    paths = [[array.path for array in member.report.arrays] for member in report.members]
    assert paths == [["PartType1/Coordinates"]] * 2
    assert report.not_carried[0] == f"{NAMES[0]}: not selected"


def test_all_members_share_one_cluster(run, stores, client, monkeypatch):
    events = []

    class Cluster:
        size = 2

        def __init__(self, *_):
            events.append("started")
            self.client, self.keep_alive = lambda: client, lambda: None

        def close(self):
            events.append("closed")

    monkeypatch.setattr(workers, "LocalCluster", Cluster)
    assert statuses(gpuzarr.compress_run(run, stores, lossless=True, workers=2)) == ["written"] * 3
    assert events == ["started", "closed"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fields": {"Speed": {"abs_error": 1}}}, "'Speed' matches nothing"),
        ({"drop": "Speed"}, "'Speed' of drop matches nothing"),
        ({"slices": "particle=0:5"}, "slices is for one source"),
        ({"preset": "cosmology"}, "takes the place of a general bound"),
    ],
)
def test_a_wrong_call_is_refused_before_any_work(settings, message, run, stores):
    with pytest.raises(UsageError, match=message):
        gpuzarr.compress_run(run, stores, lossless=True, **settings)
    assert not stores.exists()
