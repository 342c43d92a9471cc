"""Gives back each file of a compressed set, under its own name and without the gpuzarr filter."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from gpuzarr.backends.hdf5_plugin import register_with_h5py
from gpuzarr.errors import UsageError, os_errors
from gpuzarr.format.hdf5_filter import FILTER_ID
from gpuzarr.messages import Message, Remedy, Setting
from gpuzarr.pipelines.export.copies.hierarchy import HierarchyCopier, new_copy, set_marks
from gpuzarr.pipelines.export.files import FORMATS_BY_SUFFIX, check_file_target
from gpuzarr.pipelines.planning.hdf5_originals import originals_by_name
from gpuzarr.pipelines.planning.plan import Plan
from gpuzarr.pipelines.runtime.calls import Task
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.verification.hdf5_files import is_compressed_hdf5
from gpuzarr.pipelines.writing.report import Report, written_whole
from gpuzarr.sources.core.attributes import as_text
from gpuzarr.sources.core.bound_marks import MARKS, marks_for, without_marks
from gpuzarr.sources.core.netcdf_details import NETCDF
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.hdf5.arrays import settings_in
from gpuzarr.sources.hdf5.chunks import filters_of
from gpuzarr.sources.hdf5.files import import_h5py
from gpuzarr.storage.locations import File, file_at
from gpuzarr.storage.protocol import Folder


def gets_copies(store: Source, name: str, file_format: str, **changes: Any) -> bool:
    """Return whether a target is a folder for copies of the store's files.

    `changes` are the settings that a copy cannot follow, which are then refused.
    """
    has_suffix = PurePosixPath(name).suffix.lower() in FORMATS_BY_SUFFIX and name[-1] != "/"
    if has_suffix or file_format not in ("hdf5", "netcdf") or not is_compressed_hdf5(store):
        return False
    remedy = Remedy("name one file, such as plain.hdf5 or plain.nc")
    if given := next((setting for setting, value in changes.items() if value), None):
        template = "a folder gets whole, plain copies of the files, and so takes no {}"
        raise UsageError(Message(template, Setting(given)), remedy)
    if file_format == "netcdf" and NETCDF not in store.details.get("", {}):
        raise UsageError(f"a folder gets copies, but {store.name} is no NetCDF", remedy)
    return True


def write_plain_copies(
    plan: Plan,
    runner: Runner,
    folder: Folder,
    name: str,
    file_format: str,
    overwrite: bool,
    deflate: int,
) -> Report:
    """Copy each of the source's files into the folder. Each takes its name once it is whole."""
    start, originals = time.perf_counter(), originals_by_name(plan.source)
    copies = [File(folder, own) for own in originals]
    with os_errors(f"cannot write {name}"):
        if file_at(folder):
            raise UsageError(f"the target {folder.location} is a file, but is to be a folder")
        for own in originals:
            check_file_target(plan, folder.child(own), "hdf5", overwrite)
        for own in originals if overwrite and len(originals) > 1 else ():
            folder.delete(own)  # a set must never have files of two jobs
        runner.workers.start()
        works = [
            _PlainCopy(file, folder.child(own), frozenset(originals), deflate)
            for own, file in originals.items()
        ]
        share = sum(array.source.nbytes for array in plan.arrays) // len(works)
        tasks = [Task(None, work.write, (), share) for work in works]
        results = runner.run_pass("Restoring", tasks, share * len(tasks))
        warnings = [warning for _, found in results for warning in found]
        size = sum(copy.size for copy in copies)
    report, copied = written_whole(plan, name, file_format), set(plan.source.restated)
    warnings = [*report.warnings, *warnings, *runner.workers.warnings]
    return replace(
        report,
        warnings=tuple(warning for warning in dict.fromkeys(warnings) if warning not in copied),
        not_carried=tuple(note for note in report.not_carried if note not in copied),
        compressed_nbytes=size,
        seconds=runner.workers.seconds_since(start),
        files=tuple(copy.location for copy in copies),
    )


@dataclass(frozen=True)
class _PlainCopy:
    """The work of copying one file. It pickles, so that a worker can do it."""

    file: File
    place: Folder
    siblings: frozenset[str]
    deflate: int

    def write(self) -> list[str]:
        """Write the copy, whose values HDF5 decodes with the filter, and return any warnings."""
        register_with_h5py()
        with (
            os_errors(f"cannot write {self.place.location}"),
            self.place.staged_file("") as draft,
            new_copy(self.file, draft) as new_root,
        ):
            copier = HierarchyCopier(self.file, new_root, self.siblings)
            with copier.copied(partial(self._unfiltered, copier)):
                for node, twin in copier.twins.items():
                    if isinstance(node, import_h5py().Dataset) and settings_in(node):
                        set_marks(twin, _marks_of(node))
        return copier.warnings

    def _unfiltered(self, copier: HierarchyCopier, address: bytes, dataset: Any) -> Any:
        """Create the twin of a dataset that has the filter. It keeps its chunks."""
        if not settings_in(dataset):
            return None
        h5z = import_h5py().h5z
        filters = [entry[:3] for entry in filters_of(dataset) if entry[0] != FILTER_ID]
        if self.deflate:
            filters = [
                (h5z.FILTER_SHUFFLE, h5z.FLAG_OPTIONAL, ()),
                (h5z.FILTER_DEFLATE, h5z.FLAG_OPTIONAL, (self.deflate,)),
            ]
        return copier.refiltered(address, dataset, filters)


def _marks_of(dataset: Any) -> dict[str, Any]:
    """Return the attributes that give a dataset's bounds, which one that h5py wrote lacks."""
    if dataset.dtype.kind not in "fc":
        return {}
    found = ((name, dataset.attrs[name]) for name in MARKS if name in dataset.attrs)
    own = {n: as_text(v) if isinstance(v, bytes) else np.asarray(v).tolist() for n, v in found}
    settings = settings_in(dataset)
    return marks_for(without_marks(own, settings), settings)
