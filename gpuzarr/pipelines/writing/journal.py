"""Defines the journal, in which an unfinished job keeps what it needs to resume.

It does not list the finished objects, as the target itself shows those. The names of the attributes
here are a stored format.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from gpuzarr.errors import JobError
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.pipelines.runtime.workspace import Extremes

_VERSION = 1


@dataclass
class ArrayJournal:
    """Holds the stamps of one array's source, and how far its range has been measured."""

    stamps: dict[int, int] = field(default_factory=dict)
    measured: RangeSet = field(default_factory=RangeSet)
    extremes: dict[int, Extremes] = field(default_factory=dict)
    """The range of the measured blocks, by bucket."""
    abs_error: float | None = None
    """What its `range_error` came to, once that is settled. Zero if the array is exact."""


@dataclass
class Journal:
    """Identifies an unfinished job by its source and settings, and holds its arrays' progress."""

    source: str
    """The plan's `source_digest`."""
    settings: str
    """The plan's `settings_digest`."""
    files: str = ""
    """A digest of the stamps of the source's files."""
    arrays: dict[str, ArrayJournal] = field(default_factory=dict)
    is_clearing: bool = False
    """What the target held is not yet all deleted."""
    read_failed: bool = False
    """A read has failed, so the source may be repaired before the job is resumed."""

    def to_bytes(self) -> bytes:
        """Return the JSON that is stored in the target."""
        arrays = {
            path: {**vars(array), "measured": array.measured.edges}
            for path, array in self.arrays.items()
        }
        return json.dumps({"version": _VERSION, **vars(self), "arrays": arrays}).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Journal | None:
        """Parse a stored journal. Returns None if it is damaged."""
        try:
            fields = json.loads(content)
            if fields.pop("version") > _VERSION:
                raise JobError("a later version began this job: upgrade gpuzarr to resume it")
            arrays = {path: _array(**entry) for path, entry in fields.pop("arrays").items()}
            return cls(**fields, arrays=arrays)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            return None


def _array(stamps: Any, measured: Any, extremes: Any, abs_error: Any) -> ArrayJournal:
    return ArrayJournal(
        {int(bucket): stamp for bucket, stamp in stamps.items()},
        RangeSet(tuple(measured)),
        {int(bucket): ends and tuple(ends) for bucket, ends in extremes.items()},
        abs_error,
    )
