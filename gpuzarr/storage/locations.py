"""Turns a path or a URL into a folder or a file, and lists the schemes of URLs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

from gpuzarr.errors import UsageError
from gpuzarr.storage.local import LocalFolder
from gpuzarr.storage.obstores.services import AzureFolder, GoogleFolder
from gpuzarr.storage.obstores.web import WebFolder
from gpuzarr.storage.protocol import Folder, Listing, join
from gpuzarr.storage.record import is_node
from gpuzarr.storage.s3.folder import S3Folder

Location = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None

SCHEMES: dict[str, Callable[[str, Mapping[str, Any]], Folder]] = {
    "s3": S3Folder,
    "gs": GoogleFolder.at,
    "az": AzureFolder.at,
    "https": partial(WebFolder.at, "https"),
    "http": partial(WebFolder.at, "http"),
}
"""The class of `Folder` for each scheme of URL, under the name that fsspec gives the scheme.

It is called with what follows "://", less any "/" at either end, and with the storage options.
"""
FSSPEC_CACHES = ("simplecache", "filecache", "blockcache", "cached")
"""The protocols by which fsspec keeps local copies of another file system's objects."""
_ALIASES = {"s3a": "s3", "gcs": "gs", "azure": "az"}
_WEB_SCHEMES = ("https", "http")


@dataclass(frozen=True)
class File:
    """One object in a folder. Its size is 0 and its stamp is empty if it does not exist."""

    folder: Folder
    name: str

    def __hash__(self) -> int:
        return hash(self.location)  # a folder's options need not be hashable

    @property
    def location(self) -> str:
        return join(self.folder.location, self.name)

    @property
    def size(self) -> int:
        entry = self.folder.stat(self.name)
        return (entry and entry.size) or 0

    @property
    def stamp(self) -> str:
        entry = self.folder.stat(self.name)
        return entry.stamp if entry else ""

    @property
    def local_path(self) -> Path | None:
        """Its path on a file system, or None if it lies elsewhere."""
        return self.folder.local_path(self.name)

    def open(self) -> BinaryIO:
        """Open it for reading, as a file that can seek."""
        return self.folder.open(self.name)


def folder_at(location: Location, role: str, options: StorageOptions = None) -> Folder:
    """Return the folder that a path or URL names. It need not exist, and may be a file.

    `role`, such as "source", is for errors, and only a source may be on a web server. The `options`
    are for the scheme's library, or hold such options under the name of each scheme.
    """
    text = os.fspath(location) if isinstance(location, str | os.PathLike) else ""
    cache, is_chained, inner = text.partition("::")
    if is_chained and cache in FSSPEC_CACHES:
        raise UsageError(f"the {role} cannot go through fsspec's {cache}: name {name_of(inner)}")
    scheme, is_url, rest = text.partition("://")
    scheme = _ALIASES.get(scheme.lower(), scheme.lower())
    if is_url and role != "source" and scheme in _WEB_SCHEMES:
        raise UsageError(
            f"the {role} {name_of(text)} is on a web server, which can only be read: "
            "use a path, or the bucket's own URL"
        )
    if is_url and rest.strip("/") and (make := SCHEMES.get(scheme)):
        return make(rest if scheme in _WEB_SCHEMES else rest.strip("/"), _for(scheme, options))
    if not text or (is_url and scheme != "file"):
        known = (name for name in SCHEMES if role == "source" or name not in _WEB_SCHEMES)
        urls = ", ".join(f"{name}://" for name in known)
        raise UsageError(f"the {role} must be a path or a URL ({urls}), not {location!r}")
    path = Path(unquote(rest) if is_url else text).expanduser()
    return LocalFolder(Path(os.path.realpath(path)))


def _for(scheme: str, options: StorageOptions) -> dict[str, Any]:
    is_by_scheme = options and options.keys() <= SCHEMES.keys()
    return dict((options.get(scheme) if options and is_by_scheme else options) or {})


def name_of(location: Location) -> str:
    """Return what to call a path or a URL. A web URL's query may be a secret, and is left out."""
    text = os.fspath(location)
    return text.partition("?")[0] if text.partition("://")[0].lower() in _WEB_SCHEMES else text


def fsspec_location(protocols: str | Iterable[str], path: str) -> str | None:
    """Return the location of a path in an fsspec file system, or None for an unknown scheme."""
    names = {protocols} if isinstance(protocols, str) else set(protocols)
    if "file" in names:
        return folder_at(Path(path), "source").location
    for scheme in names & SCHEMES.keys():
        return folder_at(path if "://" in path else f"{scheme}://{path}", "source").location
    return None


def as_local_folder(listing: Listing) -> Folder | None:
    """Return the listing as a folder if it lies on a file system, where small reads are cheap."""
    path = listing.local_path()
    return None if path is None else LocalFolder(path)


def exists(place: Folder) -> bool:
    """Return whether a place has any content, or is anything on a file system, however empty."""
    if not place.can_list:
        return is_node(place)
    path = place.local_path()
    return (path is not None and path.exists()) or any(place.children())


def file_at(place: Folder) -> File | None:
    """Return the file that lies in that place, or None if a folder or nothing does."""
    if not place.can_list and is_node(place):  # a web server may answer with a page for a folder
        return None
    parent = next(place.parents(), None)
    name = place.location.rpartition("/")[2]
    return File(parent, name) if parent and parent.stat(name) else None


def contains(outer: str, inner: str) -> bool:
    """Return whether the location `inner` is the location `outer`, or lies in it."""
    if "://" in outer or "://" in inner:
        return f"{inner}/".startswith(f"{outer}/")
    # By identity, which also sees through mounts and file systems that ignore case.
    path = Path(os.path.realpath(inner))
    return Path(outer).exists() and any(
        p.exists() and p.samefile(outer) for p in (path, *path.parents)
    )


def check_apart(target: str, places: Iterable[str]) -> None:
    """Refuse a target that holds one of the source's places, or lies in one."""
    for place in places:
        if contains(target, place) or contains(place, target):
            raise UsageError(
                f"the target {target} overlaps the source {place}: choose another place"
            )
