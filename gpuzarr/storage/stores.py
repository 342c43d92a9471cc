"""Implements `Listing` for any of Zarr's stores: a zip file, memory, or the user's own."""

from __future__ import annotations

import functools
import zipfile
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from zarr.abc.store import SuffixByteRequest
from zarr.buffer import cpu
from zarr.storage import StorePath, ZipStore

from gpuzarr.storage.protocol import Entry, join
from gpuzarr.storage.zarr_private import run_sync


@dataclass(frozen=True)
class StoreListing:
    """A `Listing` of what lies under a path in a Zarr store. Its entries have no stamps."""

    store: Any
    path: str = ""

    @property
    def location(self) -> str:
        return join(str(self.store), self.path)

    def local_path(self, key: str = "") -> None:
        return None

    def child(self, key: str) -> StoreListing:
        return replace(self, path=join(self.path, key))

    def read(self, key: str, last: int | None = None) -> bytes | None:
        wanted = None if last is None else SuffixByteRequest(last)
        buffer = run_sync(self.store.get(join(self.path, key), cpu.buffer_prototype, wanted))
        return None if buffer is None else bytes(buffer.to_bytes())

    def stat(self, key: str) -> Entry | None:
        path, store = join(self.path, key), self.store
        if not run_sync(store.exists(path)):
            return None
        if isinstance(store, ZipStore):  # its `getsize` would unpack the member
            status = store.path.stat()
            sizes = _member_sizes(store.path.resolve(), (status.st_size, status.st_mtime_ns))
            return Entry(key, sizes[path], "")
        return Entry(key, run_sync(store.getsize(path)), "")

    def names(self) -> Iterator[str]:
        """Yield the name of each direct member once, without asking which are folders."""
        return filter(None, dict.fromkeys(_iterate(self.store.list_dir(self.path))))

    def children(self) -> Iterator[tuple[str, bool]]:
        for name in self.names():
            yield name, not run_sync(self.store.exists(join(self.path, name)))

    def walk(self) -> Iterator[Entry]:
        prefix = self.path and f"{self.path}/"
        for key in _iterate(self.store.list_prefix(prefix)):
            if not key.endswith("/"):
                yield Entry(key.removeprefix(prefix), None, "")

    def zarr_store(self) -> Any:
        return StorePath(self.store, self.path)


@functools.lru_cache(maxsize=2)
def _member_sizes(path: Path, stamp: tuple[int, int]) -> dict[str, int]:
    """Return the size of each member of a zip file.

    The result is cached while the stamp holds, as opening the file reads its whole directory.
    """
    with zipfile.ZipFile(path) as archive:
        return {member.filename: member.file_size for member in archive.infolist()}


def _iterate(keys: AsyncIterator[str]) -> Iterator[str]:
    async def some() -> list[str]:
        batch: list[str] = []
        while len(batch) < 1000 and (key := await anext(keys, None)) is not None:
            batch.append(key)
        return batch

    while batch := run_sync(some()):
        yield from batch
