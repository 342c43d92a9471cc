"""Times the pipeline from a file to a store, beside the two things that limit it."""

from __future__ import annotations

import os
import shutil
import statistics
from functools import partial
from pathlib import Path

import gpuzarr
from gpuzarr import text
from gpuzarr.backends.cpu import usable_cores
from gpuzarr.bench import fields
from gpuzarr.bench.mock_file import write_repeated
from gpuzarr.bench.request import Request
from gpuzarr.bench.scratch import clearing, scratch_folder
from gpuzarr.bench.throughput import Throughput, ThroughputTable
from gpuzarr.bench.timing import median_seconds

_DEFAULT_BYTES = 512 << 20
_MOST_BYTES_HELD = 256 << 20
_COPY_BYTES = 1 << 20


def measure(request: Request) -> list[ThroughputTable]:
    """Time a file copy, the codec in memory and the whole pipeline, on the CPU."""
    wanted, mode, cores = request.nbytes or _DEFAULT_BYTES, request.mode or "fast", usable_cores()
    repeats = -(-wanted // _MOST_BYTES_HELD)
    slab = fields.rough(fields.box_shape(wanted // repeats // 4))
    nbytes, bound, reports = repeats * slab.nbytes, fields.bound_of(slab), []

    with scratch_folder(request.scratch, 5 * nbytes // 2) as folder:
        source, copy, store = folder / "mock.npy", folder / "copy", folder / "mock.zarr"

        def run() -> None:
            reports.append(
                gpuzarr.compress_store(source, store, abs_error=bound, mode=mode, device="cpu")
            )

        write_repeated(source, slab, repeats)
        plain = partial(_copy_file, source, copy)
        encode = partial(gpuzarr.compress, slab, abs_error=bound, mode=mode, threads=cores)
        seconds = median_seconds(
            [plain, encode, run], request.rounds, clearing({plain: copy, run: store})
        )

    timed = {
        "file copy, with fsync": (nbytes, seconds[0]),
        f"{mode} codec in memory, {cores} thread{'s' * (cores > 1)}": (slab.nbytes, seconds[1]),
        "pipeline": (nbytes, statistics.median(report.seconds for report in reports[1:])),
        "pipeline, with its start and end": (nbytes, seconds[2]),
    }
    limit = min(nbytes / seconds[0], slab.nbytes / seconds[1])
    rows = tuple(Throughput(what, n, s, n / s / limit) for what, (n, s) in timed.items())
    size = text.size_text(nbytes)
    title = f"Pipeline: a synthetic file of {size}, as shares of the slower of copy and codec"
    return [
        ThroughputTable(
            title, rows, (f"in {folder.parent}, at a ratio of {reports[-1].ratio:.2f}",)
        )
    ]


def _copy_file(source: Path, folder: Path) -> None:
    """Copy a file by reading and writing, as the system's own copy may only share the blocks."""
    folder.mkdir()
    with source.open("rb") as reader, (folder / source.name).open("wb") as writer:
        shutil.copyfileobj(reader, writer, _COPY_BYTES)
        writer.flush()
        os.fsync(writer.fileno())
