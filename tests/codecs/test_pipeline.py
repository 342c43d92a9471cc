"""Zarr's own reads and writes through gpuzarr's codec pipeline, held to Zarr's on the CPU."""

import asyncio
import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from zarr.codecs import ShardingCodec
from zarr.storage import GpuMemoryStore, LocalStore, WrapperStore

import gpuzarr
from gpuzarr import CorruptStreamError, GPUZarrCodec
from gpuzarr.codecs.batched import reads as batched_reads
from tests.codecs.test_chunked_array import written
from tests.codecs.test_read import index_first
from tests.codecs.test_zarr import FORMS, create
from tests.emulator.streams import reset_machine
from tests.support import awkward
from tests.support.checks import assert_same_bits

MASK = np.random.default_rng(0).random((50, 70)) < 0.01
ACCESSES = [
    ("", np.s_[...]),
    ("", np.s_[3:45:2, 40]),
    ("", np.s_[2::40, 10:66]),
    ("", np.s_[16:32, 32:64]),
    ("oindex", ([49, 1, 17], np.s_[5:69:3])),
    ("oindex", (20, [0, 33, 69])),
    ("oindex", ([2, 40], [65, 3])),
    ("oindex", (MASK[:, :9].any(axis=1), np.s_[:])),
    # Zarr takes a list of coordinates through NumPy, so only a mask can pick points on a GPU.
    ("vindex", MASK),
    ("blocks", (1, 0)),
]


@pytest.fixture
def gpu_buffers(cupy, monkeypatch):
    from zarr.core.buffer import gpu

    monkeypatch.setattr(gpu, "cp", cupy)
    return cupy


def indexer(array, name):
    return getattr(array, name) if name else array


def contents(store):
    return {key: value.to_bytes() for key, value in store.items()}


def kernels(machine):
    return [launch[0] for launch in machine.launches]


@pytest.mark.parametrize("form", FORMS)
def test_every_kind_of_selection_reads_what_the_cpu_reads(gpu_buffers, form):
    stored = written({}, form)
    for name, selection in ACCESSES:
        expected = indexer(stored, name)[selection]
        with zarr.config.enable_gpu():
            assert_same_bits(indexer(stored, name)[selection].get(), expected)


@pytest.mark.parametrize(("form", "batch_bytes"), [*zip(FORMS, [4096, 1 << 20] * 2, strict=True)])
def test_every_kind_of_selection_writes_the_right_values(
    gpu_buffers, form, batch_bytes, monkeypatch
):
    monkeypatch.setattr(batched_reads, "GPU_BATCH_BYTES", batch_bytes)
    stored = create({}, form, np.empty((50, 70), "i4"), (16, 32), 7)
    plain = zarr.create_array({}, shape=(50, 70), dtype="i4", chunks=stored.shards or (16, 32))
    plain[...] = 7
    for number, (name, selection) in enumerate(reversed(ACCESSES)):
        shape = indexer(plain, name)[selection].shape
        values = np.random.default_rng(number).integers(99, size=shape, dtype="i4")
        indexer(plain, name)[selection] = values
        with zarr.config.enable_gpu():
            indexer(stored, name)[selection] = gpu_buffers.asarray(values)
        assert_same_bits(gpuzarr.read(stored), plain[...])


@pytest.mark.parametrize(
    ("form", "fill", "keeps_empty"),
    [
        *((form, 0, False) for form in FORMS),
        ("sharded", np.nan, False),
        ("sharded", 3, True),
        ("format 2", 3, False),
    ],
)
def test_writes_leave_the_cpus_bytes(gpu_buffers, form, fill, keeps_empty):
    values = awkward.field((50, 70))
    values[:16, :32], values[32:, :64] = fill, fill
    values[:16, 32:64] = 1e-6  # this rounds to a fill value of 0, but is not it
    stores = {}, {}
    with zarr.config.set({"array.write_empty_chunks": keeps_empty}):
        ours, theirs = (create(s, form, values, (16, 32), fill, abs_error=0.01) for s in stores)
    for selection, given in (..., values), (np.s_[20:40, 5], values[:20, 0]):
        theirs[selection] = given
        with zarr.config.enable_gpu():
            ours[selection] = gpu_buffers.asarray(given)
        assert contents(stores[0]) == contents(stores[1])
    theirs[:, 30:] = fill
    with zarr.config.enable_gpu():
        ours[:, 30:] = gpu_buffers.asarray(np.full((), fill, "f4"))
    assert contents(stores[0]) == contents(stores[1])


