"""Finds the other files of a snapshot that is written as `stem.0`, `stem.0.hdf5` or `stem#0`."""

from __future__ import annotations

import itertools
import re
from typing import NamedTuple

from gpuzarr.errors import JobError
from gpuzarr.sources.core.protocol import Source
from gpuzarr.storage.locations import File
from gpuzarr.storage.protocol import Folder, join

_NUMBERED = re.compile(r"(.+)([.#])([0-9]{1,9})(\.[A-Za-z][A-Za-z0-9]*)?")

_MOST_NOTE_BYTES, _SAMPLED_BYTES = 1 << 20, 4096


class Pattern(NamedTuple):
    """The form of the names in a set of files: a stem, "." or "#", a number, and a suffix."""

    stem: str
    mark: str
    suffix: str = ""

    def name(self, number: int) -> str:
        """Return the name of the file with that number."""
        return f"{self.stem}{self.mark}{number}{self.suffix}"

    def files_in(self, folder: Folder) -> dict[int, File]:
        """Return the folder's files that have such names, by number and in numeric order."""
        found: dict[int, File] = {}
        for name in file_names(folder):
            pattern, number = split(name)
            if pattern == self and found.setdefault(number, File(folder, name)).name != name:
                raise JobError(
                    f"{found[number].location} and {name} both claim to be file {number} of a "
                    "snapshot: move one away"
                )
        return dict(sorted(found.items()))


def file_names(folder: Folder) -> list[str]:
    """Return the sorted names of the files in a folder."""
    return sorted(name for name, is_folder in folder.children() if not is_folder)


def split(name: str) -> tuple[Pattern | None, int]:
    """Return the pattern of a file's name and its number, or None and 0 if it has no number."""
    found = _NUMBERED.fullmatch(name)
    return (Pattern(found[1], found[2], found[4] or ""), int(found[3])) if found else (None, 0)


def files_of_set(source: Source, file: File, count: int) -> list[File]:
    """Return all files of a snapshot, given one of them, whose header says there are `count`.

    A file with no number in its name is read alone. A missing file raises JobError.
    """
    pattern, own = split(file.name)
    if count == 1:
        return [file]
    if pattern is None:
        source.warnings.append(
            f"{file.location} says that it is one of {count} files, but has no number in its name "
            "by which to find the others, so it is read alone"
        )
        return [file]
    found = pattern.files_in(file.folder)
    first = int(0 not in found and count in found)
    numbers = range(first, first + count)
    if own not in numbers:
        raise JobError(
            f"{file.location} cannot be file {own} of the {count} that its header counts: "
            "to read it alone, give it a name with no number"
        )
    if absent := count - sum(number in numbers for number in found):
        gap = next(number for number in itertools.count(first) if number not in found)
        fault = missing(file, pattern.name(gap), count, absent)
        raise JobError(f"{fault}. To read one alone, give it a name with no number")
    for number in (number for number in found if number not in numbers):
        source.leave_out(found[number].name, f"the header counts only {count} files")
    return [found[number] for number in numbers]


def note_stranger(source: Source, file: File, reason: str, name: str | None = None) -> None:
    """Record a file that lies with a snapshot and is not stored. Any but a short note is data."""
    size, start = file.size, b""
    if 0 < size <= _MOST_NOTE_BYTES:
        with file.open() as stream:
            start = stream.read(_SAMPLED_BYTES)
    if size > _MOST_NOTE_BYTES or b"\0" in start or start.lstrip()[:1].isdigit():
        source.leave_out(name or file.name, reason)
    else:
        source.not_carried.append(f"{name or file.name}: {reason}")


def missing(file: File, name: str, count: int, absent: int) -> JobError:
    """Return the error for a set that lacks `absent` of its files, of which `name` is the first."""
    others = f", with {absent - 1} more" * (absent > 1)
    return JobError(
        f"{join(file.folder.location, name)} is missing{others}: "
        f"{file.name} says that its set has {count} files"
    )
