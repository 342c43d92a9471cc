"""The folder that a job writes. It has no metadata, and so does not open, until it is whole."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gpuzarr.errors import JobError, UsageError
from gpuzarr.sources.zarr_array import METADATA_FILES

# Marks the folder as an unfinished job's, and holds that job's lock and objects.
_WORK = ".gpuzarr-unfinished"


@dataclass(frozen=True)
class Target:
    path: Path
    """Absolute, with links resolved."""

    def check(self, source: Path | None, overwrite: bool) -> None:
        """Refuse a target whose writing would destroy something. Alters nothing."""
        path = self.path
        if source is not None and any(
            _contains(path, p) or _contains(p, path) for p in _places(source)
        ):
            raise UsageError(
                f"the target {path} overlaps the source {source}: choose another place"
            )
        _check_parents(path)
        if not path.exists():
            return
        if not path.is_dir():
            raise UsageError(f"the target {path} is a file: choose another name")
        if _has_metadata(path):
            held = "a Zarr store"
        elif (path / _WORK).exists():
            held = "an unfinished store"
        elif any(path.iterdir()):
            raise UsageError(
                f"the target {path} holds files that are no Zarr store: choose another name"
            )
        else:
            return
        if not overwrite:
            raise UsageError(
                f"the target {path} holds {held}: choose another name, or ask to overwrite it"
            )

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the folder against other jobs. What it holds stays as it is until `publish`."""
        with self._writing():
            (self.path / _WORK).mkdir(parents=True, exist_ok=True)
            lock = (self.path / _WORK / "lock").open("w")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise JobError(f"another job is writing {self.path}: wait for it to end") from None
            except OSError:
                pass  # Some cluster file systems have no locks.
            with self._writing():
                if self._staging.exists():
                    shutil.rmtree(self._staging)
                self._staging.mkdir()
            yield
        shutil.rmtree(self.path / _WORK, ignore_errors=True)

    def write(self, key: str, parts: Iterable[bytes]) -> None:
        """Stage an object. It appears whole or not at all, and is on disk when this returns."""
        if not self._staging.is_dir():
            raise JobError(
                f"a worker cannot see {self.path}: use a file system that all workers share"
            )
        draft, final = self.path / _WORK / uuid.uuid4().hex, self._staging / key
        with self._writing():
            with draft.open("wb") as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())
            final.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(final)
            for folder in Path(key).parents:
                _sync_folder(self._staging / folder)

    def publish(self, metadata: bytes) -> None:
        """Put the staged objects in the place of any old store, the metadata last."""
        self.write("zarr.json", [metadata])
        with self._writing():
            self._empty()
            for entry in sorted(self._staging.iterdir(), key=lambda e: e.name == "zarr.json"):
                entry.rename(self.path / entry.name)
                _sync_folder(self.path)

    @property
    def _staging(self) -> Path:
        return self.path / _WORK / "store"

    def _empty(self) -> None:
        # Metadata goes first: a store that has lost only some chunks would read them as fill.
        for name in (*METADATA_FILES, ".zmetadata"):
            (self.path / name).unlink(missing_ok=True)
        for entry in self.path.iterdir():
            if entry.is_symlink() or not entry.is_dir():
                entry.unlink()
            elif entry.name != _WORK:
                shutil.rmtree(entry)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise JobError(f"cannot write {self.path}: {error.strerror or error}") from error


def _has_metadata(folder: Path) -> bool:
    return any((folder / name).exists() for name in METADATA_FILES)


def _check_parents(path: Path) -> None:
    """An array may join a format 3 group, unless it keeps a copy of its members' metadata."""
    for parent in itertools.takewhile(_has_metadata, path.parents):
        try:
            metadata = json.loads((parent / "zarr.json").read_bytes())
            joinable = metadata["node_type"] == "group" and not metadata.get(
                "consolidated_metadata"
            )
        except (OSError, ValueError, KeyError, TypeError):
            joinable = False
        if not joinable:
            raise UsageError(
                f"the target {path} lies in the store {parent}, whose metadata would no longer be "
                "true: choose a place outside it, or in a format 3 group that is not consolidated"
            )


def _places(source: Path) -> list[Path]:
    """The source, and wherever its entries link to."""
    entries = source.iterdir() if source.is_dir() else ()
    return [source, *(entry for entry in entries if entry.is_symlink())]


def _contains(outer: Path, inner: Path) -> bool:
    """By identity, which also sees through mounts and file systems that ignore case."""
    inner = inner.resolve()
    return outer.exists() and any(p.exists() and p.samefile(outer) for p in (inner, *inner.parents))


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # not every file system can
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
