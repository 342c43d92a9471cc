"""Writes a store's snapshot as Gadget or Tipsy files, each of which takes its name once whole."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from gpuzarr.errors import JobError, UsageError, os_errors
from gpuzarr.format.settings import check_flag
from gpuzarr.messages import Message, Remedy, Setting
from gpuzarr.pipelines.export.snapshots.gadget import lay_out_gadget
from gpuzarr.pipelines.export.snapshots.parts import OutputFile, Snapshot
from gpuzarr.pipelines.export.snapshots.recorded import recorded_snapshot
from gpuzarr.pipelines.export.snapshots.tipsy import lay_out_tipsy
from gpuzarr.pipelines.export.snapshots.writer import write_binary, write_text
from gpuzarr.pipelines.planning.plan import Plan
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.survey import survey_arrays
from gpuzarr.pipelines.writing.report import Report, written_whole
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.formats import outer_format_of
from gpuzarr.sources.snapshots.file_record import GADGET, TIPSY
from gpuzarr.storage.locations import File, check_apart, exists, file_at
from gpuzarr.storage.protocol import Folder

SNAPSHOT_FORMATS = {GADGET: "Gadget", TIPSY: "Tipsy"}
"""The name that each has as a source."""

# Each file that is being written is held open, and for a bucket lies in the temporary folder.
_FILES_AT_ONCE = 64
_MOST_NAMES = 8


def check_single_precision(single_precision: bool, file_format: str) -> None:
    """Refuse the setting for a format that it does not apply to."""
    check_flag("single_precision", single_precision)
    if single_precision and file_format not in SNAPSHOT_FORMATS:
        template = "{} is for Gadget and Tipsy files, not for {}"
        raise UsageError(Message(template, Setting("single_precision"), file_format))


def write_snapshot(
    plan: Plan,
    runner: Runner,
    place: Folder,
    name: str,
    file_format: str,
    *,
    overwrite: bool,
    single_precision: bool,
) -> Report:
    """Write the plan's snapshot under the name that `place` has, or into it if it is a folder."""
    source, start = plan.source, time.perf_counter()
    snapshot = _lay_out(source, file_format, single_precision)
    written = {column.array.path for column in snapshot.columns}
    arrays = [array for array in plan.arrays if array.path in written]
    with os_errors(f"cannot write {name}"):
        folder, stem = _folder_and_stem(source, snapshot, place, name)
        targets = [(own, _file_in(folder, stem + own.suffix)) for own in snapshot.files]
        for own, file in targets:
            is_main = file_format == GADGET or not own.suffix
            _check_target(source, file, overwrite, file_format if is_main else None)
        blocks = [(array.source, array.layout.blocks) for array in arrays]
        surveys = survey_arrays(runner, source, blocks, strict=True)
        for _, file in targets:
            check_apart(file.location, (link for survey in surveys for link in survey.links))
        backends = _write_files(source, runner, targets, snapshot.warnings)
        files = [*(file for _, file in targets), *_write_parameters(snapshot, folder, stem)]
        size = sum(file.size for file in files)
    report = written_whole(replace(plan, arrays=arrays), name, file_format)
    return replace(
        report,
        warnings=(*report.warnings, *snapshot.warnings, *runner.workers.warnings),
        not_carried=(*report.not_carried, *_not_carried(source, written, file_format)),
        backends=tuple(sorted(backends)),
        compressed_nbytes=size,
        seconds=runner.workers.seconds_since(start),
        files=tuple(file.location for file in files),
    )


def _lay_out(source: Source, file_format: str, single_precision: bool) -> Snapshot:
    """Return the files that the store was made of if it still fits them, or else new ones."""
    recorded = recorded_snapshot(source, file_format)
    if isinstance(recorded, Snapshot):
        binary = Snapshot([file for file in recorded.files if not file.line])
        if not (single_precision and any(c.kind[1:] == "f8" for c in binary.columns)):
            return recorded
        recorded = "it is in double precision"
    lay_out = lay_out_gadget if file_format == GADGET else lay_out_tipsy
    snapshot = lay_out(source, single_precision=single_precision)
    if recorded:
        snapshot.warnings.insert(0, f"the snapshot is not laid out as its source was: {recorded}")
    return snapshot


def _folder_and_stem(
    source: Source, snapshot: Snapshot, place: Folder, name: str
) -> tuple[Folder, str]:
    parent = next(place.parents(), None)
    if parent is None or name.endswith("/") or (exists(place) and not file_at(place)):
        return place, snapshot.name or PurePosixPath(source.name).stem
    return parent, place.location.rpartition("/")[2]


def _file_in(folder: Folder, name: str) -> File:
    """Return the folder's file of a name that the store records. Refuses one that leads out."""
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        raise JobError(f"the store records {name!r} as the name of a file, which it cannot be")
    return File(folder, name)


def _check_target(source: Source, file: File, overwrite: bool, file_format: str | None) -> None:
    check_apart(file.location, source.places)
    if not file.folder.stat(file.name):
        if exists(file.folder.child(file.name)):
            raise UsageError(f"the target {file.location} is no plain file: choose another name")
    elif not overwrite:
        raise UsageError(
            f"the target {file.location} exists",
            Remedy("choose another, or give {}", Setting("overwrite", True)),
        )
    elif file_format and file.size:
        found = outer_format_of(file)
        if not found or found.name != SNAPSHOT_FORMATS[file_format]:
            raise UsageError(
                f"the target {file.location} is no {file_format} file: choose another name"
            )


def _write_parameters(snapshot: Snapshot, folder: Folder, stem: str) -> list[File]:
    """Write Tipsy's `.param` file, and return it if it then has the snapshot's parameters.

    A run's snapshots share it, so it is never replaced.
    """
    if snapshot.parameters is None:
        return []
    own = snapshot.parameters_name if stem == snapshot.name else None
    file = _file_in(folder, own or f"{stem.rpartition('.')[0] or stem}.param")
    if (earlier := folder.read(file.name)) is None:
        with folder.staged_file(file.name) as draft:
            draft.write_bytes(snapshot.parameters)
    elif earlier != snapshot.parameters:
        snapshot.warnings.append(
            f"{file.location} is left as it is, though the snapshot's parameters differ from it: "
            "if readers get the units or the precision wrong, write to a folder without that file"
        )
        return []
    return [file]


def _write_files(
    source: Source, runner: Runner, targets: list[tuple[OutputFile, File]], warnings: list[str]
) -> set[str]:
    """Write the last files first, so that the one that readers open appears once all are there."""
    backends: set[str] = set()
    for first in reversed(range(0, len(targets), _FILES_AT_ONCE)):
        batch = targets[first : first + _FILES_AT_ONCE]
        with contextlib.ExitStack() as stack:
            drafts = [stack.enter_context(file.folder.staged_file(file.name)) for _, file in batch]
            binary = [(own, d) for (own, _), d in zip(batch, drafts, strict=True) if not own.line]
            backends |= write_binary(source, runner, binary)
            for (own, file), draft in zip(batch, drafts, strict=True):
                crc32 = write_text(source, own, draft) if own.line else None
                if own.crc32 not in (crc32, None):
                    warnings.append(f"the text of {file.name} is not spelt as its original's was")
    return backends


def _not_carried(source: Source, written: set[str], file_format: str) -> Iterator[str]:
    if left := [array.path for array in source.arrays if array.path not in written]:
        others = f" and {len(left) - _MOST_NAMES} more" * (len(left) > _MOST_NAMES)
        yield f"{', '.join(left[:_MOST_NAMES])}{others}: {file_format} files have no place for them"
