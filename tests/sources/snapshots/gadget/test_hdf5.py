import gc
import io
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.errors import JobError
from gpuzarr.pipelines.export.decompress import decompress_store
from gpuzarr.sources.hdf5.files import opened
from gpuzarr.sources.opening import open_source
from tests.support.snapshots import assert_same, particles, values_of, write_hdf5


def test_a_type_that_the_first_file_lacks_is_joined(tmp_path):
    paths = write_hdf5(tmp_path / "snap", particles((30, 50, 0, 0, 1, 0)), 3)
    paths[0].rename(tmp_path / "swap"), paths[2].rename(paths[0])
    (tmp_path / "swap").rename(paths[2])
    source = open_source(tmp_path)
    [stars] = [array for array in source.arrays if array.path == "PartType4/Masses"]
    assert (stars.shape, stars.attributes) == ((1,), {"to_cgs": 2.0})
    assert source.groups["Header"]["NumPart_ThisFile"] == [30, 50, 0, 0, 1, 0]


def test_a_type_with_one_particle_in_each_file_is_joined_though_they_are_equal(tmp_path):
    fields = {"PartType5/Coordinates": np.ones((2, 3)), "PartType5/Masses": np.ones(2)}
    write_hdf5(tmp_path / "snap", fields, 2)
    assert_same(values_of(tmp_path), fields)


def test_metadata_is_kept_once_if_files_agree_and_for_each_if_not(tmp_path, target):
    for number, path in enumerate(write_hdf5(tmp_path / "snap", particles(), 2)):
        with h5py.File(path, "r+") as root:
            root["Tables/Shared"], root["Tables/Own"] = [0.1, 0.2], [0.3 + number]
            root["Header"].attrs["Host"] = f"node{number}"
    gpuzarr.compress_store(tmp_path / "snap", target, abs_error=1)
    store = zarr.open_group(target, mode="r")
    assert store["Tables/Shared"][:].tolist() == [0.1, 0.2]
    assert [store[f"Files/{n}/Tables/Own"][0] for n in (0, 1)] == [0.3, 1.3]
    assert (store["Header"].attrs["Host"], store["Files/1/Header"].attrs["Host"]) == (
        "node0",
        "node1",
    )
    assert gpuzarr.verify_store(target, tmp_path / "snap").ok


def test_swifts_cells_point_into_the_joined_particles(tmp_path):
    fields = particles((10, 0, 0, 0, 0, 0))
    for number, path in enumerate(write_hdf5(tmp_path / "snap", fields, 2)):
        with h5py.File(path, "r+") as root:
            root["Cells/Files/PartType0"] = np.array([1, 0, 1, 0], "i4")
            root["Cells/OffsetsInFile/PartType0"] = [2, 0, 0, 4]
            root["Cells/Counts/PartType0"] = [3, 4, 2, 1]
            root["PartType0"].attrs["NumberOfParticles"] = [5]
            root["Header"].attrs.update(ThisFile=[number], NumFilesPerSnapshot=[2])
    write_hdf5(tmp_path / "snap", fields)  # as its virtual file would be
    found, groups = values_of(tmp_path), open_source(tmp_path).groups
    assert found["Cells/OffsetsInFile/PartType0"].tolist() == [7, 0, 5, 4]
    assert found["Cells/Files/PartType0"].tolist() == [0, 0, 0, 0]
    assert groups["PartType0"]["NumberOfParticles"] == [10]
    assert (groups["Header"]["NumFilesPerSnapshot"], "Files" in groups) == ([1], False)


def test_totals_of_64_bits_get_no_high_word(tmp_path):
    [path] = write_hdf5(tmp_path / "snap", particles(), NumPart_Total=[30, 2**33, 0, 0, 7, 0])
    with h5py.File(path, "r+") as root:
        del root["Header"].attrs["NumPart_Total_HighWord"]
    source = open_source(path)
    assert "8,589,934,592 of PartType1" in source.warnings[0]
    assert source.groups["Header"]["NumPart_Total"] == [30, 50, 0, 0, 7, 0]
    assert "NumPart_Total_HighWord" not in source.groups["Header"]


def test_a_cut_out_whose_header_counts_absent_particles_converts(tmp_path, target):
    counts = [30, 999, 4, 0, 7, 0]
    [path] = write_hdf5(
        tmp_path / "cut", particles(), NumPart_ThisFile=counts, NumPart_Total=counts
    )
    [warning] = gpuzarr.compress_store(path, target, preset="cosmology").warnings
    assert "999 of PartType1, but there are 50; 4 of PartType2, but there are 0" in warning
    assert zarr.open_group(target)["Header"].attrs["NumPart_ThisFile"] == [30, 50, 0, 0, 7, 0]


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("PartType0/Density", None, "lacks PartType0/Density"),
        ("PartType0/Density", np.ones(3, "f4"), "not one row for each particle"),
        ("PartType0/Density", np.ones(15, "f8"), "as float64"),
        ("PartType4", None, "counts 3 particles of PartType4, but it holds 0"),
        ("Header", None, "has no Header"),
    ],
)
def test_files_that_do_not_fit_together_are_named(name, values, message, tmp_path):
    paths = write_hdf5(tmp_path / "snap", particles(), 2)
    with h5py.File(paths[1], "r+") as root:
        del root[name]
        if values is not None:
            root[name] = values
    with pytest.raises(JobError, match=rf"snap\.1\.hdf5 .*{message}"):
        open_source(paths[0])


