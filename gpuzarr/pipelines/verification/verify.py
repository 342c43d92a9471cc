"""Proves that a store is whole, and that it holds its source within the bound."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpuzarr.errors import JobError, UsageError
from gpuzarr.format.elements import is_element
from gpuzarr.messages import Remedy
from gpuzarr.pipelines.measures.outliers import outlier_warnings
from gpuzarr.pipelines.planning.plan import field_name
from gpuzarr.pipelines.runtime.runner import Assignment, Runner
from gpuzarr.pipelines.verification.analysis import Analysis, AnalysisResult
from gpuzarr.pipelines.verification.details import compare_details
from gpuzarr.pipelines.verification.growth import examine_growth
from gpuzarr.pipelines.verification.hdf5_files import (
    as_in_files,
    is_compressed_hdf5,
    unchecked_datasets,
    with_strings_as_in,
)
from gpuzarr.pipelines.verification.hdf5_sets import changes_in_files
from gpuzarr.pipelines.verification.metadata import (
    Change,
    changes_from_copy,
    changes_from_record,
    changes_from_source,
)
from gpuzarr.pipelines.verification.pair import Pair
from gpuzarr.pipelines.verification.pairing import choose_blocks, make_pair, match_arrays
from gpuzarr.pipelines.verification.plot import Picture
from gpuzarr.pipelines.verification.recorded_bounds import Rounded, archive_bounds
from gpuzarr.pipelines.verification.verdict import ArrayVerdict, SpectrumVerdict, Verdict
from gpuzarr.sources.core.protocol import Source, SourceArray, fill_of
from gpuzarr.sources.zarr.metadata import StoredArray

Explainer = Callable[[Sequence[str]], Mapping[str, str]]
"""Given the paths of the arrays that differ, returns the cause for each that has a known one."""


class Verification:
    """Checks one store, and gathers what is found.

    Metadata is judged at once, and values by `run`.
    """

    def __init__(self, store: Source) -> None:
        self.store = store
        self._stored = [array for array in store.arrays if isinstance(array, StoredArray)]
        is_blank = store.is_blank or not (store.arrays or store.folders)
        self._is_hdf5 = is_compressed_hdf5(store)
        is_foreign = len(self._stored) < len(store.arrays) and not self._is_hdf5
        if is_foreign or (is_blank and not (self._is_hdf5 or store.faults or store.lost)):
            other = ", and no HDF5 file with the gpuzarr filter" * bool(store.hdf5_files)
            raise JobError(
                f"{store.name} is no Zarr store with arrays in it{other}",
                Remedy("to check an export, verify its store against it") if is_foreign else None,
            )
        self._origin: Source | None = None
        self._originals: dict[str, SourceArray] = {}
        self._rounded: dict[str, Rounded] = {}
        self._explain: Explainer | None = None
        self._problems = [*store.faults, *(f"{path} is missing" for path in store.lost)]
        self.warnings = [warning for array in self._stored for warning in _limits_of_proof(array)]
        self.warnings += ["it has no arrays"] * (not store.arrays)
        self.pairs: list[Pair] = []
        self._analyses: list[tuple[Analysis, list[SourceArray]]] = []
        self._results: list[AnalysisResult] = []
        is_ours = any(array.has_record for array in self._stored)  # so every group had metadata
        (self._problems if is_ours else self.warnings).extend(
            f"the group /{path} has no metadata, so Zarr cannot open it"
            for path in store.bare_groups
            if path not in store.lost
        )
        self._note(changes_from_record(store))
        self._note(changes_from_copy(store))

    def compare_with(
        self, origin: Source, analyses: Sequence[Analysis] = (), explain: Explainer | None = None
    ) -> None:
        """Compare the store's metadata with a source's, and have `run` compare their values.

        The `analyses` choose their arrays now, so that none is refused after hours of work.
        A cause that `explain` gives is reported in place of an array's count of wrong values.
        """
        if not set(self.store.places).isdisjoint(origin.places):
            raise UsageError(
                f"the source {origin.name} is the store itself, which proves nothing: "
                "name what the store was made from"
            )
        marked = origin.arrays  # with the attributes that give their own bounds
        if self._is_hdf5:
            self.store = with_strings_as_in(self.store, origin)
            origin = as_in_files(origin, self.store)
        self._origin, self._explain = origin, explain
        self._originals, self._rounded = match_arrays(origin, self.store, self._problems)
        if self._is_hdf5:
            self._note_archive_bounds(
                {array.path: own for array, own in zip(origin.arrays, marked, strict=True)}
            )
        self._note(changes_from_source(origin, self.store, self._originals))
        self._note(changes_in_files(origin, self.store))
        of_form = compare_details(origin, self.store)  # an HDF5 file's layout is meant to differ
        self.warnings += [*origin.cautions, *(() if self._is_hdf5 else of_form)]
        self._analyses = [(analysis, analysis.subjects(origin)) for analysis in analyses]

    def _note_archive_bounds(self, marked: Mapping[str, SourceArray]) -> None:
        for stored in self.store.arrays:
            original = self._originals.get(stored.path)
            if original and (bounds := archive_bounds(marked[stored.path], stored)):
                self._rounded[stored.path] = Rounded(stored, original, bounds)

    def _note(self, changes: Iterable[Change]) -> None:
        for change in changes:
            (self._problems if change.is_problem else self.warnings).append(change.text)

    def run(self, runner: Runner, *, with_histograms: bool) -> None:
        """Decode every object, measure it against the source if there is one, and analyse both."""
        self.pairs = [self._pair(array, with_histograms) for array in self.store.arrays]
        choose_blocks(runner, self.store, self._origin, self.pairs)
        assignments = [
            Assignment(
                p, p.checker.compare if p.original else p.checker.check, p.block_reader, p.blocks
            )
            for p in self.pairs
        ]
        for (pair, _), results in runner.run_blocks("Verifying", assignments):
            for findings in results:
                pair.findings.merge(findings)
        growths = examine_growth(runner, self.store, self._stored)
        differing = [pair.stored.path for pair in self.pairs if pair.findings.stats.over_bound]
        causes = self._explain(differing) if self._explain else {}
        self._problems += dict.fromkeys(causes.values())
        for pair in self.pairs:
            if growth := growths.get(pair.stored.path):
                pair.findings.missing += growth.lost
                self._note(growth.changes)
            _count_unstored(pair)
            self._problems += _object_problems(pair)
            if pair.stored.path not in causes:
                self._problems += _value_problems(pair)
            self.warnings += _loose_bound_warnings(self.store, pair)
        if self._origin:
            self._analyse(runner, self._origin)
        else:
            self.warnings += unchecked_datasets(self.store)

    def _pair(self, array: SourceArray, with_histogram: bool) -> Pair:
        as_stored = array, self._originals.get(array.path), None
        stored, original, bounds = self._rounded.get(array.path, as_stored)
        return make_pair(self.store, stored, self._origin, original, with_histogram, bounds)

    def _analyse(self, runner: Runner, origin: Source) -> None:
        sound = {pair.stored.path: pair for pair in self.pairs if pair.original and pair.is_sound}
        for analysis, arrays in self._analyses:
            subjects = [sound[array.path] for array in arrays if array.path in sound]
            self._results += analysis.run(runner, origin, sound, subjects)
        self._problems += filter(None, (result.verdict.problem() for result in self._results))
        self.warnings += [warning for result in self._results for warning in result.warnings]

    def analysis_rows(self) -> list[Callable[[Any], None]]:
        """Return the functions that draw the analyses' rows of the plot, the worst result first."""
        results = sorted(self._results, key=lambda result: -result.severity)
        return [result.draw for result in results if result.draw]

    def pictures(self) -> list[Picture]:
        """Return what the plot needs of each sound array of numbers that was compared."""
        return [_picture(pair) for pair in self.pairs if _is_drawn(pair)]

    def verdict(self) -> Verdict:
        """Return all that has been found."""
        analysed = [result.verdict for result in self._results]
        not_held = tuple(dict.fromkeys(self._origin.not_held)) if self._origin else ()
        lacking = [_not_fully_held(not_held)] if not_held else []
        return Verdict(
            target=self.store.name,
            source=self._origin.name if self._origin else None,
            arrays=tuple(map(_array_verdict, self.pairs)),
            problems=(*self._problems, *lacking),
            warnings=tuple(self.warnings),
            not_carried=tuple(self._origin.not_carried) if self._origin else (),
            not_held=not_held,
            spectra=tuple(v for v in analysed if isinstance(v, SpectrumVerdict)),
            analyses=tuple(v for v in analysed if not isinstance(v, SpectrumVerdict)),
            backends=tuple(sorted({name for p in self.pairs for name in p.findings.backends})),
        )


