"""Prove that a store is whole, and that it holds its source within the bound."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuzarr.errors import JobError, UsageError
from gpuzarr.format.elements import element_of, is_element, is_float
from gpuzarr.format.rounding import round_nearest
from gpuzarr.format.settings import Settings
from gpuzarr.pipelines.checks import Checker, Findings
from gpuzarr.pipelines.conventions import missing_values
from gpuzarr.pipelines.descriptions import changes_from_copy, changes_from_source
from gpuzarr.pipelines.feed import Feed
from gpuzarr.pipelines.layout import plan_layout
from gpuzarr.pipelines.plan import field_name, stored_dtype
from gpuzarr.pipelines.plot import Picture, check_plot, draw
from gpuzarr.pipelines.run import Assignment, Runner
from gpuzarr.pipelines.survey import survey_arrays
from gpuzarr.pipelines.verdict import ArrayVerdict, Verdict
from gpuzarr.sources.opening import open_source
from gpuzarr.sources.protocol import Source, SourceArray, fill_of
from gpuzarr.sources.zarr_metadata import StoredArray
from gpuzarr.storage.locations import Location, StorageOptions
from gpuzarr.storage.pieces import Pieces
from gpuzarr.storage.runs import Runs


@dataclass
class _Pair:
    stored: StoredArray
    original: SourceArray | None
    checker: Checker
    findings: Findings
    feed: Feed
    """The original's, if there is one."""
    blocks: Runs = Runs()  # noqa: RUF009 (it is immutable)


def verify_store(
    target: Any,
    source: Any = None,
    *,
    plot: Location | None = None,
    shape: Sequence[int] | None = None,
    dtype: Any = None,
    storage_options: StorageOptions = None,
    client: Any = None,
    workers: int | None = None,
    progress: bool = False,
) -> Verdict:
    """Decode every object of a store, which checks every checksum, and name those that fail.

    Nothing is raised for damage: look at `ok`, `problems` and `arrays` in the result.

    Args:
        target: A Zarr store. One that is unfinished, or is none, is an error.
        source: Anything that `compress_store` takes. Every value is measured against it.
        plot: An image file for a slice of the source and of the store, and the errors.
        shape: With `dtype`, describes a raw source. The rest are as for `compress_store`.
    """
    if source is None and (plot is not None or shape is not None or dtype is not None):
        raise UsageError("a plot, a shape and a dtype need a source to verify against")
    store = open_source(target, storage_options=storage_options, tolerate_faults=True)
    stored = [array for array in store.arrays if isinstance(array, StoredArray)]
    if len(stored) < len(store.arrays) or not (stored or store.faults or store.lost):
        raise JobError(f"{store.name} is no Zarr store with arrays in it")
    problems = [*store.faults, *(f"{path} is missing" for path in store.lost)]
    warnings = [warning for array in stored for warning in _limits_of_proof(array)]
    origin, originals, changes = None, {}, list(changes_from_copy(store))
    if source is not None:
        origin = open_source(source, shape=shape, dtype=dtype, storage_options=storage_options)
        if not set(store.places).isdisjoint(origin.places):
            raise UsageError(
                f"the source {origin.name} is the store itself, which proves nothing: "
                "name what the store was made from"
            )
        originals = _match(origin, store, problems)
        changes += changes_from_source(origin, store, originals)
    for change in changes:
        (problems if change.is_problem else warnings).append(change.text)
    if plot is not None and origin is not None:
        check_plot(plot, [*store.places, *origin.places])

    pairs = [_pair(store, a, origin, originals.get(a.path), plot is not None) for a in stored]
    with Runner(origin or store, client=client, workers=workers, progress=progress) as runner:
        _choose_blocks(runner, store, origin, pairs)
        assignments = [
            Assignment(p, p.checker.compare if p.original else p.checker.check, p.feed, p.blocks)
            for p in pairs
        ]
        for (pair, _), results in runner.run_blocks("Verifying", assignments):
            for findings in results:
                pair.findings.merge(findings)
    for pair in pairs:
        _tally_unstored(pair)
        problems += _problems(pair)
    if plot is not None:
        warnings += draw(plot, [_picture(pair) for pair in pairs if _is_drawn(pair)])
    return Verdict(
        target=store.name,
        source=origin.name if origin else None,
        arrays=tuple(map(_array_verdict, pairs)),
        problems=tuple(problems),
        warnings=tuple(warnings),
        not_carried=tuple(_not_carried(origin)) if origin else (),
    )


def _limits_of_proof(array: StoredArray) -> Iterator[str]:
    if not array.has_record:
        yield f"/{array.path} has no record of its objects, so a lost one looks like fill"
    if not any(step.has_checksum for step in array.steps):
        yield f"/{array.path} has no checksums, so damage may go unseen"


def _match(origin: Source, store: Source, problems: list[str]) -> dict[str, SourceArray]:
    """The source's arrays that can be compared, by their paths."""
    stored, originals = {array.path: array for array in store.arrays}, {}
    for array in origin.arrays:
        dtype, twin = stored_dtype(array.dtype), stored.pop(array.path, None)
        if dtype is None:
            continue
        if twin is None:
            problems.append(f"the source's array /{array.path} is not in the store")
        elif (twin.shape, stored_dtype(twin.dtype)) != (array.shape, dtype):
            problems.append(
                f"/{array.path} is {twin.dtype} {twin.shape}, "
                f"but in the source {array.dtype} {array.shape}"
            )
        else:
            originals[array.path] = array
    problems += [
        f"the source's group /{p} is not in the store"
        for p in origin.groups
        if p not in store.groups
    ]
    return originals


