"""A temporary folder for the parts that write files."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpuzarr.bench.timing import Call, Stopwatch, wall_seconds
from gpuzarr.errors import JobError, os_errors
from gpuzarr.text import size_text


@contextlib.contextmanager
def scratch_folder(parent: str | None, nbytes: int) -> Iterator[Path]:
    """Yield a temporary folder with room for `nbytes`, and remove it whatever happens."""
    parent = parent or tempfile.gettempdir()
    with os_errors(f"cannot write in {parent}"):
        if (free := shutil.disk_usage(parent).free) < nbytes:
            raise JobError(
                f"{parent} has {size_text(free)} free, and {size_text(nbytes)} is needed: "
                "give another --scratch, or a smaller --size"
            )
        with tempfile.TemporaryDirectory(prefix="gpuzarr-bench-", dir=parent) as folder:
            yield Path(folder)


def clearing(outputs: Mapping[Call, Path]) -> Stopwatch:
    """Return a stopwatch that first removes the folder which a call wrote the last time."""

    def stopwatch(call: Call) -> float:
        if call in outputs and outputs[call].exists():
            shutil.rmtree(outputs[call])
        return wall_seconds(call)

    return stopwatch


def folder_bytes(folder: Path) -> int:
    """Return the total size of the files in a folder and below it."""
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