def _limits_of_proof(array: StoredArray) -> Iterator[str]:
    if not array.has_record:
        yield f"/{array.path} has no record of its objects, so a lost one looks like fill"
    if not any(step.has_checksum for step in array.steps):
        yield f"/{array.path} has no checksums, so damage may go unseen"


def _not_fully_held(notes: Sequence[str]) -> str:
    others = f" (and {len(notes) - 1} more)" * (len(notes) > 1)
    return f"the source is not fully held, as the store lacks {notes[0]}{others}"


def _count_unstored(pair: Pair) -> None:
    """Compare the two fill values, which stand for all blocks that neither side has stored."""
    if pair.original is None or pair.blocks.count == pair.block_reader.blocks.count:
        return
    regions = map(pair.block_reader.blocks.region, pair.blocks)
    read = sum(math.prod(axis.stop - axis.start for axis in region) for region in regions)
    fills = (fill_of(array.fill_value, array.dtype) for array in (pair.original, pair.stored))
    ours, theirs = fills
    pair.findings.stats.add(ours, theirs, pair.checker.keep, math.prod(pair.stored.shape) - read)


def _object_problems(pair: Pair) -> Iterator[str]:
    findings = pair.findings
    yield from (f"{key} is missing" for key in sorted(findings.missing))
    yield from (f"{key} is damaged: {cause}" for key, cause in sorted(findings.damaged.items()))


