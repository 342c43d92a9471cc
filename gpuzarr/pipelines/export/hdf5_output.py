"""Lays out an HDF5 file: all its metadata and text, and room for its numbers."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError
from gpuzarr.format.elements import DType
from gpuzarr.indexing.regular_grid import RegularGrid, shape_of, whole
from gpuzarr.pipelines.export.chunked_output import Place, chunk_options, chunk_shape, place_of
from gpuzarr.pipelines.export.hdf5_filtering import room_for_chunks, set_filter, versions_for
from gpuzarr.pipelines.export.hdf5_restoring import (
    original_properties,
    original_type,
    own_attributes,
    recorded,
    restore_attributes,
    restore_axes,
    restore_comments,
    restore_members,
    restore_userblock,
    userblock_size,
)
from gpuzarr.pipelines.export.netcdf_header import IN_VARIABLES_TYPE
from gpuzarr.pipelines.export.snapshot_output import complete_snapshot, without_details
from gpuzarr.pipelines.export.tables import with_tables_joined
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.sources.core.attributes import FILL, mask_value
from gpuzarr.sources.core.protocol import fill_of
from gpuzarr.sources.hdf5.datasets import selection
from gpuzarr.sources.hdf5.drafts import opened_draft
from gpuzarr.sources.hdf5.files import import_h5py
from gpuzarr.sources.hdf5.types import dtype_of, memory_type
from gpuzarr.sources.objects.xarray_times import TIME_UNITS


def lay_out_hdf5(plan: Plan, draft: Path, deflate: int) -> dict[str, Place]:
    """Write an HDF5 file's metadata and text, and make room for its numbers.

    Returns the place of each array that is yet to be written, by its path. Such an array's type in
    the plan becomes that of its bytes in the file.
    """
    size = userblock_size(plan)
    try:
        # Through a file object, as HDF5 would want the lock that the job holds.
        with opened_draft(draft) as file:
            options = {"track_order": True, "userblock_size": size, "libver": versions_for(plan)}
            with import_h5py().File(file, "w", **options) as root:
                slots = _lay_out(plan, root, deflate)
            if size:
                restore_userblock(plan, file)
    except (ValueError, TypeError, RuntimeError, KeyError) as error:
        raise JobError(f"HDF5 cannot hold {plan.source.name}: {error}") from error
    plan.arrays[:] = [
        replace(a, dtype=slots[a.path][1]) if a.path in slots else a for a in plan.arrays
    ]
    return {path: place for path, (place, _) in slots.items()}


def _lay_out(plan: Plan, root: Any, deflate: int) -> dict[str, tuple[Place, DType]]:
    """Return the place and the type of each array whose bytes the job writes itself."""
    slots, datasets, restored = [], [], {}
    tables, plan = plan.source.groups, with_tables_joined(plan)  # they were groups
    for path, attributes in sorted(without_details(plan.source.groups).items()):
        group = root.create_group(path, track_order=True) if path else root
        _set_attributes(plan, group, attributes, recorded(plan, path))
    for array in plan.arrays:
        name = array.path or PurePosixPath(plan.source.name).stem or "data"
        details = recorded(plan, array.path)
        if (kind := original_type(array, details)) is None:
            dataset = _dataset(root, array, name, deflate)
        else:
            dataset = _original_dataset(root, array, name, kind, details, deflate)
        _set_attributes(plan, dataset, own_attributes(array, details), details, array.dtype)
        if "axes" in details:
            restored[array.path] = dataset
        else:
            datasets.append((array, dataset))
        dtype = array.dtype if array.dtype.kind in "mM" else _dtype_in_file(dataset.id.get_type())
        if dtype is not None and place_of(array, dataset) and array.path not in tables:
            slots.append((array, dataset, dtype))
        else:
            copy_through_hdf5(plan, array, dataset)
    _name_axes(datasets)
    if partial := [dataset.name for _, dataset in datasets if _has_only_some_scales(dataset)]:
        plan.warnings.append(
            f"only some axes of {partial[0]} have coordinates, so netCDF4 cannot open this file, "
            "though h5py can: for netCDF4 and xarray, write a .nc file"
        )
    restore_axes(plan, restored)
    complete_snapshot(plan, root)
    restore_comments(plan, root)
    restore_members(plan, root)  # which renames datasets
    return {
        a.path: (place, dtype) for a, dataset, dtype in slots if (place := place_of(a, dataset))
    }


def _dtype_in_file(kind: Any) -> DType | None:
    """Return NumPy's type for a dataset's elements, if it has the very bytes of the file."""
    h5t = import_h5py().h5t
    dtype = dtype_of(kind)
    if dtype.hasobject or kind != h5t.py_create(dtype, logical=True):
        return None
    return np.empty(0, dtype).dtype


def _original_dataset(
    root: Any, array: ArrayPlan, name: str, kind: Any, details: Mapping[str, Any], deflate: int
) -> Any:
    """Create a dataset with the type and the layout that it had in the source's HDF5 file."""
    h5py = import_h5py()
    space, properties = original_properties(array, kind, details)
    properties.set_attr_creation_order(h5py.h5p.CRT_ORDER_TRACKED | h5py.h5p.CRT_ORDER_INDEXED)
    properties.set_obj_track_times(False)
    if array.settings:
        set_filter(properties, array)
        most = room_for_chunks(space.get_simple_extent_dims(True), array)
        space = h5py.h5s.create_simple(space.shape, most)
    elif space.shape and chunk_options(array, [False] * len(array.layout.shape), deflate):
        if properties.get_layout() != h5py.h5d.CHUNKED:
            properties.set_chunk(chunk_shape(array)[: len(space.shape)])
        properties.set_shuffle()
        properties.set_deflate(deflate)
    if properties.get_layout() != h5py.h5d.CHUNKED and _dtype_in_file(kind) is not None:
        properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        properties.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    root[name] = h5py.Dataset(h5py.h5d.create(root.id, None, kind, space, properties))
    return root[name]