def _not_carried(origin: Source) -> Iterator[str]:
    yield from origin.not_carried
    for array in origin.arrays:
        if stored_dtype(array.dtype) is None:
            yield f"the array {array.path}: Zarr has no type like {array.dtype}"


def _pair(
    store: Source,
    stored: StoredArray,
    origin: Source | None,
    original: SourceArray | None,
    with_histogram: bool,
) -> _Pair:
    layout = plan_layout(original or stored, stored.chunks, stored.shards, sharded=False)
    decoded = feed = Feed.of(store.label(stored.path), stored, layout.blocks)
    keep = [*stored.codec_settings.get("keep", ()), *missing_values(stored)]
    if origin and original:
        feed = Feed.of(origin.label(original.path), original, layout.blocks)
        keep += missing_values(original)
    settings = stored.codec_settings if is_float(stored.dtype) else {}
    if is_float(stored.dtype) and stored.zarr_format == 3:
        keep += Settings().with_fill_value(stored.fill_value).keep
    if is_float(stored.dtype):
        keep = [round_nearest(value, element_of(stored.dtype).stored) for value in keep]
    checker = Checker(
        stored.path,
        decoded,
        stored.inventory,
        stored.shard_chunks,
        settings.get("abs_error") or settings.get("pointwise_error"),
        tuple(set(keep)),
        with_histogram,
        "pointwise_error" in settings,
    )
    return _Pair(stored, original, checker, checker.new_findings(), feed)


def _choose_blocks(
    runner: Runner, store: Source, origin: Source | None, pairs: list[_Pair]
) -> None:
    """Those that either side has, or that the store should have."""
    arrays = [(pair.stored, pair.feed.blocks) for pair in pairs]
    for pair, survey in zip(pairs, survey_arrays(runner, store, arrays, strict=False), strict=True):
        pair.blocks, inventory = survey.occupied, pair.stored.inventory
        if inventory and survey.required_found < inventory.required.count:
            pair.blocks |= _blocks_with(inventory.required, inventory.pieces, pair.feed.blocks)
    compared = [(pair, pair.original) for pair in pairs if pair.original]
    if origin is None:
        return
    arrays_of_origin = [(original, pair.feed.blocks) for pair, original in compared]
    surveys = survey_arrays(runner, origin, arrays_of_origin, strict=True)
    for (pair, original), survey in zip(compared, surveys, strict=True):
        pair.blocks |= survey.occupied
        origin.not_carried += survey.not_carried(field_name(origin, original))
        pair.feed = Feed.of(pair.feed.label, original, pair.feed.blocks, survey.stored)


def _blocks_with(numbers: Runs, pieces: Pieces, blocks: Pieces) -> Runs:
    if numbers.count >= pieces.count:
        return Runs.span(0, blocks.count)
    return Runs.of(b for n in numbers for b in blocks.overlapping(pieces.region(n)))


def _tally_unstored(pair: _Pair) -> None:
    """Where neither side has anything, the fill values stand for all."""
    if pair.original is None or pair.blocks.count == pair.feed.blocks.count:
        return
    regions = map(pair.feed.blocks.region, pair.blocks)
    read = sum(math.prod(axis.stop - axis.start for axis in region) for region in regions)
    fills = (fill_of(array.fill_value, array.dtype) for array in (pair.original, pair.stored))
    ours, theirs = fills
    pair.findings.tally.add(ours, theirs, pair.checker.keep, math.prod(pair.stored.shape) - read)


def _problems(pair: _Pair) -> Iterator[str]:
    findings, tally, name = pair.findings, pair.findings.tally, f"/{pair.stored.path}"
    yield from (f"{key} is missing" for key in sorted(findings.missing))
    yield from (f"{key} is damaged: {cause}" for key, cause in sorted(findings.damaged.items()))
    where = f", first in {min(findings.differing)}" if findings.differing else ""
    if tally.over_bound:
        share = " of their size" * tally.is_pointwise
        what = f"are off by more than {tally.bound:.6g}{share}" if tally.bound else "are not exact"
        yield f"{tally.over_bound} values of {name} {what}{where}"
    if tally.mask_changes:
        yield f"{tally.mask_changes} values of {name} have gained, lost or changed a mask{where}"


def _is_drawn(pair: _Pair) -> bool:
    is_sound = not (pair.findings.damaged or pair.findings.missing)
    return bool(is_sound and pair.original and pair.blocks and is_element(pair.stored.dtype))


def _picture(pair: _Pair) -> Picture:
    name = pair.stored.path or pair.feed.label.rpartition("/")[2]
    checker, axes = pair.checker, pair.stored.dimension_names
    return Picture(
        name, axes, pair.feed, checker.decoded, pair.blocks, checker.keep, pair.findings.tally
    )


def _array_verdict(pair: _Pair) -> ArrayVerdict:
    findings, tally = pair.findings, pair.findings.tally
    missing, damaged, differing = (
        tuple(sorted(keys)) for keys in (findings.missing, findings.damaged, findings.differing)
    )
    verdict = ArrayVerdict(
        pair.stored.path,
        None if tally.is_pointwise else tally.bound,
        tally.bound if tally.is_pointwise else None,
        findings.objects,
        missing,
        damaged,
        differing,
    )
    if pair.original is None:
        return verdict
    return replace(
        verdict,
        max_error=tally.max_error,
        max_pointwise_error=tally.max_share if tally.is_pointwise else None,
        rmse=tally.rmse,
        psnr=tally.psnr,
        over_bound=tally.over_bound,
        masked=tally.masked,
        mask_changes=tally.mask_changes,
    )
