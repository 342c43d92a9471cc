"""Lets the processes of one user on one machine take turns at a build, and hand over its result.

The cache folder cannot do that: it is often in a home folder that many machines mount, where locks
may not work, and it may be read-only.
"""

from __future__ import annotations

import fcntl
import os
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# Unlike the temporary folder, which a cluster may put on a shared file system, this is local.
_SHARED_MEMORY = "/dev/shm"
# A build takes seconds. The holder of a lock that lasts this long is probably stopped.
_PATIENCE_SECONDS = 120.0
_POLL_SECONDS = 0.02


def node_folder() -> Path | None:
    """Return a folder on this machine that only this user can write to, if one can be made."""
    for parent in (_SHARED_MEMORY, None):
        with suppress(OSError):
            folder = Path(parent or tempfile.gettempdir()) / f"gpuzarr-kernels-{os.getuid()}"
            folder.mkdir(mode=0o700, exist_ok=True)
            found = folder.lstat()  # anyone could have made it, and GPU code is loaded from it
            is_private = found.st_uid == os.getuid() and not found.st_mode & 0o022
            if stat.S_ISDIR(found.st_mode) and is_private:
                return folder
    return None


@contextmanager
def node_lock(name: str) -> Iterator[None]:
    """Hold the lock of that name against other threads and processes on this machine.

    The lock only saves work. If it cannot be had, or not in time, the caller goes on without it.
    """
    with ExitStack() as stack:
        with suppress(OSError):
            if folder := node_folder():
                descriptor = stack.enter_context((folder / f"{name}.lock").open("a")).fileno()
                if _acquire(descriptor):
                    # Closing alone would not release it if the process has forked meanwhile.
                    stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield


def _acquire(descriptor: int) -> bool:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(_POLL_SECONDS)
        else:
            return True
    return False
