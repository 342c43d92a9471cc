"""Checks, clears and publishes the folder that a job writes.

The folder has no metadata, and so does not open as a store, until it is whole.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gpuzarr.errors import JobError, UsageError
from gpuzarr.indexing.regular_grid import RegularGrid
from gpuzarr.messages import Remedy, Setting
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan
from gpuzarr.pipelines.runtime.workers import Workers
from gpuzarr.pipelines.writing.block_encoder import BlockEncoder
from gpuzarr.pipelines.writing.journal import Journal
from gpuzarr.pipelines.writing.lock import Lock
from gpuzarr.pipelines.writing.tasks import ArrayWriter
from gpuzarr.storage.details import DETAILS
from gpuzarr.storage.locations import check_apart, file_at
from gpuzarr.storage.metadata import read_metadata
from gpuzarr.storage.protocol import Folder, join
from gpuzarr.storage.record import (
    APPEND_FOLDER,
    JOURNAL,
    METADATA_FILES,
    NODE_FILES,
    RECORD,
    SORT_FOLDER,
    WORK_FOLDER,
    Record,
    is_node,
    read_record,
    unfinished_parent,
)

_KEPT = (WORK_FOLDER, "lost+found")
_HARMLESS = (*_KEPT, RECORD, DETAILS, ".DS_Store")
_CHUNK_NAME = re.compile(r"c|(c\.)?\d+(\.\d+)*(\..*partial)?")
_WRITES_AT_ONCE = 8


class OtherContentError(UsageError):
    """The target holds a store that this job did not write. Overwriting would replace it."""

    def __init__(self, message: str) -> None:
        super().__init__(
            message, Remedy("choose another target, or give {}", Setting("overwrite", True))
        )


class Target:
    """The folder that a job writes, with its lock and its journal. Its methods raise OSError."""

    can_resume = True

    def __init__(self, folder: Folder) -> None:
        self.folder, self.lock = folder, Lock(folder)

    def admit(self, plan: Plan, workers: Workers) -> list[str]:
        """Refuse a plan that the storage cannot hold, and keep to workers that can write here.

        Warns at once of what the storage cannot offer, such as resuming, and returns the warnings.
        """
        return []

    def admit_append(self, workers: Workers) -> list[str]:
        """Do the same for an append to the store that is here."""
        return []

    def check_workers(self, workers: Workers) -> None:
        """Start the workers, and check that each can write here. The caller holds the lock."""
        workers.check_target(self.folder, self.lock.permit)

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Hold the lock for a `with` block, in which the job does all its writing."""
        return self.lock.held()

    def writer(self, encoder: BlockEncoder) -> ArrayWriter:
        """Return what writes an array's objects here, on any worker."""
        return ArrayWriter(encoder, self.folder, self.lock.permit)

    def declare(self, plan: Plan, arrays: list[ArrayPlan]) -> None:
        """Write the metadata before any chunk, with settled bounds, if the storage needs that."""

    def declare_growth(self, metadata: Callable[[], Mapping[str, str]]) -> None:
        """Write an append's new metadata before any chunk, if the storage needs that."""

    def collect(self, changes: Any) -> None:
        """Take over the `changes` that a task has sent back with its result."""

    def check_place(self, source_places: Iterable[str]) -> None:
        """Refuse a place where writing would destroy something. Alters nothing."""
        location = self.folder.location
        check_apart(location, source_places)
        if file_at(self.folder):
            raise UsageError(f"the target {location} is a file: choose another name")
        self.check_parents()
        if not self.folder.stat(JOURNAL):
            self._refuse(_foreign_files(self.folder, ""))

    def check_clearing(self) -> None:
        """Refuse to clear an unfinished target with a foreign file. A job resumes beside one."""
        if self.folder.stat(JOURNAL):
            self._refuse(_foreign_files_in_unfinished(self.folder))

    def _refuse(self, foreign: Iterator[str]) -> None:
        if key := next(foreign, None):
            raise UsageError(
                f"the target {self.folder.location} holds files that are no Zarr store, "
                f"such as {key}: choose another name"
            )

    def state(self) -> list[bytes | None]:
        """Return the top metadata, which differs once another job has done anything here."""
        return [read_metadata(self.folder, key) for key in (JOURNAL, *NODE_FILES)]

    def journal(self, plan: Plan) -> Journal | None:
        """Return this job's journal if the target is unfinished. Another job's is an error."""
        if (content := read_metadata(self.folder, JOURNAL)) is None:
            return None
        journal, held = Journal.from_bytes(content), f"the target {self.folder.location} holds"
        if journal is None:
            raise OtherContentError(f"{held} an unfinished job whose journal is damaged")
        if journal.is_clearing:
            return None
        if journal.source != plan.source_digest:
            raise OtherContentError(
                f"{held} an unfinished job on another or a changed source, or with other settings"
            )
        if journal.settings != plan.settings_digest:
            raise OtherContentError(f"{held} an unfinished job with other settings")
        return journal

    def records(self, plan: Plan) -> dict[str, Record] | None:
        """Return this job's records if the target is finished. Another store is an error."""
        if self.folder.stat(JOURNAL) or not is_node(self.folder):
            return None
        held, records = f"the target {self.folder.location} holds a Zarr store", {}
        for array in plan.arrays:
            folder = self.folder.child(array.path)
            if not is_node(folder) or (record := read_record(folder)) is None:
                raise OtherContentError(held)
            if record.settings != plan.settings_digest:
                raise OtherContentError(f"{held} with other settings, or from another source")
            if _has_changed(folder, record, array.layout.objects, plan.zarr_format):
                raise OtherContentError(f"{held} whose metadata has changed since it was written")
            records[array.path] = record
        if not (plan.arrays or self._holds_only_metadata_of(plan)):
            raise OtherContentError(held)
        return records

    def _holds_only_metadata_of(self, plan: Plan) -> bool:
        """Recognise a store without arrays, which has no record, by its metadata."""
        from gpuzarr.pipelines.writing.metadata import metadata_objects  # it imports Zarr

        objects = metadata_objects(plan, [])
        return all(read_metadata(self.folder, key) == content for key, content in objects.items())

    def save(self, journal: Journal) -> None:
        """Write the journal, and make it durable."""
        self.folder.write(JOURNAL, [journal.to_bytes()], self.lock.permit)
        self.folder.settle(JOURNAL)

    def begin(self, plan: Plan, journal: Journal) -> None:
        """Delete what the target holds, and write a new job's journal."""
        self._check_case(plan)
        if any(name not in _KEPT for name, _ in self.folder.children()):
            self._refuse_alias(plan)
            self.save(Journal("", "", is_clearing=True))
            # Metadata goes first: an array that has lost only some chunks would read them as fill.
            for node in self._nodes():
                for name in METADATA_FILES:
                    node.delete(name)
                node.settle(NODE_FILES[0])
            for name in [name for name, _ in self.folder.children() if name not in _KEPT]:
                self.folder.delete(name)
            self.folder.delete(APPEND_FOLDER)
        self.save(journal)

    def _refuse_alias(self, plan: Plan) -> None:
        """Refuse to clear a target that overlaps the source under another name.

        A store need not tell where it lies, and a bucket may be mounted or served on the web. So
        this job's permit is put in each group and array of the target, and sought in the source.
        """
        nodes = plan.source.zarr_nodes
        above = (parent for n in nodes if n.can_list for parent in getattr(n, "parents", tuple)())
        with self.lock.shown_in(list(self._nodes())[1:] if nodes else []):
            for folder in {place.location: place for place in (*nodes, *above)}.values():
                with contextlib.suppress(PermissionError):  # the folders above may be another's
                    if folder.stat(self.lock.permit):
                        raise UsageError(
                            f"the target {self.folder.location} overlaps the source "
                            f"{folder.location}: choose another place"
                        )

    def publish(self, objects: Mapping[str, bytes]) -> None:
        """Write the metadata, deepest first, so that a node opens only once all in it is there."""

        def write(key: str) -> None:
            self.folder.write(key, [objects[key]], self.lock.permit)

        # `zarr.open` leaves an empty group behind if it is tried on an unfinished target.
        for name in METADATA_FILES:
            self.folder.delete(name)
        with ThreadPoolExecutor(_WRITES_AT_ONCE) as threads:
            for _, turn in itertools.groupby(
                sorted(objects, key=publishing_order), publishing_order
            ):
                keys = list(turn)
                list(threads.map(write, keys))
                self.folder.settle(*keys)
        self.folder.delete(SORT_FOLDER)  # also if it is of a job that was given up
        self.folder.delete(JOURNAL)
        self.folder.settle(JOURNAL)

    def _nodes(self, path: str = "") -> Iterator[Folder]:
        """Yield the target's folder and those of its groups and arrays, each before its members."""
        folder = self.folder.child(path)
        if folder.location != join(self.folder.location, path):
            return  # what a link leads to is not ours
        has_members = not _is_array(folder) and (is_node(folder) or not path)
        yield folder
        for name, is_folder in list(folder.children()) if has_members else ():
            if is_folder and name not in _KEPT:
                yield from self._nodes(join(path, name))

    def check_parents(self) -> None:
        """Refuse a target inside a store, except in a format 3 group that is not consolidated."""
        if unfinished := unfinished_parent(self.folder):
            raise UsageError(
                f"the target {self.folder.location} lies in the unfinished store "
                f"{unfinished.location}: choose a place outside it"
            )
        try:
            parents = list(itertools.takewhile(is_node, self.folder.parents()))
        except PermissionError:
            return
        for parent in parents:
            metadata = _zarr_json(parent)
            if metadata.get("node_type") != "group" or metadata.get("consolidated_metadata"):
                raise UsageError(
                    f"the target {self.folder.location} lies in the store {parent.location}, whose "
                    "metadata would no longer be true: choose a place outside it, or in a format 3 "
                    "group that is not consolidated"
                )

    def _check_case(self, plan: Plan) -> None:
        if not self.folder.stat(self.lock.permit.upper()):
            return
        seen: dict[str, str] = {}
        for path in (*plan.source.groups, *(array.path for array in plan.arrays)):
            twin = seen.setdefault(unicodedata.normalize("NFC", path).casefold(), path)
            if twin != path:
                raise JobError(
                    f"{twin} and {path} would be one folder in {self.folder.location}: "
                    "write to a file system that tells upper case from lower"
                )


