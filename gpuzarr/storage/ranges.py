"""Reads byte ranges of many objects at once, from a folder or from any of Zarr's stores."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.buffer import cpu
from zarr.storage import LocalStore, StorePath

from gpuzarr.errors import CorruptStreamError
from gpuzarr.storage.local import LocalFolder
from gpuzarr.storage.protocol import Listing, join
from gpuzarr.storage.zarr_private import run_sync

_T = TypeVar("_T")
_R = TypeVar("_R")
_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


class Span(NamedTuple):
    """A range of an object's bytes."""

    key: str
    start: int = 0
    """If negative, it counts from the object's end."""
    size: int | None = None
    """None for all the rest."""


class Found(Protocol):
    """The bytes that exist of a span, which may not have been read yet."""

    @property
    def size(self) -> int: ...

    def read(self) -> Any:
        """Return the bytes as a NumPy array."""

    def read_into(self, buffer: Any) -> None:
        """Fill a NumPy array of `size` bytes."""


class Objects(Protocol):
    """Gives ranges of the objects of one Zarr array. It pickles, and holds nothing open."""

    @property
    def location(self) -> str: ...

    def find(self, spans: Sequence[Span]) -> Sequence[Found | None]:
        """Look up each span, and give None where there is no such object.

        A span is cut short where its object ends.
        """


class FileRange(NamedTuple):
    """A range of a local file, which is read straight into the memory that wants it."""

    folder: LocalFolder
    key: str
    start: int
    size: int

    def read(self) -> Any:
        buffer = np.empty(self.size, np.uint8)
        self.read_into(buffer)
        return buffer

    def read_into(self, buffer: Any) -> None:
        try:
            self.folder.read_into(self.key, [(self.start, memoryview(buffer))])
        except OSError as error:
            if error.errno is not None:
                raise
            # It has shrunk since it was found.
            raise CorruptStreamError(f"{join(self.folder.location, self.key)}: {error}") from error


class Reply(NamedTuple):
    """Bytes that a store has sent."""

    content: Any

    @property
    def size(self) -> int:
        return int(self.content.size)

    def read(self) -> Any:
        return self.content

    def read_into(self, buffer: Any) -> None:
        buffer[:] = self.content


@dataclass(frozen=True)
class LocalObjects:
    """Objects that are files in a folder."""

    folder: LocalFolder

    @property
    def location(self) -> str:
        return self.folder.location

    def find(self, spans: Sequence[Span]) -> list[FileRange | None]:
        sizes = {key: self._size(key) for key in {span.key for span in spans}}
        return [self._cut(span, sizes[span.key]) for span in spans]

    def _size(self, key: str) -> int | None:
        try:
            return os.stat(f"{self.folder.path}/{key}").st_size  # noqa: PTH116 (a Path is slower)
        except _ABSENT:
            return None

    def _cut(self, span: Span, length: int | None) -> FileRange | None:
        if length is None:
            return None
        inside = range(length)[span.start :][: span.size]
        return FileRange(self.folder, span.key, inside.start, len(inside))


@dataclass(frozen=True)
class HeldObjects:
    """Objects that have been read whole."""

    location: str
    contents: Mapping[str, Any]
    """NumPy arrays of bytes, by their keys."""

    def find(self, spans: Sequence[Span]) -> list[Reply | None]:
        held = self.contents
        return [
            Reply(held[key][start:][:size]) if key in held else None for key, start, size in spans
        ]


@dataclass(frozen=True)
class StoreObjects:
    """Objects in a Zarr store, with as many requests in flight as Zarr's configuration allows."""

    store: Any
    path: str = ""
    loop: asyncio.AbstractEventLoop | None = field(default=None, compare=False)
    """The event loop, in another thread, that the store works on. By default, Zarr's own."""

    @property
    def location(self) -> str:
        return join(str(self.store), self.path)

    def find(self, spans: Sequence[Span]) -> list[Reply | None]:
        return self._each(self._get, spans)

    def replace(self, contents: Sequence[tuple[str, Any]]) -> None:
        """Store each of Zarr's buffers under its key, or for None delete what is there."""
        self._each(self._set, contents)

    async def _get(self, span: Span) -> Reply | None:
        wanted: Any = None
        if span.start < 0:
            wanted = SuffixByteRequest(-span.start)
        elif span.size is not None:
            wanted = RangeByteRequest(span.start, span.start + span.size)
        found = await self.store.get(join(self.path, span.key), cpu.buffer_prototype, wanted)
        return None if found is None else Reply(found.as_numpy_array().view(np.uint8))

    async def _set(self, content: tuple[str, Any]) -> None:
        key, buffer = join(self.path, content[0]), content[1]
        await (self.store.delete(key) if buffer is None else self.store.set(key, buffer))

    def _each(self, request: Callable[[_T], Awaitable[_R]], items: Sequence[_T]) -> list[_R]:
        async def run() -> list[Any]:
            slots = asyncio.Semaphore(zarr.config.get("async.concurrency") or len(items))

            async def one(item: _T) -> _R:
                async with slots:
                    return await request(item)

            # No request is left running when an error is raised.
            return await asyncio.gather(*map(one, items), return_exceptions=True)

        results = run_sync(run(), self.loop, zarr.config.get("async.timeout")) if items else []
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return results


def objects_in_store(
    store: Any, path: str, loop: asyncio.AbstractEventLoop | None = None
) -> Objects:
    """Return the objects under a path in a Zarr store.

    Those of a LocalStore are read directly. A subclass may read otherwise, so it is asked.
    """
    if type(store) is LocalStore:
        return LocalObjects(LocalFolder((store.root / path).absolute()))
    return StoreObjects(store, path, loop)


def objects_in_folder(folder: Listing) -> Objects:
    """Return the objects of the array that a folder holds."""
    if isinstance(folder, LocalFolder):
        return LocalObjects(folder)
    store = folder.zarr_store()
    if isinstance(store, StorePath):
        return objects_in_store(store.store, store.path)
    return objects_in_store(store, "")
