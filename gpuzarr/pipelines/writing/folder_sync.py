"""Syncs the folders of a job's objects, once each, before the job publishes its metadata."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpuzarr.errors import os_errors
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.pipelines.runtime.calls import Task
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.writing.block_encoder import BlockEncoder
from gpuzarr.pipelines.writing.state import ArrayState
from gpuzarr.storage.protocol import Folder

_OBJECTS_A_TASK = 1024


def settle_objects(runner: Runner, target: Folder, arrays: Sequence[ArrayState]) -> None:
    """Make the name of every object durable, whichever run or worker wrote it.

    Until then a power cut can only lose a whole object, which a resumed job writes again.
    """
    if not target.needs_settling:
        return
    written = [(array, array.plan.layout.objects_in(array.needed)) for array in arrays]

    def tasks() -> Iterator[Task]:
        for array, objects in written:
            is_local = array.block_reader.is_held or objects.count <= _OBJECTS_A_TASK
            for part in objects.split(_OBJECTS_A_TASK):
                arguments = (target, array.unsettled_writer.encoder, part)
                yield Task(None, _settle, arguments, part.count, is_local=is_local)

    for _ in runner.run("Syncing", tasks(), sum(o.count for _, o in written), minor=True):
        pass


def _settle(target: Folder, encoder: BlockEncoder, objects: RangeSet) -> None:
    with os_errors(f"cannot write {target.location}"):
        target.settle(*map(encoder.key, objects))
