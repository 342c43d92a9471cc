"""Draws chunks from each array of a plan, and estimates from them its size under any settings.

Which chunks are drawn, and their sizes, depend on the plan and the values alone. So every machine
and device comes to the same estimate.
"""

from __future__ import annotations

import itertools
import json
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.format.settings import Settings
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import Region, RegularGrid, shape_of, whole
from gpuzarr.pipelines.measures.masks import unmasked_extremes, with_mask_kept
from gpuzarr.pipelines.measures.outliers import fill_warnings, outlier_warnings, sample_of
from gpuzarr.pipelines.planning.layout import Layout
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan, field_name
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.calls import Task
from gpuzarr.pipelines.runtime.overlap import gpu_for, run_overlapped
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.survey import survey_arrays
from gpuzarr.pipelines.runtime.workspace import Extremes, Workspace, extremes_of, widest
from gpuzarr.pipelines.writing.block_encoder import BlockEncoder
from gpuzarr.sources.core.protocol import Scratch, fill_of
from gpuzarr.sources.objects.arrays import DaskReader
from gpuzarr.storage.protocol import join
from gpuzarr.storage.record import structure_of
from gpuzarr.storage.shards import index_bytes

SAMPLE_BYTES = 256 << 20
"""About how much of a source is drawn, to estimate one job. Any more is read again when needed."""
_MOST_CHUNKS_A_SAMPLE, _FEWEST_CHUNKS_IN_ALL = 256, 64
# The record of an array, besides its copy of the array's metadata.
_RECORD_BYTES = 170
_FEWEST_FOR_A_BULK = 10


class Size(NamedTuple):
    """An estimate of some bytes, with the variance that comes of sampling."""

    nbytes: float
    variance: float = 0.0


def total_of(sizes: Sequence[Size]) -> Size:
    """Return the sum of estimates that were made from separate samples."""
    return Size(math.fsum(s.nbytes for s in sizes), math.fsum(s.variance for s in sizes))


@dataclass(frozen=True)
class _ClusterReader:
    """Has a cluster compute regions of a Dask array, whose inputs may lie only there."""

    reader: DaskReader
    client: Any

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        return self.client.compute(self.reader.graph(region)).result().values


