"""A compressed copy of an HDF5 or NetCDF file differs from it only in its datasets' storage.

GPUZARR_TEST_EXAMPLES sets how many random files are tried.
"""

import warnings

import h5py
import netCDF4
import numpy as np
import pytest

import gpuzarr
from gpuzarr.errors import UsageError
from gpuzarr.hdf5 import Filter
from tests.pipelines.export.test_netcdf_round_trip import BOUNDS, assert_same_to_netcdf4
from tests.support.awkward import field
from tests.support.cases import examples
from tests.support.checks import assert_within
from tests.support.filtered_files import has_filter, raw_chunks, read
from tests.support.hdf5_files import describe, write_random_file
from tests.support.netcdf_files import RandomFile, groups_of, header_of

VALUES = field((6, 40, 50))


def compress(source, target, **settings):
    file_format = "netcdf" if target.suffix == ".nc" else "hdf5"
    return gpuzarr.compress_store(source, target, file_format=file_format, **settings)


@pytest.fixture
def paths(tmp_path):
    (tmp_path / "small").mkdir()
    return tmp_path / "in.h5", tmp_path / "small" / "out.h5"


@pytest.mark.parametrize("seed", range(7, 7 + examples(8)))
def test_h5py_sees_the_same_in_a_random_file(seed, paths):
    source, copy = paths
    write_random_file(source, seed)
    report = compress(source, copy, lossless=True)
    assert report.not_carried == ()
    verdict = gpuzarr.verify_store(copy, source)
    assert verdict.problems == verdict.not_carried == ()
    assert describe(copy) == describe(source)


@pytest.mark.parametrize("seed", range(examples(8)))
def test_netcdf_sees_the_same_in_a_random_file(seed, tmp_path):
    warnings.simplefilter("ignore")  # of attributes that the readers ignore, on both sides alike
    chance, source, copy = RandomFile(seed), tmp_path / "in.nc", tmp_path / "out.nc"
    chance.write(source)
    options = chance.pick(BOUNDS) | {"mode": chance.pick(["fast", "dense"])}
    arrays = {a.path: a for a in compress(source, copy, **options).arrays}
    assert gpuzarr.verify_store(copy, source).problems == ()
    assert header_of(copy) == header_of(source)
    with netCDF4.Dataset(source) as before, netCDF4.Dataset(copy) as after:
        for ours, theirs in zip(groups_of(before), groups_of(after), strict=True):
            for name, variable in ours.variables.items():
                array = arrays[f"{ours.path}/{name}".lstrip("/")]
                assert_same_to_netcdf4(variable, theirs[name], array)


def test_a_chunk_is_the_stream_of_its_values_and_the_dataset_records_its_bound(paths):
    source, copy = paths
    with h5py.File(source, "w") as root:
        root.create_dataset("t", data=VALUES.astype(">f4"), fillvalue=-9).attrs["units"] = "K"
    compress(source, copy, abs_error=0.01, chunks=(3, 40, 50))
    with h5py.File(copy) as root:
        assert dict(root["t"].attrs) == {"units": "K", "gpuzarr_abs_error": 0.01}
        assert (root["t"].dtype, root["t"].fillvalue) == (">f4", -9)
        assert b"doctor --plugin-path" in root["t"].id.get_create_plist().get_filter(0)[3]
        assert raw_chunks(root["t"]) == {
            (n, 0, 0): gpuzarr.compress(VALUES[n : n + 3], abs_error=0.01, keep=-9) for n in (0, 3)
        }
    assert_within(read(copy, "t"), VALUES, 0.01)


def test_references_lead_to_the_copies_of_their_objects(paths):
    source, copy = paths
    with h5py.File(source, "w") as root:
        values, group = root.create_dataset("v", data=VALUES), root.create_group("z")
        root["index"] = np.array([group.ref, values.ref, h5py.Reference()], h5py.ref_dtype)
        root.attrs["corner"] = values.regionref[1, :2, 3]
        root["wide"] = np.arange(3, dtype=np.longdouble) / 3
    report = compress(source, copy, abs_error=0.01)
    assert report.not_carried == report.warnings == ()
    with h5py.File(copy) as root:
        assert [root[ref].name if ref else None for ref in root["index"]] == ["/z", "/v", None]
        corner = root.attrs["corner"]
        assert_within(root[corner][corner].ravel(), VALUES[1, :2, 3], 0.01)
        np.testing.assert_array_equal(root["wide"], np.arange(3, dtype=np.longdouble) / 3)
    verdict = gpuzarr.verify_store(copy, source)
    assert verdict.ok
    assert "the dataset /index is there, but was not compared" in verdict.warnings


