"""The readers that cosmologists use open compressed copies of real snapshots.

GPUZARR_TEST_YT=1 adds yt, which takes long to import and to index.
"""

import os
import shutil
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

import gpuzarr
from tests.support.checks import assert_within
from tests.support.filtered_files import damage_chunk

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")

SWIFT, AREPO, NYX = "g32_randB_withVP.hdf5", "reduced_snap_247.hdf5", "z255_32.h5"
FOLDERS = {SWIFT: "swift_hdf5", AREPO: "arepo_hdf5", NYX: "nyx_hdf5"}


@pytest.fixture(scope="module")
def copies(real_snapshots, tmp_path_factory):
    """The original, its copy, and the report on each array, by the file's name."""
    small, found = tmp_path_factory.mktemp("small"), {}
    for name, folder in FOLDERS.items():
        source = real_snapshots / folder
        report = gpuzarr.compress_store(source, small, file_format="hdf5", preset="cosmology")
        assert report.warnings == report.not_carried == ()
        found[name] = source / name, small / name, {array.path: array for array in report.arrays}
    return found


def assert_in_bound(ours, theirs, array):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert ours.dtype == theirs.dtype
    if array.pointwise_error:
        np.testing.assert_allclose(ours.astype("f8"), theirs, array.pointwise_error, 0)
    elif array.abs_error:
        assert_within(ours, theirs, array.abs_error)
    else:
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("name", FOLDERS)
def test_h5py_finds_every_field_within_its_bound(name, copies):
    original, copy, arrays = copies[name]
    assert copy.stat().st_size < 0.7 * original.stat().st_size
    with h5py.File(original) as theirs, h5py.File(copy) as ours:
        for path, array in arrays.items():
            assert_in_bound(ours[path], theirs[path], array)


def mended(name, copies, folder, mend):
    """For a snapshot that a reader cannot open as it is: a mended one, its copy and its reports."""
    with h5py.File(original := shutil.copyfile(copies[name][0], folder / name), "a") as root:
        mend(root)
    report = gpuzarr.compress_store(
        original, folder / "small.hdf5", file_format="hdf5", preset="cosmology"
    )
    return original, folder / "small.hdf5", {array.path: array for array in report.arrays}


def add_ids(root):
    """pynbody counts particles by their IDs, which the AREPO cut-out lacks."""
    root["PartType0/ParticleIDs"] = np.arange(len(root["PartType0/Masses"]))


def unwrap_numbers(root):
    """With NumPy 2.4, yt 4.4 fails on SWIFT's attributes that are lists of one number."""
    for attributes in (group.attrs for group in root.values()):
        attributes.update({k: v[0] for k, v in attributes.items() if np.shape(v) == (1,)})


def fields_of(path, arrays):
    with h5py.File(path) as root:
        return [(array, root[path][()]) for path, array in arrays.items() if "PartType" in path]


def report_for(values, fields):
    """The report on the dataset that a reader gave these values of, whatever it calls them.

    What it derives from the header has to be exact.
    """
    exact = SimpleNamespace(abs_error=None, pointwise_error=None)
    return next((array for array, stored in fields if np.array_equal(stored, values)), exact)


@pytest.mark.parametrize("name", [SWIFT, AREPO])
def test_pynbody_finds_every_field_with_its_units(name, copies, tmp_path):
    import pynbody  # here, as it would add seconds to every collection

    original, copy, arrays = (
        mended(name, copies, tmp_path, add_ids) if name == AREPO else copies[name]
    )
    ours, theirs, fields = pynbody.load(copy), pynbody.load(original), fields_of(original, arrays)
    assert (type(ours), repr(ours.properties)) == (type(theirs), repr(theirs.properties))
    assert sorted(ours.gas.loadable_keys()) == sorted(theirs.gas.loadable_keys()) != []
    for key in theirs.gas.loadable_keys():
        assert str(ours.gas[key].units) == str(theirs.gas[key].units)
        assert_in_bound(ours.gas[key], theirs.gas[key], report_for(theirs.gas[key], fields))


def test_swiftsimio_finds_every_field_with_its_units(copies):
    import swiftsimio  # here, as it would add seconds to every collection

    original, copy, arrays = copies[SWIFT]
    ours, theirs = swiftsimio.load(copy), swiftsimio.load(original)
    described = theirs.metadata.gas_properties
    assert len(described.field_names) == 23
    for name, path in zip(described.field_names, described.field_paths, strict=True):
        found, expected = getattr(ours.gas, name), getattr(theirs.gas, name)
        assert (found.units, found.cosmo_factor) == (expected.units, expected.cosmo_factor)
        assert_in_bound(found.value, expected.value, arrays[path])


def test_swiftsimio_decodes_only_the_chunks_of_a_region(copies, tmp_path):
    """With every other chunk damaged, the region still reads, and the whole does not."""
    import swiftsimio  # here, as it would add seconds to every collection

    def region_of(path):
        mask = swiftsimio.mask(path)
        mask.constrain_spatial([[0.49 * side, 0.51 * side] for side in mask.metadata.boxsize])
        return mask, swiftsimio.load(path, mask).gas.coordinates.value

    (original, copy, arrays), field = copies[SWIFT], "PartType0/Coordinates"
    (mask, expected), damaged = region_of(original), shutil.copy(copy, tmp_path / SWIFT)
    rows, count = arrays[field].chunks[0], arrays[field].objects
    needed = {row // rows for start, stop in mask.gas for row in range(start, stop)}
    assert 0 < len(needed) <= count // 2
    for number in set(range(count)) - needed:
        damage_chunk(damaged, field, number)
    assert_in_bound(region_of(damaged)[1], expected, arrays[field])
    with pytest.raises(OSError, match=r"gpuzarr|filter"):
        _ = swiftsimio.load(damaged).gas.coordinates


@pytest.mark.skipif("GPUZARR_TEST_YT" not in os.environ, reason="set GPUZARR_TEST_YT=1")
@pytest.mark.parametrize("name", [SWIFT, AREPO])
def test_yt_finds_every_field_with_its_units(name, copies, tmp_path):
    import yt

    # yt writes its index beside the file, so the original is never read in its place.
    original, copy, arrays = mended(name, copies, tmp_path, unwrap_numbers)
    ours, theirs = yt.load(copy), yt.load(original)
    assert (type(ours), ours.field_list) == (type(theirs), theirs.field_list)
    fields = [(kind, key) for kind, key in theirs.field_list if f"{kind}/{key}" in arrays]
    assert len(fields) >= 3
    for kind, key in fields:
        found, expected = ours.all_data()[kind, key], theirs.all_data()[kind, key]
        assert str(found.units) == str(expected.units)
        assert_in_bound(found.value, expected.value, arrays[f"{kind}/{key}"])
