"""Defines `Source` and `SourceArray`, which describe a source, and the protocols to read one."""

from __future__ import annotations

import contextlib
import enum
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError
from gpuzarr.format.elements import DType
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import Region, RegularGrid
from gpuzarr.sources.core.capacity import check_depth
from gpuzarr.sources.core.names import safe_name
from gpuzarr.storage.details import Details
from gpuzarr.storage.locations import File
from gpuzarr.storage.protocol import Entry, Listing, join

_PAGE_BYTES = 4096

Scratch = np.ndarray[Any, np.dtype[np.uint8]] | None


class Reader(Protocol):
    """Reads regions of one array. It is sent to workers, so it pickles and holds no open file."""

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        """Return a region's values. They may lie in `scratch`, if that is large enough."""


@runtime_checkable
class RunReader(Reader, Protocol):
    """A reader that takes values from files as they lie, and so suits small regions."""

    def run_bytes(self, shape: Shape) -> int:
        """Return how many bytes of such a region are contiguous, or 0 if requests are slow."""


class Inventory(Protocol):
    """Lists the pieces of an array that are stored. The others read as its fill value."""

    @property
    def pieces(self) -> RegularGrid: ...

    @property
    def required(self) -> RangeSet:
        """The pieces that are known to have been written."""

    def parts(self) -> Sequence[str]:
        """Return the parts into which the listing splits, so that workers can share it."""

    def listing(self, part: str) -> Iterator[tuple[int | None, Entry]]:
        """Yield each object in a part, after its piece's number, or None if it is no piece."""


class Origin(enum.Enum):
    """Where an array's values come from, which decides how a change to them is noticed."""

    STAMPED = enum.auto()
    """Files or objects, whose stamps show whether they have changed."""
    UNSTAMPED = enum.auto()
    """A store or a Dask graph, which only its values can vouch for."""
    HELD = enum.auto()
    """The memory of this process, which it does not leave."""


@dataclass(frozen=True)
class SourceArray:
    """Describes one array of a source, and holds the reader of its values."""

    path: str
    """Empty if the source is this one array."""
    shape: Shape
    dtype: DType
    reader: Reader
    origin: Origin = Origin.STAMPED
    chunks: Shape | None = None
    """The pieces that it is best read in."""
    splits_chunks: bool = False
    """Whether it can read a part of a chunk alone."""
    fortran_order: bool = False
    inventory: Inventory | None = None
    fill_value: Any = None
    """What a part that is not stored reads as. None stands for zero."""
    fill_is_default: bool = False
    """The format chose the fill value, so it marks nothing as missing."""
    attributes: dict[str, Any] = field(default_factory=dict)
    """As JSON, in the form that Zarr format 3 gives them."""
    dimension_names: tuple[str | None, ...] | None = None
    has_added_names: bool = field(default=False, kw_only=True)
    """Whether gpuzarr has named its axes, so that the names are no sign of NetCDF."""
    lossy_step: str | None = None
    """A codec or filter that has rounded the values already."""
    given: tuple[Region, ...] | None = field(default=None, kw_only=True)
    """The regions for which it has values, if it is only a part of a store's array."""
    grids: Array | None = field(default=None, kw_only=True, compare=False)
    """If it is a fine level of a mesh, and fill elsewhere, each grid's start and stop by axis."""
    covered_share: float = field(default=1.0, kw_only=True, compare=False)
    """The share of its cells that lie in grids, if it joins such levels and so has no `grids`."""
    sentinel: tuple[Listing, str] | None = None
    """An object that whoever reads it must see, as chunks that are out of reach read as fill."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def data_nbytes(self) -> int:
        """The size that ratios count, which leaves out the fill between a level's grids."""
        if self.grids is None:
            share = self.covered_share
            return self.nbytes if share == 1 else round(self.nbytes * share)
        cells = sum(map(math.prod, (self.grids[:, 1] - self.grids[:, 0]).tolist()))
        return min(int(cells) * self.dtype.itemsize, self.nbytes)

    @property
    def codec_settings(self) -> Mapping[str, Any]:
        """The settings of gpuzarr's codec, which are empty unless it is stored with that."""
        return {}

    @property
    def is_in_zarr(self) -> bool:
        """Whether it is an array of a Zarr store."""
        return False

    @property
    def is_scalar(self) -> bool:
        """Whether it is a single value, or a join's stack of one such from each source."""
        return not self.shape

    @property
    def has_named_axes(self) -> bool:
        """Whether every axis has a name, as xarray needs."""
        return self.dimension_names is not None and None not in self.dimension_names


