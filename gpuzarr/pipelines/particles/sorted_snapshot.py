"""Shows a snapshot with the particles of each type in another order, and sorts them on demand."""

from __future__ import annotations

import contextlib
import hashlib
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuzarr import text
from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError, UsageError, os_errors
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import Region, RegularGrid
from gpuzarr.messages import Remedy
from gpuzarr.pipelines.measures.bounding_boxes import enclosing
from gpuzarr.pipelines.particles import cell_index, lattices, names
from gpuzarr.pipelines.planning.plan import digest
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.calls import Task
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.survey import survey_arrays
from gpuzarr.pipelines.sorting.columns import Column
from gpuzarr.pipelines.sorting.scratch import ScratchFiles, ScratchSpace
from gpuzarr.pipelines.sorting.table_sort import TableSort
from gpuzarr.sources.core.protocol import Inventory, Origin, Scratch, Source, SourceArray
from gpuzarr.sources.snapshots import layout
from gpuzarr.storage.protocol import Entry, join
from gpuzarr.storage.record import SORT_FOLDER

BY_ORIGINAL_ROW = "original"
_KEY_FIELDS = {names.BY_ID: layout.IDS, BY_ORIGINAL_ROW: names.ORIGINAL_ROW}
_SCRATCH_VERSION = 2
_CURVE_KEY_BYTES = 8


class Sorting(NamedTuple):
    """Says how one type of particle is to be sorted."""

    by: str
    """One of `names.ORDERS`, or `BY_ORIGINAL_ROW`."""
    adds_rows: bool = False
    """Whether it gets the field `OriginalRow`."""


def key_field(source: Source, group: str, by: str) -> SourceArray | None:
    """Return the field that gives a type of particle that order, if it has a suitable one."""
    if by == names.BY_CELL:
        return names.positions_of(source, group)
    array = names.array_at(source, group, _KEY_FIELDS[by])
    return array if array and len(array.shape) == 1 and array.dtype.kind in "iu" else None


