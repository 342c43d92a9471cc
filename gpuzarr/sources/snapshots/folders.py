"""Keeps account of the files of a snapshot that is a tree of folders."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpuzarr.errors import JobError
from gpuzarr.sources.core.attributes import as_text
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.snapshots.sets import note_stranger
from gpuzarr.storage.locations import File
from gpuzarr.storage.metadata import check_metadata_size
from gpuzarr.storage.protocol import Folder, join

_MOST_STRANGERS = 100


def distinct(names: Sequence[str]) -> list[str]:
    """Return the names of fields, with a number after each that repeats an earlier one."""
    given: dict[str, None] = {}
    for name in names:
        numbered = (f"{name}_{n}" if n > 1 else name for n in itertools.count(1))
        given[next(own for own in numbered if own not in given)] = None
    return list(given)


class SnapshotFolder:
    """Lists a snapshot's files once, and adds each to the source when a reader asks for it."""

    def __init__(self, source: Source, folder: Folder) -> None:
        self._source, self.folder = source, folder
        entries = (entry for entry in folder.walk() if "/." not in f"/{entry.key}")
        self.sizes = dict(sorted((entry.key, entry.size or 0) for entry in entries))
        """The size of every file that is not hidden, by its key."""
        self._used: dict[str, File] = {}
        source.folders.append(folder.location)

    def location(self, key: str) -> str:
        """Return what to call a file in a message."""
        return join(self.folder.location, key)

    def file(self, key: str, least_bytes: int = 0) -> File:
        """Return a file of the snapshot. Raises JobError if it is missing or too short."""
        if key not in self.sizes:
            raise JobError(f"{self.location(key)} is missing")
        if self.sizes[key] < least_bytes:
            raise JobError(
                f"{self.location(key)} is truncated: it has {self.sizes[key]:,} bytes, but its "
                f"header needs {least_bytes:,}"
            )
        if key not in self._used:
            self._used[key] = File(self.folder, key)
            self._source.files.append(self._used[key])
        return self._used[key]

    def use_up(self, key: str, nbytes: int) -> File:
        """Return a file that should have that size. Any bytes beyond are recorded as left out."""
        if (extra := self.sizes.get(key, 0) - nbytes) > 0:
            self._source.leave_out(f"the last {extra:,} bytes of {key}", "no header counts them")
        return self.file(key, nbytes)

    def content(self, key: str) -> bytes:
        """Read all of a file that holds metadata."""
        check_metadata_size(self.file(key).location, self.sizes[key])
        return self.folder.read(key) or b""

    @contextmanager
    def parsing(self, key: str) -> Iterator[str]:
        """Give a header's text. A failure to parse it in the block is a JobError that names it."""
        text = as_text(self.content(key))
        try:
            yield text
        except StopIteration:
            raise JobError(f"{self.location(key)} is truncated") from None
        except (ValueError, OverflowError) as error:
            raise JobError(f"{self.location(key)} is damaged: {error}") from error

    def unused(self) -> list[str]:
        """Return the keys of the files that no reader has asked for."""
        return [key for key in self.sizes if key not in self._used]

    def note_unused(self) -> None:
        """Record the files that no reader has asked for, as not carried."""
        unused, reason = self.unused(), "it is no part of the snapshot that gpuzarr reads"
        for key in unused[:_MOST_STRANGERS]:
            if "/" in key and self.sizes[key]:  # notes for people lie at the top
                self._source.leave_out(key, reason)
            else:
                note_stranger(self._source, File(self.folder, key), reason)
        if rest := unused[_MOST_STRANGERS:]:
            self._source.leave_out(f"{len(rest):,} more files, from {rest[0]} on", reason)
