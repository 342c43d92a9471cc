"""Implements `Folder` for a session of Icechunk's.

Icechunk holds only `zarr.json` documents and the chunks of arrays that it knows. It fails on any
other key, and lists only the prefix of a group or an array.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import json
import re
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gpuzarr.storage.protocol import Entry, Parts, join
from gpuzarr.storage.zarr_stores.folder import StoreFolder, request

_CHUNK_KEY = re.compile(r"(^|/)c(/\d+)*$")
_numbers = itertools.count(1)
# The living stores of writable sessions, each under its session's number and its own `id`.
_numbered_stores: weakref.WeakValueDictionary[tuple[int, int], Any] = weakref.WeakValueDictionary()


def store_of_session(value: Any) -> Any:
    """Return the Zarr store of an Icechunk session, or any other value as it is."""
    icechunk = sys.modules.get("icechunk")
    return value.store if icechunk and isinstance(value, icechunk.Session) else value


def is_icechunk(store: Any) -> bool:
    """Return whether a Zarr store is that of an Icechunk session."""
    icechunk = sys.modules.get("icechunk")
    return bool(icechunk and isinstance(store, icechunk.IcechunkStore))


def session_location(store: Any) -> str:
    """Return a location that the stores of one session share. Icechunk does not tell its URL.

    A snapshot's ID says what a read-only session holds. A writable one has changes of its own, and
    all repositories begin with the same ID. It can only be compared, so it gets a number.
    """
    session = store.session
    if session.read_only:
        return f"icechunk://{session.snapshot_id}"
    known = (n for (n, _), other in list(_numbered_stores.items()) if other.session == session)
    number = next(known, None) or next(_numbers)
    _numbered_stores[number, id(store)] = store
    return f"icechunk://{session.branch}@session-{number}"


class Gate:
    """Lets threads write to a session until it is closed. It stands in for a job's permit."""

    def __init__(self) -> None:
        self._changed, self._writers, self._is_open = threading.Condition(), 0, True

    @contextlib.contextmanager
    def passing(self) -> Iterator[None]:
        """Count a write as under way, or raise FileNotFoundError as a lost permit does."""
        with self._changed:
            if not self._is_open:
                raise FileNotFoundError(errno.ENOENT, "the job has ended")
            self._writers += 1
        try:
            yield
        finally:
            with self._changed:
                self._writers -= 1
                self._changed.notify_all()

    def close(self) -> None:
        """Refuse all further writes, and wait for those that are under way."""
        with self._changed:
            self._is_open = False
            self._changed.wait_for(lambda: not self._writers)


@dataclass(frozen=True)
class IcechunkFolder(StoreFolder):
    """A `Folder` of what lies under a path in an Icechunk session."""

    gate: Gate | None = None

    def write(self, key: str, parts: Parts, permit: str) -> None:
        """Store an object of Zarr's. One of the pipeline's own, such as a journal, is dropped."""
        with self.gate.passing() if self.gate else contextlib.nullcontext():
            if self.can_hold(key):
                super().write(key, parts, permit)

    def can_hold(self, key: str) -> bool:
        """Return whether Icechunk takes an object with that key."""
        path = join(self.path, key)
        return path.rpartition("/")[2] == "zarr.json" or bool(_CHUNK_KEY.search(path))

    def storable(self, metadata: Mapping[str, bytes]) -> dict[str, bytes]:
        """Return Zarr's own documents, with text for each NaN or infinity, which JSON lacks."""
        return {
            key: json.dumps(json.loads(content, parse_constant=str)).encode()
            for key, content in super().storable(metadata).items()
        }

    def read(self, key: str, last: int | None = None) -> bytes | None:
        return super().read(key, last) if self._is_object(key) else None

    def _is_object(self, key: str) -> bool:
        if not self.can_hold(key):
            return False
        # A node may have a name that looks like a chunk's, and Icechunk fails if asked for that.
        is_node = _CHUNK_KEY.search(join(self.path, key)) and self._has_node(key)
        return not is_node and bool(request(self.store.exists(join(self.path, key))))

    def _has_node(self, key: str) -> bool:
        return bool(request(self.store.exists(join(self.path, key, "zarr.json"))))

    def children(self) -> Iterator[tuple[str, bool]]:
        """Yield the members. Prefixes of chunks do not count as folders, as none can be listed."""
        for name in self.names():
            yield name, not self.can_hold(name) or self._has_node(name)

    def walk(self) -> Iterator[Entry]:
        return super().walk() if any(self.names()) else iter(())