@pytest.mark.parametrize("number", [0, 1])
def test_a_truncated_file_is_named(number, tmp_path):
    path = write_hdf5(tmp_path / "snap", particles(), 2)[number]
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(JobError, match=rf"snap\.{number}\.hdf5 is a truncated"):
        open_source(tmp_path)


def test_types_of_attributes_and_links_come_back(tmp_path, target):
    given = {"Code": np.bytes_(b"X"), "Empty": np.bytes_(b""), "Names": np.array([b"a", b"bc"])}
    given |= {"Text": "é", "Single": np.float32(0.1), "Flags": np.array([1, 2], "u1")}
    [path] = write_hdf5(tmp_path / "snap", particles(), **given)
    with h5py.File(path, "r+") as root:
        root["Gas"] = h5py.SoftLink("/PartType0")
    assert gpuzarr.compress_store(path, target, lossless=True).not_carried == ()
    decompress_store(target, tmp_path / "back.hdf5")
    with h5py.File(path) as ours, h5py.File(tmp_path / "back.hdf5") as theirs:
        for node in ("/", "Header", "Gas/Density"):
            assert repr(sorted(theirs[node].attrs.items())) == repr(
                sorted(ours[node].attrs.items())
            )
        assert theirs.get("Gas", getlink=True).path == "/PartType0"


def test_what_swift_has_rounded_already_is_named(tmp_path, target):
    [path] = write_hdf5(tmp_path / "snap", particles())
    with h5py.File(path, "r+") as root:
        for name, kind in {"Density": b"FMantissa9", "Velocities": b"None"}.items():
            root["PartType0"][name].attrs["Lossy compression filter"] = np.bytes_(kind)
    [warning] = gpuzarr.compress_store(path, target, preset="cosmology").warnings
    assert warning.startswith("PartType0/Density is already lossy (SWIFT's FMantissa9)")


def test_no_thread_collects_garbage_while_hdf5_waits_for_a_remote_file(tmp_path):
    [path] = write_hdf5(tmp_path / "snap", particles())
    remote = SimpleNamespace(local_path=None, open=lambda: io.BytesIO(path.read_bytes()))
    with opened(remote) as root:
        assert ("Header" in root, gc.isenabled()) == (True, False)
    assert gc.isenabled()


def test_ids_of_48_bits_are_joined_and_given_back(tmp_path, target):
    fields = particles((0, 50, 0, 0, 0, 0), ids="u8")
    paths, kind = write_hdf5(tmp_path / "snap", fields, 2), h5py.h5t.STD_U32LE.copy()
    kind.set_precision(48)  # as Gadget-4 makes it
    for path in paths:
        with h5py.File(path, "a") as root:
            ids = root["PartType1"].pop("ParticleIDs")[:]
            space = h5py.h5s.create_simple(ids.shape)
            narrow = h5py.h5d.create(root["PartType1"].id, b"ParticleIDs", kind, space)
            narrow.write(h5py.h5s.ALL, h5py.h5s.ALL, ids)
    assert gpuzarr.compress_store(paths[0], target, preset="cosmology").not_carried == ()
    assert gpuzarr.verify_store(target, paths[0]).ok
    assert decompress_store(target, tmp_path / "back.hdf5").warnings == ()
    with h5py.File(tmp_path / "back.hdf5") as root:
        np.testing.assert_array_equal(
            root["PartType1/ParticleIDs"], fields["PartType1/ParticleIDs"]
        )


def test_what_follows_the_end_of_a_c_string_is_no_part_of_it(tmp_path):
    """SWIFT writes its names from memory that it has not cleared."""
    [path], kind = write_hdf5(tmp_path / "snap", particles()), h5py.h5t.C_S1.copy()
    kind.set_size(8)
    with h5py.File(path, "a") as root:
        names = h5py.h5d.create(root["Header"].id, b"Names", kind, h5py.h5s.create_simple((2,)))
        names.write(h5py.h5s.ALL, h5py.h5s.ALL, np.array([b"Gas\0junk", b"Neutrino"]), kind)
    assert values_of(path)["Header/Names"].tolist() == [b"Gas", b"Neutrino"]
