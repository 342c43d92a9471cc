"""Input at a stated limit works, and input past one is refused before it costs anything."""

import json
import struct
import subprocess
import sys
import zipfile
import zlib

import h5py
import numpy as np
import pytest
import zarr

import gpuzarr
from tests.support.checks import assert_within

GIB = 1 << 30

# One process takes every case, under caps that reading or allocating any of them would break.
CAPPED = """
import json, resource, sys
import h5py, numpy as np, psutil, zarr
import gpuzarr, gpuzarr.sources.zarr.stores, gpuzarr.store_api

size = psutil.Process().memory_info().data + (512 << 20)
resource.setrlimit(resource.RLIMIT_DATA, (size, size))
seconds = round(sum(psutil.Process().cpu_times()[:2])) + 20
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
outcomes = {}
for name, call in json.loads(sys.argv[1]).items():
    try:
        outcomes[name] = f"returned {eval(call)!r}"
    except Exception as error:
        outcomes[name] = f"{isinstance(error, gpuzarr.GPUZarrError)} {error}"
print(json.dumps(outcomes))
"""


def compressing(source, **settings):
    return f"gpuzarr.compress_store({source!r}, 'out.zarr', abs_error=1, **{settings})"


PAST_A_LIMIT = {
    "array for a stream": (
        "gpuzarr.compress(np.broadcast_to(np.uint8(0), (2**44 + 1,)))",
        "17592186044417 bytes, over gpuzarr's limit of 16 TiB",
    ),
    "stream's size": ("gpuzarr.decompress(open('large.gpz', 'rb').read())", "limit of 16 TiB"),
    "stream's rank": ("gpuzarr.decompress(open('deep.gpz', 'rb').read())", "65 axes"),
    "short stream": ("gpuzarr.decompress(open('short.gpz', 'rb').read())", "truncated"),
    "chunk through Zarr": ("zarr.open('forged.zarr', mode='r').vindex[[0, 9]]", "metadata says"),
    "rank of .npy": (compressing("rank.npy"), "33 axes, over gpuzarr's limit of 32"),
    "rank of Zarr": (compressing("rank.zarr"), "5000 axes"),
    "rank of NetCDF": (compressing("rank.nc"), "4000000000 axes"),
    "size of Zarr": (compressing("large.zarr"), "limit of 1 EiB"),
    "size of HDF5": (compressing("large.h5"), "limit of 1 EiB"),
    "source's chunk": (compressing("chunk.zarr"), "limit of 64 GiB"),
    "verified chunk": ("gpuzarr.verify_store('chunk.zarr')", "limit of 64 GiB"),
    "target's chunk": (compressing("small.npy", chunks=[2**34 + 1]), "limit of 64 GiB"),
    "target's shard": (compressing("small.npy", shards=[2**34 + 1]), "limit of 64 GiB"),
    "zarr.json": (compressing("document.zarr"), "1073741825 bytes, over gpuzarr's limit of 1 GiB"),
    ".zattrs": (compressing("attributes.zarr"), "limit of 1 GiB"),
    "record": (compressing("record.zarr"), "limit of 1 GiB"),
    "zipped zarr.json": (compressing("document.zip"), "limit of 1 GiB"),
    "target's zarr.json": (
        "gpuzarr.compress_store('small.npy', 'document.zarr', abs_error=1)",
        "limit of 1 GiB",
    ),
    "NetCDF's text": (compressing("text.nc"), "limit of 1 GiB"),
    "NetCDF's list": (compressing("list.nc"), "limit of 1 GiB"),
    ".npy's header": (compressing("header.npy"), "limit of 1 MiB"),
    "GenericIO's header": (compressing("header.gio"), "limit of 1 GiB"),
    "nested JSON": (compressing("nested.zarr"), "damaged"),
    "depth of HDF5": (compressing("deep.h5"), "deeper than gpuzarr's limit of 100"),
    "depth of Zarr": (compressing("deep.zarr"), "deeper than gpuzarr's limit of 100"),
}


def forged_stream(shape):
    """The header is laid out as codecs/FORMAT.md says, for uint8."""
    fields = struct.pack("<10B3H2d", 0, 3, 0, 0, len(shape), 0, 0, 1, 0, 0, 1, 1, 4096, 0, 0)
    fields += struct.pack(f"<{len(shape)}Q", *shape)
    header = b"\x89GPZ" + struct.pack("<HH", 1, len(fields) + 12) + fields
    return header + struct.pack("<I", zlib.crc32(header)) + bytes(64)


def write_holey(path, start, size):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)


def write_zarr(path, shape, chunks, **settings):
    """A small real array, whose metadata then claims that shape."""
    zarr.create_array(path, data=np.arange(10, dtype="f4"), **settings)
    document = json.loads((path / "zarr.json").read_text())
    document["shape"], document["chunk_grid"]["configuration"]["chunk_shape"] = shape, chunks
    (path / "zarr.json").write_text(json.dumps(document))


def write_streams(folder):
    (folder / "large.gpz").write_bytes(forged_stream([2**44 + 1]))
    (folder / "short.gpz").write_bytes(forged_stream([2**44]))
    (folder / "deep.gpz").write_bytes(forged_stream([1] * 65))


