"""Raises the limit on open files, which a scheduler with many workers' sockets meets first."""

from __future__ import annotations

import contextlib
import resource
import sys

FILES_A_WORKER = 4
"""A worker has sockets for its tasks, its heartbeats, its nanny, and the scheduler's own calls."""
MANY_FILES = 1 << 17
"""The limit for a cluster of unknown size. Some programs start slowly under a far higher one."""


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
