"""Implements the reading half of `Folder` on a web server, which cannot be listed."""

from __future__ import annotations

import contextlib
import errno
import functools
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self
from urllib.parse import unquote

from gpuzarr.storage.obstores.clients import UnsupportedRequestError, client
from gpuzarr.storage.obstores.folder import ObstoreFolder, entry_of
from gpuzarr.storage.protocol import Entry, join
from gpuzarr.storage.record import JOURNAL

MAX_WHOLE_BYTES = 256 << 20
"""The largest object that is read from a server that sends no ranges."""
_WHOLE_OBJECTS_KEPT = 2

_hosts_without_ranges: set[str] = set()
_whole_objects_lock = threading.Lock()


@dataclass(frozen=True)
class WebFolder(ObstoreFolder):
    """A `Folder` at an http:// or https:// URL. It can only be read, and only by name."""

    scheme: str = "https"
    query: str = field(default="", repr=False)
    """Goes with every request. It may be a signature, so the location leaves it out."""

    @classmethod
    def at(cls, scheme: str, rest: str, options: Mapping[str, Any]) -> Self:
        """Return the folder at the URL `scheme://rest`."""
        path, _, query = rest.partition("#")[0].partition("?")
        return cls(unquote(path).strip("/"), options, scheme, query)

    @property
    def location(self) -> str:
        return f"{self.scheme}://{self.path}"

    @property
    def advice(self) -> str:
        return "if it needs a token, put that in the client option default_headers"

    @property
    def can_list(self) -> bool:
        return False

    def client(self) -> Any:
        given = {"allow_http": self.scheme == "http", **self.options.get("client_options", {})}
        root = f"{self.scheme}://{self.bucket}" + f"?{self.query}" * bool(self.query)
        return client("HTTPStore", root, {**self.options, "client_options": given})

    def stat(self, key: str) -> Entry | None:
        """Return an object's entry, or None if it is absent.

        A bucket that may be read but not listed answers 403 for what it lacks. That is taken as
        absence for the metadata that is looked for everywhere, but never for values.
        """
        try:
            return self._stat_by_get(key) if self.query else super().stat(key)
        except PermissionError:
            if key in ("zarr.json", JOURNAL) or key.startswith("."):
                return None
            raise

    def _stat_by_get(self, key: str) -> Entry | None:
        """Look an object up without HEAD, which a signed URL does not allow. Reads no content."""
        with contextlib.suppress(FileNotFoundError), self.session() as store:
            return entry_of(key, store.get(self.name_of(key)).meta)
        return None

    def read_range(self, key: str, start: int, stop: int) -> Any:
        if self.bucket not in _hosts_without_ranges:
            with contextlib.suppress(UnsupportedRequestError):
                return super().read_range(key, start, stop)
            _hosts_without_ranges.add(self.bucket)
        if (entry := self.stat(key)) is None:
            raise FileNotFoundError(errno.ENOENT, f"{join(self.location, key)} does not exist")
        if (entry.size or 0) > MAX_WHOLE_BYTES:
            raise OSError(
                f"{self.bucket} sends no ranges of a file, and this one is over "
                f"{MAX_WHOLE_BYTES >> 20} MiB: download it first"
            )
        with _whole_objects_lock:
            content = _slot_for(join(self.location, key), self.query, entry.stamp)
            if not content:
                content += self.read(key) or b""
        return memoryview(content)[start:stop]

    def children(self) -> Iterator[tuple[str, bool]]:
        self._refuse_listing()

    def walk(self) -> Iterator[Entry]:
        self._refuse_listing()

    def _refuse_listing(self) -> NoReturn:
        raise OSError(
            f"the files in {self.location} would have to be listed, which a web server does not "
            "do: download them, or use their bucket's own URL"
        )


@functools.lru_cache(maxsize=_WHOLE_OBJECTS_KEPT)
def _slot_for(url: str, query: str, stamp: str) -> bytearray:
    """Return the place where an object is kept once it has been read whole. It starts empty."""
    return bytearray()
