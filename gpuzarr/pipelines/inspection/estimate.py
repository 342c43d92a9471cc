"""Compresses a sample of a source at a series of bounds, to show what each would give."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from gpuzarr import text
from gpuzarr.format.settings import Settings
from gpuzarr.pipelines.inspection.sampling import Sample, draw_samples, sizes_of
from gpuzarr.pipelines.measures.outliers import fill_warnings
from gpuzarr.pipelines.planning.planner import make_plan
from gpuzarr.pipelines.planning.rules import gather_rules
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.workers import Workers
from gpuzarr.pipelines.writing.compress import kernel_headers
from gpuzarr.sources.core.protocol import Source

LADDER = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, None)
_MOST_CHUNKS, _FEWEST_CHUNKS = 32, 2


@dataclass(frozen=True)
class SizeAtBound:
    """The size that an array, or a whole source, is estimated to take under one bound."""

    range_error: float | None
    """The bound as a share of the range, or None for lossless compression."""
    abs_error: float | None
    """The absolute bound that this share amounts to, if there is one such bound."""
    nbytes: int
    """The size of the values in memory."""
    compressed_nbytes: int
    """The estimated size of the compressed values."""

    @property
    def ratio(self) -> float:
        """`nbytes` over `compressed_nbytes`."""
        return self.nbytes / max(self.compressed_nbytes, 1)


@dataclass(frozen=True)
class ArrayEstimate:
    """The estimated sizes of one array."""

    path: str
    """The array's path in the source."""
    sampled_range: float | None
    """The largest sampled value less the least, or None for an array that stays exact."""
    sampled_nbytes: int
    """How much of the array was sampled."""
    ladder: tuple[SizeAtBound, ...]
    """The array's size at each of a series of bounds."""


@dataclass(frozen=True)
class Estimate(text.Tabular):
    """The result of `estimate_store` when it is given no bound. `str(estimate)` is a table."""

    source: str
    """The source's path or URL, or a description of it."""
    arrays: tuple[ArrayEstimate, ...]
    """An estimate for each array."""
    warnings: tuple[str, ...]
    """Anything that the user should know, such as a value that looks like a fill value."""

    @property
    def ladder(self) -> tuple[SizeAtBound, ...]:
        """The whole source's size at each bound, with `abs_error` if only one array is lossy."""
        totals = []
        for results in zip(*(array.ladder for array in self.arrays), strict=True):
            bounds = [result.abs_error for result in results if result.abs_error]
            sizes = sum(r.nbytes for r in results), sum(r.compressed_nbytes for r in results)
            totals.append(
                SizeAtBound(results[0].range_error, bounds[0] if len(bounds) == 1 else None, *sizes)
            )
        return tuple(totals)

    def to_dict(self) -> dict[str, Any]:
        """Return the estimate as `--json` prints it."""
        return dict(text.json_of(self))

    def __str__(self) -> str:
        names = [f"{error:.0e}" if error else "lossless" for error in LADDER]
        lossy = [array for array in self.arrays if array.sampled_range is not None]
        totals = [
            (
                name,
                text.number_text(r.abs_error),
                f"{r.ratio:.2f}",
                text.size_text(r.compressed_nbytes),
            )
            for name, r in zip(names, self.ladder, strict=True)
        ]
        parts = [
            text.table(("range error", "abs error", "ratio", "size"), totals[0 if lossy else -1 :])
        ]
        if len(lossy) > 1:
            rows = (
                (a.path, text.number_text(a.sampled_range), *(f"{r.ratio:.2f}" for r in a.ladder))
                for a in lossy
            )
            spare = ("range", names[0], names[-2], names[-3])
            parts.append(text.table(("ratio of", "range", *names), rows, spare))
        sampled, total = sum(array.sampled_nbytes for array in self.arrays), self.ladder[0].nbytes
        caveat = "; the true range, and so the ratio, may be larger" if sampled < total else ""
        notes = [
            ("source", f"{self.source}, {text.size_text(total)}"),
            ("sample", text.size_text(sampled) + caveat),
            *text.listed("warning", self.warnings),
        ]
        return "\n\n".join([*parts, text.facts(notes)])


def estimate(
    source: Source,
    settings: dict[str, Any],
    device: str | None = None,
    *,
    zarr_format: int = 3,
    progress: bool = False,
) -> Estimate:
    """Compress samples of each array at each bound. `settings` are any but a bound."""
    plan = make_plan(
        source, gather_rules(settings | {"range_error": 1e-3}, None, None), zarr_format
    )
    largest = max(array.source.nbytes for array in plan.arrays) or 1
    counts = [max(_MOST_CHUNKS * a.source.nbytes // largest, _FEWEST_CHUNKS) for a in plan.arrays]
    workers = Workers([plan.source], device=device, headers=kernel_headers(plan))
    workers.choose_gpus(alone=True)
    with Runner(workers, progress=progress) as runner:
        samples = draw_samples(runner, plan, counts)
        rungs = list(map(_rungs, samples))
        trials = [(s, list(dict.fromkeys(own))) for s, own in zip(samples, rungs, strict=True)]
        found = sizes_of(runner, "Estimating", trials)
    arrays, warnings = [], list(plan.warnings)
    for (sample, distinct), choices, sizes in zip(trials, rungs, found, strict=True):
        array, extremes = sample.array, sample.extremes
        ladder = tuple(
            SizeAtBound(
                error,
                settings.abs_error if settings else None,
                array.source.data_nbytes,
                round(sizes[distinct.index(settings)].nbytes),
            )
            for error, settings in zip(LADDER, choices, strict=True)
        )
        span = extremes and extremes[1] - extremes[0]
        arrays.append(ArrayEstimate(array.path, span, sample.nbytes, ladder))
        warnings += fill_warnings(sample.name, extremes)
    return Estimate(plan.source.name, tuple(arrays), (*warnings, *workers.warnings))


def _rungs(sample: Sample) -> list[Settings | None]:
    """Return an array's settings at each bound of the ladder."""
    settings = sample.array.settings
    if not (settings and settings.range_error):
        return [settings] * len(LADDER)
    return [replace(settings, range_error=error).for_range(sample.extremes) for error in LADDER]
