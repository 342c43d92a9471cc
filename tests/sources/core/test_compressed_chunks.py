"""Compressed HDF5 and Zarr sources are decoded by the thread that reads them."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import h5py
import hdf5plugin
import netCDF4
import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, ZstdCodec

from gpuzarr.sources.core import decoders
from gpuzarr.sources.hdf5 import chunks as hdf5_chunks
from gpuzarr.sources.opening import open_source
from gpuzarr.sources.zarr import chunks as zarr_chunks
from tests.support import awkward
from tests.support.checks import assert_same_bits

# netCDF4, if imported first, points h5py at filters that were built for its own copy of HDF5.
hdf5plugin.register(force=True)

CHUNKS = (45, 51)
VALUES = awkward.field((100, 130)).round(1)
REGIONS = [np.s_[0:100, 0:130], np.s_[45:90, 51:102], np.s_[44:91, 3:129], np.s_[99:100, 0:1]]
FILTERS = {
    "none": {},
    "deflate": {"compression": "gzip"},
    "shuffle": {"shuffle": True},
    "all three": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "blosc": hdf5plugin.Blosc("zstd", shuffle=2),
    "bzip2": hdf5plugin.BZip2(),
    "lz4": {**hdf5plugin.LZ4(nbytes=4000), "shuffle": True},
    "zstd": hdf5plugin.Zstd(),
}
CODECS = {
    "blosc": {"compressors": BloscCodec()},
    "gzip": {"compressors": GzipCodec(), "serializer": BytesCodec(endian="big")},
    "zstd": {"compressors": [ZstdCodec(), Crc32cCodec()]},
    "shards": {"compressors": ZstdCodec(checksum=True), "shards": (90, 102)},
    "index first": {
        "chunks": (90, 102),
        "serializer": ShardingCodec(chunk_shape=CHUNKS, index_location="start"),
        "compressors": None,
    },
    "fortran": {"zarr_format": 2, "compressors": numcodecs.LZ4(), "order": "F"},
    "filters": {"zarr_format": 2, "compressors": numcodecs.Zlib(), "filters": numcodecs.Shuffle(4)},
}


def write_hdf5(path, options, values=VALUES, **file_options):
    with h5py.File(path, "w", **file_options) as root:
        root.create_dataset("a", data=values, chunks=CHUNKS, **options)
    return path


def write_zarr(path, options, values=VALUES):
    zarr.create_array(path, data=values, **{"chunks": CHUNKS, **options})
    return path


def reader_of(path):
    return pickle.loads(pickle.dumps(open_source(path).arrays[0].reader))


def assert_reads(reader, expected):
    scratch = np.full(expected.nbytes, 0xAB, np.uint8)
    for region in REGIONS:
        values = reader.read(region, scratch)
        assert np.shares_memory(values, scratch)
        assert_same_bits(values.astype(expected.dtype), expected[region])


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("dtype", ["<f4", ">f8", "c8"])
def test_hdf5_filters_are_undone_without_h5py(name, dtype, tmp_path):
    values = VALUES.astype(dtype)
    reader = reader_of(write_hdf5(tmp_path / "in.h5", FILTERS[name], values, userblock_size=512))
    assert_reads(reader, values)
    assert isinstance(
        reader_of(write_hdf5(tmp_path / "b.h5", FILTERS[name])), hdf5_chunks.Hdf5ChunkReader
    )


@pytest.mark.parametrize("options", [{"compression": "lzf"}, hdf5plugin.Blosc("snappy")])
def test_other_filters_go_through_h5py(options, tmp_path):
    assert_reads(reader_of(write_hdf5(tmp_path / "in.h5", options)), VALUES)


@pytest.mark.parametrize("maxshape", [(100, None), (None, 130), (None, None), (200, 200)])
def test_absent_and_unfiltered_chunks_are_read_under_each_kind_of_index(maxshape, tmp_path):
    options = {"chunks": CHUNKS, "maxshape": maxshape, "fillvalue": 7, **FILTERS["all three"]}
    with h5py.File(tmp_path / "in.h5", "w", libver="latest") as root:
        dataset = root.create_dataset("a", VALUES.shape, "f4", **options)
        dataset[50:, 60:] = VALUES[50:, 60:]
        dataset.id.write_direct_chunk((0, 51), VALUES[:45, :51].tobytes(), filter_mask=7)
    expected = np.full_like(VALUES, 7)
    expected[50:, 60:], expected[:45, 51:102] = VALUES[50:, 60:], VALUES[:45, :51]
    assert_reads(reader_of(tmp_path / "in.h5"), expected)


def test_netcdf_checks_before_it_shuffles_and_may_lack_records(tmp_path):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as root:
        root.createDimension("t", None), root.createDimension("x", 130)
        options = {"zlib": True, "fletcher32": True, "chunksizes": CHUNKS, "fill_value": -1}
        root.createVariable("a", "f8", ("t", "x"), **options)[:60] = VALUES[:60]
        root.createVariable("t", "i4", "t")[:] = range(100)
    expected = np.full(VALUES.shape, -1.0)
    expected[:60] = VALUES[:60]
    assert_reads(reader := reader_of(tmp_path / "in.nc"), expected)
    assert isinstance(reader, hdf5_chunks.Hdf5ChunkReader)


@pytest.mark.parametrize("name", CODECS)
def test_zarr_codecs_are_undone_without_zarr(name, tmp_path):
    values = VALUES.copy()
    values[:45, 51:102] = values[90:, :102] = 0  # Zarr leaves these out
    assert_reads(reader := reader_of(write_zarr(tmp_path / "in", CODECS[name], values)), values)
    assert isinstance(reader, zarr_chunks.ZarrChunkReader)


@pytest.mark.parametrize(
    ("module", "write", "options"),
    [(hdf5_chunks, write_hdf5, FILTERS["all three"]), (zarr_chunks, write_zarr, CODECS["shards"])],
)
def test_two_threads_decode_at_once(module, write, options, tmp_path, monkeypatch):
    reader, both = reader_of(write(tmp_path / "in", options)), threading.Barrier(2, timeout=60)

    def decode_part(*arguments):
        both.wait()  # which never ends if either holds a lock that the other needs
        decoders.decode_part(*arguments)

    monkeypatch.setattr(module, "decode_part", decode_part)
    with ThreadPoolExecutor(2) as threads:
        for values in threads.map(reader.read, [REGIONS[0]] * 2):
            assert_same_bits(values, VALUES)


def spoilt(content, how):
    middle = len(content) // 2
    flipped = content[:middle] + bytes([content[middle] ^ 4]) + content[middle + 1 :]
    return {"cut": content[:middle], "stub": content[:3], "flipped": flipped}[how]


@pytest.mark.parametrize(
    ("name", "how"),
    [
        *((name, how) for name in list(FILTERS)[1:] for how in ("cut", "stub")),
        *((name, "flipped") for name in ("deflate", "all three", "bzip2")),
    ],
)
def test_a_damaged_hdf5_chunk_is_an_error(name, how, tmp_path):
    with h5py.File(write_hdf5(tmp_path / "in.h5", FILTERS[name]), "a") as root:
        mask, content = root["a"].id.read_direct_chunk((45, 51))
        root["a"].id.write_direct_chunk((45, 51), spoilt(content, how), mask)
    with pytest.raises(OSError, match=r"the chunk \[45:90, 51:102\]"):
        reader_of(tmp_path / "in.h5").read(REGIONS[0])


@pytest.mark.parametrize(
    ("name", "how"),
    [
        *((name, how) for name in CODECS for how in ("cut", "stub")),
        *((name, "flipped") for name in ("gzip", "zstd", "shards", "filters")),
    ],
)
def test_a_damaged_zarr_object_is_an_error(name, how, tmp_path):
    store = write_zarr(tmp_path / "in", CODECS[name])
    damaged = store / ("c/0/0" if (store / "c").exists() else "0.0")
    damaged.write_bytes(spoilt(damaged.read_bytes(), how))
    with pytest.raises(OSError, match=r"the (chunk|shard) (c/)?0.0"):
        reader_of(store).read(REGIONS[0])


@pytest.mark.parametrize("codec", [numcodecs.Blosc(), numcodecs.Zstd(), numcodecs.LZ4()])
@pytest.mark.parametrize("count", [0, 99, 101, 100_000])
def test_a_sound_chunk_of_another_size_is_an_error(codec, count):
    stored = np.frombuffer(codec.encode(np.ones(count, "u1")), "u1")
    decoder = zarr_chunks.decoder_for(codec.codec_id, {})
    with pytest.raises(OSError):  # noqa: PT011 (each library has its own words)
        decoders.decode_part([decoder], stored, (100,), ..., np.empty(100, "u1"))


@pytest.mark.parametrize("size", [1, 2, 8191, 8192, 8193, 1_000_001])
def test_fletcher32_agrees_with_hdf5s(size):
    random = np.random.default_rng(size).integers(0, 256, size, "u1")
    for content in (random, np.zeros(size, "u1"), np.full(size, 255, "u1")):
        with h5py.File("none", "w", driver="core", backing_store=False) as root:
            dataset = root.create_dataset("a", data=content, chunks=(size,), fletcher32=True)
            stored = np.frombuffer(dataset.id.read_direct_chunk((0,))[1], "u1").copy()
        assert_same_bits(decoders.check_fletcher32(stored, size, None), content)
        stored[size // 2] ^= 1
        with pytest.raises(ValueError, match="Fletcher-32"):
            decoders.check_fletcher32(stored, size, None)