@pytest.mark.parametrize("location", ["start", "end"])
def test_a_shard_of_any_grid_has_zarrs_order(gpu_buffers, location):
    values, stores = awkward.field((6, 10, 32)), ({}, {})
    codec = ShardingCodec(
        chunk_shape=(2, 2, 16), codecs=[GPUZarrCodec(abs_error=1e-3)], index_location=location
    )
    layout = {"shape": values.shape, "chunks": values.shape, "dtype": "f4", "compressors": None}
    ours, theirs = (zarr.create_array(store, serializer=codec, **layout) for store in stores)
    theirs[...] = values
    with zarr.config.enable_gpu():
        ours[...] = gpu_buffers.asarray(values)
    assert contents(stores[0]) == contents(stores[1])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("cupy", ["emulated"], indirect=True)
def test_all_chunks_share_one_launch_and_only_streams_cross_the_bus(gpu_buffers, form, tmp_path):
    values = awkward.field((128, 260))
    stored = create(tmp_path, form, values, (32, 64), np.nan, abs_error=0.1)
    gpuzarr.compress(values[:1], abs_error=0.1, device="cuda")  # the self-test
    placed, chunks = gpu_buffers.asarray(values), 4 * 5
    with zarr.config.enable_gpu():
        write = reset_machine()
        stored[:, :256] = placed[:, :256]
        stored_bytes = stored.nbytes_stored()
        read = reset_machine()
        found = stored[1:]

    assert kernels(write) == ["encode_tiles", "measure_index", "gather_tiles"]
    assert write.waits == 3  # for the values, the streams' lengths, and the streams
    assert write.bytes_to_host < stored_bytes + 1024 < values.nbytes / 3
    assert write.bytes_to_device < 64 * chunks
    assert kernels(read) == ["check_index", "decode_tiles"]
    assert (read.waits, read.busy) == (1, set())
    assert read.bytes_to_device < stored_bytes + 64 * chunks
    assert read.bytes_to_host <= 16 * chunks
    assert_same_bits(found.get(), stored[1:])


@pytest.mark.parametrize("cupy", ["emulated"], indirect=True)
def test_other_accesses_take_the_launches_and_waits_that_the_manual_states(gpu_buffers):
    values = awkward.field((64, 128))
    stored = create({}, "sharded", values, (16, 32), abs_error=0.1)
    stored[...] = values
    gpuzarr.compress(values[:1], abs_error=0.1, device="cuda")  # the self-test
    placed, zeros = gpu_buffers.asarray(values), gpu_buffers.asarray(np.zeros_like(values))

    def cost(access, *arguments):
        machine = reset_machine()
        with zarr.config.enable_gpu():
            access(*arguments)
        return sum(name.endswith("code_tiles") for name in kernels(machine)), machine.waits

    assert cost(stored.get_orthogonal_selection, ([1, 60], [5, 70, 120])) == (1, 2)
    assert cost(stored.set_basic_selection, np.s_[1:, 1:], placed[1:, 1:]) == (2, 4)
    assert cost(stored.set_basic_selection, ..., zeros) == (2, 5)