def _dataset(root: Any, array: ArrayPlan, name: str, deflate: int) -> Any:
    """Create a dataset for an array of which no HDF5 type is recorded."""
    h5py, dtype = import_h5py(), array.dtype
    options: dict[str, Any] = {"shape": array.layout.shape, "track_order": True}
    if dtype.name == "bfloat16":
        raise TypeError(f"it has no bfloat16, which {name} is: write raw or Zarr")
    if dtype.kind in "UTO" and not dtype.metadata:
        dtype = h5py.string_dtype("ascii" if dtype.kind == "O" else "utf-8")
    if dtype.hasobject:
        return root.create_dataset(name, dtype=dtype, **options)
    if dtype.kind in "mM":
        dtype = np.dtype("<i8")
    elif dtype.kind in "iuf":
        options["fillvalue"] = fill_of(array.source.fill_value, dtype)
    if chunked := chunk_options(array, [False] * len(array.layout.shape), deflate):
        return root.create_dataset(name, dtype=dtype, **options, **chunked)
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    return root.create_dataset(name, dtype=dtype, dcpl=properties, fill_time="never", **options)


def copy_through_hdf5(plan: Plan, array: ArrayPlan, dataset: Any) -> None:
    """Write an array by HDF5's own calls, as it is no one run of the same bytes in the file."""
    block_reader = BlockReader.of(plan.source.label(array.path), array.source, array.layout.blocks)
    kind, rank = dataset.id.get_type(), len(dataset.shape)
    dtype = dtype_of(kind)
    further = whole(array.layout.shape)[rank:]
    for region in RegularGrid(dataset.shape, array.layout.block[:rank]).regions():
        values, read = np.zeros(shape_of(region), dtype), block_reader.read(region + further)
        if read.dtype.kind in "UT":  # as bytes, since a type that says ASCII may hold any
            read = np.frompyfunc(str.encode, 1, 1)(read.astype(object).ravel()).reshape(read.shape)
        values[...] = read
        if dtype.kind in "iu" and kind.get_class() == import_h5py().h5t.INTEGER:
            _check_width(dataset.name, values, kind.get_precision())
        dataset.id.write(*selection(dataset, region), values, memory_type(dtype, kind))


