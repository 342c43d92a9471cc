"""A tree of objects, on a file system or elsewhere. Keys use "/", and failures raise OSError."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol, Self

import numpy as np

Parts = Sequence[bytes | memoryview | np.ndarray[Any, np.dtype[np.uint8]]]
"""An object's content, as contiguous runs of bytes."""


class Entry(NamedTuple):
    key: str
    size: int | None
    """None if it is not known."""
    stamp: str
    """Changes when the content does, in a store that can tell."""
    link: str | None = None
    """Where it really lies, if a symbolic link leads to it."""


class Listing(Protocol):
    """What it takes to read a Zarr store. It pickles, and holds nothing open."""

    @property
    def location(self) -> str:
        """An absolute path with links resolved, or a URL."""

    def local_path(self, key: str = "") -> Path | None:
        """Return the key's path on a file system, or None if the objects lie elsewhere.

        The path need not exist. With no key, it is that of the folder itself.
        """

    def child(self, key: str) -> Self: ...

    def read(self, key: str, last: int | None = None) -> bytes | None:
        """The object, or its `last` bytes. None if there is none."""

    def stat(self, key: str) -> Entry | None:
        """None for anything but an object."""

    def children(self) -> Iterator[tuple[str, bool]]:
        """Each name, and whether it is a folder's."""

    def walk(self) -> Iterator[Entry]:
        """Every object at any depth, in any order, in bounded memory."""

    def zarr_store(self) -> Any:
        """For reading."""


class Folder(Listing, Protocol):
    @property
    def request_bytes(self) -> int:
        """One more request costs as much as reading this many more bytes."""

    @property
    def needs_settling(self) -> bool:
        """Whether a written object may be lost in a power cut until `settle` is called."""

    def parents(self) -> Iterator[Self]:
        """Nearest first."""

    def open(self, key: str) -> BinaryIO: ...

    def read_into(self, key: str, spans: Sequence[tuple[int, memoryview]]) -> None:
        """Fill each buffer from its offset."""

    def create(self, key: str, content: bytes) -> None:
        """Make a new object. Raises FileExistsError if another has made it first.

        Rivals must give different content, as S3 knows a request that was sent twice by that.
        """

    def write(self, key: str, parts: Parts, permit: str) -> None:
        """Store an object, which appears whole or not at all, even after a power cut.

        It is sure to outlast a power cut only after `settle`. The parts are not kept.

        Raises FileNotFoundError once the folder of the object `permit` has been deleted. That
        stops the workers of a job that has ended, or lost its lock.
        """

    def staged_file(self, key: str) -> AbstractContextManager[Path]:
        """Give an empty local file, which becomes the object if the `with` block ends well.

        It serves writers that seek, such as HDF5. After an error the old object stays as it was.
        Raises TargetHeldError if it can tell that another job is writing the same object.
        """

    def settle(self, *keys: str) -> None:
        """Make it durable that these objects are there, or are gone, whoever wrote them."""

    def delete(self, key: str) -> None:
        """An object or a whole folder, if there is one. Follows no link."""


def join(*keys: str) -> str:
    return "/".join(filter(None, keys))
