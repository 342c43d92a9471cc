"""Implements `Folder` on a file system, with writes that survive a power cut."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import itertools
import os
import shutil
import stat
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from gpuzarr.errors import TargetHeldError
from gpuzarr.storage.protocol import Entry, Parts

_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.EBADF)
_PARTS_A_CALL = 1024  # IOV_MAX, on Linux and macOS


@dataclass(frozen=True)
class LocalFolder:
    """A `Folder` at an absolute path on a file system."""

    path: Path
    request_bytes: int = 32 << 10
    needs_settling = True
    can_list = True

    @property
    def location(self) -> str:
        return str(self.path)

    def local_path(self, key: str = "") -> Path:
        return self.path / key

    def child(self, key: str) -> LocalFolder:
        return LocalFolder(Path(os.path.realpath(self.path / key)))

    def parents(self) -> Iterator[LocalFolder]:
        return map(LocalFolder, self.path.parents)

    def open(self, key: str) -> BinaryIO:
        return (self.path / key).open("rb")

    def read(self, key: str, last: int | None = None) -> bytes | None:
        try:
            with self.open(key) as file:
                if last is not None:
                    file.seek(max(file.seek(0, os.SEEK_END) - last, 0))
                return file.read()
        except _ABSENT:
            return None

    def read_into(self, key: str, spans: Sequence[tuple[int, memoryview]]) -> None:
        # Not by mapping it: a failed read would then kill the process.
        descriptor = os.open(f"{self.path}/{key}", os.O_RDONLY)
        try:
            for offset, buffer in spans:
                while buffer:
                    count = os.preadv(descriptor, [buffer[: 1 << 30]], offset)
                    if count == 0:
                        raise OSError(f"the file ends early, before byte {offset}")
                    offset, buffer = offset + count, buffer[count:]
        finally:
            os.close(descriptor)

    def stat(self, key: str) -> Entry | None:
        try:
            status = (self.path / key).stat()
        except _ABSENT:
            return None
        return _entry(key, status, None) if stat.S_ISREG(status.st_mode) else None

    def children(self) -> Iterator[tuple[str, bool]]:
        with contextlib.suppress(*_ABSENT), os.scandir(self.path) as entries:
            for entry in entries:
                yield entry.name, entry.is_dir()

    def walk(self) -> Iterator[Entry]:
        return _walk(self.location, "", linked=False) if self.path.is_dir() else iter(())

    def zarr_store(self) -> Any:
        from zarr.storage import LocalStore

        return LocalStore(self.path, read_only=True)

    def create(self, key: str, content: bytes) -> None:
        path = self.path / key
        made = [folder for folder in path.parents if not folder.is_dir()]
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except FileExistsError as error:
            raise NotADirectoryError(f"{error.filename} is a file") from error
        file = path.open("xb")
        try:
            with file:
                file.write(content)
        except OSError:
            path.unlink()
            raise
        for folder in made:
            sync(folder.parent)

    def write(self, key: str, parts: Parts, permit: str) -> None:
        """Write a draft beside the permit, sync it, and give it its name with a hard link.

        Once the permit's folder is gone there is no draft to link, so a late writer fails. A rename
        would do the same, but one across folders takes a lock on the whole of a Lustre file system.
        """
        draft, final = (self.path / permit).with_name(uuid.uuid4().hex), self.path / key
        try:
            with draft.open("wb", buffering=0) as file:
                _write_all(file.fileno(), parts)
                os.fsync(file.fileno())
            final.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(draft, final)
            except OSError:  # there is an object to replace, or the file system has no hard links
                draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)

    @contextlib.contextmanager
    def staged_file(self, key: str) -> Iterator[Path]:
        """Give a locked draft beside the file, and rename it once it is whole and synced."""
        final = self.path / key
        final.parent.mkdir(parents=True, exist_ok=True)
        # The name is fixed, so that what a killed job left is used again, and does not pile up.
        draft = final.with_name(f".{final.name}.gpuzarr-unfinished")
        flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
        with os.fdopen(os.open(draft, flags, 0o666), "r+b") as file:
            if not _lock_draft(file, draft):
                raise TargetHeldError(str(final))
            try:
                file.truncate(0)
                yield draft
                sync(draft)
                draft.replace(final)
            except BaseException:
                draft.unlink(missing_ok=True)
                raise
        sync(final.parent)

    def settle(self, *keys: str) -> None:
        for folder in dict.fromkeys(folder for key in keys for folder in Path(key).parents):
            sync(self.path / folder)

    def delete(self, key: str) -> None:
        path = self.path / key
        if path.is_symlink() or path.is_file():
            path.unlink(missing_ok=True)
        elif path.is_dir():
            # A worker may add or move a draft meanwhile, which fails the first try.
            shutil.rmtree(path, ignore_errors=True)
            if path.exists():
                shutil.rmtree(path)


def sync(path: Path) -> None:
    """Flush a file's content, or a folder's entries, to the disk, if the file system can."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise
    finally:
        os.close(descriptor)


def _lock_draft(file: BinaryIO, draft: Path) -> bool:
    """Lock the open draft. Return False if another job has it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # some cluster file systems have no locks
    # A job that ended between the opening and the locking has made this file its result.
    return draft.exists() and os.path.samestat(draft.stat(), os.fstat(file.fileno()))


def _write_all(descriptor: int, parts: Parts) -> None:
    """Write the parts from where they lie in memory, many to a system call."""
    views = deque(view.cast("B") for part in parts if (view := memoryview(part)).nbytes)  # type: ignore[arg-type]
    while views:
        count = os.writev(descriptor, list(itertools.islice(views, _PARTS_A_CALL)))
        while views and count >= len(views[0]):
            count -= len(views.popleft())
        if count:
            views[0] = views[0][count:]


def _entry(key: str, status: os.stat_result, link: str | None) -> Entry:
    return Entry(key, status.st_size, f"{status.st_size} {status.st_mtime_ns}", link)


def _walk(folder: str, prefix: str, *, linked: bool) -> Iterator[Entry]:
    with os.scandir(folder) as entries:
        for entry in entries:
            through_link = linked or entry.is_symlink()
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/", linked=through_link)
                continue
            try:
                status = entry.stat()
            except FileNotFoundError as error:
                raise OSError(f"{entry.path} is a broken link, or has just gone") from error
            link = os.path.realpath(entry.path) if through_link else None
            yield _entry(prefix + entry.name, status, link)
