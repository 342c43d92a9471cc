"""Appends a source to a store, from wherever an earlier run left off.

    prepare   match the arrays -> find the steps that the store has -> plan the others
    write     objects beyond the store's end, and those that the end cuts through
    commit    list the source again -> save the new metadata in the journal -> switch to it

One lock is held across the last two. Until the switch, readers see the store as it was.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from gpuzarr.errors import JobError, UsageError, os_errors
from gpuzarr.format.header import Header, make_header
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.pipelines.appending.commit import commit, digest_of, is_pending, new_metadata
from gpuzarr.pipelines.appending.growth import Growth, keys_beyond, plan_growth, write_and_settle
from gpuzarr.pipelines.appending.journal import AppendJournal
from gpuzarr.pipelines.appending.matching import length_of, match_arrays, rule_warnings
from gpuzarr.pipelines.appending.presence import Presence, find_presence
from gpuzarr.pipelines.appending.summary import summary
from gpuzarr.pipelines.planning.plan import digest
from gpuzarr.pipelines.planning.rules import Rules
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.devices import distinct_headers
from gpuzarr.pipelines.runtime.runner import Assignment, Runner
from gpuzarr.pipelines.writing.report import Report
from gpuzarr.pipelines.writing.target import Target
from gpuzarr.pipelines.writing.tasks import ArrayWriter
from gpuzarr.sources.core.protocol import Origin, Source
from gpuzarr.sources.joining.join import Joined
from gpuzarr.sources.zarr.metadata import StoredArray
from gpuzarr.sources.zarr.tree import add_zarr
from gpuzarr.storage.locations import check_apart
from gpuzarr.storage.protocol import join
from gpuzarr.storage.record import APPEND_FOLDER, JOURNAL, WORK_FOLDER, is_node

_CHECKPOINT_SECONDS = 5


def open_store(target: Target, name: str, dimension: str, dry_run: bool) -> Source | None:
    """Return the store to append to, or None if the target has no finished one yet.

    An append that was interrupted while it switched the metadata is finished first.
    """
    folder = target.folder
    with os_errors(f"cannot write {folder.location}"):
        if folder.stat(JOURNAL) or not is_node(folder):
            return None
        target.check_parents()
        target.lock.refuse_if_held()
        if not dry_run and is_pending(folder, AppendJournal.read(folder)):
            with target.lock.held():
                if (journal := AppendJournal.read(folder)) and is_pending(folder, journal):
                    commit(target, journal)
        store = _read_store(target, name)
    length_of(store, dimension)
    return store


def _read_store(target: Target, name: str) -> Source:
    add_zarr(store := Source(name), target.folder, Origin.STAMPED)
    for fault in (*store.faults, *(f"{path} is missing" for path in store.lost)):
        raise JobError(f"cannot append to {name}: {fault}")
    return store


def _state(store: Source) -> str:
    """Return a digest of a store's metadata, which differs once another job has changed it."""
    return digest([own.document for own in store.arrays if isinstance(own, StoredArray)])


