"""Prepares a store's particles for `decompress`: cuts a region out, and restores their order."""

from __future__ import annotations

from collections.abc import Callable

from gpuzarr.errors import UsageError
from gpuzarr.messages import Remedy, Setting
from gpuzarr.pipelines.particles import matching
from gpuzarr.pipelines.particles.cut_out import Corners, cut_out
from gpuzarr.pipelines.particles.ordered_job import run_after_sort, space_for
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.writing.job import Job
from gpuzarr.pipelines.writing.report import Report
from gpuzarr.sources.core.protocol import Source
from gpuzarr.storage.locations import exists
from gpuzarr.storage.protocol import Folder


class ParticleExport:
    """Shows a store as it is to be written out. Plan for its `source`, and write that through it.

    A store with no sorted particles, and no region to cut out, passes as it is.
    """

    def __init__(
        self,
        store: Source,
        box: Corners | None,
        runner: Runner,
        target: Folder,
        scratch: Folder | None,
        *,
        is_file: bool,
        progress: bool,
    ) -> None:
        self._runner, self._target, self._progress = runner, target, progress
        store = cut_out(store, box, runner) if box else store
        self._snapshot = matching.restored(store, space_for(target, scratch, is_file=is_file))
        self.source = matching.without_stale_cells(
            self._snapshot.source if self._snapshot else store
        )

    @property
    def needs_sorting(self) -> bool:
        """Whether `source` can be read only while it is written."""
        return self._snapshot is not None

    def write_store(self, job: Job, run: Callable[[Job], Report]) -> Report:
        """Have `run` carry out a job, once the particles are in order."""
        if not self._snapshot:
            return run(job)
        self._snapshot.restrict_to({array.path for array in job.plan.arrays})
        return run_after_sort(self._snapshot, job, run, progress=self._progress)

    def write_file(self, part: Source, write: Callable[[], Report], *, overwrite: bool) -> Report:
        """Have `write` make a file of a part of `source`, once the particles are in order."""
        if not self._snapshot:
            return write()
        if not overwrite and exists(self._target):  # which is better learnt before the sort
            remedy = Remedy("choose another, or give {}", Setting("overwrite", True))
            raise UsageError(f"the target {self._target.location} exists", remedy)
        self._snapshot.restrict_to({array.path for array in part.arrays})
        self._snapshot.check_space(self._runner)
        with self._snapshot.sorted(self._runner, progress=self._progress):
            return write()
