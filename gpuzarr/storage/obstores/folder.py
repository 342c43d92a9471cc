"""Implements `Folder` with obstore's requests.

obstore follows the pages of a listing, and repeats a request after a status of 5xx, 408 or 429.
After a timeout or a broken connection it repeats only those that are safe to send twice.
"""

from __future__ import annotations

import abc
import contextlib
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from gpuzarr.storage.buckets import ObjectFolder
from gpuzarr.storage.obstores.clients import explained
from gpuzarr.storage.protocol import Entry, join
from gpuzarr.storage.ranged_file import open_ranged

_RETRY_PAUSES = (0.1, 0.5, 2.0)
_AT_ONCE = 16
_DELETED_AT_ONCE = 256  # the most that one of Azure's batches takes
_LISTED_AT_ONCE = 1000
_MAX_REQUEST_BYTES = 16 << 20
_PART_BYTES = 32 << 20
_PARTS_AT_ONCE = 4
# Google's limit on an upload. Azure's is 50,000.
_MAX_PARTS = 10_000


@dataclass(frozen=True)
class ObstoreFolder(ObjectFolder):
    """A `Folder` whose path begins with the name of a bucket, a container or a host."""

    options: Mapping[str, Any]
    """The keyword arguments of obstore's store."""

    @property
    @abc.abstractmethod
    def location(self) -> str: ...

    @property
    @abc.abstractmethod
    def advice(self) -> str:
        """What to check if access is refused."""

    @abc.abstractmethod
    def client(self) -> Any:
        """Return obstore's store for the whole bucket."""

    @property
    def bucket(self) -> str:
        return self.path.partition("/")[0]

    def name_of(self, key: str = "") -> str:
        """Return the name that an object has in the bucket."""
        return join(self.path, key).partition("/")[2]

    @contextlib.contextmanager
    def session(self) -> Iterator[Any]:
        """Give the client, and turn its failures into OSErrors that name the cause."""
        with explained(self.bucket, self.advice):
            yield self.client()

    def open(self, key: str) -> BinaryIO:
        return open_ranged(self, key)

    def read(self, key: str, last: int | None = None) -> bytes | None:
        if last is None:
            with contextlib.suppress(FileNotFoundError), self.session() as store:
                return bytes(store.get(self.name_of(key)).bytes())
            return None
        # Azure takes no range that counts from the end.
        if (entry := self.stat(key)) is None:
            return None
        size = entry.size or 0
        return bytes(self.read_range(key, max(size - last, 0), size)) if size and last else b""

    def read_range(self, key: str, start: int, stop: int) -> Any:
        """Return a range of an object as a buffer, which is cut short where the object ends."""
        with self.session() as store:
            return store.get_range(self.name_of(key), start=start, end=stop)

    def read_into(self, key: str, spans: Sequence[tuple[int, memoryview]]) -> None:
        def fill(offset: int, buffer: memoryview) -> None:
            reply = memoryview(self.read_range(key, offset, offset + len(buffer)))
            if len(reply) != len(buffer):
                raise OSError(f"the object ends early, before byte {offset + len(buffer)}")
            buffer[:] = reply

        requests = [
            (offset + start, buffer[start : start + _MAX_REQUEST_BYTES])
            for offset, buffer in spans
            for start in range(0, len(buffer), _MAX_REQUEST_BYTES)
        ]
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            list(threads.map(lambda request: fill(*request), requests))

    def stat(self, key: str) -> Entry | None:
        with contextlib.suppress(FileNotFoundError), self.session() as store:
            if name := self.name_of(key):
                return entry_of(key, store.head(name))
        return None

    def children(self) -> Iterator[tuple[str, bool]]:
        with self.session() as store:
            found = store.list_with_delimiter(self.name_of() or None)
        yield from ((path.rpartition("/")[2], True) for path in found["common_prefixes"])
        yield from ((entry.key, False) for entry in self._entries(found["objects"]))

    def walk(self) -> Iterator[Entry]:
        with self.session() as store:
            for page in store.list(self.name_of() or None, chunk_size=_LISTED_AT_ONCE):
                yield from self._entries(page)

    def _entries(self, listed: Sequence[Mapping[str, Any]]) -> Iterator[Entry]:
        """Yield the objects of a listing, but for those by which some tools mark a folder.

        Such a mark is empty, and its name ends in a "/", which obstore drops.
        """
        start = len(self.name_of()) + bool(self.name_of())
        for found in listed:
            if (key := found["path"][start:]) and (found["size"] or self.stat(key)):
                yield entry_of(key, found)

    def zarr_store(self) -> Any:
        from gpuzarr.storage.zarr_stores.read_only import ReadOnlyStore  # which imports Zarr

        return ReadOnlyStore(self)

    def create(self, key: str, content: bytes) -> None:
        """Make a new object with a conditional PUT, or raise FileExistsError.

        A PUT whose reply is lost may have been carried out, and the next is then told that the
        key is taken. So what counts is what the object holds.
        """
        for pause in (*_RETRY_PAUSES, None):
            try:
                with self.session() as store:
                    store.put(self.name_of(key), content, mode="create")
                return
            except PermissionError:
                raise
            except FileNotFoundError as error:  # which to callers would mean a lost permit
                raise OSError(f"{self.bucket} does not exist ({error.strerror})") from error
            except OSError as error:
                if entry := self.stat(key):
                    if entry.size == len(content) and self.read(key) == content:
                        return
                    raise FileExistsError(key) from error
                if pause is None:
                    raise OSError(error.strerror or str(error)) from error
                time.sleep(pause)

    def put(self, key: str, content: bytes) -> None:
        with self.session() as store:
            store.put(self.name_of(key), content, use_multipart=False)

    def upload(self, path: str, key: str) -> None:
        """Store a local file as an object, in no more parts than the services allow."""
        part_bytes = max(_PART_BYTES, -(-Path(path).stat().st_size // _MAX_PARTS))
        with self.session() as store:
            store.put(
                self.name_of(key), Path(path), chunk_size=part_bytes, max_concurrency=_PARTS_AT_ONCE
            )

    def delete(self, key: str) -> None:
        inside = (self.name_of(join(key, entry.key)) for entry in self.child(key).walk())
        while batch := list(itertools.islice(inside, _DELETED_AT_ONCE)):
            try:
                with self.session() as store:
                    store.delete(batch)
            except FileNotFoundError:  # obstore stops at the first that has gone meanwhile
                for name in batch:
                    self._delete_one(name)
        self._delete_one(self.name_of(key))

    def _delete_one(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError), self.session() as store:
            store.delete(name)


def entry_of(key: str, found: Mapping[str, Any]) -> Entry:
    """Return the entry for obstore's description of an object.

    Azure quotes an ETag in a header but not in a listing, and a web server may send none.
    """
    stamp = (found["e_tag"] or "").strip('"') or f"{found['size']} {found['last_modified']}"
    return Entry(key, found["size"], stamp)