@dataclass
class Sample:
    """Some chunks of one array. They are held in memory as far as there is room."""

    array: ArrayPlan
    name: str
    chunk_reader: BlockReader
    stored: RangeSet
    """The chunks that they stand for. The source has stored no others."""
    numbers: list[int] = field(default_factory=list)
    held: dict[int, Array] = field(default_factory=dict)
    extremes: Extremes = None
    """The range of the chunks, if the array's bound is a share of its range."""
    values: dict[int, list[Array]] = field(default_factory=dict)
    """A few of each chunk's, to look for outliers."""
    has_blanks: bool = False

    @property
    def lengths(self) -> list[int]:
        """The number of values in each chunk."""
        return [math.prod(shape_of(self.chunk_reader.blocks.region(n))) for n in self.numbers]

    @property
    def nbytes(self) -> int:
        return sum(self.lengths) * self.array.source.dtype.itemsize

    @property
    def stored_share(self) -> float:
        return self.stored.count / max(self.chunk_reader.blocks.count, 1)

    @property
    def is_whole(self) -> bool:
        return len(self.numbers) == self.stored.count

    @property
    def bulk_share(self) -> float:
        """About the share of its range that four in five of its distinct values span."""
        values = np.unique(np.concatenate([[], *itertools.chain(*self.values.values())]))
        least, most = self.extremes or (0.0, 0.0)
        values = values[(least <= values) & (values <= most)]
        if values.size < _FEWEST_FOR_A_BULK:
            return 0.5
        low, high = map(float, values[[values.size // 10, -1 - values.size // 10]])
        return (high / 2 - low / 2) / (most / 2 - least / 2 or 1.0) or 0.5

    def settled(self, settings: Settings | None) -> Settings | None:
        """Return settings as a job would use them, with the sampled range for a `range_error`."""
        if settings is None:
            return None
        settings = settings.for_range(self.extremes) if settings.range_error else settings
        return with_mask_kept(settings, self.array.mask, self.array.dtype)

    def warnings(self, bound: float | None) -> Iterator[str]:
        """Yield warnings if the range looks stretched, so that a share of it is too loose."""
        yield from fill_warnings(self.name, self.extremes)
        keep = self.array.settings.keep if self.array.settings else ()
        values = [part for _, parts in sorted(self.values.items()) for part in parts]
        yield from outlier_warnings(self.name, values, self.extremes, bound, keep, self.array.mask)

    def read(self, number: int) -> Array:
        if number in self.held:
            return self.held[number]
        return to_host(self.chunk_reader.read(self.chunk_reader.blocks.region(number)))

    def size_from(self, sizes: Sequence[int]) -> Size:
        """Return the size of all the array's chunks, given that of each chunk in the sample."""
        if self.is_whole:
            return Size(sum(sizes))
        lengths, count = self.lengths, len(sizes)
        scale = self.stored_share * math.prod(self.array.layout.shape) / sum(lengths)
        # Each stratum has one chunk, so neighbours stand in for two of the same stratum.
        excess = [s - sum(sizes) * n / sum(lengths) for s, n in zip(sizes, lengths, strict=True)]
        steps = [(a - b) * (a - b) / 2 for a, b in itertools.pairwise(excess)]
        each = math.fsum(steps) / len(steps) if steps else sizes[0] * sizes[0] / 4
        unseen = 1 - count / self.stored.count
        return Size(scale * sum(sizes), scale * scale * count * each * unseen)


def chunk_counts(plan: Plan, nbytes: int) -> list[int]:
    """Return how many chunks to draw of each array, for a sample of about that size."""
    total, more = sum(a.source.nbytes for a in plan.arrays) or 1, max(nbytes // SAMPLE_BYTES, 1)
    counts = [RegularGrid(a.layout.shape, a.layout.chunks).count for a in plan.arrays]
    fewest = min(max(_FEWEST_CHUNKS_IN_ALL // max(sum(n > 1 for n in counts), 1), 1), 4)
    return [
        max(min(-(-count * nbytes // total), _MOST_CHUNKS_A_SAMPLE * more), fewest * more)
        for count in counts
    ]


def draw_samples(runner: Runner, plan: Plan, counts: Sequence[int]) -> list[Sample]:
    """Read up to that many chunks of each array, spread over those that the source has stored."""
    samples = []
    for array in plan.arrays:
        chunks = RegularGrid(array.layout.shape, array.layout.chunks)
        reader = BlockReader.of(plan.source.label(array.path), array.source, chunks)
        if isinstance(reader.reader, DaskReader) and runner.workers.client is not None:
            reader = replace(reader, reader=_ClusterReader(reader.reader, runner.workers.client))
        name = field_name(plan.source, array.source)
        samples.append(Sample(array, name, reader, RangeSet.span(0, chunks.count)))
    _read(runner, samples, counts, 0)
    # Listing a dense store would take long, so only blanks in its sample lead to that.
    sparse = [n for n, s in enumerate(samples) if s.has_blanks and s.array.source.inventory]
    listed = [(samples[n].array.source, samples[n].chunk_reader.blocks) for n in sparse]
    again = {}
    for n, survey in zip(
        sparse, survey_arrays(runner, plan.source, listed, strict=True), strict=True
    ):
        old = samples[n]
        if old.array.omits_unstored and survey.occupied != old.stored:
            again[n] = samples[n] = Sample(old.array, old.name, old.chunk_reader, survey.occupied)
            if old.array.settings and old.array.settings.range_error:
                fill = fill_of(old.array.source.fill_value, old.array.dtype)
                again[n].extremes = unmasked_extremes(
                    extremes_of, fill, old.array.settings, old.array.mask
                )
    held = sum(values.nbytes for sample in samples for values in sample.held.values())
    _read(runner, list(again.values()), [counts[n] for n in again], held)
    return samples


def _read(runner: Runner, samples: Sequence[Sample], counts: Sequence[int], held: int) -> None:
    for sample, wanted in zip(samples, counts, strict=True):
        # At random within even strata, as even steps could fall on one row of the grid.
        chance, count = random.Random(0), min(wanted, sample.stored.count)
        edges = (
            [index * sample.stored.count // count for index in range(count + 1)] if count else []
        )
        ranks = (
            low + int(chance.random() * (high - low)) for low, high in itertools.pairwise(edges)
        )
        sample.numbers = list(sample.stored.at(ranks))
    tasks = (
        Task((sample, number), _examine, (sample, number), 1, is_local=True)
        for sample in samples
        for number in sample.numbers
    )
    total = sum(len(sample.numbers) for sample in samples)
    for (sample, number), found in runner.run("Sampling", tasks, total, minor=True):
        values, extremes, sample.values[number], is_blank = found
        sample.extremes = widest([sample.extremes, extremes])
        sample.has_blanks |= is_blank
        if held + values.nbytes <= SAMPLE_BYTES * 5 // 4:
            sample.held[number], held = values, held + values.nbytes


def _examine(sample: Sample, number: int) -> tuple[Array, Extremes, list[Array], bool]:
    """Return a chunk, its range, a few of its values, and whether it is nothing but fill."""
    array, values = sample.array, sample.read(number)
    extremes, few = None, []
    if array.settings and array.settings.range_error:
        extremes = unmasked_extremes(extremes_of, values, array.settings, array.mask)
        few = [
            part[:: len(sample.numbers)].copy()
            for part in sample_of(values, whole(values.shape), values.shape)
        ]
    fill = fill_of(array.source.fill_value, array.dtype)
    is_blank = array.source.inventory is not None and ((values == fill) | (values != values)).all()
    return values, extremes, few, bool(is_blank)


def sizes_of(
    runner: Runner, label: str, trials: Sequence[tuple[Sample, Sequence[Settings | None]]]
) -> list[list[Size]]:
    """Return the size of each sample's array under each of its settings, counting chunks alone."""
    found: list[dict[int, list[int]]] = [{} for _ in trials]
    tasks = (
        Task((place, number), _sizes, (sample, number, choices), 1, is_local=True)
        for place, (sample, choices) in enumerate(trials)
        for number in sample.numbers
    )
    total = sum(len(sample.numbers) for sample, _ in trials)
    for (place, number), sizes in runner.run(label, tasks, total, minor=True):
        found[place][number] = sizes
    return [
        [
            sample.size_from([own[n][choice] for n in sample.numbers])
            for choice in range(len(choices))
        ]
        for (sample, choices), own in zip(trials, found, strict=True)
    ]


def _sizes(sample: Sample, number: int, choices: Sequence[Settings | None]) -> list[int]:
    """The size of one chunk's stream under each of the settings. A shard omits one of mere fill."""
    array, values = sample.array, sample.read(number)
    chunks = array.layout.chunks
    alone = replace(
        array, layout=Layout(values.shape, chunks, array.layout.shards and chunks, chunks)
    )
    index = index_bytes(1) if array.layout.shards else 0

    def size(workspace: Workspace, choice: int) -> tuple[int, int]:
        encoder = BlockEncoder.of(replace(alone, settings=choices[choice]), 3)
        [parts] = encoder.encode(workspace, 0, [(whole(values.shape), values)]).values()
        return choice, sum(map(len, parts)) - index

    gpu = gpu_for(None) if array.settings else None
    sizes = run_overlapped(size, RangeSet.span(0, len(choices)), values.nbytes, gpu)
    return [nbytes for _, nbytes in sorted(sizes)]


def index_nbytes(sample: Sample) -> int:
    """Return about how many bytes the indices of an array's shards take."""
    layout = sample.array.layout
    if not layout.shards:
        return 0
    shards = min(layout.objects.count, sample.stored.count)
    return shards * index_bytes(RegularGrid(layout.shards, layout.chunks).count)


def metadata_nbytes(plan: Plan, samples: Sequence[Sample]) -> int:
    """Return about how many bytes a store's metadata and records take."""
    from gpuzarr.pipelines.writing.metadata import metadata_objects  # it imports Zarr

    arrays = [replace(s.array, settings=s.settled(s.array.settings)) for s in samples]
    objects = metadata_objects(plan, arrays)
    name = "zarr.json" if plan.zarr_format == 3 else ".zarray"
    copies = (structure_of(json.loads(objects[join(array.path, name)])) for array in arrays)
    return sum(map(len, objects.values())) + sum(len(json.dumps(c)) + _RECORD_BYTES for c in copies)
