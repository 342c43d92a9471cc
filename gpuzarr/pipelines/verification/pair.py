"""An array of a store together with its source's, as `verify` and its analyses see it."""

from __future__ import annotations

from dataclasses import dataclass

from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.verification.tasks import Checker, Findings
from gpuzarr.sources.core.protocol import SourceArray


@dataclass
class Pair:
    """An array of the store, the source's array that it is compared with, and what was found."""

    stored: SourceArray
    original: SourceArray | None
    checker: Checker
    """Its `decoded` reads the store's values."""
    findings: Findings
    block_reader: BlockReader
    """Reads the original's values, or the store's if there is no original."""
    blocks: RangeSet = RangeSet()  # noqa: RUF009 (it is immutable)
    """The numbers of the blocks that hold values, or should."""

    @property
    def is_sound(self) -> bool:
        """Whether none of its objects is damaged or missing."""
        return not (self.findings.damaged or self.findings.missing)
