import threading

import h5py
import numpy as np
import pytest

import gpuzarr
from gpuzarr.backends.cpu import usable_cores
from gpuzarr.backends.cuda.pinned import PinnedRing
from gpuzarr.backends.cuda.staging import Batch
from gpuzarr.pipelines.runtime import overlap, workers
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.preflight import WorkerStatus, most_sharing_cores
from gpuzarr.sources.core.strided import StridedReader
from gpuzarr.storage.local import LocalFolder
from tests.emulator.streams import reset_machine
from tests.support import awkward
from tests.support.stores import contents, is_data, zarr_objects

SETTINGS = {"range_error": 1e-3, "chunks": (8, 32, 40), "shards": (16, 64, 80)}


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, lambda a: a.astype(">f8")])
def test_the_gpu_gives_the_same_store(form, cupy, source, target, client, tmp_path):
    np.save(source, form(np.load(source)))
    gpuzarr.compress_store(source, target, **SETTINGS)
    report = gpuzarr.compress_store(
        source, tmp_path / "gpu", device="cuda", client=client, **SETTINGS
    )
    assert [name[:4] for name in report.backends] == ["cuda"]
    assert contents(tmp_path / "gpu") == contents(target)


@pytest.mark.parametrize("device", [None, "cpu", "cuda"])
def test_a_cupy_array_gives_the_same_store(device, cupy, source, target, tmp_path):
    gpuzarr.compress_store(source, target, **SETTINGS)
    array = cupy.asarray(np.load(source))
    report = gpuzarr.compress_store(array, tmp_path / "gpu", device=device, **SETTINGS)
    assert report.backends[0].startswith(device or "cuda")
    assert zarr_objects(tmp_path / "gpu") == zarr_objects(target)
    assert gpuzarr.verify_store(tmp_path / "gpu", array).ok


def many_blocks(source):
    """Makes the source 48 shards of two chunks, and returns the settings."""
    np.save(source, awkward.field((384, 32, 32)))
    return {"abs_error": 0.01, "chunks": (4, 32, 32), "shards": (8, 32, 32)}


def warmed_up(emulated):
    """The emulator's records, from after the self-test, which needs more memory too."""
    gpuzarr.compress(np.ones(1, "f4"), abs_error=1, device="cuda")
    return reset_machine()


def test_a_block_takes_one_launch_and_two_waits_and_shares_a_few_buffers(emulated, source, target):
    settings, machine = many_blocks(source), warmed_up(emulated)
    report = gpuzarr.compress_store(source, target, device="cuda", **settings)
    batches = [blocks[1] for kernel, blocks, _ in machine.launches if kernel == "encode_tiles"]
    assert batches == [2] * 48
    # The lengths are waited for and then copied, which the emulator counts as a wait too.
    assert machine.waits == 3 * 48
    assert None not in machine.streams
    assert len(machine.pinned) <= 2 * overlap.gpu_threads(usable_cores())
    assert machine.bytes_to_host < report.compressed_nbytes


def test_shards_are_written_straight_from_pinned_memory(emulated, source, target, monkeypatch):
    settings, machine = many_blocks(source), warmed_up(emulated)
    write, is_pinned = LocalFolder.write, []

    def spy(self, key, parts, permit):
        for chunk in parts[:-1] if is_data(key) else ():
            is_pinned.append(any(np.shares_memory(chunk, own) for own in list(machine.pinned)))
        write(self, key, parts, permit)

    monkeypatch.setattr(LocalFolder, "write", spy)
    gpuzarr.compress_store(source, target, device="cuda", **settings)
    assert is_pinned == [True] * 96


def test_as_many_threads_read_as_there_are_cores(emulated, source, target, monkeypatch):
    settings, together = many_blocks(source), threading.Barrier(4, timeout=60)
    read, reading, counts = BlockReader.read, set(), []

    def gathered(*arguments):
        reading.add(threading.get_ident())
        counts.append(len(reading))
        if len(counts) <= 4:
            together.wait()
        try:
            return read(*arguments)
        finally:
            reading.remove(threading.get_ident())

    monkeypatch.setattr("gpuzarr.pipelines.runtime.calls.usable_cores", lambda: 4)
    monkeypatch.setattr(BlockReader, "read", gathered)
    gpuzarr.compress_store(source, target, device="cuda", **settings)
    assert max(counts) == 4


def test_pinned_memory_stays_within_its_limit(emulated, source, target, monkeypatch):
    settings, machine = many_blocks(source), warmed_up(emulated)
    monkeypatch.setattr(overlap, "_PINNED_BYTES", 256 << 10)
    gpuzarr.compress_store(source, target, device="cuda", **settings)
    assert 0 < sum(buffer.size for buffer in machine.pinned) <= 256 << 10


def test_the_range_is_measured_on_the_gpu(emulated, source, target):
    machine = warmed_up(emulated)
    report = gpuzarr.compress_store(source, target, device="cuda", **SETTINGS)
    assert [kernel for kernel, _, _ in machine.launches].count("find_range") >= 6
    values = np.load(source).astype("f8")
    assert report.arrays[0].abs_error == pytest.approx(1e-3 * np.ptp(values), rel=1e-6)


def test_fewer_batches_share_a_gpu_that_has_room_for_one(emulated, source, target, tmp_path):
    settings, machine = many_blocks(source), warmed_up(emulated)
    gpuzarr.compress_store(source, target, **settings)
    machine.memory = 4 * 8 * 32 * 32 * 3
    gpuzarr.compress_store(source, tmp_path / "gpu", device="cuda", **settings)
    assert contents(tmp_path / "gpu") == contents(target)


