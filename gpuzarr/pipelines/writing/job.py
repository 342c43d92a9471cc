"""Takes a plan to a finished store, from wherever an earlier run left off.

    prepare   check the target -> list the source -> find what an earlier run has finished
    execute   measure ranges -> write the missing objects -> sync their folders
    publish   list the source again -> write the metadata

One lock is held across the last two. Nothing is altered before it is taken, so a job that is
refused leaves no trace.
"""

from __future__ import annotations

import contextlib
import copy
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from gpuzarr.errors import JobError, UnreadableSourceError, os_errors
from gpuzarr.messages import Remedy, Setting
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan, digest
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.survey import Survey, survey_arrays
from gpuzarr.pipelines.writing.block_encoder import BlockEncoder
from gpuzarr.pipelines.writing.folder_sync import settle_objects
from gpuzarr.pipelines.writing.journal import ArrayJournal, Journal
from gpuzarr.pipelines.writing.resume import Earlier, resume_from
from gpuzarr.pipelines.writing.state import ArrayState, complete_boxes, measure_ranges, write_blocks
from gpuzarr.pipelines.writing.target import OtherContentError, Target
from gpuzarr.sources.core.protocol import Origin
from gpuzarr.storage.locations import check_apart
from gpuzarr.storage.protocol import Folder, join
from gpuzarr.storage.record import RECORD, structure_of

Status = Literal["written", "resumed", "already finished"]


@dataclass
class Work:
    """What a job has to do, and how far it has come."""

    arrays: list[ArrayState]
    journal: Journal
    target_state: list[bytes | None]
    """What `Target.state` gave before the target was examined."""
    earlier: Earlier | None = None
    """What an earlier run left, if this one goes on from that."""
    metadata_bytes: int = 0

    @property
    def is_published(self) -> bool:
        """Whether an earlier run wrote the metadata, so that only lost objects can be missing."""
        return isinstance(self.earlier, dict)

    @property
    def is_finished(self) -> bool:
        """Whether there is nothing left to write."""
        return self.is_published and not any(array.needed - array.done for array in self.arrays)