def _value_problems(pair: Pair) -> Iterator[str]:
    findings, stats, name = pair.findings, pair.findings.stats, f"/{pair.stored.path}"
    where = f", first in {min(findings.differing)}" if findings.differing else ""
    if stats.over_bound:
        share = " of their size" * stats.is_pointwise
        share += f", and more than {stats.floor:.6g}" if stats.floor else ""
        what = f"are off by more than {stats.bound:.6g}{share}" if stats.bound else "are not exact"
        yield f"{stats.over_bound} values of {name} {what}{where}"
    if stats.mask_changes:
        yield f"{stats.mask_changes} values of {name} have gained, lost or changed a mask{where}"


def _loose_bound_warnings(store: Source, pair: Pair) -> Iterator[str]:
    """Yield a warning if a bound holds, but is so loose that it flattens the values."""
    checker, stats = pair.checker, pair.findings.stats
    name, extremes = field_name(store, pair.stored), (stats.least, stats.most)
    is_from_range = isinstance(pair.stored, StoredArray) and pair.stored.is_bound_from_range
    samples = pair.findings.samples if is_from_range else []
    yield from outlier_warnings(name, samples, extremes, checker.bound, checker.keep, checker.mask)
    bound = checker.floor if checker.is_pointwise else checker.bound
    if bound and stats.max_error and 0 < stats.most - stats.least <= 2 * bound:
        yield (
            f"the bound {bound:.3g} flattens {name}, whose values all lie in "
            f"[{stats.least:.6g}, {stats.most:.6g}]: next to nothing is left of their variation"
        )


def _is_drawn(pair: Pair) -> bool:
    return bool(pair.is_sound and pair.original and pair.blocks and is_element(pair.stored.dtype))


def _picture(pair: Pair) -> Picture:
    name = pair.stored.path or pair.block_reader.label.rpartition("/")[2]
    checker, axes = pair.checker, pair.stored.dimension_names
    return Picture(
        name,
        axes,
        pair.block_reader,
        checker.decoded,
        pair.blocks,
        checker.keep,
        pair.findings.stats,
    )


def _array_verdict(pair: Pair) -> ArrayVerdict:
    findings, stats = pair.findings, pair.findings.stats
    missing, damaged, differing = (
        tuple(sorted(keys)) for keys in (findings.missing, findings.damaged, findings.differing)
    )
    verdict = ArrayVerdict(
        pair.stored.path,
        (stats.floor or None) if stats.is_pointwise else stats.bound,
        stats.bound if stats.is_pointwise else None,
        findings.objects,
        missing,
        damaged,
        differing,
    )
    if pair.original is None:
        return verdict
    return replace(
        verdict,
        max_error=stats.max_error,
        max_pointwise_error=stats.max_share if stats.is_pointwise else None,
        rmse=stats.rmse,
        psnr=stats.psnr,
        over_bound=stats.over_bound,
        masked=stats.masked,
        mask_changes=stats.mask_changes,
    )