def test_more_reads_at_once_than_the_event_loop_has_threads_all_finish(gpu_buffers, tmp_path):
    expected = written(tmp_path, "sharded")[:16, :32]

    async def read_together():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        store = WrapperStore(LocalStore(tmp_path))
        array = await zarr.api.asynchronous.open_array(store=store)
        reads = asyncio.gather(*(array.getitem(np.s_[:16, :32]) for _ in range(3)))
        return await asyncio.wait_for(reads, 300)

    with zarr.config.enable_gpu():
        for found in asyncio.run(read_together()):
            assert_same_bits(found.get(), expected)


def test_a_store_in_gpu_memory_and_a_scalar_array(gpu_buffers):
    with zarr.config.enable_gpu():
        for values in np.arange(40, dtype="i4"), np.full((), 5, "i4"):
            stored = create(GpuMemoryStore(), "format 3", values)
            stored[...] = gpu_buffers.asarray(values)
            assert_same_bits(gpuzarr.read(stored).get(), values)


def test_a_gpu_write_keeps_a_damaged_shard_unless_it_replaces_all_of_it(gpu_buffers, tmp_path):
    stored = written(tmp_path, "sharded")
    (tmp_path / "c/0/0").write_bytes(b"")
    ones = gpu_buffers.asarray(np.ones((32, 64), "f4"))
    with zarr.config.enable_gpu():
        with pytest.raises(CorruptStreamError, match="c/0/0: it is empty"):
            stored[:16, :32] = ones[:16, :32]
        with pytest.raises(CorruptStreamError, match="c/0/0: it is empty"):
            stored[...]
        stored[:32, :64] = ones
    np.testing.assert_allclose(stored[:32, :64], 1, atol=0.01)


@pytest.mark.parametrize("compressors", [None, "auto"])
def test_an_empty_shard_is_an_error_on_the_cpu(compressors, tmp_path):
    layout = {"chunks": (4,), "shards": (8,), "compressors": compressors}
    stored = zarr.create_array(tmp_path, data=np.arange(8), serializer=GPUZarrCodec(), **layout)
    (tmp_path / "c/0").write_bytes(b"")
    for access in lambda: stored[...], lambda: stored[1], lambda: stored.__setitem__(1, 5):
        with pytest.raises(CorruptStreamError, match="c/0: it is empty"):
            access()
    stored[...] = 3
    assert stored[...].tolist() == [3] * 8


def test_a_cut_shard_whose_index_is_first_is_an_error_on_the_cpu(tmp_path):
    stored = index_first(tmp_path, awkward.field((32, 64)), (16, 32), (32, 64))
    (tmp_path / "c/0/0").write_bytes((tmp_path / "c/0/0").read_bytes()[:68])
    for selection in np.s_[...], np.s_[20, 40]:
        with pytest.raises(CorruptStreamError):
            stored[selection]


def test_other_arrays_keep_zarrs_pipeline_and_ours_pickle():
    ours = written({}, "sharded")
    assert_same_bits(pickle.loads(pickle.dumps(ours))[...], ours[...])
    for options in {}, {"zarr_format": 2}, {"shards": (4,), "chunks": (2,)}:
        other = zarr.create_array({}, shape=(4,), dtype="f4", **options)
        assert b"gpuzarr" not in pickle.dumps(other)


def test_a_pipeline_that_the_user_chose_stays():
    program = (
        "import zarr; zarr.config.set({'codec_pipeline.path': 'mine.Pipeline'}); "
        "from gpuzarr import GPUZarrCodec; print(zarr.config.get('codec_pipeline.path'))"
    )
    assert subprocess.check_output([sys.executable, "-c", program]) == b"mine.Pipeline\n"


def test_it_is_still_the_default_after_a_reset():
    written({}, "sharded")
    before = copy.deepcopy(zarr.config.config)
    try:
        zarr.config.reset()
        assert zarr.config.get("codec_pipeline.path").endswith(".GPUZarrPipeline")
        assert zarr.config.get("codec_pipeline.batch_size") == 1
        written({}, "sharded")
    finally:
        zarr.config.config.update(before)
