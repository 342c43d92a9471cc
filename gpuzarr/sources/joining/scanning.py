"""Opens each of the sources once, checks it against the earlier ones, and keeps little of it."""

from __future__ import annotations

import array
import contextlib
import json
import math
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError, UsageError
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import whole
from gpuzarr.messages import Remedy, Setting
from gpuzarr.sources.core.protocol import Origin, Source, SourceArray
from gpuzarr.sources.joining.agreement import fingerprint
from gpuzarr.sources.joining.encodings import (
    FLAGS,
    RESTATED,
    Encoding,
    conflict,
    encoding_of,
    owner_of,
)
from gpuzarr.sources.joining.segments import Piece, Pieces
from gpuzarr.sources.joining.stamps import stamped_files
from gpuzarr.sources.joining.times import UnfitError
from gpuzarr.sources.snapshots import layout
from gpuzarr.storage.details import DATA
from gpuzarr.storage.locations import File

_MOST_NOTES = 200


class Member(NamedTuple):
    """What is kept of one source."""

    name: str
    length: int
    """How many steps it has along the dimension."""
    kind: int
    """Is the same for all sources that have the same variables along the dimension."""
    steps: Array | None
    """Its coordinate, as stored."""
    encoding: Encoding | None
    files: tuple[File, ...] = ()


@dataclass
class Variable:
    """What is kept of the arrays at one path in all the sources."""

    axis: int | None
    """Where it has the dimension, or gets it. None if it is stored once."""
    names: tuple[str | None, ...]
    shape: Shape
    """With `names`, describes its other axes."""
    encoding: Encoding
    reader_type: type
    """With `encoding`, as in the first source that was opened."""
    members: array.array[int] = field(default_factory=lambda: array.array("i"))
    pieces: Pieces = field(default_factory=Pieces)
    """One for each of the `members`, unless it is stored once."""
    origins: set[Origin] = field(default_factory=set)
    lossy_step: str | None = None
    data_cells: int = 0
    """How many cells the pieces have values for, which in a fine level of a mesh is not all."""
    has_grids: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Those of gpuzarr's codec that hold for all of its pieces."""
    has_one_reader_type: bool = True
    fingerprint: bytes | None = None
    """Of its values, for as long as they have been the same in all sources."""

    def shape_with(self, length: int) -> Shape:
        """Return its shape with that many steps."""
        return (*self.shape[: self.axis], length, *self.shape[self.axis :])

    def covered_share(self, length: int) -> float:
        """Return the share of its cells, with that many steps, that count towards its size."""
        cells = math.prod(self.shape_with(length))
        return min(self.data_cells / cells, 1.0) if self.has_grids and cells else 1.0