def test_a_read_that_fails_midway_is_named_and_resumed(cupy, source, target, tmp_path, monkeypatch):
    settings, read = many_blocks(source), StridedReader.read
    gpuzarr.compress_store(source, target, **settings)

    def failing(self, region, scratch=None):
        if region[0].start == 240:
            scratch[:] = 0xFF
            raise OSError("Input/output error")
        return read(self, region, scratch)

    with monkeypatch.context() as patch:
        patch.setattr(StridedReader, "read", failing)
        with pytest.raises(gpuzarr.GPUZarrError, match=r"\[240:248, .*Input/output error"):
            gpuzarr.compress_store(source, tmp_path / "gpu", device="cuda", **settings)
    report = gpuzarr.compress_store(source, tmp_path / "gpu", device="cuda", **settings)
    assert report.status == "resumed"
    assert 0 < report.arrays[0].objects_written < 48
    assert contents(tmp_path / "gpu") == contents(target)


def test_one_gpu_takes_a_large_job_unasked_and_with_no_cluster(
    emulated, source, target, monkeypatch
):
    emulated.machine.gpus = 1
    monkeypatch.setattr(workers, "_SMALL_JOB_BYTES", 0)
    monkeypatch.setattr(workers.Workers, "_start_cluster", None)
    assert gpuzarr.compress_store(source, target, **SETTINGS).backends == ("cuda (emulated)",)
    assert gpuzarr.verify_store(target, source).backends == ("cuda (emulated)",)


def test_a_full_gpu_that_was_not_asked_for_gives_way_to_the_cpu(
    emulated, source, target, monkeypatch
):
    machine = warmed_up(emulated)
    machine.gpus, machine.memory = 1, 0
    monkeypatch.setattr(workers, "_SMALL_JOB_BYTES", 0)
    report = gpuzarr.compress_store(source, target, **SETTINGS)
    assert [name[:3] for name in report.backends] == ["cpu"]
    assert [warning[:50] for warning in report.warnings] == [
        "the job used the CPU, not the GPU: the GPU has no "
    ]
    assert gpuzarr.verify_store(target, source, device="cpu").ok


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ([("a", {0, 1}), ("a", {0, 1}), ("a", {2, 3}), ("b", {0, 1})], 2),
        ([("a", {0}), ("a", {1})], 1),
        ([], 1),
    ],
)
def test_gpu_workers_share_the_cores_that_they_have_in_common(places, expected):
    assert most_sharing_cores(WorkerStatus("", cores=place) for place in places) == expected


def test_batches_shrink_when_the_gpu_runs_out_of_memory(emulated, source, target, tmp_path):
    gpuzarr.compress_store(source, target, **SETTINGS)
    warmed_up(emulated).largest_allocation = 3 * 4 * np.prod(SETTINGS["chunks"])
    gpuzarr.compress_store(source, tmp_path / "gpu", device="cuda", **SETTINGS)
    assert contents(tmp_path / "gpu") == contents(target)
    emulated.machine.largest_allocation = 1000
    with pytest.raises(gpuzarr.GPUZarrError, match="no memory for even one chunk"):
        gpuzarr.compress_store(source, tmp_path / "none", device="cuda", **SETTINGS)


def test_one_failed_allocation_does_not_end_a_job(emulated, source, target, monkeypatch):
    np.save(source, awkward.field((8, 32, 40)))
    warmed_up(emulated)
    upload, failures = Batch.upload, [MemoryError()] * 4  # the first two only end the sharing

    def failing(*arguments):
        if failures:
            raise failures.pop()
        return upload(*arguments)

    monkeypatch.setattr(Batch, "upload", failing)
    gpuzarr.compress_store(source, target, device="cuda", abs_error=0.01)
    assert (failures, gpuzarr.verify_store(target, source, device="cpu").ok) == ([], True)


def test_a_lack_of_pinned_memory_gives_way_to_the_cpu(emulated, source, target, monkeypatch):
    def refuse(_):
        raise RuntimeError("cudaErrorMemoryAllocation: out of memory")

    warmed_up(emulated).gpus = 1
    monkeypatch.setattr(workers, "_SMALL_JOB_BYTES", 0)
    monkeypatch.setattr(emulated.cuda, "alloc_pinned_memory", refuse)
    [warning] = gpuzarr.compress_store(source, target, **SETTINGS).warnings
    assert "bytes of pinned host memory" in warning
    report = gpuzarr.decompress_store(target, target.with_name("back.npy"))
    assert [name[:3] for name in report.backends] == ["cpu"]


def test_no_pinned_buffer_is_read_after_it_is_given_back(emulated, tmp_path, monkeypatch):
    values = np.linspace(0, 1, 4096, dtype="f4")
    values[:20], values[20] = -np.arange(1, 21), 1e4  # too many invalid values to keep each
    source = tmp_path / "in.h5"
    with h5py.File(source, "w") as file:
        file.create_dataset("t", data=values).attrs["valid_min"] = np.float32(0)
    give_back = PinnedRing.give_back
    monkeypatch.setattr(PinnedRing, "give_back", lambda s, b: (b.fill(255), give_back(s, b)))
    on_gpu, on_cpu = (
        gpuzarr.compress_store(source, tmp_path / device, device=device, range_error=1e-3).warnings
        for device in ("cuda", "cpu")
    )
    assert (on_gpu, on_cpu[0][:16]) == (on_cpu, "outliers stretch")
