"""Shows progress on standard error: a bar on a terminal, and a line now and then in a log."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from gpuzarr.text import size_text

_LOG_SECONDS = 60


@contextlib.contextmanager
def progress_of(label: str, nbytes: int, *, minor: bool) -> Iterator[Callable[[int], None]]:
    """Show a stage's progress, and yield the function that advances it.

    A stage that is `minor`, or fails, leaves no line.
    """
    start = logged = time.monotonic()
    done = 0

    def line() -> None:
        amount = "" if minor else f" of {size_text(nbytes)}"
        elapsed = time.monotonic() - start
        share = done * 100 // nbytes if nbytes else 100
        print(f"{label:12}{share}%{amount} in {elapsed:.1f} s", file=sys.stderr, flush=True)

    def advance(count: int) -> None:
        nonlocal done, logged
        done += count
        if draw:
            draw(done)
        elif time.monotonic() > logged + _LOG_SECONDS:
            logged = time.monotonic()
            line()

    with _bar(label, nbytes) if sys.stderr.isatty() else contextlib.nullcontext() as draw:
        yield advance
    if not minor:
        line()


@contextlib.contextmanager
def _bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    from rich import progress
    from rich.console import Console

    columns = (*progress.Progress.get_default_columns(), progress.TextColumn("left"))
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        row = bar.add_task(f"{label:11}", total=total)
        yield lambda done: bar.update(row, completed=done)
