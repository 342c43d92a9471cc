"""Joins sources along a dimension, into one `Source` that the pipeline reads like any other."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError
from gpuzarr.indexing.regular_grid import whole
from gpuzarr.sources.core.attributes import FILL, with_encoded_fill
from gpuzarr.sources.core.capacity import check_array
from gpuzarr.sources.core.protocol import Origin, Source, SourceArray
from gpuzarr.sources.joining import details
from gpuzarr.sources.joining.agreement import fingerprint
from gpuzarr.sources.joining.details import Span
from gpuzarr.sources.joining.encodings import (
    EVERYTHING,
    VALID,
    Encoding,
    common_encoding,
    conflict,
    encoding_of,
    owner_of,
    restated,
    with_valid_range_of,
)
from gpuzarr.sources.joining.ordering import order_of
from gpuzarr.sources.joining.scanning import Scan, Variable, coordinate_of, lengths_along
from gpuzarr.sources.joining.segments import (
    ConvertingReader,
    Piece,
    Segment,
    SegmentReader,
    along,
    segments_of,
)
from gpuzarr.sources.joining.time_units import in_common_units
from gpuzarr.sources.joining.widening import Widths
from gpuzarr.text import counted

_MOST_NAMED = 6


@dataclass(frozen=True)
class Joined:
    """Sources that have been joined into one."""

    source: Source
    dimension: str
    length: int
    spans: list[Span]
    """From the first step of each source to its last, in order."""
    faults: dict[str, JobError]
    """Why an array cannot be joined, by its path, if that was deferred. It must be left out."""


@dataclass(frozen=True)
class _JoinedArray(SourceArray):
    """An array that is made of those of several sources."""

    settings: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    stacks_scalars: bool = field(default=False, kw_only=True)

    @property
    def codec_settings(self) -> Mapping[str, Any]:
        return self.settings

    @property
    def is_scalar(self) -> bool:
        return self.stacks_scalars or not self.shape


def join_sources(
    sources: Sequence[Any],
    dimension: str,
    open_one: Callable[[Any], Source],
    model: Source | None,
    advance: Callable[[int], None],
    *,
    defers_faults: bool,
    is_for_verify: bool,
) -> Joined:
    """Open each source with `open_one`, and join them along the dimension.

    Coordinates, and arrays that have to agree, are read. Nothing else is, and no file stays open.
    With a `model`, which is a store, the values are converted to the encodings of its arrays.
    If that `is_for_verify`, they take its valid ranges too, and a cell that would lose its mask by
    that reads as missing.
    """
    scan = Scan(dimension, model, stacks=True, defers_faults=defers_faults)
    widths, index, seen = Widths(dimension, model), 0, 0
    while index < len(sources):
        source = open_one(sources[index])
        has_steps = bool(lengths_along(source, dimension) or coordinate_of(source, dimension))
        if widths.take_in(source) or (scan.stacks and has_steps):
            # Any sources before this one need wider text, or hold only what is stored once.
            stacks = scan.stacks and not has_steps
            scan = Scan(dimension, model, stacks=stacks, defers_faults=defers_faults)
            if index:
                index = 0
                continue
        source = widths.padded(source)
        is_nameless = source.name.startswith("<") and len(sources) > 1
        scan.add(source, f"{source.name[:-1]} {index + 1}>" if is_nameless else source.name)
        index += 1
        advance(int(index > seen))
        seen = max(seen, index)
    assembly = _Assembly(scan, model, is_for_verify)
    return assembly.joined(lambda member: widths.padded(open_one(sources[member])))


class _Assembly:
    """Makes the joined source from a scan. An array has the attributes of its earliest source."""

    def __init__(self, scan: Scan, model: Source | None, is_for_verify: bool) -> None:
        self._scan, self._model, self._dimension = scan, model, scan.dimension
        self._stored = {own.path: own for own in model.arrays} if model else {}
        self._is_for_verify = is_for_verify
        self._order = order_of(scan.members, scan.dimension)
        ranked = sorted(range(len(scan.members)), key=self._order.rank)
        self._ranks = {member: rank for rank, member in enumerate(ranked)}
        first, others = scan.members[ranked[0]].name, len(ranked) - 1
        self._source = replace(scan.notes, name=first + f" and {others} more" * bool(others))
        self._source.files = [file for member in ranked for file in scan.members[member].files]
        if model is None or not scan.coordinate:  # an append finds the gaps that are new
            self._source.warnings += self._order.warnings
        self._leaders: dict[str, str] = {}
        """The name of each array's earliest source, by path."""

    def joined(self, reopen: Callable[[int], Source]) -> Joined:
        """Return the joined source. `reopen` opens a source again, given its number."""
        source, scan = self._source, self._scan
        self._add_templates(reopen)
        templates = replace(source, arrays=list(source.arrays))
        segments = {}
        for path, variable in scan.variables.items():
            if variable.axis is not None and not (variable.fingerprint or path in scan.faults):
                with scan.checking(path):
                    segments[path] = self._segments(path, variable)
        encodings = self._encodings(templates, segments)
        for index, own in enumerate(templates.arrays):
            old, new = encoding_of(templates, own), encodings[own.path]
            if own.path in segments:
                with scan.checking(own.path):
                    source.arrays[index] = self._along(own, old, new, segments[own.path])
            elif not _reads_alike(old, new):
                source.arrays[index] = _converted(own, self._leaders[own.path], old, new)
            if new.is_for_verify:
                joined, stored = source.arrays[index], self._stored[own.path]
                attributes = with_valid_range_of(joined.attributes, stored.attributes)
                source.arrays[index] = replace(joined, attributes=attributes)
        for own, joined in zip(templates.arrays, source.arrays, strict=True):
            details.restate(source, own, joined)
        if scan.stacks:
            details.restate_tables(source)
        details.resize(source.details, self._dimension, self._order.length)
        differing = {p: [n for n in names if n not in VALID] for p, names in scan.differing.items()}
        source.not_carried += attribute_notes(differing, "only the first source's are kept")
        spans = sorted(
            (
                Span(member.name, int(positions[0]), int(positions[-1]) + 1)
                for member, positions in zip(scan.members, self._order.positions, strict=True)
                if len(positions)
            ),
            key=lambda span: span.start,
        )
        if self._model is None:
            parts = (span._replace(name=details.name_digest(span.name)) for span in spans)
            details.note_join(source.details, self._dimension, () if scan.coordinate else parts)
        return Joined(source, self._dimension, self._order.length, spans, scan.faults)

    def _add_templates(self, reopen: Callable[[int], Source]) -> None:
        """Give the source the groups, arrays and details of the earliest sources that have them."""
        source = self._source
        paths: dict[int, set[str]] = {}
        for path, variable in self._scan.variables.items():
            paths.setdefault(min(variable.members, key=self._ranks.__getitem__), set()).add(path)
        for member in sorted(paths, key=self._ranks.__getitem__):
            opened, name = reopen(member), self._scan.members[member].name
            arrays = [own for own in opened.arrays if own.path in paths[member]]
            if len(arrays) < len(paths[member]):
                raise JobError(f"the source {name} changed while it was read")
            groups = [path for path in opened.groups if path not in source.groups]
            source.groups |= {path: opened.groups[path] for path in groups}
            source.arrays += arrays
            details.merge(source.details, opened.details, [*groups, *paths[member]])
            self._leaders |= dict.fromkeys(paths[member], name)
        if clash := next((path for path in self._leaders if path in source.groups), None):
            raise JobError(f"/{clash} is an array in {self._leaders[clash]}, but elsewhere a group")
        if "" in self._leaders and (other := next(filter(None, self._leaders), None)):
            raise JobError(f"{self._leaders['']} is one array, but {self._leaders[other]} is not")

    def _segments(self, path: str, variable: Variable) -> list[Segment]:
        """Place an array's pieces. Sources with other variables may share steps, if they agree."""
        holders = np.full(self._order.length, -1, np.int32)
        segments = []
        for piece in sorted(
            range(len(variable.members)), key=lambda n: self._ranks[variable.members[n]]
        ):
            positions = self._order.positions[variable.members[piece]]
            earlier = holders[positions]
            for other in np.unique(earlier[earlier >= 0]).tolist():
                self._check_shared(
                    path, variable, other, piece, np.where(earlier == other, positions, -1)
                )
            segments += segments_of(np.where(earlier < 0, positions, -1), piece)
            holders[positions[earlier < 0]] = piece
        return segments

    def _check_shared(
        self, path: str, variable: Variable, first: int, second: int, positions: Array
    ) -> None:
        if path == self._scan.coordinate:
            return
        axis, own = variable.axis or 0, self._order.positions[variable.members[first]]
        pieces = variable.pieces[first], variable.pieces[second]
        region = whole(variable.shape_with(0))
        for start, stop, _, offset in segments_of(positions, second):
            offsets = int(np.searchsorted(own, start)), offset
            ours, theirs = (
                fingerprint(piece, along(region, axis, at, at + stop - start), variable.encoding)
                for piece, at in zip(pieces, offsets, strict=True)
            )
            if ours != theirs:
                raise JobError(
                    f"{pieces[0].name} and {pieces[1].name} overlap in {self._dimension}, and have "
                    f"different values of {path} there"
                )

    def _absent(self, segments: Iterable[Segment]) -> int:
        return self._order.length - sum(segment.stop - segment.start for segment in segments)

    def _encodings(
        self, templates: Source, segments: dict[str, list[Segment]]
    ) -> dict[str, Encoding]:
        """Choose the encoding of each array: the model's, or else one that holds all its pieces."""
        encodings: dict[str, Encoding] = {}
        families: dict[str, list[str]] = {}
        for own in templates.arrays:
            encodings[own.path] = first = encoding_of(templates, own)
            if self._model and own.path in self._stored and first.dtype.kind in "biuf":
                wanted = encoding_of(self._model, self._stored[own.path])
                encodings[own.path] = replace(wanted, is_for_verify=self._is_for_verify)
                if phrases := conflict(wanted, first):
                    raise JobError(
                        f"{own.path or 'the array'} has {phrases[0]} in {self._model.name}, but "
                        f"{phrases[1]} in {self._leaders[own.path]}"
                    )
            elif own.path in segments:
                others = (piece.encoding for piece in self._scan.variables[own.path].pieces)
                has_gaps = self._absent(segments[own.path]) > 0
                common = common_encoding(first, others, has_gaps=has_gaps)
                has_fill = FILL in restated(own.attributes, first, common)
                encodings[own.path] = replace(common, masks_default=not has_fill)
                families.setdefault((owner_of(templates, own) or own).path, []).append(own.path)
        for family in families.values():
            first_choice = {path: encodings[path] for path in family}
            encodings |= in_common_units(self._scan, first_choice, self._source.warnings)
        return encodings

    def _along(
        self, own: SourceArray, old: Encoding, new: Encoding, segments: list[Segment]
    ) -> SourceArray:
        """Return the joined array, given its earliest source's."""
        variable, length = self._scan.variables[own.path], self._order.length
        axis, name = variable.axis or 0, f"/{own.path}"
        is_stacked = len(own.shape) == len(variable.shape)
        is_as_wanted = _reads_alike(old, new)
        if len(variable.members) == 1 and is_as_wanted and own.shape == variable.shape_with(length):
            return own
        if absent := self._absent(segments):
            if new.missing is None:
                raise JobError(
                    f"no source has {name} at {counted(absent, 'step')} of {self._dimension}, and "
                    f"its type {new.dtype} has no fill value to mark them as missing"
                )
            self._source.warnings.append(
                f"no source has {name} at {absent} of the {length} steps of {self._dimension}, "
                "so it is missing there"
            )
        if old.packing != new.packing and self._model is None:
            self._source.warnings.append(
                f"{name} is packed in several ways, so it is stored unpacked, as {new.dtype}"
            )
        elif (
            self._model is None
            and new.dtype.kind == "f"
            and own.path != self._scan.coordinate
            and any(piece.encoding.dtype.kind in "biu" for piece in variable.pieces)
        ):
            self._source.warnings.append(
                f"{name} is integers in some sources, but no type of integer holds it in all, so "
                f"it is stored as {new.dtype}, and a bound applies to it as to any floats"
            )
        shape = variable.shape_with(length)
        check_array(self._source.label(own.path), shape, new.dtype.itemsize, None)
        steps = 1 if is_stacked else own.shape[axis]
        table, run_length = SegmentReader.table(segments), steps * variable.has_one_reader_type
        chunks = own.chunks and tuple(
            min(c, max(n, 1)) for c, n in zip(own.chunks, own.shape, strict=True)
        )
        differing = self._scan.differing.get(own.path, {})
        # One source's valid range would mask the values of another.
        attributes = {
            k: v for k, v in own.attributes.items() if not (k in VALID and k in differing)
        }
        joined = _with_encoding(replace(own, attributes=attributes), old, new)
        had_range = any(key in own.attributes or key in differing for key in VALID)
        if had_range and new.valid == EVERYTHING and joined.attributes.keys().isdisjoint(VALID):
            self._source.not_carried.append(
                f"the valid range of {name}: it is not the same in all sources, so no reader "
                "masks what lies outside it, and `verify` fails if any value does"
            )
        joined = replace(
            joined,
            shape=shape,
            reader=SegmentReader(axis, variable.pieces, table, new, new.missing, run_length),
            origin=next(
                o for o in (Origin.HELD, Origin.UNSTAMPED, Origin.STAMPED) if o in variable.origins
            ),
            chunks=chunks and (1,) * is_stacked + chunks,
            lossy_step=variable.lossy_step,
            grids=None,
            covered_share=variable.covered_share(length),
            settings=variable.settings if old == new else {},
            stacks_scalars=not own.shape,
        )
        return _with_new_axis(joined, self._dimension, variable) if is_stacked else joined