class SortedSnapshot:
    """A snapshot in a new order. Its `source` can be planned for at once, and read in `sorted`."""

    def __init__(
        self, original: Source, sortings: Mapping[str, Sorting], space: ScratchSpace
    ) -> None:
        self._original, self.space = original, space
        self.is_stamped = all(array.origin is Origin.STAMPED for array in original.arrays)
        self._types = [self._plan(group, sorting) for group, sorting in sortings.items()]
        old_indices = [join(names.CELL_INDEX, group) for group in sortings]
        self.source = names.without(
            original, lambda path: any(names.is_below(path, old) for old in old_indices)
        )
        # Lengths such as the mean spacing are sampled from there, which needs no sort.
        self.source.selected_from = original.selected_from or original
        for kind in self._types:
            self._show(kind)
        if not any(names.is_below(array.path, names.CELL_INDEX) for array in self.source.arrays):
            self.source.groups.pop(names.CELL_INDEX, None)
        self.rows = {kind.group: kind.table.rows for kind in self._types}
        self.seconds = 0.0
        """How long the sort took, without the cluster's start."""
        self.lattices: dict[str, int] = {}
        """The side of the lattice that each type's IDs number, once they are sorted."""

    @property
    def scratch_bytes(self) -> int:
        """The most scratch space that the sort takes."""
        return sum(kind.scratch_bytes for kind in self._types)

    def restrict_to(self, paths: Collection[str]) -> None:
        """Spare the sort all fields but these, as no other will be read."""
        self._types = [
            kind.restricted_to(paths)
            for kind in self._types
            if any(array.path in paths for array in kind.fields)
        ]

    def check_space(self, runner: Runner, others: Sequence[str] = ()) -> None:
        """Refuse a scratch space that lacks room, or lies in the source or the `others`."""
        own = self.space.folder.location
        places = [*self._original.places, *(p for p in others if join(p, SORT_FOLDER) != own)]
        self.space.check(self.scratch_bytes, places, runner.workers)

    @contextlib.contextmanager
    def sorted(self, runner: Runner, *, progress: bool, resumes: bool = False) -> Iterator[None]:
        """Sort the particles, so that `source` can be read in the `with` block, and clean up."""
        if progress:
            need = f"{text.size_text(self.scratch_bytes)} in {self.space.folder.location}"
            print(f"{'Scratch':12}up to {text.printable(need)}", file=sys.stderr, flush=True)
        identity = self._identity(runner)
        with self.space.held(
            identity if self.is_stamped else None, runner.workers, resumes=resumes
        ):
            start = time.perf_counter()
            for kind in self._types:
                if side := kind.run(runner, layout.box_of(self._original)):
                    self.lattices[kind.group] = side
            if self._identity(runner) != identity:
                raise JobError(
                    f"the source {self._original.name} changed while it was sorted",
                    Remedy("wait until it is at rest, and run the job again"),
                )
            self.seconds = runner.workers.seconds_since(start)
            yield

    def _plan(self, group: str, sorting: Sorting) -> _TypeSort:
        key = key_field(self._original, group, sorting.by)
        assert key
        rows = key.shape[0]
        fields = names.fields_of(self._original, group, rows)
        if ragged := next((array for array in fields if array.dtype.hasobject), None):
            raise UsageError(f"{ragged.path} has text of varying length, which cannot be sorted")
        if sorting.adds_rows:
            dtype = np.dtype("<u4" if rows <= 1 << 32 else "<u8")
            about = {"Description": "the row that each particle had before it was sorted"}
            if earlier := names.orders_of(self._original, group):
                about[names.EARLIER_ORDER] = ",".join(earlier)
            path = join(group, names.ORIGINAL_ROW)
            fields.append(SourceArray(path, (rows,), dtype, _RowNumbers(dtype), attributes=about))
        fields.sort(key=lambda array: array is not key)
        columns = [
            column_of(self._original, array, str(number)) for number, array in enumerate(fields)
        ]
        widest = max(_CURVE_KEY_BYTES, *(column.row_bytes for column in columns))
        files = self.space.files.below(group)
        table = TableSort.of(files, rows, widest, is_local=not self.is_stamped)
        return _TypeSort(group, sorting.by, table, fields, columns)

    def _show(self, kind: _TypeSort) -> None:
        """Put a type's sorted fields in the place of its own, with the note and the index."""
        source, origin = self.source, Origin.STAMPED if self.is_stamped else Origin.HELD
        arrays = {array.path: array for array in source.arrays}
        for array, column in zip(kind.fields, kind.columns, strict=True):
            arrays[array.path] = replace(
                rearranged(array), reader=kind.table.reader(column), origin=origin
            )
        attributes = source.groups.setdefault(kind.group, {})
        if kind.by == BY_ORIGINAL_ROW:
            attributes.pop(names.ORDER, None)
            rows = arrays.pop(join(kind.group, names.ORIGINAL_ROW))
            if earlier := rows.attributes.get(names.EARLIER_ORDER):
                attributes[names.ORDER] = earlier
        else:
            attributes[names.ORDER] = ",".join([*names.orders_of(source, kind.group), kind.by])
        if kind.by == names.BY_CELL:
            group, side = join(names.CELL_INDEX, kind.group), 1 << kind.levels
            source.groups.setdefault(names.CELL_INDEX, {})
            source.groups[group] = {}
            for name, shape, dtype in (
                (cell_index.COUNTS, (side,) * 3, "<i8"),
                (cell_index.OFFSETS, (side,) * 3, "<i8"),
                (cell_index.EDGES, (3, side + 1), "<f8"),
            ):
                reader, path = _SavedReader(kind.table.files, name), join(group, name)
                arrays[path] = SourceArray(path, shape, np.dtype(dtype), reader, origin)
        source.arrays[:] = arrays.values()

    def _identity(self, runner: Runner) -> str:
        """Return a hash of the source's stamps and the sort's plan. Lost objects are an error."""
        source = self._original
        arrays = [array for kind in self._types for array in kind.fields]
        surveys = survey_arrays(runner, source, [(a, _one_piece(a)) for a in arrays], strict=True)
        with os_errors(f"cannot read {source.name}"):
            files = [(file.location, file.stamp) for file in source.files]
        return digest(
            _SCRATCH_VERSION,
            source.groups,
            source.places,
            files,
            [survey.stamps for survey in surveys],
            [(array.path, array.shape, str(array.dtype)) for array in arrays],
            [(kind.by, kind.table.run_rows, kind.table.bucket_counts) for kind in self._types],
        )


def column_of(source: Source, array: SourceArray, name: str = "") -> Column:
    """Return an array as a column, whose errors name the array and the rows."""
    reader = BlockReader.of(source.label(array.path), array, _one_piece(array))
    return Column(name, reader, array.dtype, array.shape[1:])


