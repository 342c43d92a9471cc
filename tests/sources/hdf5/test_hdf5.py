import resource

import h5py
import numpy as np
import psutil
import pytest
import zarr

import gpuzarr
from gpuzarr.sources.opening import open_source
from tests.support import awkward
from tests.support.checks import assert_same_bits, assert_within
from tests.support.stores import contents, is_data


@pytest.fixture
def file(tmp_path):
    return tmp_path / "in.dat"


@pytest.mark.parametrize("userblock_size", [0, 1024])
@pytest.mark.parametrize("dtype", ["<f4", ">f8", "f2", ">i2", "bool"])
@pytest.mark.parametrize(
    "storage", [{}, {"chunks": (7, 9)}, {"compression": "gzip", "shuffle": True}]
)
def test_every_kind_of_storage_reads_alike(storage, dtype, userblock_size, file, target):
    values = awkward.field().astype(dtype)
    with h5py.File(file, "w", userblock_size=userblock_size) as root:
        root.create_dataset("g/a", data=values, **storage)
    gpuzarr.compress_store(file, target, lossless=True, shards=(32, 40))
    assert_same_bits(zarr.open_array(target / "g/a")[...], values)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_other_types_stay_exact(zarr_format, file, target):
    padded = np.dtype([("id", ">i2"), ("mass", "f8"), ("tag", "S3")], align=True)
    arrays = {
        "fixed": np.array([b"ab", b"\xff"]),
        "records": np.array([(1, 0.123, b"x"), (2, 4.5, b"yz")], padded),
        "scalar": np.array(0.123456),
        "empty": np.zeros((0, 3), "f4"),
    }
    with h5py.File(file, "w") as root:
        root.update(arrays)
        root["text"], root["word"] = ["é", ""], "alone"
        root["latin"] = np.array([b"caf\xe9"], h5py.string_dtype("ascii"))
        root.create_dataset("vectors", (2,), np.dtype(("i4", 3)))[...] = [[1, 2, 3], [4, 5, 6]]
    report = gpuzarr.compress_store(file, target, abs_error=1, zarr_format=zarr_format)
    expected = {name: values.tolist() for name, values in arrays.items()}
    expected |= {
        "text": ["é", ""],
        "word": "alone",
        "latin": ["café"],
        "vectors": [[1, 2, 3], [4, 5, 6]],
    }
    stored = zarr.open_group(target, mode="r")
    assert {name: np.asarray(array[...]).tolist() for name, array in stored.arrays()} == expected
    assert report.not_carried == gpuzarr.verify_store(target, file).problems == ()


def test_attributes_scales_and_masks_carry_over(file, target):
    with h5py.File(file, "w") as root:
        root.attrs.update(
            counts=np.array([2**63 + 1], "u8"), place=np.bytes_(b"Z\xfcrich"), on=True
        )
        root.create_group("empty").attrs["grid"] = np.eye(2, dtype="f4")
        root["depth"] = [0.11, 0.22]
        root["depth"].make_scale()
        dataset = root.create_dataset("a", data=[[1.23, -99.9], [4.56, 7.89]], fillvalue=-99.9)
        dataset.dims[0].attach_scale(root["depth"])
        dataset.dims[1].label = "x"
    gpuzarr.compress_store(file, target, abs_error=1)
    stored = zarr.open_group(target)
    assert stored.attrs.asdict() == {"counts": [2**63 + 1], "place": "Zürich", "on": True}
    assert stored["empty"].attrs["grid"] == [[1, 0], [0, 1]]
    assert (stored["a"].metadata.dimension_names, stored["a"].attrs.asdict()) == (
        ("depth", "x"),
        {},
    )
    assert stored["a"][0, 1] == stored["a"].fill_value == -99.9
    assert stored["depth"][:].tolist() == [0.11, 0.22]


def test_whatever_cannot_be_carried_is_named(file, target):
    with h5py.File(file, "w") as root:
        root["a"] = [1, 2]
        root["second_name"], root["loop"] = root["a"], root
        root["soft"], root["nowhere"] = h5py.SoftLink("/a"), h5py.ExternalLink("absent.h5", "/")
        root["named_type"], root["null"] = np.dtype("f4"), h5py.Empty("f4")
        is_wider = np.longdouble().itemsize > 8
        root.create_dataset("wide", (2,), np.longdouble if is_wider else h5py.ref_dtype)
        root.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))
        root.create_dataset("table", (2,), [("id", "i4"), ("where", h5py.ref_dtype)])
        root["a"].attrs["pointer"] = root["a"].ref
    report, verdict = gpuzarr.compress_store(file, target), gpuzarr.verify_store(target, file)
    lost = ["nowhere", "pointer", "wide", "column where"]
    assert [name in note for name, note in zip(lost, report.not_carried, strict=True)] == [True] * 4
    assert (verdict.ok, verdict.not_held) == (False, report.not_carried)
    hidden = ["second_name", "loop", "soft", "named_type", "null", "ragged"]
    assert [name for name in hidden if name not in " ".join(report.warnings)] == []


