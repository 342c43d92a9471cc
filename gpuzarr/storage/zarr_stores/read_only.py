"""Lets Zarr read a tree of objects that is none of its own stores.

Zarr's `ObjectStore` would carry obstore's client to the workers, where each task would connect
anew. This store carries the folder, so each worker keeps one client, with its own credentials.
"""

from __future__ import annotations

import asyncio
import io
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest

from gpuzarr.storage.protocol import Listing, join

if TYPE_CHECKING:
    from zarr.abc.buffer import Buffer, BufferPrototype

_T = TypeVar("_T")
# Requests wait without the GIL, so many more than there are cores can be in flight.
_requests = ThreadPoolExecutor(64, "gpuzarr-request")


class RangeListing(Listing, Protocol):
    """A `Listing` that can read a part of an object."""

    def read_range(self, key: str, start: int, stop: int) -> Any:
        """Return a range of an object as a buffer, which is cut short where the object ends.

        Raises FileNotFoundError if the object is absent.
        """


class ReadOnlyStore(Store):
    """A Zarr store that reads the objects of a `RangeListing`."""

    supports_writes = supports_deletes = False

    def __init__(self, folder: RangeListing) -> None:
        super().__init__(read_only=True)
        self.folder = folder

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ReadOnlyStore) and other.folder == self.folder

    def __str__(self) -> str:
        return self.folder.location

    def with_read_only(self, read_only: bool = False) -> Self:
        return self

    @property
    def supports_listing(self) -> bool:
        return self.folder.can_list

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        content = await _in_thread(lambda: self._read(key, byte_range))
        return None if content is None else prototype.buffer.from_bytes(content)

    def _read(self, key: str, wanted: ByteRequest | None) -> Any:
        if wanted is None or isinstance(wanted, SuffixByteRequest):
            # Only `stat` knows which answers of a server mean that metadata is absent.
            is_metadata = key == "zarr.json" or key.startswith(".")
            if is_metadata and not self.folder.stat(key):
                return None
            return self.folder.read(key, wanted.suffix if wanted else None)
        if not isinstance(wanted, RangeByteRequest):
            content = self.folder.read(key)
            return content and content[wanted.offset :]
        try:
            return self.folder.read_range(key, wanted.start, wanted.end)
        except FileNotFoundError:
            return None

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await _in_thread(lambda: self.folder.stat(key)) is not None

    async def set(self, key: str, value: Buffer) -> None:
        raise io.UnsupportedOperation(f"{self} is open for reading alone")

    async def delete(self, key: str) -> None:
        raise io.UnsupportedOperation(f"{self} is open for reading alone")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        path = prefix.strip("/")
        for entry in await _in_thread(lambda: [*self.folder.child(path).walk()]):
            yield join(path, entry.key)

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name, _ in await _in_thread(lambda: [*self.folder.child(prefix.strip("/")).children()]):
            yield name

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")


async def _in_thread(request: Callable[[], _T]) -> _T:
    return await asyncio.get_running_loop().run_in_executor(_requests, request)
