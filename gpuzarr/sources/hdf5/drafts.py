"""Opens the draft of a file for h5py to write through, so that no failed write goes unseen.

h5py ignores how many bytes a write has taken, and a disk that fills up takes only some. After an
error, h5py goes on calling the file, and may then report some other error in its place.
"""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO


class _Draft(io.FileIO):
    """A file that writes all that it is given, and keeps its first failure."""

    failure: OSError | None = None

    def write(self, content: Any, /) -> int:
        view, count = memoryview(content).cast("B"), 0
        with self._noting_failure():
            while count < len(view):
                count += super().write(view[count:])
        return count

    def truncate(self, size: int | None = None, /) -> int:
        with self._noting_failure():
            return super().truncate(size)

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or OSError(*error.args)  # its traceback holds h5py's memory
            raise


@contextlib.contextmanager
def opened_draft(path: Path, *, is_buffered: bool = True) -> Iterator[BinaryIO]:
    """Open a file for reading and writing. If a write fails, the block ends with that OSError."""
    raw = _Draft(path, "r+")
    try:
        with io.BufferedRandom(raw) if is_buffered else raw as file:
            yield file
    except Exception:
        if raw.failure is None:
            raise
    if raw.failure:
        raise raw.failure
