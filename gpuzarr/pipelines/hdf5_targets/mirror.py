"""Writes the copy of one HDF5 file in which only the datasets' storage has changed.

A set of files is planned as one source, so that a field has the same bound in each of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gpuzarr.format.settings import Settings
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.pipelines.export.copies.hierarchy import (
    HierarchyCopier,
    new_copy,
    properties_like,
    set_marks,
)
from gpuzarr.pipelines.export.hdf5_filtering import (
    Chunking,
    is_worth_filtering,
    room_for_chunks,
    set_filter,
)
from gpuzarr.pipelines.export.hdf5_streams import Filling, summed
from gpuzarr.pipelines.measures.masks import Mask
from gpuzarr.pipelines.planning.layout import plan_layout
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.writing.tasks import Written
from gpuzarr.sources.core.bound_marks import MARKS
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.hdf5.arrays import DatasetId, Hdf5Array, dataset_id
from gpuzarr.sources.hdf5.datasets import inventory_for, reader_for
from gpuzarr.sources.hdf5.files import datasets_of, home_of, import_h5py
from gpuzarr.sources.hdf5.tree import fill_value_of
from gpuzarr.storage.locations import File

Fill = Callable[[Sequence[Filling]], Sequence[Written]]
"""Encodes and writes the values of datasets, here or on the job's workers."""


@dataclass(frozen=True)
class Storage:
    """Says how the datasets that hold one array of the plan are to be stored.

    It is that array's plan without its reader, which for a large set is too much to send each time.
    """

    path: str
    settings: Settings | None
    exact_because: str | None
    mask: Mask
    rounds: bool
    copies_streams: bool
    chunking: Chunking
    marks: Mapping[str, Any]
    """The attributes that record its bounds."""

    @classmethod
    def of(cls, source: Source, array: ArrayPlan) -> Storage:
        """Take from an array's plan what its datasets need."""
        marks = {name: value for name, value in array.source.attributes.items() if name in MARKS}
        coding = array.settings, array.exact_because, array.mask, array.rounds, array.copies_streams
        return cls(array.path, *coding, Chunking.of(source, array), marks)

    def plan_for(self, part: SourceArray) -> ArrayPlan:
        """Return the plan for one of the datasets."""
        if self.copies_streams:
            layout = plan_layout(part, part.chunks, None, sharded=False)
        else:
            layout = self.chunking.layout(part)
        return ArrayPlan(
            part,
            layout,
            part.dtype.newbyteorder("="),
            self.settings,
            self.exact_because,
            part.fill_value,
            {},
            mask=self.mask,
            rounds=self.rounds,
            copies_streams=self.copies_streams,
        )


@dataclass
class Outcome:
    """What has been written to one file."""

    arrays: dict[str, Written] = field(default_factory=dict)
    """By the array's path. A dataset that is copied as it is counts as one object."""
    warnings: list[str] = field(default_factory=list)

    def add(self, path: str, written: Written) -> None:
        """Count the part of an array that one dataset holds."""
        self.arrays[path] = summed(self.arrays[path], written) if path in self.arrays else written


def storage_by_dataset(plan: Plan) -> dict[DatasetId, Storage]:
    """Return how to store each dataset of the source. An array's own dataset goes by its plan."""
    own: dict[DatasetId, Storage] = {}
    of_virtual: dict[DatasetId, Storage] = {}
    for array in plan.arrays:
        if not isinstance(source := array.source, Hdf5Array):
            continue
        storage = Storage.of(plan.source, array)
        is_virtual = any(holder.is_virtual for holder in source.holders)
        for holder in source.holders:
            (of_virtual if is_virtual and not holder.is_virtual else own)[holder.id] = storage
    return of_virtual | own


@dataclass(frozen=True)
class Mirror:
    """The work of copying one file. It pickles, so that a worker can do it."""

    file: File
    storage: Mapping[DatasetId, Storage]
    siblings: frozenset[str]
    """The names of the files that will lie beside the copy, if its folder is a mirror too."""
    left_out: frozenset[str]

    def write(self, draft: Path, fill: Fill) -> Outcome:
        """Write the copy into an empty file."""
        with new_copy(self.file, draft) as new_root:
            copy = _Copy(self, new_root)
            copy.lay_out()
            for filling, written in zip(copy.fillings, fill(copy.fillings), strict=True):
                copy.outcome.add(filling.array.path, written)
        return copy.outcome


