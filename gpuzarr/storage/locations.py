"""From a path or URL to a folder or file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

from gpuzarr.errors import UsageError
from gpuzarr.storage.local import LocalFolder
from gpuzarr.storage.protocol import Folder, join
from gpuzarr.storage.s3 import S3Folder

Location = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None


@dataclass(frozen=True)
class File:
    folder: Folder
    name: str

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

    def open(self) -> BinaryIO:
        return self.folder.open(self.name)


def folder_at(location: Location, role: str, options: StorageOptions = None) -> Folder:
    text = os.fspath(location) if isinstance(location, str | os.PathLike) else ""
    scheme, is_url, rest = text.partition("://")
    if is_url and scheme in ("s3", "s3a") and rest.strip("/"):
        return S3Folder(rest.strip("/"), dict(options or {}))
    if not text or (is_url and scheme != "file"):
        raise UsageError(f"the {role} must be a path or an s3://bucket/key URL, not {location!r}")
    path = Path(unquote(rest) if is_url else text).expanduser()
    return LocalFolder(Path(os.path.realpath(path)))


def file_at(place: Folder) -> File | None:
    """The file that lies in that place, if one does."""
    parent = next(place.parents(), None)
    name = place.location.rpartition("/")[2]
    return File(parent, name) if parent and parent.stat(name) else None


def contains(outer: str, inner: str) -> bool:
    """Whether one location is, or lies in, another."""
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
