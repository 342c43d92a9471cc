"""Takes a plan to finished HDF5 or NetCDF files, and skips those that an earlier run finished.

A file takes its name once it is whole, and then ends in a record of its job. So the files
themselves show how far a job has come, and there is no journal.
"""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gpuzarr.codecs.write_once import is_write_once
from gpuzarr.errors import JobError, UsageError, os_errors
from gpuzarr.messages import Remedy, Setting
from gpuzarr.pipelines.export.files import check_file_target, write_file
from gpuzarr.pipelines.export.hdf5_filtering import with_filters_planned, with_new_bound
from gpuzarr.pipelines.export.hdf5_streams import Filling, fill_by_workers, fill_here
from gpuzarr.pipelines.hdf5_targets.mirror import Fill, Mirror, Outcome, Storage, storage_by_dataset
from gpuzarr.pipelines.hdf5_targets.naming import FileTarget
from gpuzarr.pipelines.planning.hdf5_originals import left_out_of
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan, digest, field_name
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.calls import Task
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.source_size import growth_warnings, size_on_disk
from gpuzarr.pipelines.runtime.survey import Survey, survey_arrays
from gpuzarr.pipelines.writing.block_encoder import BlockEncoder
from gpuzarr.pipelines.writing.journal import ArrayJournal
from gpuzarr.pipelines.writing.lock import Lock
from gpuzarr.pipelines.writing.report import Report, finished_array, planned
from gpuzarr.pipelines.writing.state import ArrayState, measure_ranges, warnings_from_values
from gpuzarr.pipelines.writing.tasks import ArrayWriter, Written
from gpuzarr.sources.core.protocol import Origin
from gpuzarr.sources.hdf5.arrays import DatasetId
from gpuzarr.sources.hdf5.job_record import JobRecord, read_job_record
from gpuzarr.storage.details import selections_in
from gpuzarr.storage.locations import File, check_apart, file_at
from gpuzarr.storage.protocol import Folder
from gpuzarr.storage.record import JOURNAL, is_node

_LABEL = "Compressing"
# This many workers that each write a file outrun one process that writes for a whole cluster.
_ENOUGH_FILES = 4


@dataclass(frozen=True)
class _FileWork:
    """Copies one file of the source to its place. It pickles, so that a worker can do it."""

    mirror: Mirror
    place: Folder
    record: JobRecord
    stamps: dict[File, str]
    """Of the files that it reads, as they were when the job began."""

    def run(self, fill: Fill | None = None) -> Outcome:
        with os_errors(f"cannot write {self.place.location}"), self.place.staged_file("") as draft:
            outcome = self.mirror.write(draft, fill or self._fill_here)
            if changed := next((f for f, stamp in self.stamps.items() if f.stamp != stamp), None):
                raise _changed(changed.location)
            _with_sizes(self.record, outcome.arrays).append_to(draft)
        return outcome

    def _fill_here(self, fillings: Sequence[Filling]) -> list[Written]:
        return [fill_here(self.place, filling) for filling in fillings]