class _Copy:
    """Lays out the copy of a file, and lists the datasets whose values are yet to be encoded."""

    def __init__(self, mirror: Mirror, new_root: Any) -> None:
        self._file, self._storage, self._new_root = mirror.file, mirror.storage, new_root
        self._copier = HierarchyCopier(
            mirror.file, new_root, mirror.siblings, mirror.left_out, self._may_stay_virtual
        )
        self.fillings: list[Filling] = []
        self.outcome = Outcome(warnings=self._copier.warnings)

    def lay_out(self) -> None:
        """Write all but the values that get the filter."""
        with self._copier.copied(self._recoded):
            self._mark_bounds()

    def _storage_of(self, dataset: Any) -> Storage | None:
        return self._storage.get(dataset_id(home_of(self._file, dataset), dataset))

    def _mark_bounds(self) -> None:
        """Record the bounds on each dataset, and count those that were copied as they are."""
        recoded = {filling.dataset for filling in self.fillings}
        for node, twin in self._copier.twins.items():
            if not (isinstance(node, import_h5py().Dataset) and (found := self._storage_of(node))):
                continue
            set_marks(twin, found.marks)
            if twin not in recoded:
                self.outcome.add(found.path, Written(1, twin.id.get_storage_size(), None, None))

    def _may_stay_virtual(self, dataset: Any) -> bool:
        """Return whether all its sources will have the bound that it is to have."""
        own = self._storage_of(dataset)
        return own is None or all(self._is_alike(own, dataset))

    def _is_alike(self, own: Storage, dataset: Any) -> Iterator[bool]:
        """Yield whether each source of a virtual dataset is stored as that itself would be."""
        for home, inner in datasets_of(self._file, dataset):
            theirs = self._storage.get(dataset_id(home, inner))
            is_same = theirs is not None and theirs.marks == own.marks
            yield is_same and (not own.marks or inner.dtype == dataset.dtype)

    def _recoded(self, address: bytes, dataset: Any) -> Any:
        """Create the dataset with the filter that is to hold this one's values, if any is."""
        storage = self._storage_of(dataset)
        if storage is None or storage.settings is None or not dataset.size:
            return None
        array = storage.plan_for(part := self._array(storage.path, address, dataset))
        if not is_worth_filtering(array):
            return None
        h5py, properties = import_h5py(), properties_like(dataset)
        set_filter(properties, array)
        most = dataset.id.get_space().get_simple_extent_dims(True)
        space = h5py.h5s.create_simple(part.shape, room_for_chunks(most, array))
        kind = h5py.h5t.py_create(part.dtype)
        twin = h5py.Dataset(h5py.h5d.create(self._new_root.id, None, kind, space, properties))
        label = f"{part.path} in {self._file.location}"
        block_reader = BlockReader.of(label, part, array.layout.blocks)
        self.fillings.append(Filling(array, twin, block_reader, _stored_blocks(array)))
        return twin

    def _array(self, path: str, address: bytes, dataset: Any) -> SourceArray:
        shape, dtype = dataset.shape, np.dtype(dataset.dtype.str)
        own_fill = fill_value_of(dataset, dtype)
        fill = None if own_fill is None else own_fill[()]
        return SourceArray(
            path,
            shape,
            dtype,
            reader_for(self._file, address, dataset, shape, dtype, fill),
            chunks=dataset.chunks,
            splits_chunks=dataset.id.get_create_plist().get_nfilters() == 0,
            inventory=inventory_for(self._file, address, dataset, shape),
            fill_value=fill,
        )


def _stored_blocks(array: ArrayPlan) -> RangeSet:
    """Return the blocks in which the source's dataset has any chunk."""
    blocks, inventory = array.layout.blocks, array.source.inventory
    if inventory is None:
        return RangeSet.span(0, blocks.count)
    regions = (inventory.pieces.region(n) for n, _ in inventory.listing("") if n is not None)
    return RangeSet.of({block for region in regions for block in blocks.overlapping(region)})
