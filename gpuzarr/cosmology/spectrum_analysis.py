"""The power spectrum as one of `verify`'s checks."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from gpuzarr.cosmology.evidence import CELLS, TOLERANCE, Request, compare_spectra, subjects_of
from gpuzarr.cosmology.plot import draw_evidence
from gpuzarr.errors import UsageError
from gpuzarr.messages import Remedy, Setting, must_be
from gpuzarr.pipelines.planning.quantities import Dimension
from gpuzarr.pipelines.planning.units import unit_name
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.verification.analysis import AnalysisResult
from gpuzarr.pipelines.verification.pair import Pair
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.snapshots import layout


@dataclass
class PowerSpectrumAnalysis:
    """An `Analysis` that compares P(k) for each type of particle and each density grid."""

    request: Request
    name = "a power spectrum"
    uses_gpu = True

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self | None:
        tolerance, cells = options["spectrum_tolerance"], options["spectrum_mesh"]
        if not options["power_spectrum"]:
            if tolerance is not None or cells is not None:
                raise UsageError(
                    "a tolerance and a mesh are for the power spectrum",
                    Remedy("give {} too", Setting("power_spectrum", True)),
                )
            return None
        tolerance = TOLERANCE if tolerance is None else tolerance
        if not (isinstance(tolerance, numbers.Real) and 0 < float(tolerance) < math.inf):
            raise UsageError(
                must_be("spectrum_tolerance", "a positive share, such as 0.01", tolerance)
            )
        if cells is not None and not (isinstance(cells, numbers.Integral) and cells in CELLS):
            raise UsageError(
                must_be("spectrum_mesh", f"from {CELLS[0]} to {CELLS[-1]} cells", cells)
            )
        mesh = None if cells is None else int(cells)
        return cls(Request(float(tolerance), mesh, options["device"]))

    def subjects(self, source: Source) -> list[SourceArray]:
        return subjects_of(source)

    def run(
        self, runner: Runner, source: Source, pairs: Mapping[str, Pair], subjects: Sequence[Pair]
    ) -> list[AnalysisResult]:
        compared = (compare_spectra(runner, source, p, pairs, self.request) for p in subjects)
        return [
            AnalysisResult(
                evidence.verdict,
                evidence.warnings,
                partial(draw_evidence, evidence, _length_unit(source, pair)),
                evidence.verdict.max_deviation / evidence.verdict.tolerance,
            )
            for pair, evidence in zip(subjects, compared, strict=True)
        ]


def _length_unit(source: Source, pair: Pair) -> str | None:
    """The name of the unit that the spectrum's box is measured in, if that is known."""
    if len(pair.stored.shape) == 2:
        return unit_name(source, Dimension.LENGTH, pair.original)
    return unit_name(source, Dimension.LENGTH) if layout.box_of(source) else "cell"