@dataclass
class Source:
    """Describes what a job reads: a hierarchy, or one array. A format's `add` fills it in."""

    name: str
    arrays: list[SourceArray] = field(default_factory=list)
    groups: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The attributes of each, by path."""
    details: Details = field(default_factory=dict)
    """What Zarr has no place for, and `decompress` restores. The plan's digests leave it out."""
    files: list[File] = field(default_factory=list)
    """Those whose stamps stand for all of its arrays."""
    hdf5_files: list[File] = field(default_factory=list, kw_only=True)
    """Those of the files whose whole hierarchy it shows, if they are HDF5: one, or a set."""
    folders: list[str] = field(default_factory=list)
    """Where else it lies."""
    zarr_nodes: list[Listing] = field(default_factory=list, kw_only=True, repr=False)
    """The folders of the Zarr arrays and groups that it reads, whose locations may be aliases."""
    not_carried: list[str] = field(default_factory=list)
    """A note on each thing that a store of it lacks."""
    not_held: list[str] = field(default_factory=list)
    """Those of the notes that are about data. `leave_out` adds one."""
    unselected: list[str] = field(default_factory=list, kw_only=True)
    """The paths of the arrays that a selection has left out. Rules may still name them."""
    selected_from: Source | None = field(default=None, kw_only=True)
    """The whole that it is a selection or a sorted view of, which gives its mean spacing."""
    warnings: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list, kw_only=True)
    """Those of the warnings that `verify` repeats, as they bear on what may be deleted."""
    restated: list[str] = field(default_factory=list, kw_only=True)
    """Those of the warnings and notes that are only about Zarr's form for what HDF5 holds."""
    faults: list[str] = field(default_factory=list)
    """Nodes that do not open. Only `verify` goes on in spite of them."""
    bare_groups: list[str] = field(default_factory=list)
    """The paths of a store's folders that hold arrays, but have no metadata of their own."""
    lost: list[str] = field(default_factory=list)
    """The paths of nodes that consolidated metadata lists, but that are not there."""
    consolidated: dict[str, dict[str, Any]] = field(default_factory=dict)
    """That metadata's copy of each node's, with its attributes, by path."""
    blocks: tuple[str, ...] = ()
    """The user's labels for the blocks of a snapshot in Gadget's format 1."""
    is_for_old_store: bool = False
    """Whether it is to be compared with a store that version 0.1.0 made of a snapshot."""
    corrections: list[str] = field(default_factory=list)
    """What that version got wrong of it, each as a clause such as "it misread dOmega0"."""
    zipped_folder: str = field(default="", kw_only=True)
    """The folder at the top of a zip file, if that was taken as the root of the store."""
    metadata_bytes: int = 0
    """The size of a Zarr store's metadata objects."""
    _paths: set[str] = field(default_factory=set)

    @property
    def places(self) -> list[str]:
        """The location of every file and folder that it reads, which no target may overlap."""
        return [*self.folders, *(file.location for file in self.files)]

    @property
    def is_blank(self) -> bool:
        """Whether it has no array, no attribute and no group but its root."""
        return not (self.arrays or self.details or any(self.groups) or self.groups.get(""))

    def label(self, path: str) -> str:
        """Return what to call the node at `path` in a message."""
        return f"{path} in {self.name}" if path else self.name

    def leave_out(self, what: str, reason: str) -> None:
        """Record data that no store will hold, so that `verify` against this source fails."""
        note = f"{what}: {reason}"
        self.not_carried.append(note)
        self.not_held.append(note)

    @contextlib.contextmanager
    def restating(self) -> Iterator[None]:
        """Count each warning and note that the block adds as one of `restated`."""
        warnings, notes = len(self.warnings), len(self.not_carried)
        yield
        self.restated += [*self.warnings[warnings:], *self.not_carried[notes:]]

    def path_for(self, parent: str, name: str) -> str:
        """Reserve and return the path of a new member of the group at `parent`.

        The path cannot lead out of a store, or pass for its metadata.
        """
        safe = safe_name(name)
        path = join(parent, safe)
        check_depth(self.name, path.count("/"))
        if safe != name:
            self.warnings.append(f"{name!r} is no name for a Zarr node, so it is stored as {path}")
        if path in self._paths:
            raise JobError(f"{self.name} has two members that would be stored as {path}")
        self._paths.add(path)
        return path


def aligned_bytes(count: int) -> Array:
    """Allocate bytes that begin at the start of a page.

    On AMD's cores, a read to just past the start of a page is far slower.
    """
    memory = np.empty(count + _PAGE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % _PAGE_BYTES :][:count]


def carve(scratch: Scratch, shape: Shape, dtype: DType) -> Array:
    """Return an uninitialised array, which lies in the scratch memory if it fits there."""
    nbytes = math.prod(shape) * dtype.itemsize
    if scratch is None or nbytes > scratch.size or dtype.hasobject:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, scratch)


def fill_of(value: Any, dtype: DType) -> Array:
    """Return a fill value as an array of no axes. None gives zero, or empty bytes."""
    filled = np.zeros((), dtype)
    if value is not None or dtype.kind == "O":
        filled[()] = b"" if value is None else value
    return filled