def write_stores(folder):
    codec = gpuzarr.GPUZarrCodec(abs_error=1)
    write_zarr(folder / "forged.zarr", [2**40], [2**40], serializer=codec, compressors=None)
    write_zarr(folder / "rank.zarr", [2] * 5000, [1] * 5000)
    write_zarr(folder / "large.zarr", [2**29, 2**29 + 1], [1000, 1000])
    write_zarr(folder / "chunk.zarr", [2**35], [2**34 + 1])
    for name, key, version in [
        ("document", "zarr.json", 3),
        ("attributes", ".zattrs", 2),
        ("record", ".gpuzarr.json", 3),
    ]:
        zarr.create_array(folder / f"{name}.zarr", shape=(4,), dtype="f4", zarr_format=version)
        write_holey(folder / f"{name}.zarr" / key, b"{", GIB + 1)
    with zipfile.ZipFile(folder / "document.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zarr.json", "{}")
        archive.getinfo("zarr.json").file_size = GIB + 1
    (folder / "nested.zarr").mkdir()
    (folder / "nested.zarr" / "zarr.json").write_text("[" * 10**6)
    for depth in range(103):
        group = folder.joinpath("deep.zarr", *"g" * depth)
        group.mkdir()
        (group / ".zgroup").write_text('{"zarr_format": 2}')


def write_files(folder):
    np.save(folder / "small.npy", np.zeros(4, "f4"))
    np.save(folder / "rank.npy", np.zeros([1] * 33, "f4"))
    write_holey(folder / "header.npy", b"\x93NUMPY\2\0" + struct.pack("<I", 2 * GIB), 3 * GIB)
    write_holey(folder / "header.gio", b"HACC01L\0" + struct.pack("<Q", GIB + 1), 2 * GIB)
    with h5py.File(folder / "large.h5", "w") as file:
        file.create_dataset("a", (2**29, 2**29 + 1), "f4", chunks=(100, 100))
    with h5py.File(folder / "deep.h5", "w") as file:
        file.create_group("g/" * 1200)
    start, name = b"CDF\x02" + bytes(4), struct.pack(">I4s", 1, b"a")
    text = start + bytes(8) + struct.pack(">II", 12, 1) + name + struct.pack(">II", 2, GIB)
    write_holey(folder / "text.nc", text, 2 * GIB)
    write_holey(folder / "list.nc", start + struct.pack(">II", 10, GIB // 8), 2 * GIB)
    rank = start + bytes(16) + struct.pack(">II", 11, 1) + name + struct.pack(">I", 4 * 10**9)
    (folder / "rank.nc").write_bytes(rank)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_input_past_a_limit_is_refused_under_caps_on_memory_and_time(tmp_path):
    write_streams(tmp_path)
    write_stores(tmp_path)
    write_files(tmp_path)
    calls = json.dumps({name: call for name, (call, _) in PAST_A_LIMIT.items()})
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, calls], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    wrong = {
        name: outcomes[name]
        for name, (_, words) in PAST_A_LIMIT.items()
        if not (outcomes[name].startswith("True ") and words in outcomes[name])
    }
    assert wrong == {}
    assert not (tmp_path / "out.zarr").exists()


def test_an_hdf5_attribute_past_the_limit_is_refused(tmp_path, target, monkeypatch):
    monkeypatch.setattr("gpuzarr.storage.metadata.MAX_METADATA_BYTES", 1024)
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["a"], file.attrs["table"] = [1, 2], np.zeros(129)
    with pytest.raises(gpuzarr.GPUZarrError, match=r"attribute table .* 1032 bytes, over"):
        gpuzarr.compress_store(tmp_path / "in.h5", target)


def test_an_npy_header_may_be_longer_than_numpy_allows_by_default(tmp_path, target):
    values = np.ones(2, [(f"{'column':_<100}{n}", "i2") for n in range(120)])
    np.save(tmp_path / "in.npy", values)
    gpuzarr.compress_store(tmp_path / "in.npy", target, zarr_format=2)
    assert zarr.open_array(target, mode="r")[:].tolist() == values.tolist()


def test_a_stream_may_have_64_axes():
    array = np.arange(24, dtype="f4").reshape(2, *[1] * 61, 3, 4)
    assert_within(gpuzarr.decompress(gpuzarr.compress(array, abs_error=0.3)), array, 0.3)


def test_a_source_may_have_32_axes_under_100_groups(tmp_path, target):
    array, path = np.arange(24, dtype="f4").reshape(2, *[1] * 29, 3, 4), "g/" * 100 + "a"
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file[path] = array
    gpuzarr.compress_store(tmp_path / "in.h5", target, abs_error=0.3)
    assert_within(zarr.open_array(target / path, mode="r")[...], array, 0.3)
    assert gpuzarr.verify_store(target, tmp_path / "in.h5").ok


def test_a_sparse_source_may_have_an_exbibyte(tmp_path, target):
    source = zarr.create_array(
        tmp_path / "in.zarr", shape=(2**29, 2**29), chunks=(1024, 1024), dtype="f4"
    )
    source[-1, -3:] = 1, 2, 3
    gpuzarr.compress_store(source, target, abs_error=0.25, workers=1)
    assert zarr.open_array(target, mode="r")[-1, -4:].tolist() == [0, 1, 2, 3]
