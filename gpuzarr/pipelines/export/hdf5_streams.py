"""Fills the datasets that have the gpuzarr filter with streams, which HDF5 takes as they are.

The streams come from the code that writes a store's. Only one process can add chunks to a file, so
the workers of a cluster send theirs to the process that has it open. On this machine's CPU, that
process's own threads are faster.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from gpuzarr.errors import os_errors
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.pipelines.planning.plan import ArrayPlan
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.runner import Assignment, Runner
from gpuzarr.pipelines.runtime.workers import Workers
from gpuzarr.pipelines.runtime.workspace import Stream, widest
from gpuzarr.pipelines.writing.block_encoder import BlockEncoder
from gpuzarr.pipelines.writing.tasks import ArrayWriter, Written
from gpuzarr.sources.hdf5.datasets import Hdf5Reader
from gpuzarr.sources.objects.arrays import DaskReader
from gpuzarr.sources.zarr.arrays import ZarrReader
from gpuzarr.storage.protocol import Folder

# These bound the memory of the process that gathers a cluster's streams.
_TASK_BYTES, _GPU_TASK_BYTES = 64 << 20, 512 << 20
_GATHERED_BYTES = 8 << 30
NOTHING_WRITTEN = Written(0, 0, None, None)


class Filling(NamedTuple):
    """An open dataset with the filter, and the blocks of an array that are to go into it."""

    array: ArrayPlan
    dataset: Any
    block_reader: BlockReader
    blocks: RangeSet


@dataclass(frozen=True)
class _ChunkWriter(ArrayWriter):
    """Hands each chunk's number and stream to `put`, where its base would store an object."""

    put: Callable[[int, Stream], None] = field(kw_only=True)

    def store(self, number: int, parts: Sequence[Stream]) -> None:
        [stream] = parts
        self.put(number, stream)


def fill_here(place: Folder, filling: Filling) -> Written:
    """Encode and write all of a dataset in the task that is running. `place` is its file's."""
    if not filling.blocks:
        return NOTHING_WRITTEN
    return _writer(place, filling).write(filling.block_reader, filling.blocks)


def fill_by_workers(
    runner: Runner, label: str, place: Folder, fillings: Sequence[Filling]
) -> list[Written]:
    """Have the job's workers encode the chunks of each dataset, and return what each one got."""
    workers, assignments = runner.workers, []
    if any(not filling.block_reader.is_held for filling in fillings):
        workers.start()
    task_bytes = _GPU_TASK_BYTES if workers.has_gpu_workers else _TASK_BYTES
    for index, filling in enumerate(fillings):
        block_reader, writer = filling.block_reader, _writer(place, filling)
        if _suits_threads(workers, block_reader):
            work, block_reader = (
                partial(_written_directly, writer),
                replace(block_reader, is_held=True),
            )
            assignments.append(Assignment(index, work, block_reader, filling.blocks))
            continue
        gather = partial(_gathered, ArrayWriter(writer.encoder, place, mask=writer.mask))
        count = max(task_bytes // max(block_reader.block_bytes, 1), 1)
        assignments += [
            Assignment(index, gather, block_reader, blocks)
            for blocks in _runs_of(filling.blocks, count)
        ]
    totals = [NOTHING_WRITTEN] * len(fillings)
    is_gathered = not all(assignment.block_reader.is_held for assignment in assignments)
    most = _GATHERED_BYTES // task_bytes if is_gathered else None
    for (index, _), (written, streams) in runner.run_blocks(label, assignments, most_tasks=most):
        with os_errors(f"cannot write {place.location}"):
            for number, stream in streams:
                _put(fillings[index], number, stream)
        totals[index] = summed(totals[index], written)
    return totals


def _suits_threads(workers: Workers, block_reader: BlockReader) -> bool:
    """Return whether this process is to encode an array itself."""
    if workers.client is None or block_reader.is_held:
        return True
    needs_processes = isinstance(block_reader.reader, Hdf5Reader | ZarrReader | DaskReader)
    return not (needs_processes or workers.is_users or workers.has_gpu_workers)


def summed(one: Written, other: Written) -> Written:
    """Return what two tasks have written together."""
    counts = one.objects + other.objects, one.nbytes + other.nbytes
    return Written(*counts, one.backend or other.backend, widest([one.extremes, other.extremes]))


def _writer(place: Folder, filling: Filling) -> _ChunkWriter:
    """Return the writer of a dataset's chunks.

    What lies beyond the array's edge is the dataset's fill, as it shows if the dataset grows.
    """
    encoder = replace(BlockEncoder.of(filling.array, 3), fill_value=filling.dataset.fillvalue)
    return _ChunkWriter(encoder, place, mask=filling.array.mask, put=partial(_put, filling))


def _put(filling: Filling, number: int, stream: Stream) -> None:
    corner = [axis.start for axis in filling.array.layout.objects.region(number)]
    filling.dataset.id.write_direct_chunk(corner, stream)


def _written_directly(
    writer: _ChunkWriter, block_reader: BlockReader, blocks: RangeSet
) -> tuple[Written, list[tuple[int, bytes]]]:
    return writer.write(block_reader, blocks), []


def _gathered(
    writer: ArrayWriter, block_reader: BlockReader, blocks: RangeSet
) -> tuple[Written, list[tuple[int, bytes]]]:
    streams: list[tuple[int, bytes]] = []

    def keep(number: int, stream: Stream) -> None:
        streams.append((number, bytes(stream)))  # a GPU's lies in a buffer that is used again

    gathering = _ChunkWriter(writer.encoder, writer.target, mask=writer.mask, put=keep)
    return gathering.write(block_reader, blocks), streams


def _runs_of(blocks: RangeSet, count: int) -> Iterator[RangeSet]:
    numbers = iter(blocks)
    while run := RangeSet.of(itertools.islice(numbers, count)):
        yield run