def rearranged(array: SourceArray) -> SourceArray:
    """Return an array's description without what ties its rows to the places where they lie."""
    stored = array.inventory if all(array.shape) else None
    inventory = stored and _OneObject(stored, _one_piece(array))
    return replace(
        array, chunks=None, splits_chunks=False, fortran_order=False, inventory=inventory
    )


@dataclass(frozen=True)
class _TypeSort:
    """The sort of one type of particle. The field that it goes by is the first."""

    group: str
    by: str
    table: TableSort
    fields: list[SourceArray]
    columns: list[Column]

    @property
    def levels(self) -> int:
        return cell_index.index_levels(self.table.rows)

    @property
    def scratch_bytes(self) -> int:
        row_bytes = sum(column.row_bytes for column in self.columns)
        return self.table.scratch_bytes(row_bytes + _CURVE_KEY_BYTES * (self.by == names.BY_CELL))

    def restricted_to(self, paths: Collection[str]) -> _TypeSort:
        """Return the sort of these fields alone, by the same one as before."""
        kept = [n for n, array in enumerate(self.fields) if n == 0 or array.path in paths]
        fields, columns = [self.fields[n] for n in kept], [self.columns[n] for n in kept]
        return replace(self, fields=fields, columns=columns)

    def run(self, runner: Runner, box: layout.Box | None) -> int:
        """Sort, unless an earlier run has. Returns the side of the IDs' lattice, or 0."""
        sort = partial(self._by_cell, box=box) if self.by == names.BY_CELL else self._by_key
        return int(self.table.files.remembered("done", lambda: sort(runner)))

    def _by_key(self, runner: Runner) -> Array:
        spacings = self.table.run(runner, self.columns, lattices.spacing_of)
        fields = zip(self.fields, self.columns, strict=True)
        positions = (c for a, c in fields if a.path == join(self.group, layout.COORDINATES))
        if self.by != names.BY_ID or (column := next(positions, None)) is None:
            return np.array(0)
        ordered = replace(column, reader=self.table.reader(column))
        return np.array(lattices.side_of(self.table.rows, spacings, ordered))

    def _by_cell(self, runner: Runner, box: layout.Box | None) -> Array:
        table, positions = self.table, self.columns[0]

        def measure() -> Array:
            runs = [region[0] for region in RegularGrid((table.rows,), (table.run_rows,)).regions()]
            tasks = [
                Task(
                    None,
                    cell_index.finite_corners,
                    (positions, r.start, r.stop),
                    1,
                    None,
                    table.is_local,
                )
                for r in runs
            ]
            return enclosing(
                [found for _, found in runner.run("Measuring", tasks, len(tasks), minor=True)]
            )

        cube = cell_index.Cube.around(table.files.remembered("corners", measure), box)
        key = Column("curve", cell_index.CurveKeys(positions, cube), np.dtype(np.uint64))
        counted = table.run(
            runner, [key, *self.columns], partial(cell_index.count_cells, self.levels)
        )
        for name, values in cell_index.index_arrays(self.levels, counted, cube).items():
            table.files.save(name, values)
        return np.array(0)


@dataclass(frozen=True)
class _RowNumbers:
    dtype: np.dtype[np.unsignedinteger]

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        return np.arange(region[0].start, region[0].stop, dtype=self.dtype)


@dataclass(frozen=True)
class _SavedReader:
    """Reads a small array that the sort saves in its scratch space."""

    files: ScratchFiles
    name: str

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        return self.files.load(self.name)[region]


@dataclass(frozen=True)
class _OneObject:
    """Lists a stored array's objects as one, as any of them may bear on any rearranged row."""

    stored: Inventory
    pieces: RegularGrid
    required: RangeSet = RangeSet()  # noqa: RUF009 (it is immutable)

    def parts(self) -> Sequence[str]:
        return [""]

    def listing(self, part: str) -> Iterator[tuple[int | None, Entry]]:
        stamps = size = 0
        for number, entry in self.stored.listing(""):
            if number is None:
                yield None, entry
                continue
            stamp = hashlib.blake2b(f"{number} {entry.stamp}".encode(), digest_size=8)
            stamps, size = stamps + int.from_bytes(stamp.digest()), size + (entry.size or 0)
        yield 0, Entry("", size or None, str(stamps))


def _one_piece(array: SourceArray) -> RegularGrid:
    return RegularGrid(array.shape, tuple(max(length, 1) for length in array.shape))
