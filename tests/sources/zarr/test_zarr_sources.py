import json
import shutil
import warnings
import zipfile

import numcodecs
import numpy as np
import pytest
import xarray
import zarr
from zarr.codecs import BytesCodec, TransposeCodec

import gpuzarr
from tests.support import awkward
from tests.support.checks import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type")
NESTED = {"name": "v2", "separator": "/"}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compressors": None},
        {"compressors": None, "serializer": BytesCodec(endian="big")},
        {"compressors": None, "filters": TransposeCodec(order=(1, 0))},
        {"shards": (20, 42)},
        {"chunk_key_encoding": {"name": "default", "separator": "."}},
        {"chunk_key_encoding": NESTED},
        {"zarr_format": 2, "order": "F"},
        {"zarr_format": 2, "order": "F", "compressors": None, "dtype": ">f4"},
        {"zarr_format": 2, "compressors": None, "chunk_key_encoding": NESTED, "fill_value": None},
    ],
    ids=str,
)
def test_every_layout_reads_alike_with_chunks_missing(options, tmp_path, target):
    options = {"dtype": "f4", "fill_value": -7.5, **options}
    array = zarr.create_array(tmp_path / "in", shape=(64, 96), chunks=(10, 21), **options)
    array[25:, :70] = awkward.field()[25:, :70]
    gpuzarr.compress_store(tmp_path / "in", target, lossless=True, shards=(16, 48))
    assert_same_bits(zarr.open_array(target)[...], array[...])


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 2), (2, 2), (3, 3)])
def test_a_store_that_xarray_wrote_opens_identically(before, after, tmp_path, target):
    values = np.where(awkward.field((3, 4)) > 8, np.nan, awkward.field((3, 4)))
    dataset = xarray.Dataset(
        {"t": (("time", "x"), values, {"units": "K"}), "count": ("x", [0, 1, 2, 3]), "on": True},
        {
            "time": xarray.date_range("2001", periods=3),
            "x": [0.1, 0.2, 0.3, 0.4],
            "name": ("x", list("abc ")),
        },
        {"title": "test"},
    )
    dataset.to_zarr(tmp_path / "in", zarr_format=before, encoding={"t": {"_FillValue": -9999}})
    report = gpuzarr.compress_store(tmp_path / "in", target, abs_error=0.01, zarr_format=after)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        read = xarray.open_zarr(target).load()
    np.testing.assert_allclose(read.t, values, rtol=0, atol=0.01)
    read["t"].values = values
    xarray.testing.assert_identical(read, dataset)
    assert report.warnings == report.not_carried == ()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_times_and_bytes_stay_exact(zarr_format, tmp_path, target):
    group = zarr.create_group(tmp_path / "in", zarr_format=zarr_format)
    group.create_array("when", data=np.array(["2001-01-01", "NaT"], "M8[ns]"))
    group.create_array("blobs", shape=2, dtype=zarr.dtype.VariableLengthBytes())[:] = [b"\0", b"ab"]
    gpuzarr.compress_store(tmp_path / "in", target)
    for name, array in group.arrays():
        np.testing.assert_array_equal(zarr.open_array(target / name)[:], array[:], strict=True)
    assert gpuzarr.verify_store(target, group).ok


def test_the_objects_count_and_not_stale_consolidated_metadata(tmp_path, target):
    group = zarr.create_group(tmp_path / "in")
    group.create_array("gone", data=np.arange(3))
    zarr.consolidate_metadata(tmp_path / "in")
    shutil.rmtree(tmp_path / "in/gone")
    zarr.create_array(tmp_path / "in/new", data=np.arange(3))
    (tmp_path / "in/README").write_text("about this store")
    (tmp_path / "in/new/notes.txt").write_text("about this array")
    report = gpuzarr.compress_store(tmp_path / "in", target)
    assert list(zarr.open_group(target)) == ["new"]
    assert [note.split(":")[0] for note in report.not_carried] == [
        "README",
        "gone",
        "objects of new such as notes.txt",
    ]


