"""What an unfinished job has to remember. Which objects are done, the target itself shows."""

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
    stamps: dict[int, int] = field(default_factory=dict)
    measured: RangeSet = field(default_factory=RangeSet)
    extremes: dict[int, Extremes] = field(default_factory=dict)
    """Of the measured blocks, by bucket."""
    abs_error: float | None = None
    """What its `range_error` came to, once that is settled. Zero if the array is exact."""


@dataclass
class Journal:
    source: str
    settings: str
    """These two are the plan's digests."""
    files: str = ""
    """A digest of the stamps of the source's files."""
    arrays: dict[str, ArrayJournal] = field(default_factory=dict)
    is_clearing: bool = False
    """What the target held is not yet all deleted."""
    read_failed: bool = False
    """So the source may be repaired before the job is resumed."""

    def to_bytes(self) -> bytes:
        arrays = {
            path: {**vars(array), "measured": array.measured.edges}
            for path, array in self.arrays.items()
        }
        return json.dumps({"version": _VERSION, **vars(self), "arrays": arrays}).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Journal | None:
        """None if it is damaged."""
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
