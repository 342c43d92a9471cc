"""Measures how long a fresh process takes before it can do any work."""

from __future__ import annotations

import subprocess
import sys
from dataclasses import dataclass
from functools import partial

from gpuzarr import text
from gpuzarr.bench.request import Request
from gpuzarr.bench.timing import median_seconds
from gpuzarr.errors import JobError

_COMMANDS = {
    "import numpy": ("-c", "import numpy"),
    "import numpy, gpuzarr": ("-c", "import numpy, gpuzarr"),
    # The package loads its modules on first use, so its import alone would flatter it.
    "the same, and a first call": (
        "-c",
        "import numpy, gpuzarr; gpuzarr.compress(numpy.ones(8), abs_error=0.1)",
    ),
    "gpuzarr --help": ("-m", "gpuzarr", "--help"),
}


@dataclass(frozen=True)
class Start:
    """The time that one command takes in a new process."""

    command: str
    seconds: float
    seconds_over_numpy: float
    share: float
    """Its time over that of importing NumPy."""


@dataclass(frozen=True)
class Starts:
    """A titled table of the start-up times."""

    title: str
    rows: tuple[Start, ...]

    def __str__(self) -> str:
        lines = (
            (
                row.command,
                f"{row.seconds * 1e3:.0f}",
                f"{row.seconds_over_numpy * 1e3:+.0f}",
                f"{row.share:.2f}",
            )
            for row in self.rows
        )
        return f"{self.title}\n{text.table(('command', 'ms', 'ms more', 'share'), lines)}"


def measure(request: Request) -> list[Starts]:
    """Time each command in a process of its own."""
    times = median_seconds([partial(_run, name) for name in _COMMANDS], request.rounds)
    rows = (
        Start(name, seconds, seconds - times[0], seconds / times[0])
        for name, seconds in zip(_COMMANDS, times, strict=True)
    )
    return [Starts("Start-up: whole processes, beside one that imports NumPy", tuple(rows))]


def _run(name: str) -> None:
    command = [sys.executable, *_COMMANDS[name]]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise JobError(f"`{name}` failed in a new process: {cause}")
