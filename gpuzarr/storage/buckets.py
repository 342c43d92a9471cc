"""Implements the part of `Folder` that is the same on all object storage.

There an object appears whole and durably by itself, and a folder is only a prefix of keys.
"""

from __future__ import annotations

import abc
import contextlib
import errno
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from gpuzarr.storage.protocol import Entry, Parts, join


@dataclass(frozen=True)
class ObjectFolder(abc.ABC):
    """The objects under one prefix. A subclass makes the requests."""

    path: str
    """The prefix, with no "/" at either end."""
    request_bytes = 1 << 20
    needs_settling = False

    @property
    def can_list(self) -> bool:
        return True

    @abc.abstractmethod
    def stat(self, key: str) -> Entry | None: ...

    @abc.abstractmethod
    def create(self, key: str, content: bytes) -> None: ...

    @abc.abstractmethod
    def put(self, key: str, content: bytes) -> None:
        """Store an object, whether or not there is one."""

    @abc.abstractmethod
    def upload(self, path: str, key: str) -> None:
        """Store a local file of any size as an object."""

    def local_path(self, key: str = "") -> None:
        return None

    def child(self, key: str) -> Self:
        return replace(self, path=join(self.path, key))

    def parents(self) -> Iterator[Self]:
        """Yield the folders above, down to the first name of the path, which is the bucket's."""
        names = self.path.split("/")
        return (replace(self, path="/".join(names[:n])) for n in range(len(names) - 1, 0, -1))

    def write(self, key: str, parts: Parts, permit: str) -> None:
        """Store an object, provided that the object `permit` still exists.

        A writer may stall for any time after it has seen its permit. So it first tries a request
        that can replace nothing, and looks again before one that can.
        """
        content = b"".join(parts)  # type: ignore[arg-type]
        self._require(permit)
        try:
            self.create(key, content)
        except FileExistsError:
            self._require(permit)
            self.put(key, content)

    def _require(self, permit: str) -> None:
        if self.stat(permit) is None:
            raise FileNotFoundError(errno.ENOENT, permit)

    @contextlib.contextmanager
    def staged_file(self, key: str) -> Iterator[Path]:
        """Give a temporary file, and upload it once it is whole."""
        with tempfile.NamedTemporaryFile(prefix="gpuzarr-") as scratch:
            yield Path(scratch.name)
            self.upload(scratch.name, key)

    def settle(self, *keys: str) -> None:  # noqa: B027 (there is nothing to do)
        pass
