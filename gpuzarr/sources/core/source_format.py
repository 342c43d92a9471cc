"""Defines `SourceFormat`, which says how to recognise one format of file and how to read it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from gpuzarr.sources.core.protocol import Source
from gpuzarr.storage.locations import File

START_BYTES = 32


class Probe(NamedTuple):
    """A file that is open so that its format can be found."""

    file: File
    label: str
    """What to call the file in a message."""
    size: int
    start: bytes
    """Its first `START_BYTES` bytes, or all of a shorter file."""
    stream: BinaryIO
    """For a format that needs more than `start`. Seek before reading."""


class Content(enum.Enum):
    """What the files of a format hold, which decides how users may name one."""

    ARRAYS = enum.auto()
    """Arrays in one file, which is named itself."""
    SNAPSHOT = enum.auto()
    """A snapshot, which is named by any of its files, by their stem or by their folder."""
    CATALOGUE = enum.auto()
    """A catalogue, which is named like a snapshot, but yields to a snapshot in the same folder."""


@dataclass(frozen=True)
class SourceFormat:
    """One format of source file. `gpuzarr.sources.formats.FORMATS` lists them all."""

    name: str
    matches: Callable[[Probe], bool]
    """Tells from its content whether a file is in this format."""
    add: Callable[[Source, File], None]
    """Adds the file's groups and arrays to the source, and reads no more than metadata.

    One that reads further files must list all that it reads in `source.files`, so that a change
    to any of them shows. It raises JobError for a damaged file.
    """
    content: Content = Content.ARRAYS
    container: SourceFormat | None = None
    """The general format that this is a use of, such as HDF5. Only its files reach `matches`."""
    note_siblings: Callable[[Source, File], None] | None = None
    """Runs after `add`, to warn if the file is one of a set that is not joined."""
    subfolder_file: str | None = None
    """For a snapshot whose folder has only folders, the name of the file in each that `matches`."""

    def recognises(self, probe: Probe) -> bool:
        """Return whether the file is in this format, and in its container's."""
        return (self.container is None or self.container.recognises(probe)) and self.matches(probe)


def starts_with(*magics: bytes) -> Callable[[Probe], bool]:
    """Make the `matches` of a format whose files begin with one of these byte strings."""
    return lambda probe: probe.start.startswith(magics)


def first_match(formats: Iterable[SourceFormat], file: File, label: str) -> SourceFormat | None:
    """Return the first of the formats that recognises the file, or None."""
    if not (size := file.size):  # nor is it opened if it is a pipe or a broken link
        return None
    with file.open() as stream:
        probe = Probe(file, label, size, stream.read(START_BYTES), stream)
        return next((found for found in formats if found.recognises(probe)), None)