class Scan:
    """Gathers what joining needs of each source, in some tens of bytes for each of its arrays.

    If `stacks`, no source has the dimension. `model` is a store that the sources are to match.
    If it `defers_faults`, an array that cannot be joined is only noted, as it may be left out.
    """

    def __init__(
        self, dimension: str, model: Source | None, *, stacks: bool, defers_faults: bool
    ) -> None:
        self.dimension, self.stacks = dimension, stacks
        self._stored = {array.path: array for array in model.arrays} if model else {}
        self._defers_faults = defers_faults
        self.faults: dict[str, JobError] = {}
        self.members: list[Member] = []
        self.variables: dict[str, Variable] = {}
        self.coordinate: str | None = None
        self.notes = Source("")
        """Has the folders and the notes of all sources."""
        self.differing: dict[str, dict[str, None]] = {}
        """The names of the attributes that are not the same in all sources, by path."""
        self._attributes: dict[str, Mapping[str, Any]] = {}
        self._data: dict[str, str] = {}
        self._kinds: dict[frozenset[str], int] = {}
        self._places: dict[File | str | None, str] = {}

    def add(self, source: Source, name: str) -> None:
        """Take in one more source. Raises JobError if it does not go with an earlier one."""
        if layout.HEADER in source.groups and layout.has_particles(source):
            raise UsageError(
                f"{name} is a snapshot, whose header would be lost in a join: "
                "compress each snapshot into a store of its own"
            )
        if not source.arrays:
            raise JobError(f"{name} has no array")
        self._add_places(source, name)
        coordinate = coordinate_of(source, self.dimension)
        is_stacked = self.stacks or bool(coordinate and not coordinate.shape)
        lengths = lengths_along(source, self.dimension) or {int(is_stacked): ""}
        if len(lengths) > 1:
            sizes = " and ".join(f"{n} steps in {path}" for n, path in list(lengths.items())[:2])
            raise JobError(f"{name} has more than one dimension {self.dimension}, with {sizes}")
        fixed = _coordinates(source, coordinate) if is_stacked else {}
        along = []
        for own in source.arrays:
            axis, piece = self._axis(name, own, is_stacked, fixed), _piece(source, name, own)
            piece = piece._replace(is_stacked=is_stacked and axis is not None)
            is_label = own.path in fixed and not (
                piece.encoding.calendar or own.path in self._stored
            )
            with self.checking(own.path):
                self._add_array(own, piece, axis, may_agree=axis is None or is_label)
            along += [] if axis is None else [own.path]
        kind = self._kinds.setdefault(frozenset(along), len(self._kinds))
        steps = encoding = None
        if coordinate:
            self.coordinate = self.coordinate or coordinate.path
            piece = _piece(source, name, coordinate)
            steps = piece.read(whole(coordinate.shape), piece.encoding).reshape(-1).copy()
            usual = self.variables[coordinate.path].encoding
            encoding = usual if usual == piece.encoding else piece.encoding
        files = tuple(stamped_files(source))
        self.members.append(Member(name, next(iter(lengths)), kind, steps, encoding, files))
        self._add_notes(source, name)

    @contextlib.contextmanager
    def checking(self, path: str) -> Iterator[None]:
        """Note a JobError as the fault of one array, if faults are deferred."""
        try:
            yield
        except JobError as error:
            if not self._defers_faults or posixpath.basename(path) == self.dimension:
                raise
            self.faults.setdefault(path, error)

    def _add_places(self, source: Source, name: str) -> None:
        places: list[File | str] = [*source.files, *source.folders]
        place = places[0] if places and not source.name.startswith("<") else None
        if place in self._places:
            raise JobError(f"{self._places[place]} and {name} overlap, as they are the same file")
        self._places |= {place: name} if place else {}
        self.notes.folders += source.folders[:1] if place else source.folders
        self.notes.zarr_nodes += source.zarr_nodes[:1]

    def _axis(
        self, name: str, own: SourceArray, is_stacked: bool, fixed: Mapping[str, bool]
    ) -> int | None:
        """Return the axis along which an array is joined, or None if it is stored once.

        A stack takes every array but the coordinates. Those that are scalars may differ.
        """
        if not is_stacked:
            return axis_of(own, self.dimension, name)
        if stored := self._stored.get(own.path):  # an HDF5 file may not name the new axis
            has_axis = axis_of(stored, self.dimension) is not None
            return 0 if has_axis or len(stored.shape) > len(own.shape) else None
        return None if fixed.get(own.path) else 0

    def _add_array(
        self, own: SourceArray, piece: Piece, axis: int | None, *, may_agree: bool
    ) -> None:
        names, shape = own.dimension_names or (None,) * len(own.shape), own.shape
        if axis is not None and not piece.is_stacked:
            names, shape = names[:axis] + names[axis + 1 :], shape[:axis] + shape[axis + 1 :]
        variable = self.variables.get(own.path)
        if variable is None:
            variable = Variable(axis, names, shape, piece.encoding, type(own.reader))
            self.variables[own.path] = variable
        elif phrases := conflict(variable.encoding, piece.encoding):
            raise self._mismatch(own.path, piece.name, *phrases)
        elif (variable.axis, variable.names, variable.shape) != (axis, names, shape):
            ours = self._grid(variable.axis, variable.names, variable.shape)
            raise self._mismatch(own.path, piece.name, ours, self._grid(axis, names, shape))
        if own.path in self.faults:
            return
        if may_agree and (variable.fingerprint or not variable.members):
            self._compare(own, piece, variable)
        if axis is not None:
            variable.pieces.append(piece, own.origin)
        earlier = variable.settings if variable.members else own.codec_settings
        variable.settings = _shared(
            earlier, own.codec_settings, variable.encoding == piece.encoding
        )
        variable.members.append(len(self.members))
        variable.origins.add(own.origin)
        variable.data_cells += own.data_nbytes // max(own.dtype.itemsize, 1)
        variable.has_grids |= own.grids is not None
        variable.lossy_step = variable.lossy_step or own.lossy_step
        variable.has_one_reader_type &= type(own.reader) is variable.reader_type

    def _compare(self, own: SourceArray, piece: Piece, variable: Variable) -> None:
        found = fingerprint(piece._replace(is_stacked=False), whole(own.shape), variable.encoding)
        if not variable.members or found == variable.fingerprint:
            variable.fingerprint = found
        elif variable.axis is not None:
            variable.fingerprint = None
        else:
            is_axis = own.dimension_names == (posixpath.basename(own.path),)
            cause = "they are on different grids" if is_axis else f"it has no axis {self.dimension}"
            cause += f" (no source has a dimension {self.dimension})" * self.stacks
            raise JobError(
                f"{self.members[variable.members[0]].name} and {piece.name} differ in "
                f"{own.path}, and cannot be joined, as {cause}",
                None if is_axis else Remedy("leave it out with {}", Setting("drop", own.path)),
            )

    def _grid(self, axis: int | None, names: tuple[str | None, ...], shape: Shape) -> str:
        axes = [f"{name}={n}" if name else str(n) for name, n in zip(names, shape, strict=True)]
        if axis is not None and not self.stacks:
            axes.insert(axis, self.dimension)
        return f"the grid ({', '.join(axes)})"

    def _mismatch(self, path: str, name: str, ours: str, theirs: str) -> JobError:
        first = self.members[self.variables[path].members[0]].name
        return JobError(f"{path or 'the array'} has {ours} in {first}, but {theirs} in {name}")

    def _add_notes(self, source: Source, name: str) -> None:
        for path, attributes in [
            *source.groups.items(),
            *((own.path, own.attributes) for own in source.arrays),
        ]:
            first = self._attributes.setdefault(path, attributes)
            names = differing_attributes(first, attributes, is_array=path in self.variables)
            if names:
                self.differing.setdefault(path, {}).update(dict.fromkeys(names))
            kept = self._stored[path].attributes if path in self._stored else first
            if any(attributes.get(key, kept.get(key)) != kept.get(key) for key in FLAGS):
                source.leave_out(f"the meanings of the flags of /{path}", "the sources' differ")
        for path, entry in source.details.items():
            text = json.dumps(entry.get(DATA), sort_keys=True)
            if self._data.setdefault(path, text) != text:
                what = ", ".join(entry.get(DATA) or json.loads(self._data[path]))
                source.leave_out(f"the {what} of /{path}", "only the first source's are kept")
        for kind in ("warnings", "cautions", "not_carried", "not_held"):
            notes = getattr(self.notes, kind)
            new = (note for note in getattr(source, kind) if note not in notes)
            notes += list(new)[: max(_MOST_NOTES - len(notes), 0)]


