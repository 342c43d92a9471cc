"""Reads any number of chunks in batches of bounded size, with threads, on either device."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from gpuzarr.backends.arrays import Array
from gpuzarr.backends.cpu import CpuBackend, default_threads, usable_cores
from gpuzarr.backends.protocol import Backend
from gpuzarr.codecs.batched.chunk_layout import ChunkLayout, Part
from gpuzarr.codecs.batched.decoding import decode_batch
from gpuzarr.codecs.batched.fetching import Batch, Map, fetch_batch
from gpuzarr.codecs.batched.gpudirect import fetch_to_gpu, find_kvikio
from gpuzarr.codecs.batched.tile_reads import read_tiles
from gpuzarr.errors import CorruptStreamError
from gpuzarr.format.tiling import TILE_SLOTS
from gpuzarr.storage.ranges import LocalObjects, Objects

Job = tuple[Part, Array]
"""A part of a chunk, and the array that is to hold it."""
_T = TypeVar("_T")

# These four are decoded bytes in a batch. The dense mode needs hundreds of MiB to fill a large GPU.
GPU_BATCH_BYTES = 512 << 20
_FILE_BATCH_BYTES = 8 << 20  # its streams are still in the cache when they are decoded
_STORE_BATCH_BYTES = 64 << 20  # enough chunks to keep several requests in flight
_LEAST_BATCH_BYTES = 1 << 20  # less is not worth a thread
MOST_BATCH_CHUNKS = 65535
# From these sizes on, the tiles of a thin part are fetched, and not its whole chunk. On a GPU that
# takes a launch for each chunk.
_LARGE_CHUNK_BYTES, _LARGE_GPU_CHUNK_BYTES = 4 << 20, 64 << 20
_THIN = 8
_MOST_READERS = 16


@dataclass(frozen=True)
class BatchReader:
    """Fills arrays with parts of one array's chunks."""

    objects: Objects
    layout: ChunkLayout
    threads: int | None = None

    def read_on_cpu(self, jobs: Iterable[Job], count: int) -> None:
        """Do `count` jobs on the CPU. Each thread fetches and decodes a batch at a time."""
        threads, chunk_bytes = self.threads or usable_cores(), self.layout.chunk_bytes
        most = _FILE_BATCH_BYTES if isinstance(self.objects, LocalObjects) else _STORE_BATCH_BYTES
        size = self._chunks_in(min(max(count * chunk_bytes // threads, _LEAST_BATCH_BYTES), most))
        workers = max(min(threads, -(-count // size)), 1)
        tiles = math.prod(self.layout.chunks) // TILE_SLOTS
        backend = CpuBackend(min(threads // workers, default_threads(tiles)))

        def read(batch: list[Job]) -> None:
            batch = list(self._not_read_by_tiles(backend, batch, _LARGE_CHUNK_BYTES))
            fetch = partial(fetch_batch, self.objects, self.layout, [part for part, _ in batch])
            _decode(backend, batch, fetch, fetch)

        _in_threads(read, batched(jobs, size), workers)

    def read_on_gpu(self, backend: Any, jobs: Iterable[Job]) -> None:
        """Do the jobs on a GPU, on the current CUDA stream.

        Threads fetch each batch while the one before it is decoded. The GPU has finished on return.
        """
        jobs = self._not_read_by_tiles(backend, jobs, _LARGE_GPU_CHUNK_BYTES)
        batches = batched(jobs, self._chunks_in(GPU_BATCH_BYTES))
        kvikio = find_kvikio() if isinstance(self.objects, LocalObjects) else None
        threads = self.threads or min(usable_cores(), _MOST_READERS)

        def pinned(nbytes: int) -> Array:
            with backend.current():
                return backend.gpu.pinned(nbytes)

        with ThreadPoolExecutor(threads) as readers, ThreadPoolExecutor(1) as ahead:

            def fetch(batch: list[Job]) -> Batch:
                parts = [part for part, _ in batch]
                is_small = len(parts) * self.layout.chunk_bytes < _FILE_BATCH_BYTES
                each: Map = map if is_small else readers.map
                if kvikio and isinstance(self.objects, LocalObjects):
                    return fetch_to_gpu(kvikio, backend.gpu, self.objects, self.layout, parts, each)
                return fetch_batch(self.objects, self.layout, parts, pinned, each)

            fetched: Future[Batch] | None = None
            for batch, following in itertools.pairwise(itertools.chain(batches, [None])):
                assert batch is not None
                again = partial(fetch, batch)
                first = fetched.result if fetched else again
                if fetched is None and following and not kvikio:
                    first = ahead.submit(again).result
                # KvikIO's reads are ordered against the stream of the thread that starts them.
                fetched = ahead.submit(fetch, following) if following and not kvikio else None
                _decode(backend, batch, first, again)

    def _chunks_in(self, nbytes: int) -> int:
        return min(max(nbytes // self.layout.chunk_bytes, 1), MOST_BATCH_CHUNKS)

    def _not_read_by_tiles(self, backend: Any, jobs: Iterable[Job], large: int) -> Iterator[Job]:
        """Read the thin parts of large chunks, and pass the other jobs on."""
        for part, target in jobs:
            is_thin = self.layout.chunk_bytes >= max(large, _THIN * target.nbytes)
            if not (is_thin and read_tiles(self.objects, self.layout, backend, part, target)):
                yield part, target
            elif not isinstance(backend, CpuBackend):
                with backend.current():
                    backend.gpu.mark().synchronize()


def batched(items: Iterable[_T], size: int) -> Iterator[list[_T]]:
    """Yield the items in lists of the given length. The last list has the rest."""
    rest = iter(items)
    while batch := list(itertools.islice(rest, size)):
        yield batch


def _decode(
    backend: Backend, jobs: Sequence[Job], fetch: Callable[[], Batch], again: Callable[[], Batch]
) -> None:
    """Fetch and decode a batch, and try once more if it looks damaged.

    An object that is replaced between two requests looks so too.
    """
    targets = [target for _, target in jobs]
    try:
        return decode_batch(backend, fetch(), targets)
    except CorruptStreamError:
        pass
    return decode_batch(backend, again(), targets)


def _in_threads(work: Callable[[_T], None], items: Iterator[_T], threads: int) -> None:
    """Do the work for every item, in this thread and others. The first failure stops them all."""
    lock, has_failed = threading.Lock(), threading.Event()

    def run() -> None:
        try:
            while not has_failed.is_set():
                with lock:
                    item = next(items, None)
                if item is None:
                    return
                work(item)
        except BaseException:
            has_failed.set()
            raise

    if threads == 1:
        return run()
    with ThreadPoolExecutor(threads - 1) as pool:
        others = [pool.submit(run) for _ in range(threads - 1)]
        run()
    for other in others:
        other.result()
    return None