def _reads_alike(old: Encoding, new: Encoding) -> bool:
    """Return whether a conversion would neither change a number nor have to check one."""
    has_same_range = new.valid == old.valid or (new.valid == EVERYTHING and not new.is_for_verify)
    return old == new and has_same_range and new.masks_default >= old.masks_default


def _with_encoding(own: SourceArray, old: Encoding, new: Encoding) -> _JoinedArray:
    """Return the description of an array in another encoding, with its old reader."""
    is_same = (old.dtype, old.fills) == (new.dtype, new.fills)
    missing = new.missing if new.dtype.kind in "iuf" else None
    return _JoinedArray(
        own.path,
        own.shape,
        new.dtype,
        own.reader,
        own.origin,
        own.chunks,
        own.splits_chunks,
        fill_value=own.fill_value if is_same else missing if missing is None else missing[()],
        fill_is_default=own.fill_is_default and is_same,
        attributes=restated(own.attributes, old, new),
        dimension_names=own.dimension_names,
        has_added_names=own.has_added_names,
        lossy_step=own.lossy_step,
    )


def _converted(own: SourceArray, name: str, old: Encoding, new: Encoding) -> SourceArray:
    """Return an array that is stored once, in another encoding."""
    piece = Piece(name, own.reader, old, sentinel=own.sentinel)
    return replace(_with_encoding(own, old, new), reader=ConvertingReader(piece, new))


def _with_new_axis(joined: SourceArray, dimension: str, variable: Variable) -> SourceArray:
    """Name a stack's axes. Those that had no name get one, as Zarr format 2 keeps all or none."""
    axes = enumerate(zip(variable.names, variable.shape, strict=True), 1)
    return replace(
        joined,
        dimension_names=(dimension, *(name or f"axis{axis}_{n}" for axis, (name, n) in axes)),
        has_added_names=not joined.has_named_axes,
        attributes=joined.attributes
        if joined.has_named_axes
        else with_encoded_fill(joined.attributes, joined.dtype),
    )


def attribute_notes(differing: Mapping[str, Iterable[str]], outcome: str) -> list[str]:
    """Return a note on the attributes that differ between sources, given their names by path."""
    names = [f"{name} of /{path}" for path, own in differing.items() for name in own]
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    note = f"attributes that differ ({', '.join(names[:_MOST_NAMED])}{more}): {outcome}"
    return [note] * bool(names)
