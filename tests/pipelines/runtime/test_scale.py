import pickle
import threading
import tracemalloc

import numpy as np
import pytest
import zarr
from distributed import Future
from zarr.storage import LocalStore, WrapperStore

import gpuzarr
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.workspace import Workspace
from gpuzarr.storage.local import LocalFolder
from tests.support import awkward
from tests.support.checks import assert_within
from tests.support.stores import contents, is_data

CHUNKS = [(0, 0, 0), (700, 50, 1), (1399, 99, 99)]


class Watched(WrapperStore):
    fetched = []  # noqa: RUF012

    async def get(self, key, *arguments, **options):
        self.fetched.append(key)
        return await super().get(key, *arguments, **options)


@pytest.fixture
def sparse(tmp_path):
    """14 TB in 14 million chunks."""
    array = zarr.create_array(
        tmp_path / "in", shape=(89_600, 6400, 6400), dtype="f4", chunks=(64,) * 3
    )
    for position in CHUNKS:
        array.blocks[position] = awkward.field((64,) * 3) + 100
    return array


def test_a_vast_sparse_store_is_planned_in_little_memory(sparse, target):
    tracemalloc.start()
    report = gpuzarr.compress_store(sparse, target, abs_error=0.01, dry_run=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (report.nbytes > 14e12, report.arrays[0].objects > 200_000) == (True, True)
    assert peak < 20e6  # most of it for imports


def test_only_the_chunks_that_it_has_are_read_and_stored(sparse, target, tmp_path):
    watched = zarr.open_array(Watched(LocalStore(tmp_path / "in", read_only=True)), mode="r")
    report = gpuzarr.compress_store(watched, target, range_error=2**-10)
    assert set(filter(is_data, Watched.fetched)) == {"c/{}/{}/{}".format(*p) for p in CHUNKS}
    assert report.abs_error == float(sparse.blocks[CHUNKS[0]].max()) / 1024  # the zeros count
    assert sum(map(is_data, contents(target))) == 3
    for z, y, x in CHUNKS:
        region = np.s_[max(64 * z - 9, 0) : 64 * z + 70, 64 * y : 64 * y + 70, 64 * x : 64 * x + 70]
        assert_within(zarr.open_array(target)[region], sparse[region], report.abs_error)
    assert gpuzarr.verify_store(target, sparse).ok
    assert gpuzarr.compress_store(watched, target, range_error=2**-10).status == "already finished"


def test_tasks_are_ranges_in_a_window_and_hold_no_values(source, target, client, monkeypatch):
    np.save(source, awkward.field((4000, 1024)))
    submit, sizes, crowds, futures = client.submit, [], [], []

    def spy(*arguments, **options):
        sizes.append(len(pickle.dumps(arguments)))
        crowds.append(sum(future.status == "pending" for future in futures))
        futures.append(submit(*arguments, **options))
        return futures[-1]

    monkeypatch.setattr(client, "submit", spy)
    result = Future.result
    monkeypatch.setattr(
        Future, "result", lambda f: sizes.append(len(pickle.dumps(r := result(f)))) or r
    )
    gpuzarr.compress_store(source, target, abs_error=0.01, shards=(4, 1024), client=client)
    assert 8 < len(futures) < 100
    assert max(crowds) < 8
    assert max(sizes) < 4000  # a shard has 16 kB


def test_reading_encoding_and_writing_overlap(source, target, monkeypatch):
    """One task's first write and second encoding end only once its third read has begun."""
    third_read, counts, waits = threading.Event(), {}, []

    def gate(owner, name, turn):
        original = getattr(owner, name)

        def gated(self, first, *rest):
            if name != "write" or is_data(first):
                counts[name] = mine = counts.get(name, 0) + 1
                if mine == turn:
                    third_read.set() if name == "read" else waits.append(third_read.wait(20))
            return original(self, first, *rest)

        monkeypatch.setattr(owner, name, gated)

    gate(LocalFolder, "write", 1)
    gate(Workspace, "encode", 2)
    gate(BlockReader, "read", 3)
    gpuzarr.compress_store(np.load(source), target, abs_error=1, shards=(1, 64, 96), workers=1)
    assert waits == [True, True]
