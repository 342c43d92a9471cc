"""The limit on open files, which a scheduler meets first: it holds connections to every worker."""

from __future__ import annotations

import contextlib
import resource
import sys

FILES_A_WORKER = 4
"""Its stream of tasks, its heartbeats, its nanny's, and one for the scheduler's own calls."""
MANY_FILES = 1 << 17
"""For a cluster of unknown size. Some programs start slowly under a far higher limit."""


def open_file_limit() -> int:
    """Return how many files this process may have open."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft


def allow_open_files(wanted: int) -> None:
    """Raise the soft limit of this process, and of those it starts, as near to that as it may."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    while wanted > open_file_limit():
        with contextlib.suppress(ValueError, OSError):  # macOS allows less than its hard limit
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        wanted //= 2
