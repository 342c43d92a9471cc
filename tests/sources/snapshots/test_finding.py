import h5py
import numpy as np
import pytest

import gpuzarr
from gpuzarr.errors import JobError, UsageError
from gpuzarr.sources.opening import open_source
from tests.support.snapshots import assert_same, particles, values_of, write_gadget, write_hdf5


@pytest.fixture(params=[write_gadget, write_hdf5])
def write(request):
    return request.param


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "snapdir_099").mkdir()
    return tmp_path / "snapdir_099"


def test_any_file_the_stem_or_the_folder_gives_the_same_job(write, folder, target):
    paths = write(folder / "snap_099", particles(), 11)
    statuses = []
    for given in (paths[10], paths[0], folder / "snap_099", folder, f"{folder}/"):
        assert_same(values_of(given), particles())
        statuses.append(gpuzarr.compress_store(given, target, preset="cosmology").status)
    assert statuses == ["written", *["already finished"] * 4]


@pytest.mark.parametrize("lost", [0, 2, 3])
def test_a_missing_file_is_named(write, lost, folder, target):
    paths = write(folder / "snap", particles(), 4)
    paths[lost].unlink()
    for given in (paths[1], folder / "snap", folder):
        with pytest.raises(JobError, match=rf"{paths[lost].name} is missing: .* 4 files.* alone"):
            gpuzarr.compress_store(given, target, preset="cosmology")
    assert not target.exists()


def test_one_file_of_a_set_is_read_alone_under_a_name_with_no_number(write, folder):
    path = write(folder / "snap", particles(), 2)[0].rename(folder / "halo")
    source = open_source(path)
    assert source.groups["Header"]["NumPart_Total"] == [15, 25, 0, 0, 4, 0]
    assert "read alone" in source.warnings[0]
    assert "50 of PartType1, but there are 25" in source.warnings[1]


def test_other_files_in_the_folder_are_named_and_left(write, folder):
    write(folder / "snap", particles(), 3)
    write(folder / "snap", particles(), 2)
    (folder / "notes.txt").write_text("run 7")
    (folder / "._snap.0").write_bytes(b"\0\5\x16\7")
    assert_same(values_of(folder), particles())
    stale, notes = open_source(folder).not_carried
    assert (stale[:6], notes) == ("snap.2", "notes.txt: it is no part of the snapshot")


def test_a_subfolder_is_not_held(write, folder, target):
    paths = write(folder / "snap", particles((0, 9)), 2)
    (folder / "groups").mkdir()
    (folder / ".hidden").mkdir()
    gpuzarr.compress_store(folder, target, lossless=True)
    verdict = gpuzarr.verify_store(target, folder)
    assert (verdict.ok, verdict.not_held) == (False, ("groups/: it is no part of the snapshot",))
    assert gpuzarr.verify_store(target, paths[0]).ok


@pytest.mark.parametrize("own", [None, "PartType1/Coordinates", "PartType1/Added", "Added"])
def test_only_a_virtual_file_counts_as_held_by_its_set(own, folder, tmp_path):
    for path in write_hdf5(folder / "snap", particles((0, 8)), 2):
        with h5py.File(path, "r+") as root:
            root["Cells/Centres"] = [1.0]
    with h5py.File(folder / "snap.hdf5", "w") as root:
        root.create_group("Header").attrs["NumFilesPerSnapshot"] = 1
        layout = h5py.VirtualLayout((4,), "u4")
        layout[:] = h5py.VirtualSource("snap.0.hdf5", "PartType1/ParticleIDs", (4,))
        root.create_virtual_dataset("PartType1/ParticleIDs", layout)
        root.update({path: [1.0] for path in ("Cells/Centres", own) if path})
    assert [note[:10] for note in open_source(folder).not_held] == ["snap.hdf5:"] * bool(own)
    gpuzarr.compress_run(folder, tmp_path / "copies", lossless=True, file_format="hdf5")
    assert (tmp_path / "copies/snap.hdf5").exists() == (own is None)
    assert gpuzarr.verify_run(tmp_path / "copies", folder).ok == (own is None)


def test_a_folder_of_two_snapshots_needs_a_choice(write, folder):
    write(folder / "snap_001", particles(), 2)
    write(folder / "snap_002", particles(seed=2), 2)
    with pytest.raises(UsageError, match=r"more than one snapshot, such as snap_001.* snap_002"):
        open_source(folder)
    assert_same(values_of(folder / "snap_002"), particles(seed=2))


def test_the_files_of_a_set_may_be_symbolic_links(write, folder, tmp_path):
    for number, path in enumerate(write(folder / "snap", particles(), 2)):
        path.symlink_to(path.rename(tmp_path / f"blob{number}"))
    assert_same(values_of(path), particles())


def test_a_change_to_any_file_of_the_set_is_noticed(write, folder, target):
    paths = write(folder / "snap", particles(), 2)
    gpuzarr.compress_store(paths[0], target, preset="cosmology")
    paths[1].touch()
    with pytest.raises(UsageError, match="has changed"):
        gpuzarr.compress_store(paths[0], target, preset="cosmology")


def test_a_folder_with_no_snapshot_says_so(folder):
    np.save(folder / "a.npy", np.ones(3))
    with pytest.raises(JobError, match="no Zarr metadata and no snapshot"):
        open_source(folder)
