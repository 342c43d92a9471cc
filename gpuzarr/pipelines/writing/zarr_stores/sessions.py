"""Defines the target that is a session of Icechunk's.

Icechunk takes an array's chunks only after its metadata, and nobody sees either until the user
commits. So the metadata comes first here. On a cluster each task writes to a fork of the session,
and sends it back. The forks join the user's session when the job has ended well.

Icechunk 1 forks no session that has changes, so there the metadata goes into a fork too. Icechunk 2
does, and would not merge forks that have each replaced the same array.
"""

from __future__ import annotations

import contextlib
import json
import pickle
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import icechunk

from gpuzarr.errors import JobError, UsageError
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.messages import Remedy, Setting
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.workers import Workers
from gpuzarr.pipelines.writing.block_encoder import BlockEncoder
from gpuzarr.pipelines.writing.journal import Journal
from gpuzarr.pipelines.writing.metadata import metadata_objects
from gpuzarr.pipelines.writing.resume import UNRECORDED
from gpuzarr.pipelines.writing.state import settled_at
from gpuzarr.pipelines.writing.target import publishing_order
from gpuzarr.pipelines.writing.tasks import ArrayWriter, Written
from gpuzarr.pipelines.writing.zarr_stores.targets import OneRunTarget
from gpuzarr.sources.core.protocol import Origin, Source
from gpuzarr.sources.zarr.tree import add_zarr
from gpuzarr.storage.protocol import join
from gpuzarr.storage.record import Record, is_node
from gpuzarr.storage.zarr_private import unwrapped
from gpuzarr.storage.zarr_stores.icechunk import Gate, IcechunkFolder

_EMPTY_GROUP = json.dumps({"zarr_format": 3, "node_type": "group", "attributes": {}}).encode()


@dataclass(frozen=True)
class ForkWriter(ArrayWriter):
    """Writes each task's objects to a fork of its own, which goes back with the result."""

    forks: list[IcechunkFolder] = field(default_factory=list)
    """Its one item is the fork to copy, which is there once the metadata has been written."""

    def write(self, block_reader: BlockReader, blocks: RangeSet) -> Written:
        own = pickle.loads(pickle.dumps(self.forks[0]))  # tasks may be threads of one process
        written = ArrayWriter.write(replace(self, target=own), block_reader, blocks)
        return written._replace(changes=own.store.session)