def _shared(
    ours: Mapping[str, Any], theirs: Mapping[str, Any], is_same_encoding: bool
) -> Mapping[str, Any]:
    """Return the codec's settings for two pieces. A bound holds only if they are alike in all."""
    if ours == theirs and is_same_encoding:
        return ours
    keep = [value for value in ours.get("keep", ()) if value in theirs.get("keep", ())]
    return {"keep": keep} if keep else {}


def differing_attributes(
    ours: Mapping[str, Any], theirs: Mapping[str, Any], *, is_array: bool
) -> list[str]:
    """Return the names of the attributes that differ, but for those that a conversion mends."""
    names = (name for name in {**ours, **theirs} if not (is_array and name in RESTATED))
    return [name for name in names if repr(ours.get(name)) != repr(theirs.get(name))]


def axis_of(own: SourceArray, dimension: str, name: str = "the store") -> int | None:
    """Return the axis along which an array has the dimension, or None."""
    names = own.dimension_names or ()
    if names.count(dimension) > 1:
        raise JobError(f"{own.path} in {name} has the dimension {dimension} twice")
    return names.index(dimension) if dimension in names else None


def lengths_along(source: Source, dimension: str) -> dict[int, str]:
    """Return each length that the dimension has in a source, with an array that has it."""
    axes = ((own, axis_of(own, dimension, source.name)) for own in reversed(source.arrays))
    return {own.shape[axis]: own.path for own, axis in axes if axis is not None}


def coordinate_of(source: Source, dimension: str) -> SourceArray | None:
    """Return the outermost array that is named after the dimension, and has no other.

    It may be a scalar, if the source does not have the dimension at all.
    """
    wanted = (dimension,) if lengths_along(source, dimension) else ()
    found = (
        own
        for own in source.arrays
        if posixpath.basename(own.path) == dimension
        and (own.dimension_names or (), len(own.shape)) == (wanted, len(wanted))
    )
    return min(found, key=lambda own: own.path.count("/"), default=None)


def _piece(source: Source, name: str, own: SourceArray) -> Piece:
    return Piece(name, own.reader, encoding_of(source, own), sentinel=own.sentinel)


def _coordinates(source: Source, joined: SourceArray | None) -> dict[str, bool]:
    """Return whether each coordinate lies along an axis, by its path. Bounds go with their own.

    The joined coordinate is left out.
    """
    nodes = (*source.groups.values(), *(own.attributes for own in source.arrays))
    keys = ("coordinates", "grid_mapping", "bounds")
    words = {word for node in nodes for key in keys for word in str(node.get(key, "")).split()}
    owners = {
        own.path: owner_of(source, own) or own
        for own in source.arrays
        if posixpath.basename(own.path) in {*words, *(own.dimension_names or ())}
    }
    return {path: bool(owner.shape) for path, owner in owners.items() if owner is not joined}


def unfit(path: str, first: str, other: str, error: UnfitError) -> JobError:
    """Return the error for an array of one source that cannot be converted to another's."""
    return JobError(f"{path} in {other} cannot be joined to that in {first}, as {error}")
