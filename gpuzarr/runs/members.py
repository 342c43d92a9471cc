"""Finds the snapshots, catalogues and other files of arrays in a run's folder, at any depth."""

from __future__ import annotations

import collections
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gpuzarr.cosmology.evidence import particle_positions, spectrum_subjects
from gpuzarr.errors import GPUZarrError, UsageError, os_errors
from gpuzarr.messages import Remedy
from gpuzarr.pipelines.planning.plan import field_name
from gpuzarr.pipelines.planning.units import stated
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.core.source_format import Content, SourceFormat, first_match
from gpuzarr.sources.formats import FORMATS
from gpuzarr.sources.opening import open_source
from gpuzarr.sources.snapshots import layout, sets, tables
from gpuzarr.sources.snapshots.gadget import virtual_file
from gpuzarr.storage.locations import File, StorageOptions, exists, file_at
from gpuzarr.storage.protocol import Folder, join
from gpuzarr.storage.record import JOURNAL, is_node

_SUFFIXES = (".hdf5", ".h5", ".hdf", ".nc", ".nc4", ".npy", ".zip")
_KINDS = {Content.SNAPSHOT: "snapshot", Content.CATALOGUE: "catalogue", Content.ARRAYS: "file"}
_BINARY_GADGET = "Gadget"


@dataclass(frozen=True)
class Member:
    """One snapshot, catalogue or other file of a run, with all the files that it is written in."""

    name: str
    """Its path in the run, with no file number or suffix."""
    location: str
    """Where one of its files lies, or its folder if it is one."""
    kind: str = "file"
    """One of "file", "snapshot" and "catalogue"."""
    files: int = 1
    redshift: float | None = None
    fields: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    takes_blocks: bool = False
    has_particles: bool = False
    has_spectrum: bool = False
    error: GPUZarrError | None = None
    """Why it does not open."""


class Run(NamedTuple):
    """The members of a run, in the order of their names, and what else lies in its folder."""

    members: list[Member]
    not_carried: list[str]
    not_held: list[str]
    """Those of the notes that are about data."""


def find_run(folder: Folder, target: Folder, blocks: Any, options: StorageOptions) -> Run:
    """Open each member of a run, from its metadata alone. The `target` is not looked into."""
    if file_at(folder) or not exists(folder):
        raise UsageError(f"the run {folder.location} is no folder")
    if is_node(folder):
        raise UsageError(f"{folder.location} is a Zarr store, and no run of snapshots")
    finder = _Finder(folder, blocks, options)
    with os_errors(f"cannot read {folder.location}"):
        finder.search(dict(finder.files_in(folder, "", {target.location})))
    if not finder.members:
        raise UsageError(
            f"{folder.location} has no snapshot, catalogue or other file that gpuzarr reads",
            Remedy("name the folder that the simulation wrote its output to"),
        )
    return Run(_named_apart(finder.members), finder.rest.not_carried, finder.rest.not_held)