class Append:
    """Adds the steps of joined sources to a store, in its own layout and with its own bounds."""

    def __init__(self, target: Target, store: Source, joined: Joined, rules: Rules) -> None:
        self._target, self._store, self._joined = target, store, joined
        check_apart(target.folder.location, joined.source.places)
        self._length = length_of(store, joined.dimension)
        self._matches = match_arrays(store, joined.source, joined.dimension)
        if not joined.length:
            raise UsageError(f"{joined.source.name} has no steps of {joined.dimension} to append")
        self._warnings = [*joined.source.warnings, *rule_warnings(store, self._matches, rules)]
        self._stamps = self._stamps_now()
        self._backends: set[str] = set()

    @property
    def sources(self) -> list[Source]:
        """What the workers read: the source, and the store's last chunks."""
        return [self._joined.source, self._store]

    @property
    def headers(self) -> list[Header]:
        """One header for each set of kernels that encoding takes."""
        return distinct_headers(
            make_header(match.stored.chunks or (), match.stored.dtype, match.settings)
            for match in self._matches
            if match.settings and match.axis is not None
        )

    def run(self, runner: Runner, *, dry_run: bool) -> Report:
        """Append what the store lacks, and return the report. A `dry_run` only compares."""
        start, folder, store = time.perf_counter(), self._target.folder, self._store
        limits = self._target.admit_append(runner.workers)
        presence = find_presence(runner, store, self._length, self._joined, self._matches)
        growths = [
            plan_growth(folder, store, match, presence.is_new)
            for match in self._matches
            if match.axis is not None and presence.is_new.any()
        ]
        for growth in growths:
            growth.try_first_step(self._joined.source)
        status = "already appended" if not growths else "planned" if dry_run else "appended"
        with os_errors(f"cannot write {folder.location}"):
            if status == "appended":
                with self._target.locked():
                    self._append(runner, growths, presence)
                    store = _read_store(self._target, store.name)
            elif not dry_run:
                self._clear_leftovers()
        seconds = runner.workers.seconds_since(start)
        report = summary(runner, store, self._joined, self._length, presence, growths, status)
        return replace(
            report,
            warnings=(*self._warnings, *limits, *report.warnings, *runner.workers.warnings),
            seconds=seconds * (status == "appended"),
            backends=tuple(sorted(self._backends)),
        )

    def _append(self, runner: Runner, growths: list[Growth], presence: Presence) -> None:
        target, folder, source = self._target, self._target.folder, self._joined.source
        earlier = AppendJournal.read(folder)
        if is_pending(folder, earlier) or _state(_read_store(target, "")) != _state(self._store):
            raise target.lock.taken()
        shapes = {growth.stored.path: list(growth.plan.layout.shape) for growth in growths}
        arrays = [(m.given.path, m.given.shape, m.given.attributes) for m in self._matches]
        blocks = [growth.plan.layout.block for growth in growths]
        job = digest(_state(self._store), self._stamps, arrays, blocks, self._joined.spans)
        journal = AppendJournal(job, shapes)
        # Only stamps can vouch that the source is the one whose blocks are done.
        is_stamped = all(own.origin is Origin.STAMPED for own in source.arrays)
        if earlier and is_stamped and (earlier.job, earlier.shapes) == (job, shapes):
            for growth in growths:
                growth.resume_from(RangeSet(tuple(earlier.done.get(growth.stored.path, ()))))
        elif earlier:
            self._discard(earlier)
        dimension = self._joined.dimension
        grown = partial(new_metadata, folder, self._store, growths, dimension, presence.parts)
        with self._resumable():
            if not all(own.origin is Origin.HELD for own in source.arrays):
                target.check_workers(runner.workers)
            target.declare_growth(grown)
            self._write(runner, growths, journal)
            if self._stamps_now() != self._stamps:
                raise JobError(f"the source {source.name} changed while it was read")
            journal.new = grown()
            journal.old = {key: digest_of(folder, key) for key in journal.new}
            journal.save(folder, target.lock.permit)
            commit(target, journal)

    def _write(self, runner: Runner, growths: list[Growth], journal: AppendJournal) -> None:
        folder, permit = self._target.folder, self._target.lock.permit

        def save() -> float:
            journal.done = {growth.stored.path: list(growth.done.edges) for growth in growths}
            journal.save(folder, permit)
            return time.monotonic()

        assignments = []
        for growth in growths:
            label, blocks = self._joined.source.label(growth.plan.path), growth.plan.layout.blocks
            work = partial(write_and_settle, ArrayWriter(growth.encoder, folder, permit))
            block_reader = BlockReader.of(label, growth.plan.source, blocks)
            assignments.append(Assignment(growth, work, block_reader, growth.needed - growth.done))
        saved = save()
        try:
            for (growth, done), written in runner.run_blocks("Appending", assignments):
                growth.done |= done
                growth.written_objects += written.objects
                self._backends.update(filter(None, [written.backend]))
                saved = save() if time.monotonic() > saved + _CHECKPOINT_SECONDS else saved
        except BaseException:
            with contextlib.suppress(OSError):  # the first failure is the one to report
                save()
            raise

    def _clear_leftovers(self) -> None:
        """Delete what a run that was killed while it cleared up has left. A journal stays."""
        folder = self._target.folder
        if any(folder.child(WORK_FOLDER).children()):
            with self._target.lock.held():
                if AppendJournal.read(folder) is None:
                    folder.delete(APPEND_FOLDER)

    def _discard(self, earlier: AppendJournal) -> None:
        """Delete the objects that another append, which never finished, left beyond the end."""
        folder, permit = self._target.folder, self._target.lock.permit
        replace(earlier, job="", done={}, new={}).save(folder, permit)
        for stored in self._store.arrays:
            if isinstance(stored, StoredArray) and stored.path in earlier.shapes:
                for key in keys_beyond(stored, earlier.shapes[stored.path]):
                    folder.delete(join(stored.path, key))

    def _stamps_now(self) -> str:
        source = self._joined.source
        with os_errors(f"cannot read {source.name}"):
            return digest([file.stamp for file in source.files])

    @contextlib.contextmanager
    def _resumable(self) -> Iterator[None]:
        try:
            with os_errors(f"cannot write {self._target.folder.location}"):
                yield
        except JobError as error:
            error.add_note(
                "no earlier value has changed; once that is mended, the same command resumes"
            )
            raise
