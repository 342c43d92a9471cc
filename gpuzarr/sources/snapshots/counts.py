"""Reads the particle counts in a header, and rewrites them once a snapshot's files are joined."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from gpuzarr.errors import JobError
from gpuzarr.sources.core.attributes import numbers_in
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.snapshots.layout import BOX_SIZE, HEADER, particle_group
from gpuzarr.storage.locations import File

IN_FILE, TOTAL, HIGH_WORD = "NumPart_ThisFile", "NumPart_Total", "NumPart_Total_HighWord"
FILES = "NumFilesPerSnapshot"
FILE_COUNTS = (FILES, "NumFiles", "NumberOfOutputFiles")
"""The names for how many files a set has: in snapshots, in catalogues and in L-HaloTree's trees."""
SWIFT_TOTAL, SWIFT_FILE = "TotalNumberOfParticles", "ThisFile"
CLAIMED = "NumPart_Total_Claimed"
OF_ONE_FILE = (IN_FILE, TOTAL, HIGH_WORD, SWIFT_TOTAL, SWIFT_FILE)

_WORD = 1 << 32
_TYPES = 6
_IDENTITY = ("Time", "Redshift", BOX_SIZE, *FILE_COUNTS)


def whole_numbers(header: Mapping[str, Any], name: str) -> list[int]:
    """Return an attribute's numbers as counts.

    A count beyond 2^31 that was stored as a signed word is negative, and is put right.
    """
    numbers = [int(n) for n in numbers_in(header, name) if abs(n) < 2**64]
    return [n + _WORD if -_WORD < n < 0 else n for n in numbers]


def file_count(header: Mapping[str, Any]) -> int:
    """Return how many files a header says that its set has."""
    stated = (count for name in FILE_COUNTS for count in whole_numbers(header, name))
    return max(next(stated, 1), 1)


def claimed_totals(header: Mapping[str, Any]) -> list[int]:
    """Return how many particles of each type a header says that the whole snapshot has.

    The high word is added, unless a total of 64 bits has it already.
    """
    words = itertools.zip_longest(
        whole_numbers(header, TOTAL), whole_numbers(header, HIGH_WORD), fillvalue=0
    )
    return [low if low >= _WORD else low + high * _WORD for low, high in words]


def check_same_snapshot(files: Sequence[File], headers: Sequence[Mapping[str, Any]]) -> None:
    """Raise JobError if the files' headers differ in time, box or number of files."""
    for file, header in zip(files, headers, strict=True):
        for name in _IDENTITY:
            ours, theirs = headers[0].get(name), header.get(name)
            if repr(ours) != repr(theirs):
                raise JobError(
                    f"{file.location} is of another snapshot than {files[0].name}: "
                    f"its {name} is {theirs}, not {ours}"
                )


def restate_counts(source: Source, held: Mapping[int, int]) -> None:
    """Make the header that of one file with all the particles. A claim of others is set aside."""
    header = source.groups[HEADER]
    claimed = claimed_totals(header) or whole_numbers(header, IN_FILE)
    types = max(len(claimed) or _TYPES, *(number + 1 for number in held), 1)
    counts = [held.get(number, 0) for number in range(types)]
    # N-GenIC and L-Gadget keep the high word of type 1 as the total of type 2.
    if len(claimed) > 2 and not counts[2] and counts[1] == claimed[1] + claimed[2] * _WORD:
        claimed[1:3] = counts[1:3]
    # Older codes leave junk in the high words.
    doubts = [
        f"{claim:,} of {particle_group(number)}, but there are {count:,}"
        for number, (claim, count) in enumerate(zip(claimed, counts, strict=False))
        if claim != count and (count or claim % _WORD)
    ]
    if doubts:
        source.warnings.append(
            f"the header of {source.name} counts {'; '.join(doubts)}. Unless it is a cut-out, "
            "particles are missing. The store counts those that it holds"
        )
    if claimed and claimed != counts[: len(claimed)]:
        header[CLAIMED] = claimed
    header[IN_FILE] = counts
    if HIGH_WORD in header or TOTAL not in header:
        header[TOTAL] = [count % _WORD for count in counts]
        header[HIGH_WORD] = [count // _WORD for count in counts]
    else:
        header[TOTAL] = counts
    restate(header, FILES, 1, always=True)
    restate(header, SWIFT_FILE, 0)
    if SWIFT_TOTAL in header:
        header[SWIFT_TOTAL] = counts


def restate(attributes: dict[str, Any], name: str, value: int, *, always: bool = False) -> None:
    """Set an attribute that exists, or any if `always`, in the form that it had.

    SWIFT stores each number as a list of one.
    """
    if always or name in attributes:
        attributes[name] = [value] if isinstance(attributes.get(name), list) else value