class _Finder:
    """Shares out the files of a run among its members."""

    def __init__(self, root: Folder, blocks: Any, options: StorageOptions) -> None:
        self._blocks, self._options = blocks, options
        self.members: list[Member] = []
        self.rest = Source(root.location)
        """Holds the notes on what belongs to no member."""
        self._taken: set[str] = set()
        """The locations of the members' files, and of those that are folders."""

    def files_in(self, folder: Folder, path: str, seen: set[str]) -> Iterator[tuple[str, File]]:
        """Yield each file with its path in the run. A folder that links lead to comes only once."""
        seen.add(folder.location)
        for name, is_folder in sorted(folder.children(), key=lambda child: child[::-1]):
            if name.startswith("."):
                continue
            if not is_folder:
                yield join(path, name), File(folder, name)
            elif (child := folder.child(name)).location in seen:
                continue
            elif is_node(child) or child.stat(JOURNAL):
                self.rest.leave_out(join(path, name), "it is a Zarr store already")
            else:
                yield from self.files_in(child, join(path, name), seen)

    def search(self, files: dict[str, File]) -> None:
        """Find the snapshots and catalogues first, as other files may only be views of those."""
        others: list[tuple[str, SourceFormat | None]] = []
        # A snapshot that is a folder is known by its header, and its other files by nothing.
        for path in sorted(files, key=lambda path: layout.HEADER not in path.split("/")[-2:]):
            file = files[path]
            if self._is_taken(file):
                continue
            try:
                with os_errors(f"cannot read {file.location}"):
                    found = first_match(FORMATS, file, file.location)
            except GPUZarrError as error:
                self._add_failure(path, file, error)
                continue
            if found and found.content is not Content.ARRAYS:
                self._add(path, file, found)
            else:
                others.append((path, found))
        for path, found in others:
            if self._is_taken(file := files[path]):
                continue
            if found:
                self._add(path, file, found)
            else:
                sets.note_stranger(self.rest, file, "it is in no format that gpuzarr knows", path)

    def _is_taken(self, file: File) -> bool:
        places = [file.location, file.folder.location, *(p.location for p in file.folder.parents())]
        return not self._taken.isdisjoint(places)

    def _add(self, path: str, file: File, found: SourceFormat) -> None:
        takes_blocks = found.name == _BINARY_GADGET
        blocks = self._blocks if takes_blocks else None
        try:
            source = open_source(file.location, blocks=blocks, storage_options=self._options)
        except GPUZarrError as error:
            self._add_failure(path, file, error, _KINDS[found.content])
            return
        own = {other.location for other in source.files}
        if found.content is Content.ARRAYS and not self._taken.isdisjoint(own):
            self.rest.leave_out(path, "it links to the run's other files, which have their stores")
            return
        pattern, _ = sets.split(file.name)
        is_set = pattern and sum(sets.split(f.name)[0] == pattern for f in source.files) > 1
        if pattern and is_set:
            path = posixpath.join(posixpath.dirname(path), pattern.stem + pattern.suffix)
        if namesake := virtual_file.namesake_of(source):
            own.add(namesake.location)
            if not virtual_file.is_virtual_file(namesake, source):
                self.rest.leave_out(path, virtual_file.NO_VIEW)
        location = next(iter(source.folders), file.location)
        if source.folders:  # a snapshot that is a folder is named after that
            inside = file.location.removeprefix(location)
            path = f"/{path}".removesuffix(inside)[1:] or posixpath.basename(location)
        self._taken |= {*own, *source.folders, file.location}
        header = source.groups.get(layout.HEADER, {})
        is_catalogue = tables.is_catalogue(header, source.groups) and not layout.has_particles(
            source
        )
        kind = "catalogue" if is_catalogue else _KINDS[found.content]
        member = Member(
            path,
            location,
            kind,
            len(source.files),
            stated(source, "Redshift"),
            tuple(field_name(source, array) for array in source.arrays),
            tuple(filter(None, source.groups)),
            takes_blocks,
            layout.has_particles(source) and bool(particle_positions(source)),
            kind == "snapshot" and bool(spectrum_subjects(source)),
        )
        self.members.append(member)

    def _add_failure(self, path: str, file: File, error: GPUZarrError, kind: str = "file") -> None:
        """Note a member that does not open. The other files of its set would all fail alike."""
        pattern, number = sets.split(file.name)
        own = {file.location}
        # The numbers in a set are not padded, as those of Tipsy's steps are.
        if pattern and pattern.name(number) == file.name:
            names = sets.file_names(file.folder)
            alike = (name for name in names if sets.split(name)[0] == pattern)
            own = {join(file.folder.location, name) for name in alike}
            path = posixpath.join(posixpath.dirname(path), pattern.stem + pattern.suffix)
        self._taken |= own
        self.members.append(Member(path, file.location, kind, len(own), error=error))


def _named_apart(members: list[Member]) -> list[Member]:
    """Take the suffix off each name, unless two would then be the same, and sort them."""
    counts = collections.Counter(_stem(member.name) for member in members)
    named = [replace(m, name=_stem(m.name)) if counts[_stem(m.name)] == 1 else m for m in members]
    return sorted(named, key=lambda member: member.name)


def _stem(path: str) -> str:
    stem, suffix = posixpath.splitext(path)
    return stem if suffix.lower() in _SUFFIXES else path