def _has_changed(folder: Folder, record: Record, objects: RegularGrid, zarr_format: int) -> bool:
    """Return whether the job's objects no longer suit an array.

    They still do after an append, unless that has put values into objects of the job's own.
    """
    from gpuzarr.sources.zarr.changes import changes_since  # it imports Zarr

    name = "zarr.json" if zarr_format == 3 else ".zarray"
    try:
        document = json.loads(read_metadata(folder, name) or b"")
        axes = zip(objects.shape, document["shape"], objects.piece, strict=True)
        if any(now < before or (now > before and before % step) for before, now, step in axes):
            return True
        return any(changes_since(record, document))
    except (ValueError, TypeError, KeyError, RecursionError):
        return True


def publishing_order(key: str) -> tuple[int, bool]:
    """Return a key that sorts metadata deepest first, and in each node its own document last."""
    return -key.count("/"), key.rpartition("/")[2] in NODE_FILES


def _zarr_json(folder: Folder) -> dict[str, object]:
    try:
        return dict(json.loads(read_metadata(folder, "zarr.json") or b"{}"))
    except (ValueError, TypeError, RecursionError):
        return {}


def _is_array(folder: Folder) -> bool:
    return bool(folder.stat(".zarray")) or _zarr_json(folder).get("node_type") == "array"


def _foreign_files(folder: Folder, path: str) -> Iterator[str]:
    """Yield the files that are no part of a Zarr store.

    Metadata alone proves nothing, as a stray `zarr.open` makes any folder look like a store.
    """
    is_array, is_store = _is_array(folder), is_node(folder)
    for name, is_folder in folder.children():
        if name in _HARMLESS or (is_store and name in METADATA_FILES):
            continue
        if is_array and _CHUNK_NAME.fullmatch(name):
            continue
        child = folder.child(name)
        if is_store and not is_array and is_folder and is_node(child):
            if child.location == join(folder.location, name):
                yield from _foreign_files(child, join(path, name))
        else:
            yield join(path, name)


def _foreign_files_in_unfinished(folder: Folder) -> Iterator[str]:
    """Yield the files that no job wrote, by their names, as no metadata says what is an array."""
    for top, is_folder in folder.children():
        if top in _KEPT:
            continue
        for key in (join(top, e.key) for e in folder.child(top).walk()) if is_folder else [top]:
            name = key.rpartition("/")[2]
            if not (name in _HARMLESS or name in METADATA_FILES or _CHUNK_NAME.fullmatch(name)):
                yield key
