"""Compresses a sample of a source at a series of bounds, to show what each would give."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from gpuzarr import text
from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.errors import UsageError
from gpuzarr.format.settings import Settings
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import RegularGrid, whole
from gpuzarr.pipelines.measures.masks import unmasked_extremes
from gpuzarr.pipelines.planning.layout import Layout
from gpuzarr.pipelines.planning.plan import ArrayPlan, field_name, make_plan
from gpuzarr.pipelines.planning.rules import gather_rules
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.calls import Task
from gpuzarr.pipelines.runtime.devices import require_device
from gpuzarr.pipelines.runtime.overlap import gpu_for, run_overlapped
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.survey import survey_arrays
from gpuzarr.pipelines.runtime.workers import Workers
from gpuzarr.pipelines.runtime.workspace import Extremes, Workspace, extremes_of, widest
from gpuzarr.pipelines.writing.block_encoder import BlockEncoder
from gpuzarr.pipelines.writing.compress import kernel_headers
from gpuzarr.pipelines.writing.report import fill_warnings
from gpuzarr.sources.core.protocol import Source, fill_of

LADDER = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, None)
_MOST_CHUNKS, _FEWEST_CHUNKS = 32, 2


@dataclass(frozen=True)
class SizeAtBound:
    """The size that an array, or a whole source, is estimated to take under one bound."""

    range_error: float | None
    """None for lossless."""
    abs_error: float | None
    nbytes: int
    compressed_nbytes: int

    @property
    def ratio(self) -> float:
        return self.nbytes / max(self.compressed_nbytes, 1)


@dataclass(frozen=True)
class ArrayEstimate:
    """The estimated sizes of one array. `ladder` has one for each bound in `LADDER`."""

    path: str
    sampled_range: float | None
    """None for an array that stays exact."""
    sampled_nbytes: int
    ladder: tuple[SizeAtBound, ...]


@dataclass(frozen=True)
class Estimate:
    """The estimated sizes of all arrays of a source. `str(estimate)` is a table for people."""

    source: str
    arrays: tuple[ArrayEstimate, ...]
    warnings: tuple[str, ...]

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


def estimate(source: Source, settings: dict[str, Any], device: str | None = None) -> Estimate:
    """Compress samples of each array at each bound. `settings` are any but a bound."""
    require_device(device, None)
    plan = make_plan(source, gather_rules(settings | {"range_error": 1e-3}, None, None), 3)
    if not plan.arrays:
        raise UsageError(f"{source.name} has no array, so there is nothing to estimate")
    largest = max(array.source.nbytes for array in plan.arrays) or 1
    warnings, arrays = list(plan.warnings), []
    workers = Workers([source], device=device, headers=kernel_headers(plan))
    workers.choose_gpus(alone=True)
    with Runner(workers) as runner:
        for array in plan.arrays:
            wanted = max(_MOST_CHUNKS * array.source.nbytes // largest, _FEWEST_CHUNKS)
            samples, share = _sample(runner, source, array, wanted)
            extremes = None
            if array.settings and array.settings.range_error:
                extremes = widest(
                    unmasked_extremes(extremes_of, s, array.settings, array.mask) for s in samples
                )
                warnings += fill_warnings(field_name(source, array.source), extremes)
            arrays.append(
                ArrayEstimate(
                    array.path,
                    extremes and extremes[1] - extremes[0],
                    sum(sample.nbytes for sample in samples),
                    tuple(_sizes_at_bounds(runner, array, samples, share, extremes)),
                )
            )
    return Estimate(source.name, tuple(arrays), (*warnings, *workers.warnings))


def _sample(
    runner: Runner, source: Source, array: ArrayPlan, wanted: int
) -> tuple[list[Array], float]:
    """Read some chunks, and return them with the share of all chunks that they stand for.

    The other chunks are not stored.
    """
    chunks = RegularGrid(array.layout.shape, array.layout.chunks)
    block_reader = BlockReader.of(source.label(array.path), array.source, chunks)

    def read(numbers: RangeSet) -> list[Array]:
        # At random within even strata, as even steps could fall on one row of the grid.
        chance, count = random.Random(0), min(wanted, numbers.count)
        edges = [index * numbers.count // count for index in range(count + 1)] if count else []
        ranks = map(chance.randrange, edges, edges[1:])
        return [to_host(block_reader.read(chunks.region(number))) for number in numbers.at(ranks)]

    samples, fill = (
        read(RangeSet.span(0, chunks.count)),
        fill_of(array.source.fill_value, array.dtype),
    )
    is_blank = (((s == fill) | (s != s)).all() for s in samples)
    if not (array.source.inventory and any(is_blank)):  # listing a dense store would take long
        return samples, 1.0
    [survey] = survey_arrays(runner, source, [(array.source, chunks)], strict=True)
    return read(survey.occupied), survey.occupied.count / chunks.count


def _sizes_at_bounds(
    runner: Runner, array: ArrayPlan, samples: list[Array], share: float, extremes: Extremes
) -> Iterator[SizeAtBound]:
    choices = [array.settings] * len(LADDER)
    if array.settings and array.settings.range_error:
        choices = [replace(array.settings, range_error=e).for_range(extremes) for e in LADDER]
    distinct = list(dict.fromkeys(choices))
    sizes = dict.fromkeys(distinct, 0)
    tasks = (Task(None, _sizes, (array, distinct, sample), 0, is_local=True) for sample in samples)
    for _, own in runner.run("Estimating", tasks, 0):
        for settings, size in zip(distinct, own, strict=True):
            sizes[settings] += size
    scale = share * math.prod(array.layout.shape) / max(sum(s.size for s in samples), 1)
    for error, settings in zip(LADDER, choices, strict=True):
        bound = settings.abs_error if settings else None
        yield SizeAtBound(error, bound, array.source.nbytes, round(sizes[settings] * scale))


def _sizes(array: ArrayPlan, choices: list[Settings | None], sample: Array) -> list[int]:
    """The size of one chunk's stream under each of the settings."""
    chunks = array.layout.chunks
    alone = replace(array, layout=Layout(sample.shape, chunks, None, chunks))

    def size(workspace: Workspace, choice: int) -> tuple[int, int]:
        encoder = BlockEncoder.of(replace(alone, settings=choices[choice]), 3)
        [parts] = encoder.encode(workspace, 0, [(whole(sample.shape), sample)]).values()
        return choice, sum(map(len, parts))

    gpu = gpu_for(None) if array.settings else None
    sizes = run_overlapped(size, RangeSet.span(0, len(choices)), sample.nbytes, gpu)
    return [nbytes for _, nbytes in sorted(sizes)]
