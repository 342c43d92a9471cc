"""Halo catalogues and merger trees in several files."""

import h5py
import numpy as np
import pytest
import xarray as xr

import gpuzarr
from gpuzarr.errors import JobError
from gpuzarr.pipelines.export.decompress import decompress_store
from gpuzarr.sources.opening import open_source
from tests.support.snapshots import assert_same, particles, values_of, write_catalogue, write_hdf5

CHANCE = np.random.default_rng(0)
HALOS = {
    "Group/GroupMass": CHANCE.random(10, "f4"),
    "Group/GroupPos": CHANCE.uniform(0, 99, (10, 3)),
    "Group/GroupNsubs": np.ones(10, "i4"),
    "Subhalo/SubhaloMassType": CHANCE.random((3, 6), "f4"),
}
HALO_COUNTS = {"Group": "Ngroups", "Subhalo": "Nsubgroups"}
TREES = {"TreeTable/StartOffset": np.arange(0, 20, 4), "TreeHalos/SubhaloMass": CHANCE.random(20)}
TREE_COUNTS = {"TreeTable": "Ntrees", "TreeHalos": "Nhalos"}


def test_a_catalogue_is_joined_though_a_file_has_no_subhalos(tmp_path, target):
    (tmp_path / "groups").mkdir()
    paths = write_catalogue(tmp_path / "groups" / "tab", HALOS, HALO_COUNTS, 4)
    for given in (paths[3], tmp_path / "groups" / "tab", tmp_path / "groups"):
        assert_same(values_of(given), HALOS)
    assert gpuzarr.compress_store(paths[0], target, preset="cosmology").warnings == ()
    assert gpuzarr.verify_store(target, paths[1]).ok
    assert xr.open_zarr(target, group="Group")["GroupPos"].dims == ("group", "component")
    decompress_store(target, tmp_path / "back.hdf5")
    with h5py.File(tmp_path / "back.hdf5") as root:
        names = ("NumFiles", "Ngroups_ThisFile", "Ngroups_Total", "Nsubgroups_ThisFile")
        assert [root["Header"].attrs[name] for name in names] == [1, 10, 10, 3]
        assert sorted(root) == ["Group", "Header", "Subhalo"]


def test_gadget_4s_trees_are_joined_and_their_times_kept_once(tmp_path):
    times = {"TreeTimes/Redshift": np.arange(5.0)}
    paths = write_catalogue(tmp_path / "trees", TREES, TREE_COUNTS, 2)
    for path in paths:
        with h5py.File(path, "a") as root:
            root.update(times)
    assert_same(values_of(paths[1]), TREES | times)


def test_a_lightcones_particles_are_joined(tmp_path):
    paths = write_hdf5(tmp_path / "cone", particles(), 2, NumFiles=2)
    for path in paths:
        with h5py.File(path, "a") as root:
            del root["Header"].attrs["NumFilesPerSnapshot"]
    assert_same(values_of(paths[0]), particles())
    assert open_source(paths[0]).groups["Header"]["NumFiles"] == 1


def test_the_trees_of_l_halotree_are_numbered_through_all_files(tmp_path):
    for number, lengths in enumerate(([3, 1], [2])):
        with h5py.File(tmp_path / f"trees_sf1_099.{number}.hdf5", "w") as root:
            root["Header/TreeNHalos"] = lengths
            root["Header"].attrs.update(
                NumberOfOutputFiles=2, NtreesPerFile=len(lengths), NhalosPerFile=sum(lengths)
            )
            root.update({f"Tree{n}/SnapNum": np.arange(size) for n, size in enumerate(lengths)})
    trees = {f"Tree{n}/SnapNum": np.arange(size) for n, size in enumerate((3, 1, 2))}
    assert_same(values_of(tmp_path), trees | {"Header/TreeNHalos": np.array([3, 1, 2])})
    header = open_source(tmp_path).groups["Header"]
    assert header == {"NumberOfOutputFiles": 1, "NtreesPerFile": 3, "NhalosPerFile": 6}


def test_a_missing_or_incomplete_file_is_an_error(tmp_path):
    paths = write_catalogue(tmp_path / "tab", HALOS, HALO_COUNTS, 3)
    with h5py.File(paths[1], "a") as root:
        del root["Group"]
    with pytest.raises(JobError, match=r"tab\.1\.hdf5 is incomplete: .* 3 groups of Group"):
        open_source(paths[0])
    paths[1].unlink()
    with pytest.raises(JobError, match=r"tab\.1\.hdf5 is missing: .* 3 files"):
        open_source(paths[0])
    alone, total, _ = open_source(paths[0].rename(tmp_path / "one.hdf5")).warnings
    assert "one of 3 files" in alone
    assert "Ngroups_Total as 10, but its files count 4" in total


@pytest.mark.parametrize(
    "content", [{"Num_of_files": [2], "ID": [1]}, {"SubhaloID": [1], "DescendantID": [-1]}]
)
def test_a_part_that_cannot_be_joined_is_called_a_part(content, tmp_path, target):
    for number in range(2):
        with h5py.File(tmp_path / f"halos.{number}.hdf5", "w") as root:
            root.update(content)
    report = gpuzarr.compress_store(tmp_path / "halos.0.hdf5", target, lossless=True)
    assert "is one of 2 files" in report.warnings[0]
    verdict = gpuzarr.verify_store(target, tmp_path / "halos.0.hdf5")
    assert "one of 2" in verdict.not_carried[0]
    assert report.warnings[0] in verdict.warnings


def test_a_catalogue_beside_a_snapshot_is_not_held(tmp_path, target):
    (folder := tmp_path / "out").mkdir()
    [path] = write_hdf5(folder / "snap", particles())
    (folder / "README").write_text("The run of last May")
    gpuzarr.compress_store(folder, target, preset="cosmology")
    assert gpuzarr.verify_store(target, folder).ok
    write_catalogue(folder / "fof", HALOS, HALO_COUNTS, 2)
    verdict = gpuzarr.verify_store(target, folder)
    assert (verdict.ok, len(verdict.not_held)) == (False, 2)
    assert gpuzarr.verify_store(target, path).ok
