"""Measures the memory that compressing takes beside its stream, and the speed of `exact_size`."""

from __future__ import annotations

import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpuzarr import text
from gpuzarr.api import compress
from gpuzarr.bench import fields
from gpuzarr.bench.request import Request
from gpuzarr.bench.timing import median_seconds
from gpuzarr.errors import JobError

_DEFAULT_BYTES = 1 << 30
_STATUS, _RESET = Path("/proc/self/status"), Path("/proc/self/clear_refs")


@dataclass(frozen=True)
class Peak:
    """The extra memory and the speed of one way to compress."""

    mode: str
    exact_size: bool
    compressed_nbytes: int
    extra_nbytes: int | None
    """The most resident memory that the call added, less the stream. Known on Linux alone."""
    gb_per_second: float
    share: float
    """Of the usual speed."""


@dataclass(frozen=True)
class Peaks:
    """A titled table of the memory that each way to compress takes."""

    title: str
    rows: tuple[Peak, ...]

    def __str__(self) -> str:
        heads = "mode", "exact_size", "stream, MiB", "peak beside it, MiB", "GB/s", "share"
        lines = (
            (
                row.mode,
                str(row.exact_size),
                f"{row.compressed_nbytes / 2**20:.1f}",
                "-" if row.extra_nbytes is None else f"{row.extra_nbytes / 2**20:.1f}",
                f"{row.gb_per_second:.2f}",
                f"{row.share:.2f}",
            )
            for row in self.rows
        )
        return "\n".join([self.title, text.table(heads, lines)])


def measure(request: Request) -> list[Peaks]:
    """Measure each mode with and without `exact_size`."""
    count = (request.nbytes or _DEFAULT_BYTES) // 4
    values, rows = fields.rough(fields.box_shape(count)), []
    encode = partial(compress, values, abs_error=fields.bound_of(values), threads=request.threads)
    for mode in request.modes:
        calls = [partial(encode, mode=mode, exact_size=flag) for flag in (False, True)]
        seconds, size = median_seconds(calls, request.rounds), len(calls[0]())
        for flag, own in zip((False, True), seconds, strict=True):
            extra = _in_new_process(count, mode, flag, request.threads)
            rows.append(Peak(mode, flag, size, extra, values.nbytes / own / 1e9, seconds[0] / own))
    return [Peaks(f"Memory: compressing a synthetic {text.size_text(values.nbytes)}", tuple(rows))]


def _in_new_process(*arguments: object) -> int | None:
    """Run `extra_nbytes` in a new process, or return None if the system cannot measure it.

    This one's allocator holds freed pages, which would hide what a call takes.
    """
    if not _RESET.exists():
        return None
    program = f"from {__name__} import extra_nbytes; print(extra_nbytes{arguments})"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise JobError(f"the process that measures memory failed: {reason}")
    return int(done.stdout)


def extra_nbytes(count: int, mode: str, exact_size: bool, threads: int) -> int:
    """Compress `count` values, and return the peak memory that this added beside the stream."""
    values = fields.rough(fields.box_shape(count))
    bound = fields.bound_of(values)
    _RESET.write_text("5")  # sets the peak to what is resident now
    before = _peak_nbytes()
    stream = compress(values, abs_error=bound, mode=mode, exact_size=exact_size, threads=threads)
    return _peak_nbytes() - before - len(stream)


def _peak_nbytes() -> int:
    return 1024 * int(_STATUS.read_text().partition("VmHWM:")[2].split()[0])
