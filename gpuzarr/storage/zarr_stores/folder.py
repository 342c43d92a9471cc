"""Implements `Folder` for any of Zarr's stores: memory, fsspec's, or the user's own."""

from __future__ import annotations

import contextlib
import errno
import json
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeVar

from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.buffer import cpu
from zarr.storage import FsspecStore, StorePath

from gpuzarr.errors import GPUZarrError
from gpuzarr.storage.buckets import ObjectFolder
from gpuzarr.storage.locations import FSSPEC_CACHES
from gpuzarr.storage.protocol import Entry, Parts, join
from gpuzarr.storage.ranged_file import open_ranged
from gpuzarr.storage.zarr_private import run_sync, unwrapped

_T = TypeVar("_T")
_LISTED_AT_ONCE = 1000


@dataclass(frozen=True)
class StoreFolder(ObjectFolder):
    """A `Folder` of what lies under a path in a Zarr store. Its entries have no stamps."""

    store: Any
    root: str
    """The location of the whole store."""
    is_listed: bool = True
    """Whether the store's listing can be trusted to be complete."""
    checks_permits: bool = True
    """False in a store that cannot hold a job's lock, and so has no permit either."""

    @property
    def location(self) -> str:
        return join(self.root, self.path)

    @property
    def can_list(self) -> bool:
        return self.is_listed and bool(self.store.supports_listing)

    @property
    def creates_atomically(self) -> bool:
        """Whether the store has a conditional write. Zarr's default looks first, and then sets."""
        return type(unwrapped(self.store)).set_if_not_exists is not Store.set_if_not_exists

    def parents(self) -> Iterator[Self]:
        yield from super().parents()
        if self.path:
            yield replace(self, path="")

    def open(self, key: str) -> BinaryIO:
        return open_ranged(self, key)

    def read(self, key: str, last: int | None = None) -> bytes | None:
        return self._get(key, None if last is None else SuffixByteRequest(last))

    def read_into(self, key: str, spans: Sequence[tuple[int, memoryview]]) -> None:
        for offset, buffer in spans:
            reply = self._get(key, RangeByteRequest(offset, offset + len(buffer)))
            if reply is None:
                raise FileNotFoundError(errno.ENOENT, f"{join(self.location, key)} does not exist")
            if len(reply) != len(buffer):
                raise OSError(f"the object ends early, before byte {offset + len(buffer)}")
            buffer[:] = reply

    def _get(self, key: str, wanted: ByteRequest | None) -> bytes | None:
        buffer = request(self.store.get(join(self.path, key), cpu.buffer_prototype, wanted))
        return None if buffer is None else bytes(buffer.to_bytes())

    def stat(self, key: str) -> Entry | None:
        if not self._is_object(key):
            return None
        return Entry(key, request(self.store.getsize(join(self.path, key))), "")

    def _is_object(self, key: str) -> bool:
        if not request(self.store.exists(join(self.path, key))):
            return False
        is_fsspec = isinstance(unwrapped(self.store), FsspecStore)  # to which folders exist too
        # A cache fetches whole objects anyway, and some cannot count from an object's end.
        wanted = None if is_cached(self.store) else SuffixByteRequest(1)
        return not is_fsspec or self._get(key, wanted) is not None

    def names(self) -> Iterator[str]:
        """Yield the name of each direct member once, without asking which are folders."""
        return filter(None, dict.fromkeys(_iterate(self.store.list_dir, self.path)))

    def children(self) -> Iterator[tuple[str, bool]]:
        for name in self.names():
            yield name, not self._is_object(name)

    def walk(self) -> Iterator[Entry]:
        prefix = self.path and f"{self.path}/"
        for key in _iterate(self.store.list_prefix, prefix):
            if not key.endswith("/"):
                yield Entry(key.removeprefix(prefix), None, "")

    def zarr_store(self) -> Any:
        return StorePath(self.store, self.path)

    def can_hold(self, key: str) -> bool:
        """Return whether the store takes an object with that key."""
        return True

    def storable(self, metadata: Mapping[str, bytes]) -> dict[str, bytes]:
        """Return as much of a new store's metadata, by key, as this store supports."""
        objects = {key: content for key, content in metadata.items() if self.can_hold(key)}
        if not self.store.supports_consolidated_metadata:
            objects.pop(".zmetadata", None)
            root = json.loads(objects.get("zarr.json", b"{}"))
            if root.pop("consolidated_metadata", None):
                objects["zarr.json"] = json.dumps(root).encode()
        return objects

    def create(self, key: str, content: bytes) -> None:
        """Make a new object, or raise FileExistsError. Zarr does not tell which, so it is read."""
        if not self._is_object(key):
            value = cpu.Buffer.from_bytes(content)
            request(self.store.set_if_not_exists(join(self.path, key), value))
        if self.read(key) != content:
            raise FileExistsError(key)

    def write(self, key: str, parts: Parts, permit: str) -> None:
        """Store an object, provided that the object `permit` still exists.

        A conditional write would mean reading each object back, so none is made.
        """
        if self.checks_permits:
            self._require(permit)
        self.put(key, b"".join(parts))  # type: ignore[arg-type]

    def put(self, key: str, content: bytes) -> None:
        request(self.store.set(join(self.path, key), cpu.Buffer.from_bytes(content)))

    def upload(self, path: str, key: str) -> None:
        self.put(key, Path(path).read_bytes())

    def delete(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            delete = self.store.delete if self._is_object(key) else self.store.delete_dir
            request(delete(join(self.path, key)))


def is_cached(store: Any) -> bool:
    """Return whether a store reads through one of fsspec's caches."""
    if not isinstance(inner := unwrapped(store), FsspecStore):
        return False
    names = inner.fs.protocol
    return any(name in FSSPEC_CACHES for name in ([names] if isinstance(names, str) else names))


def request(call: Coroutine[Any, Any, _T]) -> _T:
    """Wait for a request to a store. Stores raise errors of any kind, which become OSErrors."""
    try:
        return run_sync(call)
    except (OSError, MemoryError, GPUZarrError):
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        raise OSError(f"{first_line} ({type(error).__name__})") from error


def _iterate(list_keys: Callable[[str], AsyncIterator[str]], prefix: str) -> Iterator[str]:
    async def begin() -> AsyncIterator[str]:  # some stores need the event loop even for this
        return list_keys(prefix)

    keys = request(begin())

    async def some() -> list[str]:
        batch: list[str] = []
        while len(batch) < _LISTED_AT_ONCE and (key := await anext(keys, None)) is not None:
            batch.append(key)
        return batch

    while batch := request(some()):
        yield from batch
