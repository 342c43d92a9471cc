"""Turns a path or a URL into a folder or a file, and lists the schemes that gpuzarr knows."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

from gpuzarr.errors import UsageError
from gpuzarr.storage.local import LocalFolder
from gpuzarr.storage.protocol import Folder, Listing, join
from gpuzarr.storage.s3 import S3Folder

Location = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None

SCHEMES: dict[str, Callable[[str, Mapping[str, Any]], Folder]] = {
    "s3": S3Folder,
}
"""The class of `Folder` for each scheme of URL, under the name that fsspec gives the scheme.

It is called with what follows "://", less any "/" at either end, and with the storage options.
"""
_ALIASES = {"s3a": "s3"}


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

    `role`, such as "source", is for the UsageError that an unknown scheme raises.
    """
    text = os.fspath(location) if isinstance(location, str | os.PathLike) else ""
    scheme, is_url, rest = text.partition("://")
    if is_url and rest.strip("/") and (make := SCHEMES.get(_ALIASES.get(scheme, scheme))):
        return make(rest.strip("/"), dict(options or {}))
    if not text or (is_url and scheme != "file"):
        urls = " or ".join(f"{name}://bucket/key" for name in SCHEMES)
        raise UsageError(f"the {role} must be a path or an {urls} URL, not {location!r}")
    path = Path(unquote(rest) if is_url else text).expanduser()
    return LocalFolder(Path(os.path.realpath(path)))


def fsspec_location(protocols: str | Iterable[str], path: str) -> str | None:
    """Return the location of a path in an fsspec file system, or None for an unknown scheme."""
    names = {protocols} if isinstance(protocols, str) else set(protocols)
    if "file" in names:
        return folder_at(Path(path), "source").location
    for scheme in names & SCHEMES.keys():
        return folder_at(f"{scheme}://{path.removeprefix(f'{scheme}://')}", "source").location
    return None


def as_local_folder(listing: Listing) -> Folder | None:
    """Return the listing as a folder if it lies on a file system, where small reads are cheap."""
    path = listing.local_path()
    return None if path is None else LocalFolder(path)


def exists(place: Folder) -> bool:
    """Return whether a place has any content, or is anything on a file system, however empty."""
    path = place.local_path()
    return (path is not None and path.exists()) or any(place.children())


def file_at(place: Folder) -> File | None:
    """Return the file that lies in that place, or None if a folder or nothing does."""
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
