"""The protocol of a further check in `verify`, such as the comparison of power spectra.

A check is one class that implements `Analysis`, and one entry in `verify_api.ANALYSES`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.verification.pair import Pair
from gpuzarr.pipelines.verification.verdict import AnalysisVerdict
from gpuzarr.sources.core.protocol import Source, SourceArray


class AnalysisResult(NamedTuple):
    """What an analysis found for one array."""

    verdict: AnalysisVerdict
    warnings: tuple[str, ...] = ()
    draw: Callable[[Any], None] | None = None
    """Fills a row of four Matplotlib axes in the plot."""
    severity: float = 0.0
    """The share of its tolerance that the array uses. The plot has room for the highest only."""


class Analysis(Protocol):
    """A check of a store against its source, which runs after every value has been compared."""

    name: str
    """What it compares, as the subject of a sentence, such as "a power spectrum"."""
    uses_gpu: bool
    """Whether its tasks can work on a GPU. If so, one is chosen even for a plain Zarr store."""

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self | None:
        """Return the analysis that these arguments of `verify_store` select, or None.

        It is called before anything is opened, and raises UsageError for a wrong argument.
        """

    def subjects(self, source: Source) -> list[SourceArray]:
        """Return the arrays that it applies to, judged from metadata alone.

        It is called before any value is read, and may raise UsageError if there are none.
        """

    def run(
        self, runner: Runner, source: Source, pairs: Mapping[str, Pair], subjects: Sequence[Pair]
    ) -> list[AnalysisResult]:
        """Check each of `subjects`, with tasks that `runner` sends to the workers.

        `pairs` has every array that was compared, by its path, with its measured extremes.
        Damaged arrays are left out of both.
        """
