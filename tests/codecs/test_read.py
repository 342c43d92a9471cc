"""`gpuzarr.read`, on both devices. The expected values are Zarr's, indexed by NumPy."""

import os
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import zarr
from zarr.codecs import ShardingCodec
from zarr.storage import LocalStore, MemoryStore, WrapperStore, ZipStore

import gpuzarr
from gpuzarr import CorruptStreamError, GPUZarrCodec
from gpuzarr.backends.arrays import to_host
from gpuzarr.codecs import reading
from gpuzarr.codecs.batched import gpudirect
from gpuzarr.codecs.batched import reads as batched_reads
from tests.codecs.test_chunked_array import written
from tests.codecs.test_zarr import FORMS, create
from tests.emulator import kvikio as emulated_kvikio
from tests.emulator.streams import reset_machine
from tests.support import awkward
from tests.support.checks import assert_same_bits

SELECTIONS = [
    np.s_[...],
    np.s_[7],
    np.s_[-1, 3],
    np.s_[5:33, 31:65],
    np.s_[::-1, ::-3],
    np.s_[None, 2::40, ..., None],
    np.s_[..., 69],
    np.s_[9:2],
]


@pytest.fixture(params=["cpu", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "emulated":
        request.getfixturevalue("emulated")
    elif request.param == "gpu":
        try:
            gpuzarr.compress(np.ones(1, "i4"), device="cuda")
        except gpuzarr.GPUZarrError:
            if "GPUZARR_TEST_REQUIRE_GPU" in os.environ:
                raise
            pytest.skip("no GPU")
    return "cpu" if request.param == "cpu" else "cuda"


def check_read(stored, device, selections=(...,), **options):
    whole = np.asarray(stored[...])
    for selection in selections:
        found = gpuzarr.read(stored, selection, device=device, **options)
        assert isinstance(found, np.ndarray) == (device == "cpu")
        assert_same_bits(to_host(found), np.asarray(whole[selection]))


def index_first(store, values, chunks, shards):
    sharding = ShardingCodec(
        chunk_shape=chunks, codecs=[GPUZarrCodec(abs_error=0.01)], index_location="start"
    )
    return zarr.create_array(
        store, data=values, chunks=shards, serializer=sharding, compressors=None
    )


class Counting(WrapperStore):
    sent = 0

    async def get(self, key, prototype, byte_range=None):
        found = await super().get(key, prototype, byte_range)
        self.sent += 0 if found is None else len(found)
        return found


@pytest.mark.parametrize("form", FORMS)
def test_basic_indexing_gives_what_numpy_gives(device, form, tmp_path):
    check_read(written(tmp_path, form), device, SELECTIONS)


@pytest.mark.parametrize(
    ("shape", "chunks", "dtype", "settings"),
    [
        ((), (), "f8", {"abs_error": 0.1}),
        ((0, 5), (2, 5), "f4", {"abs_error": 0.1}),
        ((3, 4, 6, 40), (2, 2, 3, 20), "f4", {"abs_error": 0.1}),
        ((600, 6), (200, 3), "c8", {"abs_error": 0.1}),
        ((40, 40), (20, 20), "i4", {}),
        ((40, 40), (20, 20), "f4", {"abs_error": 0.1, "mode": "dense"}),
        ((40, 40), (20, 20), "f2", {"lossless": True}),
    ],
)
def test_other_ranks_types_and_modes(device, shape, chunks, dtype, settings):
    values = (50 * np.random.default_rng(0).normal(size=shape)).astype(dtype)
    stored = create({}, "sharded", np.asarray(values), chunks or None, **settings)
    stored[...] = values
    check_read(stored, device, [..., np.s_[..., ::-1]] if shape else [..., None])


def test_a_big_endian_array_keeps_its_byte_order_on_the_host_alone(device):
    values = awkward.field((40, 40), ">f4")
    stored = create({}, "format 2", values, (20, 30), 7, lossless=True)
    stored[:20] = values[:20]
    found = to_host(gpuzarr.read(stored, device=device))
    assert found.dtype == (">f4" if device == "cpu" else "=f4")
    np.testing.assert_array_equal(found, np.r_[values[:20], np.full((20, 40), 7)])


def test_paths_zip_files_other_keys_and_an_index_at_the_start(tmp_path):
    values = awkward.field((40, 70))
    check_read(index_first(tmp_path / "first", values, (8, 32), (16, 64)), "cpu", SELECTIONS)
    with ZipStore(tmp_path / "a.zip", mode="w") as archive:
        check_read(index_first(archive, values, (8, 32), (16, 64)), "cpu")
    stored = zarr.open_group(tmp_path / "group").create_array(
        "inner/a",
        data=values,
        chunks=(16, 32),
        chunk_key_encoding={"name": "v2", "separator": "."},
        serializer=GPUZarrCodec(lossless=True),
        compressors=None,
    )
    for source in stored, tmp_path / "group/inner/a", str(tmp_path / "group/inner/a"):
        assert_same_bits(gpuzarr.read(source), values)
    with pytest.raises(TypeError, match="is a Zarr group"):
        gpuzarr.read(tmp_path / "group")


@pytest.mark.parametrize(
    "options",
    [{}, {"zarr_format": 2}, {"serializer": GPUZarrCodec(abs_error=0.1), "shards": (32, 64)}],
)
def test_other_codecs_are_read_through_zarr_in_blocks(device, options, monkeypatch):
    monkeypatch.setattr(reading, "_MOST_BYTES_FROM_ZARR", 5000)
    stored = zarr.create_array({}, data=awkward.field((50, 70)), chunks=(16, 32), **options)
    check_read(stored, device, SELECTIONS)


def test_text_is_read_on_the_host_and_refused_on_a_gpu(emulated):
    stored = zarr.create_array({}, shape=(3,), dtype=str)
    stored[:] = ["a", "bc", ""]
    assert gpuzarr.read(stored, np.s_[::-1]).tolist() == ["", "bc", "a"]
    with pytest.raises(TypeError, match="takes floats"):
        gpuzarr.read(stored, device="cuda")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"selection": [1, 2]}, IndexError, "integers, slices"),
        ({"selection": 50}, IndexError, "outside axis 0"),
        ({"device": "tpu"}, ValueError, "'cpu' or 'cuda'"),
        ({"threads": 0}, ValueError, "threads"),
        ({"out": np.empty((50, 70))}, ValueError, "type float32"),
        ({"array": np.ones(3)}, TypeError, "takes a zarr.Array"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        gpuzarr.read(**{"array": written({}, "format 3"), **arguments})


def test_out_is_filled_in_either_memory_and_chooses_the_device(cupy):
    stored = written({}, "sharded")
    for device in None, "cpu", "cuda":
        for out in np.zeros((50, 140), "f4"), cupy.asarray(np.zeros((50, 140), "f4")):
            view = out[:, ::2]
            assert gpuzarr.read(stored, out=view, device=device) is view
            assert_same_bits(to_host(out)[:, ::2], stored[...])
            assert not to_host(out)[:, 1::2].any()


def test_a_gpu_gets_one_launch_one_wait_and_only_compressed_bytes(emulated, tmp_path):
    values = awkward.field((100, 200))
    stored = create(tmp_path, "sharded", values, (32, 64), abs_error=0.1)
    stored[...] = values
    gpuzarr.read(stored, 0, device="cuda")  # the self-test
    machine = reset_machine()
    with emulated.cuda.Stream(non_blocking=True) as stream:
        found = gpuzarr.read(stored, device="cuda")
    assert [launch[0] for launch in machine.launches] == ["check_index", "decode_tiles"]
    assert (machine.waits, machine.streams, machine.busy) == (1, {stream}, set())
    assert machine.bytes_to_device < stored.nbytes_stored() + 64 * 16 < values.nbytes / 3
    assert machine.bytes_to_host == 16 * 16  # the verdicts
    assert_same_bits(found.get(), stored[...])


def test_a_large_read_on_a_gpu_takes_bounded_scratch_memory(emulated, tmp_path, monkeypatch):
    values = awkward.field((256, 64))
    stored = create(tmp_path, "sharded", values, (16, 64), abs_error=0.01)
    stored[...] = values
    gpuzarr.read(stored, 0, device="cuda")
    monkeypatch.setattr(batched_reads, "GPU_BATCH_BYTES", values.nbytes // 8)
    machine = reset_machine()
    check_read(stored, "cuda", [np.s_[:, 1:]])
    assert machine.most_allocated < 1.25 * values.nbytes
    assert len(machine.launches) == 2 * 8


def test_a_large_read_on_the_cpu_uses_threads_and_bounded_memory(tmp_path, monkeypatch):
    values = np.random.default_rng(0).integers(2**31, size=(32, 128, 256), dtype="i4")
    stored = create(tmp_path, "sharded", values, (1, 128, 256))
    stored[...] = values
    out, meeting, decode = np.empty_like(values), threading.Barrier(2), batched_reads.decode_batch

    def decode_together(*arguments):
        meeting.wait(60)
        decode(*arguments)

    monkeypatch.setattr(batched_reads, "_FILE_BATCH_BYTES", values.nbytes // 16)
    monkeypatch.setattr(batched_reads, "decode_batch", decode_together)
    tracemalloc.start()
    gpuzarr.read(stored, out=out, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 4
    assert_same_bits(out, values)


@pytest.mark.parametrize("form", FORMS)
def test_a_thin_part_of_a_large_chunk_fetches_only_its_tiles(device, form, monkeypatch):
    for name in "_LARGE_CHUNK_BYTES", "_LARGE_GPU_CHUNK_BYTES":
        monkeypatch.setattr(batched_reads, name, 1 << 20)
    values, store = awkward.field((512, 600)), Counting(MemoryStore())
    stored = create(store, form, values, (512, 512), abs_error=0.001)
    stored[:, :512] = values[:, :512]
    expected, store.sent = stored[100:104, 500:520], 0
    assert_same_bits(to_host(gpuzarr.read(stored, np.s_[100:104, 500:520], device)), expected)
    assert 0 < store.sent < stored.nbytes_stored() / 8


@pytest.mark.parametrize("form", [*FORMS[:3], "index first"])
@pytest.mark.parametrize("kind", [LocalStore, lambda path: WrapperStore(LocalStore(path))])
def test_damage_is_an_error_that_names_the_object(device, form, kind, tmp_path):
    values = awkward.field((32, 64))
    if form == "index first":
        stored = index_first(kind(tmp_path), values, (16, 32), (32, 64))
    else:
        stored = create(kind(tmp_path), form, values, (16, 32), abs_error=0.01)
        stored[...] = values
    key = "0.0" if form == "format 2" else "c/0/0"
    intact = (tmp_path / key).read_bytes()
    flipped = intact[:200] + bytes([intact[200] ^ 1]) + intact[201:]
    foreign = gpuzarr.compress(np.ones((16, 32), "i4"))
    for content in b"", intact[:3], intact[:68], intact[:-4], intact[100:], flipped, foreign:
        (tmp_path / key).write_bytes(content)
        with pytest.raises(CorruptStreamError, match=key):
            gpuzarr.read(stored, device=device)


def test_a_shard_that_is_replaced_during_a_read_is_read_again():
    old, new, values = {}, {}, awkward.field((32, 64))
    for contents, bound in (old, 0.001), (new, 0.1):
        create(contents, "sharded", values, (16, 32), abs_error=bound)[...] = values

    class Replacing(WrapperStore):
        async def get(self, key, prototype, byte_range=None):
            found = await super().get(key, prototype, byte_range)
            if key.startswith("c/"):
                old[key] = new[key]
            return found

    stored = zarr.open_array(Replacing(MemoryStore(old)))
    assert_same_bits(gpuzarr.read(stored), zarr.open_array(new)[...])


def test_a_failure_of_the_store_is_never_fill():
    class Failing(WrapperStore):
        async def get(self, key, prototype, byte_range=None):
            if key == "c/1/1":
                raise OSError("the disk is gone")
            return await super().get(key, prototype, byte_range)

    stored = zarr.open_array(Failing(written({}, "format 3").store))
    with pytest.raises(OSError, match="the disk is gone"):
        gpuzarr.read(stored)


class TestKvikIO:
    @pytest.fixture
    def install(self, emulated, monkeypatch):
        def install(*arguments):
            module = emulated_kvikio.new_module(*arguments)
            monkeypatch.setitem(sys.modules, "kvikio", module)
            monkeypatch.setitem(sys.modules, "kvikio.defaults", module.defaults)
            return module

        return install

    @pytest.mark.parametrize("form", FORMS)
    def test_files_go_to_the_gpu_by_aligned_reads(self, emulated, install, form, tmp_path):
        stored, kvikio = written(tmp_path, form), install()
        check_read(stored, "cuda", SELECTIONS)
        assert kvikio.reads
        assert not any(offset % 4096 or address % 4096 for offset, address, _ in kvikio.reads)
        assert not emulated.machine.pinned

    @pytest.mark.parametrize("has_gds", [False, True])
    def test_by_default_it_is_used_where_it_has_a_direct_path(self, install, has_gds, tmp_path):
        kvikio = install(emulated_kvikio.CompatMode.AUTO, has_gds)
        check_read(written(tmp_path, "sharded"), "cuda")
        assert bool(kvikio.reads) == has_gds

    def test_a_file_that_shrinks_is_an_error(self, install, tmp_path):
        stored, kvikio = written(tmp_path, "format 3"), install()
        opener = kvikio.CuFile
        kvikio.CuFile = lambda path, flags: os.truncate(path, 100) or opener(path, flags)
        with pytest.raises(OSError, match=r"KvikIO cannot read .*c/"):
            gpuzarr.read(stored, device="cuda")

    def test_a_broken_installation_gives_a_warning(self, emulated, tmp_path, monkeypatch):
        (tmp_path / "kvikio.py").write_text("raise RuntimeError('no libcufile')")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, "kvikio", raising=False)
        with pytest.warns(RuntimeWarning, match="no libcufile"):
            check_read(written(tmp_path / "a", "sharded"), "cuda")

    @pytest.mark.gpu
    @pytest.mark.parametrize("cupy", ["gpu"], indirect=True)
    def test_the_real_one_in_its_compatibility_mode(self, cupy, tmp_path):
        kvikio = pytest.importorskip("kvikio")
        with pytest.importorskip("kvikio.defaults").set("compat_mode", kvikio.CompatMode.ON):
            assert gpudirect.find_kvikio() is kvikio
            check_read(written(tmp_path, "sharded"), "cuda", SELECTIONS)
