"""Takes a plan to a finished store, from wherever an earlier run left off.

    list the source -> check the target -> lock -> measure -> write -> sync -> list again -> publish

Nothing is altered before the lock, so a job that is refused leaves no trace.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace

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
from gpuzarr.pipelines.writing.state import ArrayState, measure_ranges, write_blocks
from gpuzarr.pipelines.writing.target import OtherContentError, Target
from gpuzarr.pipelines.writing.tasks import ArrayWriter
from gpuzarr.sources.core.protocol import Origin
from gpuzarr.storage.locations import check_apart
from gpuzarr.storage.protocol import join
from gpuzarr.storage.record import RECORD, structure_of


class Job:
    def __init__(self, plan: Plan, target: Target, runner: Runner, overwrite: bool) -> None:
        self.plan, self.runner, self._target = plan, runner, target
        self._overwrite = overwrite
        self._journal = Journal(plan.source_digest, plan.settings_digest)
        self._is_published = False
        self.arrays: list[ArrayState] = []
        self.metadata_bytes = 0

    @property
    def _is_held(self) -> bool:
        return all(array.source.origin is Origin.HELD for array in self.plan.arrays)

    def earlier_run(self) -> Earlier | None:
        """What this same job has left. Refuses a target that holds anything else."""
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

    def run(self, label: str) -> str:
        """Returns "written", "resumed" or "already finished"."""
        target = self._target
        with os_errors(f"cannot write {target.folder.location}"):
            state, earlier = target.state(), self.earlier_run()
            if self.runner.workers.is_users and not self._is_held:
                with self._resumable():
                    self.runner.workers.start()
            files, surveys = self._survey()
            self._start_afresh(files, surveys)
            if earlier and (
                change := resume_from(self.runner, self.arrays, self._journal, earlier)
            ):
                if not self._overwrite:
                    raise OtherContentError(
                        f"the source {self.plan.source.name} has changed since "
                        f"{target.folder.location} was begun, or is another ({change})"
                    )
                target.check_clearing()
                earlier = None
                self._start_afresh(files, surveys)
            self._is_published = isinstance(earlier, dict)
            if self._is_published and not any(a.needed - a.done for a in self.arrays):
                self._metadata()
                settle_objects(self.runner, target.folder, self.arrays)
                target.lock.clear_leftovers()
                return "already finished"
            with target.lock.held():
                if target.state() != state:
                    raise target.lock.taken()
                with self._resumable():
                    if not self._is_held:
                        self.runner.workers.check_target(target.folder, target.lock.permit)
                    if earlier is None:
                        target.begin(self.plan, self._journal)
                    self._write(label)
                    settle_objects(self.runner, target.folder, self.arrays)
                self._confirm_source()
                objects = self._metadata()
                with self._resumable():
                    if not self._is_published:
                        target.publish(objects)
        return "resumed" if earlier else "written"

    def _survey(self) -> tuple[str, list[Survey]]:
        """A digest of the stamps of the source's files, and a survey of each array."""
        source = self.plan.source
        with os_errors(f"cannot read {source.name}"):
            files = digest([file.stamp for file in source.files])
        arrays = [(array.source, array.layout.blocks) for array in self.plan.arrays]
        surveys = survey_arrays(self.runner, source, arrays, strict=True)
        check_apart(self._target.folder.location, {link for s in surveys for link in s.links})
        return files, surveys

    def _start_afresh(self, files: str, surveys: list[Survey]) -> None:
        self.arrays = list(map(self._fresh_state, self.plan.arrays, surveys))
        journals = {array.plan.path: array.journal for array in self.arrays}
        self._journal = Journal(self._journal.source, self._journal.settings, files, journals)

    def _fresh_state(self, array: ArrayPlan, survey: Survey) -> ArrayState:
        label, target = self.plan.source.label(array.path), self._target
        block_reader = BlockReader.of(label, array.source, array.layout.blocks, survey.stored)
        encoder = BlockEncoder.of(array, self.plan.zarr_format)
        writer = ArrayWriter(encoder, target.folder, target.lock.permit)
        return ArrayState(array, survey, block_reader, writer, ArrayJournal(survey.stamps))

    def _write(self, label: str) -> None:
        try:
            unsettled = [
                a for a in self.arrays if a.has_range_error and a.journal.abs_error is None
            ]
            measure_ranges(self.runner, unsettled, self._save)
            for array in unsettled:
                array.journal.abs_error = array.measured_bound
            self._save()
            write_blocks(self.runner, self.arrays, label)
        except BaseException as error:
            self._journal.read_failed |= isinstance(error, UnreadableSourceError)
            with contextlib.suppress(OSError):  # the first failure is the one to report
                self._save()
            raise

    @contextlib.contextmanager
    def _resumable(self) -> Iterator[None]:
        try:
            with os_errors(f"cannot write {self._target.folder.location}"):
                yield
        except JobError as error:
            error.add_note("once that is mended, the same command resumes the job")
            raise

    def _save(self) -> None:
        if not self._is_published:  # a store that only needs lost objects stays a finished one
            self._target.save(self._journal)

    def _confirm_source(self) -> None:
        files, surveys = self._survey()
        stamps = [array.survey.stamps for array in self.arrays]
        if files != self._journal.files or stamps != [survey.stamps for survey in surveys]:
            raise JobError(
                f"the source {self.plan.source.name} changed while it was read",
                Remedy("wait until it is at rest, and give {}", Setting("overwrite", True)),
            )

    def _metadata(self) -> dict[str, bytes]:
        from gpuzarr.pipelines.writing.metadata import metadata_objects  # it imports Zarr

        objects = metadata_objects(self.plan, [array.settled for array in self.arrays])
        name = "zarr.json" if self.plan.zarr_format == 3 else ".zarray"
        for array in self.arrays:
            document = json.loads(objects[join(array.plan.path, name)])
            record = replace(array.record(self._journal), metadata=structure_of(document))
            objects[join(array.plan.path, RECORD)] = record.to_bytes()
        self.metadata_bytes = sum(map(len, objects.values()))
        return objects
