"""Implements `Listing` for the members of a zip file, wherever that file lies."""

from __future__ import annotations

import bisect
import contextlib
import errno
import functools
import itertools
import lzma
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gpuzarr.storage.locations import File
from gpuzarr.storage.protocol import Entry, join
from gpuzarr.storage.zarr_stores.read_only import ReadOnlyStore

# The lengths of a member's name and extra field, at the end of its local header.
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED = 1
_UTF8_NAME = 1 << 11
_MAC_FOLDER = "__MACOSX/"


class _Directory(NamedTuple):
    """An open zip file, and its members."""

    archive: zipfile.ZipFile
    members: dict[str, zipfile.ZipInfo]
    names: list[str]
    """In sorted order."""


@dataclass(frozen=True)
class ZipListing:
    """A `Listing` of what lies under a path in a zip file. The file's stamp stands for all."""

    file: File
    stamp: str
    path: str = ""
    can_list = True

    @property
    def location(self) -> str:
        return join(self.file.location, self.path)

    def local_path(self, key: str = "") -> None:
        return None

    def child(self, key: str) -> ZipListing:
        return replace(self, path=join(self.path, key))

    def stat(self, key: str) -> Entry | None:
        member = self._member(key)
        return Entry(key, member.file_size, "") if member else None

    def read(self, key: str, last: int | None = None) -> bytes | None:
        if (member := self._member(key)) is None:
            return None
        size = member.file_size
        return bytes(self.read_range(key, 0 if last is None else max(size - last, 0), size))

    def read_range(self, key: str, start: int, stop: int) -> Any:
        """Return a range of a member. One that is not compressed is read where it lies."""
        if (member := self._member(key)) is None:
            raise FileNotFoundError(errno.ENOENT, f"{join(self.location, key)} does not exist")
        if member.flag_bits & _ENCRYPTED:
            raise OSError(f"{self.file.location} is encrypted: unpack it first")
        self._refuse_link(key, member)
        with _damage_reported():
            if member.compress_type != zipfile.ZIP_STORED:
                return memoryview(_unpacked(self.file, self.stamp, member.filename))[start:stop]
            magic, *lengths = _LOCAL_HEADER.unpack(
                self._bytes(member.header_offset, _LOCAL_HEADER.size)
            )
            if magic != b"PK\x03\x04":
                raise zipfile.BadZipFile(f"the header of {member.filename} is wrong")
            offset = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
            content = self._bytes(offset + start, max(min(stop, member.file_size) - start, 0))
            if len(content) == member.file_size and zlib.crc32(content) != member.CRC:
                raise zipfile.BadZipFile(f"the checksum of {member.filename} does not match")
            return content

    def children(self) -> Iterator[tuple[str, bool]]:
        parts = (key.partition("/") for key, _ in self._members())
        return iter(dict.fromkeys((name, bool(slash)) for name, slash, _ in parts))

    def walk(self) -> Iterator[Entry]:
        """Yield every member. A link is an error, as it may stand for a folder of chunks."""
        for key, member in self._members():
            self._refuse_link(key, member)
            yield Entry(key, member.file_size, "")

    def zarr_store(self) -> Any:
        return ReadOnlyStore(self)

    def _members(self) -> Iterator[tuple[str, zipfile.ZipInfo]]:
        _, members, names = _directory(self.file, self.stamp)
        prefix = self.path and f"{self.path}/"
        later = (names[n] for n in range(bisect.bisect_left(names, prefix), len(names)))
        for name in itertools.takewhile(lambda name: name.startswith(prefix), later):
            yield name.removeprefix(prefix), members[name]

    def _refuse_link(self, key: str, member: zipfile.ZipInfo) -> None:
        if stat.S_ISLNK(member.external_attr >> 16):
            raise OSError(f"{join(self.location, key)} is a link: zip what it leads to instead")

    def _member(self, key: str) -> zipfile.ZipInfo | None:
        return _directory(self.file, self.stamp).members.get(join(self.path, key))

    def _bytes(self, offset: int, size: int) -> bytearray:
        content = bytearray(size)
        self.file.folder.read_into(self.file.name, [(offset, memoryview(content))])
        return content


@functools.lru_cache(maxsize=4)
def _directory(file: File, stamp: str) -> _Directory:
    """Open a zip file once in a process, for as long as its stamp holds.

    Of members with one name the last counts, as Zarr adds one each time that it rewrites a key.
    """
    with _damage_reported():
        archive = zipfile.ZipFile(file.local_path or file.open())
    members = {
        key: member
        for member in archive.infolist()
        if (key := _key_of(member)) and not key.startswith(_MAC_FOLDER)
    }
    return _Directory(archive, members, sorted(members))


def _key_of(member: zipfile.ZipInfo) -> str:
    """Return a member's name as a key of Zarr's, or an empty string if it is a folder.

    PowerShell separates names with backslashes, and macOS writes UTF-8 without saying so.
    """
    name = member.filename
    if not member.flag_bits & _UTF8_NAME:
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    parts = name.replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", ".")) if parts[-1] else ""


@functools.lru_cache(maxsize=4)
def _unpacked(file: File, stamp: str, name: str) -> bytes:
    """Unpack a member. A few are kept, as a shard's index and chunks are asked for in turn."""
    return _directory(file, stamp).archive.read(name)


@contextlib.contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise OSError(f"it is a truncated or damaged zip file: {error}") from error
    except NotImplementedError as error:
        raise OSError(f"Python cannot read this zip file ({error}): unpack it first") from error