class FileJob:
    """Writes the files that a target stands for."""

    def __init__(self, plan: Plan, target: FileTarget, runner: Runner, overwrite: bool) -> None:
        self._plan = with_filters_planned(plan, target.file_format)
        self._target, self._runner, self._overwrite = target, runner, overwrite
        self._name = target.name
        self._warnings, self._not_carried = self._plan.warnings, list(plan.not_carried)
        if target.originals:  # a copy has all that is in the files, even what Zarr could not hold
            restated = set(plan.source.restated)
            self._not_carried = [note for note in self._not_carried if note not in restated]
            self._warnings = [warning for warning in self._warnings if warning not in restated]
        elif target.folder and len(plan.source.hdf5_files) > 1:
            self._warnings.append(
                f"the {len(plan.source.hdf5_files)} files are joined into one, as the selection or "
                "the format would make their headers untrue"
            )
        self._states: dict[str, ArrayState] = {}
        self._stamps: dict[File, str] = {}

    def run(self, *, dry_run: bool = False) -> Report:
        """Write what is missing, and return the report. A `dry_run` only checks the target."""
        start, source = time.perf_counter(), self._plan.source
        with os_errors(f"cannot write {self._name}"):
            self._check_place()
            self._stamps = {file: file.stamp for file in [*source.files, *self._target.originals]}
            surveys = self._survey()
            digests = self._source_digest(surveys), self._settings_digest
            record = JobRecord(*digests, {}, {}, selections_in(source.details))
            finished = self._finished(record)
            if dry_run:
                return self._report("planned", size_on_disk(source, None))
            self._states = {s.plan.path: s for s in map(self._state, self._plan.arrays, surveys)}
            for earlier in finished.values():
                self._take_in(earlier)
            if missing := [n for n in range(len(self._target.places)) if n not in finished]:
                self._write(missing, record)
            elif self._target.folder:
                Lock(self._target.folder).clear_leftovers()
            sizes = (file.size for file in map(file_at, self._target.places) if file)
            stored = sum(sizes)
        status = "already finished" if not missing else "resumed" if finished else "written"
        report = self._finished_report(status, size_on_disk(source, surveys), stored)
        seconds = self._runner.workers.seconds_since(start)
        return replace(report, seconds=seconds)

    def _check_place(self) -> None:
        places = self._plan.source.places
        for place in self._target.places:
            check_apart(place.location, places)
        if folder := self._target.folder:
            Lock(folder).refuse_if_held()
            if is_node(folder) or folder.stat(JOURNAL):
                raise UsageError(f"the target {folder.location} is a Zarr store: choose another")

    def _survey(self) -> list[Survey]:
        arrays = [(array.source, array.layout.blocks) for array in self._plan.arrays]
        return survey_arrays(self._runner, self._plan.source, arrays, strict=True)

    def _source_digest(self, surveys: Sequence[Survey]) -> str:
        if any(array.source.origin is not Origin.STAMPED for array in self._plan.arrays):
            return ""
        stamps = [file.stamp for file in self._stamps], [survey.stamps for survey in surveys]
        return digest(self._plan.source_digest, stamps)

    @property
    def _settings_digest(self) -> str:
        return digest(
            self._plan.settings_digest, self._target.file_format, len(self._target.places)
        )

    def _finished(self, wanted: JobRecord) -> dict[int, JobRecord]:
        """Return the record of each file that this job has finished, and refuse any other file."""
        finished = {}
        for number, place in enumerate(self._target.places):
            found = (file := file_at(place)) and read_job_record(file)
            is_same_source = found and wanted.source and found.source == wanted.source
            if found and is_same_source and found.settings == wanted.settings:
                finished[number] = found
            elif found and wanted.source and not self._overwrite:
                cause = (
                    "with other settings"
                    if is_same_source
                    else "from another source, or one that has changed"
                )
                raise UsageError(
                    f"{place.location} was written {cause}",
                    Remedy("choose another target, or give {}", Setting("overwrite", True)),
                )
            else:
                check_file_target(self._plan, place, self._target.file_format, self._overwrite)
        return {} if self._overwrite and len(finished) == len(self._target.places) else finished

    def _state(self, array: ArrayPlan, survey: Survey) -> ArrayState:
        label = self._plan.source.label(array.path)
        block_reader = BlockReader.of(label, array.source, array.layout.blocks, survey.stored)
        writer = ArrayWriter(BlockEncoder.of(array, 3), self._target.places[0])
        return ArrayState(array, survey, block_reader, writer, ArrayJournal())

    def _take_in(self, earlier: JobRecord) -> None:
        """Count a finished file, and keep to its bounds, so that no range is measured again."""
        for path, state in self._states.items():
            objects, nbytes = earlier.sizes.get(path, (0, 0))
            state.found_objects += objects
            state.nbytes += nbytes
            state.journal.abs_error = earlier.bounds.get(path)

    def _write(self, missing: list[int], record: JobRecord) -> None:
        with self._locked():
            plan = self._settled_plan()
            bounds = {path: state.journal.abs_error for path, state in self._states.items()}
            record = replace(record, bounds={p: b for p, b in bounds.items() if b is not None})
            if not self._target.originals:
                self._export(plan, record)
                return
            if len(self._target.places) > 1:  # a set must never have files of two jobs
                for file in filter(None, (file_at(self._target.places[n]) for n in missing)):
                    file.folder.delete(file.name)
            for outcome in self._mirror(plan, missing, record):
                self._count(outcome.arrays)
                self._warnings += outcome.warnings
            self._confirm_source(record)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the lock of a folder with several files. One file is locked by its draft."""
        folder = self._target.folder
        if folder is None or len(self._target.places) == 1:
            yield
            return
        with (lock := Lock(folder)).held():
            try:
                self._runner.workers.check_target(folder, lock.permit)
                yield
            except JobError as error:
                error.add_note("once that is mended, the same command resumes the job")
                raise

    def _settled_plan(self) -> Plan:
        """Measure each range that a bound is a share of, and return the plan with those bounds."""
        states = self._states.values()
        unsettled = [s for s in states if s.has_range_error and s.journal.abs_error is None]
        measure_ranges(self._runner, unsettled)
        for state in unsettled:
            state.journal.abs_error = state.measured_bound
        return replace(self._plan, arrays=[with_new_bound(state.settled) for state in states])

    def _export(self, plan: Plan, record: JobRecord) -> None:
        def finish(draft: Path, written: dict[str, Written]) -> None:
            self._confirm_source(record)
            self._count(written)
            _with_sizes(record, written).append_to(draft)

        [place], file_format = self._target.places, self._target.file_format
        plan = replace(plan, warnings=list(plan.warnings), not_carried=list(plan.not_carried))
        report = write_file(
            plan, self._runner, place, self._name, file_format, self._overwrite, 0, _LABEL, finish
        )
        self._warnings, self._not_carried = list(report.warnings), list(report.not_carried)

    def _mirror(self, plan: Plan, missing: list[int], record: JobRecord) -> Iterator[Outcome]:
        """Copy those files: each on a worker of its own, or else each with all of the workers."""
        works = list(self._file_works(plan, missing, record))
        workers = self._runner.workers
        workers.start()
        is_slow = any(a.settings and is_write_once(a.settings) for a in plan.arrays)
        enough = workers.thread_count() if is_slow else min(workers.thread_count(), _ENOUGH_FILES)
        if len(works) < max(enough, 2):
            for work in works:
                yield work.run(partial(fill_by_workers, self._runner, _LABEL, work.place))
            return
        share = sum(array.source.nbytes for array in plan.arrays) / len(self._target.places)
        tasks = [Task(None, work.run, (), int(share)) for work in works]
        for _, outcome in self._runner.run_pass(_LABEL, tasks, int(share) * len(tasks)):
            yield outcome

    def _file_works(self, plan: Plan, numbers: list[int], record: JobRecord) -> Iterator[_FileWork]:
        """Yield the work of copying each of those files.

        Each gets what it needs to know of its own file, and of those that are not in the set.
        """
        target, by_file = self._target, defaultdict[str, dict[DatasetId, Storage]](dict)
        for identity, storage in storage_by_dataset(plan).items():
            by_file[identity[0]][identity] = storage
        own = {_real_location(file) for file in plan.source.hdf5_files}
        shared = {k: v for at, found in by_file.items() if at not in own for k, v in found.items()}
        stamps = {f: stamp for f, stamp in self._stamps.items() if _real_location(f) not in own}
        siblings = frozenset(file.name for file in target.originals if target.folder)
        left_out = left_out_of(plan.source)
        for number in numbers:
            file = target.originals[number]
            mirror = Mirror(file, shared | by_file[_real_location(file)], siblings, left_out)
            own_stamps = stamps | {file: self._stamps[file]}
            yield _FileWork(mirror, target.places[number], record, own_stamps)

    def _confirm_source(self, record: JobRecord) -> None:
        if self._source_digest(self._survey()) != record.source:
            raise _changed(self._plan.source.name)

    def _count(self, arrays: dict[str, Written]) -> None:
        for path, written in arrays.items():
            if state := self._states.get(path):  # a table is written whole, and not by its columns
                state.count(written)

    def _report(self, status: str, on_disk: int | None) -> Report:
        return replace(
            planned(self._plan, self._name),
            status=status,
            format=self._target.file_format,
            warnings=tuple(dict.fromkeys([*self._warnings, *self._runner.workers.warnings])),
            not_carried=tuple(self._not_carried),
            source_nbytes_on_disk=on_disk,
        )

    def _finished_report(self, status: str, on_disk: int | None, stored: int) -> Report:
        states = list(self._states.values())
        for state in states:
            name = field_name(self._plan.source, state.plan.source)
            self._warnings += warnings_from_values(name, state)
            self._not_carried += state.survey.not_carried(name)
        if any(state.plan.rounds for state in states):  # a mere copy need not be smaller
            metadata_bytes = stored - sum(state.nbytes for state in states)
            self._warnings += growth_warnings(on_disk, stored, metadata_bytes)
        return replace(
            self._report(status, on_disk),
            arrays=tuple(replace(finished_array(state), shards=None) for state in states),
            compressed_nbytes=stored,
            backends=tuple(sorted({name for state in states for name in state.backends})),
        )


def _with_sizes(record: JobRecord, arrays: dict[str, Written]) -> JobRecord:
    return replace(record, sizes={path: [w.objects, w.nbytes] for path, w in arrays.items()})


def _real_location(file: File) -> str:
    """Return a file's location with symbolic links resolved, as the IDs of its datasets have it."""
    return file.folder.child(file.name).location


def _changed(name: str) -> JobError:
    return JobError(
        f"the source {name} changed while it was read",
        Remedy("wait until it is at rest, and give {}", Setting("overwrite", True)),
    )
