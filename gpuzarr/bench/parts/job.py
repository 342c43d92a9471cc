"""Times whole jobs on one GPU: compressing a file, verifying the store, and reading it back."""

from __future__ import annotations

import shlex
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil

import gpuzarr
from gpuzarr import text
from gpuzarr.backends.cpu import usable_cores
from gpuzarr.backends.cuda.gpu import Gpu
from gpuzarr.backends.cuda.self_tested import self_tested_backend
from gpuzarr.bench.mock_file import MockFile
from gpuzarr.bench.request import Request
from gpuzarr.bench.scratch import clearing, scratch_folder
from gpuzarr.bench.throughput import Throughput, ThroughputTable
from gpuzarr.bench.timing import Call, median_seconds
from gpuzarr.errors import JobError

_DEFAULT_BYTES = 32 << 30
_MOST_READ_BYTES = 4 << 30

BARE, ON_CPU, ON_GPU = "bare read and upload", "compress on the cores alone", "compress"
COMMAND, VERIFY = "compress, as a new process", "verify against the source"
PINNED_COPY, READ = "pinned copy", "gpuzarr.read"


def measure(request: Request) -> Iterator[ThroughputTable]:
    """Yield a table of the jobs, and one of reading.

    The file is kept small enough for the page cache.
    """
    gpu = self_tested_backend().gpu
    nbytes = request.nbytes or min(_DEFAULT_BYTES, psutil.virtual_memory().available // 2)
    with scratch_folder(request.scratch, nbytes * 5 // 4) as folder:
        mock, store = MockFile.written(folder / "mock.npy", nbytes), folder / "mock.zarr"
        yield _jobs(gpu, mock, store, request)
        yield _reading(gpu, mock, store, request)


def _jobs(gpu: Gpu, mock: MockFile, store: Path, request: Request) -> ThroughputTable:
    cores, mode = usable_cores(), request.mode or "fast"
    with gpu.current():
        pinned = [gpu.pinned(mock.block.nbytes) for _ in range(cores)]
        placed = [gpu.empty(mock.block.nbytes, "u1") for _ in range(cores)]
        streams = [gpu.new_stream() for _ in range(cores)]

    def upload(thread: int) -> None:
        with gpu.current(), streams[thread]:
            placed[thread].set(pinned[thread])
            gpu.mark().synchronize()

    def verify() -> None:
        if not gpuzarr.verify_store(store, mock.path, device="cuda", workers=1).ok:
            raise JobError(f"the store that GPU {gpu.index} wrote does not hold its source")

    compress = partial(gpuzarr.compress_store, mock.path, store, mode=mode, **mock.settings)
    writers: dict[str, Call] = {
        ON_CPU: partial(compress, device="cpu"),
        COMMAND: partial(_run_command, mock, store, mode),
        ON_GPU: partial(compress, device="cuda", workers=1),
    }
    calls: dict[str, Call] = {
        BARE: partial(mock.read_all, pinned, upload),
        **writers,
        VERIFY: verify,
    }
    stopwatch = clearing(dict.fromkeys(writers.values(), store))
    seconds = median_seconds(list(calls.values()), request.rounds, stopwatch)
    rows = (
        Throughput(what, mock.nbytes, own, seconds[0] / own)
        for what, own in zip(calls, seconds, strict=True)
    )
    size = text.size_text(mock.nbytes)
    return ThroughputTable(
        f"GPU ({gpu.name}), a synthetic file of {size}, as shares of a {BARE}",
        tuple(rows),
        (f"in {store.parent.parent}, from the page cache, with {cores} cores",),
    )


def _run_command(mock: MockFile, store: Path, mode: str) -> None:
    shards, chunks = (",".join(map(str, lengths)) for lengths in (mock.block.shape, mock.chunks))
    command = [sys.executable, "-m", "gpuzarr", "compress", str(mock.path), str(store)]
    command += [f"--abs-error={mock.bound}", f"--shards={shards}", f"--chunks={chunks}"]
    command += [f"--mode={mode}", "--device=cuda", "--workers=1"]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise JobError(f"{shlex.join(command)} failed: {done.stderr.strip()}")


def _reading(gpu: Gpu, mock: MockFile, store: Path, request: Request) -> ThroughputTable:
    import zarr

    array = zarr.open_array(store, mode="r")
    blocks = min(mock.blocks, max(_MOST_READ_BYTES // mock.block.nbytes, 1))
    nbytes, selection = blocks * mock.block.nbytes, slice(blocks * len(mock.block))
    with gpu.current():
        pinned, placed = gpu.pinned(mock.block.nbytes), gpu.empty(mock.block.nbytes, "u1")

        def copy() -> None:
            for _ in range(blocks):
                placed.set(pinned)
            gpu.mark().synchronize()

        def read() -> None:
            gpuzarr.read(array, selection, device="cuda")
            gpu.mark().synchronize()

        seconds = median_seconds([copy, read], request.rounds)
    rows = (
        Throughput(what, nbytes, own, seconds[0] / own)
        for what, own in zip((PINNED_COPY, READ), seconds, strict=True)
    )
    size = text.size_text(nbytes)
    title = f"GPU ({gpu.name}), {size} of that store into its memory, as shares of a {PINNED_COPY}"
    return ThroughputTable(title, tuple(rows), ("GB/s counts the uncompressed values",))