class Job:
    """Writes the store that a plan describes, or finishes one that an earlier run began."""

    def __init__(self, plan: Plan, target: Target, runner: Runner, overwrite: bool) -> None:
        self.plan, self.runner, self._target = plan, runner, target
        self.limits = target.admit(plan, runner.workers)
        """A warning for each thing that the target cannot offer, such as resuming."""
        self._overwrite, self._reads_source = overwrite, True

    @property
    def target(self) -> Folder:
        return self._target.folder

    def with_plan(self, plan: Plan, *, reads_source: bool = True) -> Job:
        """Return this job with another plan. Unless it `reads_source`, it goes by stamps alone."""
        job = copy.copy(self)
        job.plan, job._reads_source = plan, reads_source
        return job

    @property
    def _is_held(self) -> bool:
        return all(array.source.origin is Origin.HELD for array in self.plan.arrays)

    def earlier_run(self) -> Earlier | None:
        """Return what this same job has left, and refuse a target that holds anything else."""
        with os_errors(f"cannot read {self._target.folder.location}"):
            self._target.check_place(self.plan.source.places)
            self._target.lock.refuse_if_held()
            try:
                if journal := self._target.journal(self.plan):
                    return journal
            except OtherContentError:
                if not self._overwrite:
                    raise
            self._target.check_clearing()
            return None if self._overwrite else self._target.records(self.plan)

    def run(self, label: str) -> tuple[Work, Status]:
        """Prepare, execute and publish the job. Progress shows its writing as `label`."""
        with os_errors(f"cannot write {self._target.folder.location}"):
            work = self.prepare()
            if work.is_finished:
                self._tidy(work)
                return work, "already finished"
            with self._locked(work):
                self.execute(work, label)
                return work, self.publish(work)

    def prepare(self) -> Work:
        """Compare the source with what the target holds, and return the work. Alters nothing."""
        target = self._target
        state, earlier = target.state(), self.earlier_run()
        if self.runner.workers.is_users and not self._is_held:
            with self._resumable():
                self.runner.workers.start()
        files, surveys = self._survey()
        if earlier is not None:
            work = self._fresh_work(files, surveys, state)
            change = resume_from(
                self.runner, work.arrays, work.journal, earlier, reads_source=self._reads_source
            )
            if not change:
                return replace(work, earlier=earlier)
            if not self._overwrite:
                raise OtherContentError(
                    f"the source {self.plan.source.name} has changed since "
                    f"{target.folder.location} was begun, or is another ({change})"
                )
            target.check_clearing()
        return self._fresh_work(files, surveys, state)

    def execute(self, work: Work, label: str) -> None:
        """Write every object that the target lacks. The caller holds the lock."""
        target = self._target
        with self._resumable():
            if not self._is_held:
                target.check_workers(self.runner.workers)
            if work.earlier is None:
                target.begin(self.plan, work.journal)
            self._write(work, label)
            settle_objects(self.runner, target.folder, work.arrays)

    def publish(self, work: Work) -> Status:
        """Confirm that the source has not changed, and write the metadata, under the same lock."""
        self._confirm_source(work)
        objects = self._metadata(work)
        if not work.is_published:
            with self._resumable():
                self._target.publish(objects)
        return "resumed" if work.earlier else "written"

    @contextlib.contextmanager
    def _locked(self, work: Work) -> Iterator[None]:
        """Hold the target's lock, unless another job has been there since `work` was prepared."""
        with self._target.locked():
            if self._target.state() != work.target_state:
                raise self._target.lock.taken()
            yield

    def _tidy(self, work: Work) -> None:
        """Size a finished store's metadata, and do what a run that was killed last left undone."""
        self._metadata(work)
        settle_objects(self.runner, self._target.folder, work.arrays)
        self._target.lock.clear_leftovers()

    def _survey(self) -> tuple[str, list[Survey]]:
        """Return a digest of the stamps of the source's files, and a survey of each array."""
        source = self.plan.source
        with os_errors(f"cannot read {source.name}"):
            files = digest([file.stamp for file in source.files])
        arrays = [(array.source, array.layout.blocks) for array in self.plan.arrays]
        surveys = survey_arrays(self.runner, source, arrays, strict=True)
        check_apart(self._target.folder.location, {link for s in surveys for link in s.links})
        return files, surveys

    def _fresh_work(self, files: str, surveys: list[Survey], state: list[bytes | None]) -> Work:
        arrays = list(map(self._fresh_state, self.plan.arrays, surveys))
        journals = {array.plan.path: array.journal for array in arrays}
        journal = Journal(self.plan.source_digest, self.plan.settings_digest, files, journals)
        return Work(arrays, journal, state)

    def _fresh_state(self, array: ArrayPlan, survey: Survey) -> ArrayState:
        label, target = self.plan.source.label(array.path), self._target
        block_reader = BlockReader.of(label, array.source, array.layout.blocks, survey.stored)
        encoder = BlockEncoder.of(array, self.plan.zarr_format)
        writer = target.writer(encoder)
        return ArrayState(array, survey, block_reader, writer, ArrayJournal(survey.stamps))

    def _write(self, work: Work, label: str) -> None:
        try:
            unsettled = [
                a for a in work.arrays if a.has_range_error and a.journal.abs_error is None
            ]
            measure_ranges(self.runner, unsettled, lambda: self._save(work))
            for array in unsettled:
                array.journal.abs_error = array.measured_bound
            self._save(work)
            self._target.declare(self.plan, [array.settled for array in work.arrays])
            write_blocks(self.runner, work.arrays, label, self._target.collect)
            if not work.is_published:
                complete_boxes(self.runner, work.arrays)
        except BaseException as error:
            work.journal.read_failed |= isinstance(error, UnreadableSourceError)
            with contextlib.suppress(OSError):  # the first failure is the one to report
                self._save(work)
            raise

    @contextlib.contextmanager
    def _resumable(self) -> Iterator[None]:
        try:
            with os_errors(f"cannot write {self._target.folder.location}"):
                yield
        except JobError as error:
            if self._target.can_resume:
                error.add_note("once that is mended, the same command resumes the job")
            raise

    def _save(self, work: Work) -> None:
        if not work.is_published:  # a store that only needs lost objects stays a finished one
            self._target.save(work.journal)

    def _confirm_source(self, work: Work) -> None:
        files, surveys = self._survey()
        stamps = [array.survey.stamps for array in work.arrays]
        if files != work.journal.files or stamps != [survey.stamps for survey in surveys]:
            raise JobError(
                f"the source {self.plan.source.name} changed while it was read",
                Remedy("wait until it is at rest, and give {}", Setting("overwrite", True)),
            )

    def _metadata(self, work: Work) -> dict[str, bytes]:
        from gpuzarr.pipelines.writing.metadata import metadata_objects  # it imports Zarr

        objects = metadata_objects(self.plan, [array.settled for array in work.arrays])
        name = "zarr.json" if self.plan.zarr_format == 3 else ".zarray"
        for array in work.arrays:
            document = json.loads(objects[join(array.plan.path, name)])
            record = replace(array.record(work.journal), metadata=structure_of(document))
            objects[join(array.plan.path, RECORD)] = record.to_bytes()
        work.metadata_bytes = sum(map(len, objects.values()))
        return objects