def _check_width(name: str, values: Array, bits: int) -> None:
    """Raise ValueError if any value needs more than that many bits.

    HDF5 would clip an integer that has been edited, and no longer fits its odd width.
    """
    least = -(2 ** (bits - 1)) * (values.dtype.kind == "i")
    if not least <= int(values.min()) <= int(values.max()) < least + 2**bits:
        raise ValueError(f"{name} has values beyond its {bits} bits")


def time_units(dtype: DType) -> str:
    """Return CF's units for the integers that NumPy holds a time or a duration as."""
    unit, step = np.datetime_data(dtype)
    units = f"{step} " * (step != 1) + TIME_UNITS.get(unit, unit)
    return units + " since 1970-01-01" * (dtype.kind == "M")


def _as_hdf5(attributes: Mapping[str, Any], dtype: DType | None) -> dict[str, Any]:
    """Return an array's attributes with the units of its times, and with its masks in its type."""
    restated = dict(attributes)
    if dtype is not None and dtype.kind in "mM":
        restated.setdefault("units", time_units(dtype))
    elif dtype is not None and dtype.kind in "iuf":
        if (mask := mask_value(attributes)) is not None:
            restated[FILL] = mask
        for key in set(IN_VARIABLES_TYPE) & set(attributes):
            restated[key] = _in_type(restated[key], dtype)
    return restated


def _in_type(value: Any, dtype: Any) -> Any:
    """Return the value in that type, or as it is if the conversion would change it."""
    given = np.asarray(value, object if isinstance(value, list | dict) else None)
    try:
        with np.errstate(all="ignore"):
            typed = given.astype(dtype)
    except (TypeError, ValueError, OverflowError):
        return value
    return typed if dtype.kind == "f" or np.array_equal(typed, given) else value


def _set_attributes(
    plan: Plan,
    node: Any,
    attributes: Mapping[str, Any],
    details: Mapping[str, Any],
    dtype: DType | None = None,
) -> None:
    done = restore_attributes(node, details.get("attributes", []), attributes)
    for name, value in _as_hdf5(attributes, dtype).items():
        if name in done:
            continue
        try:
            is_text = isinstance(value, list) and value and all(isinstance(v, str) for v in value)
            node.attrs[name] = value if isinstance(value, str) or is_text else _numbers(value)
        except (TypeError, ValueError):
            node.attrs[name] = json.dumps(value)
            plan.warnings.append(f"the attribute {name} of {node.name} is written as JSON text")


def _numbers(value: Any) -> Any:
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "biuf":
        raise TypeError(numbers.dtype)
    return numbers


def _has_only_some_scales(dataset: Any) -> bool:
    return {len(axis) > 0 for axis in dataset.dims} == {True, False}


def _name_axes(datasets: list[tuple[ArrayPlan, Any]]) -> None:
    """Make each coordinate a dimension scale, and each name of an axis its label."""
    scales = {}
    for array, dataset in datasets:
        if array.source.dimension_names == (posixpath.basename(dataset.name),):
            dataset.make_scale(posixpath.basename(dataset.name))
            scales[dataset.name] = dataset
    for array, dataset in datasets:
        for axis, name in enumerate(array.source.dimension_names or ()):
            if name is None or dataset.name in scales:
                continue
            length, group = dataset.shape[axis], PurePosixPath(dataset.parent.name)
            found = (scales.get(str(place / name)) for place in (group, *group.parents))
            scale = next((s for s in found if s is not None and s.shape == (length,)), None)
            if scale is not None:
                dataset.dims[axis].attach_scale(scale)
            dataset.dims[axis].label = name