def test_no_name_leaves_the_target_or_passes_for_metadata(file, tmp_path):
    names = ["..", "zarr.json", ".zarray", ".gpuzarr-unfinished", "a\\b", "x" * 300, b"caf\xe9"]
    with h5py.File(file, "w") as root:
        for number, name in enumerate(names):
            root.create_group(name)["zarr.json"] = [number]
    gpuzarr.compress_store(file, tmp_path / "in/out")
    assert [path.name for path in (tmp_path / "in").iterdir()] == ["out"]
    groups = zarr.open_group(tmp_path / "in/out", use_consolidated=False).group_values()
    assert sorted(group["zarr%2Ejson"][0] for group in groups) == list(range(len(names)))
    assert gpuzarr.verify_store(tmp_path / "in/out", file).ok


@pytest.mark.parametrize(("fill_time", "fill"), [("ifset", 7), ("never", 0)])
def test_chunks_that_were_never_written_are_not_stored(fill_time, fill, file, target):
    with h5py.File(file, "w") as root:
        options = {"chunks": (64, 96), "fillvalue": fill, "fill_time": fill_time}
        root.create_dataset("a", (64_000, 96_000), "f4", **options)[640:704, 96:192] = (
            awkward.field()
        )
    gpuzarr.compress_store(file, target, abs_error=0.01, shards=(128, 192))
    assert list(filter(is_data, contents(target))) == ["a/c/5/0"]
    expected = np.full((256, 192), fill, "f4")
    expected[:64, 96:] = awkward.field()
    assert_within(zarr.open_array(target / "a")[640:896, :192], expected, 0.01)


@pytest.mark.parametrize("maxshape", [(40, None), (None, 40), (None, None), (80, 90)])
def test_sparse_chunks_are_found_under_each_kind_of_index(maxshape, file, target):
    values = np.zeros((40, 40), "i4")
    with h5py.File(file, "w", libver="latest") as root:
        dataset = root.create_dataset("a", (40, 40), "i4", chunks=(10, 10), maxshape=maxshape)
        dataset[10:20, 30:] = values[10:20, 30:] = 1
        dataset[30:, :10] = values[30:, :10] = 2
    gpuzarr.compress_store(file, target)
    assert_same_bits(zarr.open_array(target / "a")[...], values)


def write_virtual(file, names):
    """Each of the files gives one column."""
    layout = h5py.VirtualLayout((2, len(names)), "i8")
    for column, name in enumerate(names):
        layout[:, column] = h5py.VirtualSource(name, "a", (2,))
    with h5py.File(file, "w") as root:
        root.create_virtual_dataset("a", layout)


def test_a_virtual_dataset_may_have_more_sources_than_can_be_open(file, target, tmp_path):
    for number in range(100):
        with h5py.File(tmp_path / f"{number}.h5", "w") as part:
            part["a"] = [number, -number]
    write_virtual(file, [f"{number}.h5" for number in range(100)])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 60, limits[1]))
    try:
        gpuzarr.compress_store(file, target)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert_same_bits(zarr.open_array(target / "a")[...], np.outer([1, -1], range(100)))


def test_a_source_that_hdf5_would_not_find_is_not_read_as_fill(file, tmp_path, monkeypatch):
    (tmp_path / "run").mkdir()
    with h5py.File(tmp_path / "run/part.h5", "w") as part:
        part["a"] = [1, 2]
    write_virtual(tmp_path / "run/moved.h5", ["old/part.h5"])
    with pytest.raises(gpuzarr.GPUZarrError, match="which is missing"):
        open_source(tmp_path / "run/moved.h5")

    write_virtual(file, ["part.h5"])
    monkeypatch.chdir(tmp_path / "run")
    [array] = open_source(file).arrays
    monkeypatch.chdir(tmp_path)  # as a worker may be elsewhere
    with pytest.raises(gpuzarr.GPUZarrError, match="which is missing"):
        array.reader.read((slice(0, 2), slice(0, 1)))


def test_values_in_other_files_are_brought_in_and_must_be_there(file, target, tmp_path):
    values = awkward.field()
    with h5py.File(tmp_path / "part.h5", "w") as part:
        part["a"] = values
    with h5py.File(file, "w") as root:
        root["linked"] = h5py.ExternalLink("part.h5", "a")
        layout = h5py.VirtualLayout(values.shape, "f4")
        layout[...] = h5py.VirtualSource("part.h5", "a", values.shape)
        root.create_virtual_dataset("virtual", layout)
    gpuzarr.compress_store(file, target, lossless=True)
    for name in ("linked", "virtual"):
        assert_same_bits(zarr.open_array(target / name)[...], values)
    (tmp_path / "part.h5").unlink()
    with pytest.raises(gpuzarr.GPUZarrError, match=r"part\.h5, which is missing"):
        gpuzarr.compress_store(file, tmp_path / "other", lossless=True)


def test_a_missing_filter_is_named_before_any_work(file, target):
    with h5py.File(file, "w") as root:
        dataset = root.create_dataset("a", (4,), "i4", compression=399, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0,), b"????")
    with pytest.raises(gpuzarr.GPUZarrError, match="needs the HDF5 filter 399"):
        gpuzarr.compress_store(file, target)
    assert not target.exists()