def write_linking_file(folder):
    with h5py.File(folder / "other.h5", "w") as root:
        root["a"], root["b"], root["unused"] = VALUES, VALUES + 1, VALUES + 2
    with h5py.File(folder / "in.h5", "w") as root:
        root["linked"] = h5py.ExternalLink("other.h5", "/a")
        layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
        layout[...] = h5py.VirtualSource("other.h5", "b", VALUES.shape)
        root.create_virtual_dataset("virtual", layout)


def test_one_file_takes_in_what_its_links_and_virtual_datasets_led_to(paths, tmp_path):
    source, copy = paths
    write_linking_file(tmp_path)
    linked, virtual = compress(source, copy, abs_error=0.01).warnings
    assert linked.startswith("/linked was a link to other.h5")
    assert virtual.startswith("/virtual took its values from")
    (tmp_path / "other.h5").unlink()
    assert_within(read(copy, "linked"), VALUES, 0.01)
    assert_within(read(copy, "virtual"), VALUES + 1, 0.01)


def test_a_folder_keeps_them_and_gets_the_other_file_too(tmp_path):
    write_linking_file(tmp_path)
    source, copy = tmp_path / "in.h5", tmp_path / "small" / "in.h5"
    report = gpuzarr.compress_store(source, copy.parent, file_format="hdf5", abs_error=0.01)
    assert report.warnings == ()
    assert [a.abs_error for a in gpuzarr.verify_store(copy, source).arrays if a.ok] == [0.01] * 2
    (tmp_path / "other.h5").unlink()
    with h5py.File(copy) as root:
        assert root.get("linked", getlink=True).filename == "other.h5"
        assert root["virtual"].is_virtual
        assert_within(root["virtual"][...], VALUES + 1, 0.01)
    np.testing.assert_array_equal(read(copy.with_name("other.h5"), "unused"), VALUES + 2)


def test_chunks_that_were_never_written_take_no_room(paths, client):
    source, copy = paths
    with h5py.File(source, "w") as root:
        sparse = root.create_dataset("s", (2**32,), "f4", chunks=(2**17,), fillvalue=7)
        sparse[2**31 : 2**31 + 3] = 1
    compress(source, copy, abs_error=0.25, client=client)
    with h5py.File(copy) as root:
        assert root["s"].id.get_num_chunks() <= 128  # one block, of 256
        assert [root["s"][n] for n in (2**31 + 2, 2**31 + 3, 0)] == [1, 7, 7]


def test_what_the_filter_cannot_take_stays_exact_and_is_named(paths):
    source, copy = paths
    with h5py.File(source, "w") as root:
        root.create_dataset("vectors", (240,), "(50,)f4")[...] = VALUES.reshape(240, 50)
        root["t"] = VALUES
    report = compress(source, copy, abs_error=0.01)
    assert [warning.partition(",")[0] for warning in report.warnings] == ["/vectors stays exact"]
    assert [array.abs_error for array in report.arrays] == [0.01, None]
    np.testing.assert_array_equal(read(copy, "vectors"), VALUES.reshape(240, 50))


def test_a_float_with_a_short_mantissa_is_not_rounded_to_it_again(paths):
    source, copy = paths
    kind = h5py.h5t.IEEE_F32LE.copy()
    kind.set_fields(17, 9, 8, 0, 9)  # as SWIFT's FMantissa9
    kind.set_precision(18)
    with h5py.File(source, "w") as root:
        h5py.h5d.create(root.id, b"t", kind, h5py.h5s.create_simple(VALUES.shape))
        root["t"][...] = VALUES
    compress(source, copy, abs_error=0.003)
    assert_within(read(copy, "t"), read(source, "t"), 0.003)


