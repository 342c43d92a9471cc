"""Defines the interfaces to a tree of objects, on a file system or elsewhere.

Keys use "/", and failures raise OSError.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol, Self

import numpy as np

Parts = Sequence[bytes | memoryview | np.ndarray[Any, np.dtype[np.uint8]]]
"""An object's content, as contiguous runs of bytes."""


class Entry(NamedTuple):
    """What a listing knows of one object."""

    key: str
    size: int | None
    """None if it is not known."""
    stamp: str
    """Changes when the content does, in a store that can tell."""
    link: str | None = None
    """Where it really lies, if a symbolic link leads to it."""


class Listing(Protocol):
    """A tree of objects that can be listed and read, which is all that a Zarr source needs.

    It pickles, and holds nothing open.
    """

    @property
    def location(self) -> str:
        """An absolute path with links resolved, or a URL."""

    @property
    def can_list(self) -> bool:
        """Whether `children` and `walk` work. On a web server, objects are found by name alone."""

    def local_path(self, key: str = "") -> Path | None:
        """Return the key's path on a file system, or None if the objects lie elsewhere.

        The path need not exist. With no key, it is that of the folder itself.
        """

    def child(self, key: str) -> Self:
        """Return the tree below a key, whether or not anything lies there."""

    def read(self, key: str, last: int | None = None) -> bytes | None:
        """Return an object's content, or only its `last` bytes. Return None if it is absent."""

    def stat(self, key: str) -> Entry | None:
        """Return an object's size and stamp, or None if the key names a folder or nothing."""

    def children(self) -> Iterator[tuple[str, bool]]:
        """Yield the name of each direct member, and whether it is a folder."""

    def walk(self) -> Iterator[Entry]:
        """Yield every object at any depth, in any order, using bounded memory."""

    def zarr_store(self) -> Any:
        """Return a Zarr store, or a path in one, through which Zarr can read this tree."""


class Folder(Listing, Protocol):
    """A tree of objects that can also be read in ranges and written. Each scheme has one."""

    @property
    def request_bytes(self) -> int:
        """How many bytes can be read in the time that one more request costs."""

    @property
    def needs_settling(self) -> bool:
        """Whether a written object may be lost in a power cut until `settle` is called."""

    def parents(self) -> Iterator[Self]:
        """Yield the folders that contain this one, the nearest first."""

    def open(self, key: str) -> BinaryIO:
        """Open an object for reading, as a file that can seek."""

    def read_into(self, key: str, spans: Sequence[tuple[int, memoryview]]) -> None:
        """Fill each buffer with the object's bytes from the offset that comes with it."""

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
        """Delete an object or a whole folder, if there is one. No symbolic link is followed."""


def join(*keys: str) -> str:
    """Join keys with "/", leaving out the empty ones."""
    return "/".join(filter(None, keys))
