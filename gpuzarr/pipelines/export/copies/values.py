"""Copies attributes, and the values of datasets that HDF5 cannot copy itself, between files."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError
from gpuzarr.format.elements import DType
from gpuzarr.indexing.regular_grid import shape_of
from gpuzarr.sources.core.columns import stored_regions
from gpuzarr.sources.core.protocol import SourceArray
from gpuzarr.sources.hdf5.datasets import Hdf5Reader, inventory_for, selection
from gpuzarr.sources.hdf5.files import import_h5py
from gpuzarr.sources.hdf5.types import dtype_of, memory_type
from gpuzarr.storage.locations import File


def pointing_dtype(kind: Any) -> DType | None:
    """Return NumPy's type for values that point into their file, or None for any others.

    Those are references, and text or rows of varying length. All others are mere bytes.
    """
    h5t = import_h5py().h5t
    try:
        dtype = dtype_of(kind)
    except (TypeError, ValueError) as error:
        if kind.detect_class(h5t.REFERENCE) or kind.detect_class(h5t.VLEN):
            raise JobError(f"it has a type that h5py cannot read ({error})") from error
        return None
    return dtype if dtype.hasobject else None


class ValueCopier:
    """Copies values into a new file, and makes each reference lead to the twin of its object."""

    def __init__(self, twins: Mapping[Any, Any]) -> None:
        """`twins` gives the new file's group, dataset or type for each of the source's."""
        self._twins = twins

    def copy_attributes(self, node: Any, twin: Any) -> None:
        """Copy each attribute of a node, in order and in its own type."""
        h5a = import_h5py().h5a
        for shown in node.attrs:
            name = shown if isinstance(shown, bytes) else shown.encode(errors="surrogateescape")
            original = h5a.open(node.id, name)
            kind, shape = original.get_type().copy(), original.shape
            attribute = h5a.create(twin.id, name, kind, original.get_space())
            if shape is not None and 0 not in shape:
                values, in_memory = _room_for(shape, kind)
                original.read(values, in_memory)
                attribute.write(self._redirected(node, values), in_memory)

    def copy_values(self, file: File, address: bytes, dataset: Any, twin: Any) -> None:
        """Copy the parts of a dataset that have been written."""
        if not dataset.size:
            return
        kind, shape, dtype = dataset.id.get_type().copy(), dataset.shape, np.dtype(object)
        reader = Hdf5Reader(file, address, dtype, None)
        inventory = inventory_for(file, address, dataset, shape)
        array = SourceArray("", shape, dtype, reader, chunks=dataset.chunks, inventory=inventory)
        for region in stored_regions(array):
            values, in_memory = _room_for(shape_of(region), kind)
            dataset.id.read(*selection(dataset, region), values, in_memory)
            twin.id.write(*selection(twin, region), self._redirected(dataset, values), in_memory)

    def _redirected(self, owner: Any, values: Array) -> Array:
        """Replace each reference among the values, in place."""
        h5py = import_h5py()
        if values.dtype.names:
            for name in values.dtype.names:
                self._redirected(owner, values[name])
        elif values.dtype.hasobject and not h5py.check_string_dtype(values.dtype):
            for index, item in np.ndenumerate(values):
                if isinstance(item, h5py.Reference):
                    values[index] = self._reference(owner, item)
                elif isinstance(item, np.ndarray):
                    self._redirected(owner, item)
                elif (row := h5py.check_vlen_dtype(values.dtype)) is not None:
                    values[index] = np.empty(0, row)  # it was never written
        return values

    def _reference(self, owner: Any, reference: Any) -> Any:
        """Return a reference to the copy of what this one points to.

        One that leads nowhere, or to an object with no name, becomes a null reference.
        """
        h5py = import_h5py()
        try:
            twin = self._twins[owner.file[reference]]
        except (KeyError, ValueError, RuntimeError, OSError):
            return type(reference)()
        if not isinstance(reference, h5py.RegionReference):
            return twin.ref
        region = h5py.h5r.get_region(reference, owner.id)
        return h5py.h5r.create(twin.id, b".", h5py.h5r.DATASET_REGION, region)


def _room_for(shape: tuple[int, ...], kind: Any) -> tuple[Array, Any]:
    """Return memory for values of a type, and the type by which HDF5 moves them unchanged."""
    if (dtype := pointing_dtype(kind)) is None:
        return np.zeros(shape, f"V{kind.get_size()}"), kind
    return np.zeros(shape, dtype), memory_type(dtype, kind)