def test_a_zipped_store_is_known_by_its_content(tmp_path, target):
    zarr.create_group(tmp_path / "in").create_array("g/a", data=np.arange(9), chunks=(2,))
    shutil.move(shutil.make_archive(tmp_path / "in", "zip", tmp_path / "in"), tmp_path / "packed")
    gpuzarr.compress_store(tmp_path / "packed", target)
    assert zarr.open_array(target / "g/a")[:].tolist() == list(range(9))


def test_a_zip_files_directory_is_not_read_for_each_object(tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "in", data=np.arange(1, 31), chunks=(1,))
    packed, opened = shutil.make_archive(tmp_path / "in", "zip", tmp_path / "in"), []
    real = zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda *a, **k: opened.append(a) or real(*a, **k))
    assert gpuzarr.verify_store(packed).ok
    assert len(opened) < 10


def test_a_store_whose_listing_fails_in_silence_is_not_read_as_fill(target):
    class Unlisted(zarr.storage.MemoryStore):
        async def list_dir(self, prefix):
            for name in ():
                yield name

        list_prefix = list_dir

    gpuzarr.compress_store(zarr.create_array(Unlisted(), data=np.arange(9), chunks=(2,)), target)
    assert zarr.open_array(target)[:].tolist() == list(range(9))


def test_a_rounding_filter_is_pointed_out(tmp_path, target):
    zarr.create_array(
        tmp_path / "in", data=awkward.field(), zarr_format=2, filters=numcodecs.BitRound(4)
    )
    assert "already lossy (bitround)" in str(
        gpuzarr.compress_store(tmp_path / "in", target, abs_error=1)
    )


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda a: edit(a / ".zarray", dimension_separator="."), "check its dimension separator"),
        (lambda a: edit(a / ".zarray", compressor={"id": "absent"}), "does not open.*absent"),
        (lambda a: (a / ".zarray").write_text("{"), r"\.zarray is damaged"),
        (lambda a: (a / "0/1").write_bytes(b""), "0/1 is empty"),
        (lambda a: (a / "0/1").write_bytes(b"cut"), "0/1 has 3 bytes, not 32"),
        (lambda a: (a / "0/1").unlink() or (a / "0/1").symlink_to("absent"), "broken link"),
    ],
)
def test_what_would_read_as_fill_or_not_at_all_is_an_error(spoil, message, tmp_path, target):
    group = zarr.create_group(tmp_path / "in", zarr_format=2)
    options = {"chunks": (2, 2), "compressors": None, "chunk_key_encoding": NESTED}
    group.create_array("a", data=np.ones((4, 4)), **options)
    spoil(tmp_path / "in/a")
    with pytest.raises(gpuzarr.GPUZarrError, match=message):
        gpuzarr.compress_store(tmp_path / "in", target, abs_error=0.1)
    assert not (target / "zarr.json").exists()


@pytest.mark.parametrize("location", ["start", "end"])
def test_a_shard_that_lost_whole_chunks_is_not_read_as_fill(location, tmp_path, target):
    values, path = awkward.field((8, 16)), tmp_path / "in.zarr"
    shards = {"shape": (4, 16), "index_location": location}
    array = zarr.create_array(path, data=values, chunks=(2, 16), shards=shards, compressors=None)
    array[4:] = 0  # which deletes that shard
    gpuzarr.compress_store(path, target, lossless=True)
    assert_same_bits(zarr.open_array(target)[...], array[...])

    (path / "c/0/0").write_bytes((path / "c/0/0").read_bytes()[: -values[:2].nbytes])
    assert not gpuzarr.verify_store(path).ok
    with pytest.raises(gpuzarr.GPUZarrError, match=r"shorter than its index|checksum"):
        gpuzarr.compress_store(path, tmp_path / "again.zarr", lossless=True)