def test_netcdf_appends_to_the_copy_and_coordinates_need_no_filter(tmp_path):
    source, copy = tmp_path / "in.nc", tmp_path / "out.nc"
    with netCDF4.Dataset(source, "w") as root:
        root.createDimension("time"), root.createDimension("x", 5000)
        root.createVariable("x", "f8", "x")[:] = np.arange(5000)
        root.createVariable("time", "f8", "time")[:] = np.arange(3)
        root.createVariable("t", "f4", ("time", "x"))[:2] = VALUES.reshape(2, -1)[:, :5000]
    compress(source, copy, abs_error=0.01)
    assert gpuzarr.verify_store(copy, source).ok
    with h5py.File(copy) as root:
        assert [name for name in root if has_filter(root[name])] == ["t"]
    with netCDF4.Dataset(copy, "a") as root:
        root["t"][3] = 1
    with netCDF4.Dataset(copy) as root:
        assert root["t"][:].mask.all(axis=1).tolist() == [False, False, True, False]
        assert_within(root["t"][:2].data, VALUES.reshape(2, -1)[:, :5000], 0.01)
    with pytest.raises(UsageError, match="exists"):  # it is no longer what the job wrote
        compress(source, copy, abs_error=0.01)


def test_a_second_bound_is_recorded_after_the_first(paths, tmp_path):
    source, copy = paths
    with h5py.File(source, "w") as root:
        root["t"] = VALUES
    compress(source, copy, abs_error=0.01)
    [warning] = compress(copy, tmp_path / "again.h5", abs_error=0.1).warnings
    assert "already lossy" in warning
    gpuzarr.decompress_store(tmp_path / "again.h5", tmp_path / "plain.h5")
    for name in "again.h5", "plain.h5":
        with h5py.File(tmp_path / name) as root:
            assert root["t"].attrs["gpuzarr_abs_error"].tolist() == [0.01, 0.1]


@pytest.mark.parametrize("user_block", [0, 1024])
def test_the_job_record_never_shows_in_a_dataset_that_is_written_later(user_block, paths):
    source, copy = paths
    with h5py.File(source, "w", userblock_size=user_block) as root:
        root["t"] = VALUES
        root.create_dataset("later", (100,), "i4")
    compress(source, copy, abs_error=0.01)
    h5py.File(copy, "r+").close()
    assert compress(source, copy, abs_error=0.01).status == "already finished"
    with h5py.File(copy, "r+") as root:
        root["later"][-1] = 1
    assert read(copy, "later").tolist() == [0] * 99 + [1]


def test_gpuzarr_reads_what_hdf5_does_from_types_that_numpy_lacks(paths):
    source, plain = paths
    narrow, brain = h5py.h5t.STD_I16LE.copy(), h5py.h5t.IEEE_F32LE.copy()
    narrow.set_precision(12)
    brain.set_fields(15, 7, 8, 0, 7), brain.set_precision(16), brain.set_size(2)
    with h5py.File(source, "w") as root:
        for name, kind in ("narrow", narrow), ("brain", brain):
            compression = Filter(abs_error=0.5)
            root.create_dataset(name, (40,), h5py.Datatype(kind), **compression)[:] = range(-20, 20)
    assert gpuzarr.verify_store(source).ok
    gpuzarr.decompress_store(source, plain)
    assert read(plain, "narrow").tolist() == list(range(-20, 20))
    np.testing.assert_array_equal(read(plain, "brain"), read(source, "brain"))


def test_paths_in_a_group_that_is_taken_in_still_start_from_its_own_file(paths, tmp_path):
    source, copy = paths
    with h5py.File(tmp_path / "other.h5", "w") as root:
        root["t"], root["g/soft"] = VALUES, h5py.SoftLink("/t")
        root["g/own"], root["g/alias"] = VALUES, h5py.SoftLink("/g/own")
        layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
        layout[...] = h5py.VirtualSource(".", "t", VALUES.shape)
        root.create_virtual_dataset("g/virtual", layout)
    with h5py.File(source, "w") as root:
        root["t"], root["h"] = VALUES + 100, h5py.ExternalLink("other.h5", "/g")
    compress(source, copy, abs_error=0.01)
    assert gpuzarr.verify_store(copy, source).ok
    gpuzarr.compress_store(source, store := tmp_path / "in.zarr", abs_error=0.01)
    gpuzarr.decompress_store(store, back := tmp_path / "back.h5")
    for name in "h/soft", "h/alias", "h/virtual":
        assert_within(read(copy, name), VALUES, 0.01)
        assert_within(read(back, name), VALUES, 0.01)


def test_a_plain_copy_records_a_bound_that_only_the_filter_had(paths):
    source, copy = paths
    with h5py.File(source, "w") as root:
        root.create_dataset("t", data=VALUES, **Filter(abs_error=0.5))
    gpuzarr.decompress_store(source, copy.parent, file_format="hdf5")
    with h5py.File(copy.with_name(source.name)) as root:
        assert dict(root["t"].attrs) == {"gpuzarr_abs_error": 0.5}