class SessionTarget(OneRunTarget):
    """A target in an Icechunk session. The job leaves its result there, and does not commit."""

    folder: IcechunkFolder

    def __init__(self, folder: IcechunkFolder) -> None:
        self._gate = Gate()
        super().__init__(replace(folder, gate=self._gate))
        self._session = unwrapped(folder.store).session
        self._trial: IcechunkFolder | None = None
        """A fork that workers can read, if they are to write."""
        self._forks: list[IcechunkFolder] = []
        self._returned: Any = None
        """The forks that tasks have sent back, merged into one."""
        self._undo: Callable[[], None] = lambda: None

    def _store_limits(self) -> Iterator[str]:
        yield (
            "an Icechunk session takes no lock, and a job in it cannot resume: its result is kept "
            "only once you commit the session"
        )

    def _plan_limits(self, plan: Plan) -> list[str]:
        found = []
        if plan.order or any(plan.source.details.values()):
            found.append(
                "Icechunk has no place for gpuzarr's own notes, so `decompress` cannot restore "
                "links or the types of attributes, and `verify` cannot repeat a selection or a join"
            )
        if plan.order == "cells":
            found.append(
                "without those notes, nothing shows that the index of cells still fits, so "
                "`read_region` reads all positions"
            )
        try:
            json.dumps([plan.source.groups, [a.attributes for a in plan.arrays]], allow_nan=False)
        except ValueError:
            found.append("Icechunk takes no NaN or infinity in an attribute, so those become text")
        return found

    def admit_append(self, workers: Workers) -> list[str]:
        return self._admit(workers, [], lambda: "an append reads the session that it writes")

    def admit(self, plan: Plan, workers: Workers) -> list[str]:
        if plan.zarr_format != 3:
            raise UsageError(
                "Icechunk holds Zarr format 3 alone", Remedy("give {}", Setting("zarr_format", 3))
            )
        return super().admit(plan, workers)

    def _share(self) -> str | None:
        try:
            trial = self._fork()
            pickle.loads(pickle.dumps(trial)).stat("zarr.json")  # a copy of memory is empty
        except (ValueError, OSError) as error:  # such as for changes that are not committed
            cause = str(error).strip().partition("\n")[0]
            return f"the session cannot be forked, or lies in memory ({cause})"
        self._trial = trial
        if int(icechunk.__version__.partition(".")[0]) < 2:
            self.folder = trial
        return None

    def _fork(self) -> IcechunkFolder:
        fork = self._session.fork()
        self._session.merge()  # or Icechunk would warn of a lost fork, should the job fail
        return replace(self.folder, store=fork.store, gate=None)

    def writer(self, encoder: BlockEncoder) -> ArrayWriter:
        if self._trial:
            return ForkWriter(encoder, self._trial, forks=self._forks)
        return super().writer(encoder)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Leave no half of a store in the session after a failure, as it could be committed.

        A session that had no changes is left with none, so a store that was overwritten is back.
        """
        was_clean = not self._session.has_uncommitted_changes
        try:
            yield
        except BaseException:
            self._gate.close()  # after Ctrl-C, threads are still at work
            if was_clean:
                self._session.discard_changes()
            else:
                with contextlib.suppress(OSError):  # the first failure is the one to report
                    self._undo()
            raise

    def records(self, plan: Plan) -> dict[str, Record] | None:
        """Make up the records that Icechunk cannot hold, if all metadata is what the plan gives.

        The job then compares every value. That of a job that sorts would need the sort first.
        """
        if plan.order or not is_node(self.folder):
            return super().records(plan)
        add_zarr(store := Source(self.folder.location), self.folder, Origin.HELD)
        bounds = {a.path: a.codec_settings.get("abs_error") for a in store.arrays}
        arrays = [settled_at(array, bounds.get(array.path)) for array in plan.arrays]
        paths = (*store.groups, *(array.path for array in store.arrays))
        found = {key: self.folder.read(key) for key in (join(p, "zarr.json") for p in paths)}
        if store.faults or found != self.folder.storable(metadata_objects(plan, arrays)):
            return super().records(plan)  # which refuses the store
        return {
            a.path: Record((), RangeSet(), bounds.get(a.path) or 0.0, UNRECORDED, UNRECORDED)
            for a in plan.arrays
        }

    def begin(self, plan: Plan, journal: Journal) -> None:
        self._undo = partial(self.folder.delete, "")
        if any(self.folder.children()):
            self.folder.delete("")

    def declare_growth(self, metadata: Callable[[], Mapping[str, str]]) -> None:
        new = {key: text.encode() for key, text in metadata().items() if self.folder.can_hold(key)}
        self._undo = partial(self._put_all, {key: self.folder.read(key) or b"" for key in new})
        self._put_all(new)

    def _put_all(self, objects: Mapping[str, bytes]) -> None:
        for key in sorted(objects, key=publishing_order, reverse=True):  # groups first
            self.folder.put(key, objects[key])

    def declare(self, plan: Plan, arrays: list[ArrayPlan]) -> None:
        for parent in reversed(list(self.folder.parents())):
            if not parent.stat("zarr.json"):
                parent.put("zarr.json", _EMPTY_GROUP)
        self._put_all(self.folder.storable(metadata_objects(plan, arrays)))
        if self._trial:
            self._forks.append(self._trial if self.folder is self._trial else self._fork())

    def collect(self, changes: Any) -> None:
        if changes is not None and self._returned is not None:
            _merge(self._returned, changes)
        elif changes is not None:
            self._returned = changes

    def publish(self, objects: Mapping[str, bytes]) -> None:
        if self._forks:
            _merge(self._session, self._returned or self._forks[0].store.session)


def _merge(session: Any, fork: Any) -> None:
    try:
        session.merge(fork)
    except icechunk.IcechunkError as error:
        raise JobError(f"Icechunk cannot merge what a worker wrote: {error}") from error
