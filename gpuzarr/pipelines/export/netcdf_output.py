"""Lays out a NetCDF 4 file through h5py: its header and text, and room for its numbers."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from gpuzarr.errors import JobError
from gpuzarr.format.elements import DType
from gpuzarr.pipelines.export.chunked_output import Place, chunk_options, place_of
from gpuzarr.pipelines.export.hdf5_filtering import versions_for
from gpuzarr.pipelines.export.hdf5_output import copy_through_hdf5, time_units
from gpuzarr.pipelines.export.netcdf_header import (
    Attribute,
    Dimension,
    find_dimensions,
    typed_attributes,
    user_type,
)
from gpuzarr.pipelines.export.tables import with_tables_joined
from gpuzarr.pipelines.planning.layout import plan_layout
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.sources.core.attributes import FILL, HDF5_DETAILS
from gpuzarr.sources.core.characters import SplittingReader, as_bytes
from gpuzarr.sources.core.netcdf_details import CHAR, STRING, USER_TYPE, details_of
from gpuzarr.sources.core.protocol import fill_of
from gpuzarr.sources.hdf5 import netcdf4
from gpuzarr.sources.hdf5.drafts import opened_draft
from gpuzarr.sources.hdf5.files import import_h5py

_CLASSIC_TYPES = (CHAR, "i1", "i2", "i4", "f4", "f8")
# What details that were edited by hand can raise, besides what HDF5 refuses.
_LAYOUT_ERRORS = (ValueError, TypeError, RuntimeError, KeyError, IndexError)


def within_netcdf(plan: Plan) -> Plan:
    """Return the plan with each array in a type that NetCDF has."""
    plan = with_tables_joined(replace(plan, warnings=list(plan.warnings)))
    return replace(plan, arrays=[_restated(plan, array) for array in plan.arrays])


def _restated(plan: Plan, array: ArrayPlan) -> ArrayPlan:
    dtype, attributes = array.dtype, array.source.attributes
    details = details_of(plan.source, array.path)
    if details.get("type") == CHAR and len(details.get("axes", ())) > len(array.layout.shape):
        return _as_characters(plan, array, *details["axes"][-1][:2])
    if dtype.kind == "b":  # as xarray stores it
        dtype, attributes = np.dtype("i1"), {"dtype": "bool", **attributes}
    elif dtype.kind in "mM":
        dtype, attributes = np.dtype("<i8"), {"units": time_units(dtype), **attributes}
    elif dtype == np.float16:
        dtype = np.dtype("<f4")
        plan.warnings.append(f"/{array.path} is written as float32, as NetCDF has no float16")
    return replace(array, dtype=dtype, source=replace(array.source, attributes=attributes))


def _as_characters(plan: Plan, array: ArrayPlan, dimension: str, length: int) -> ArrayPlan:
    """Return an array of strings as one of characters, with a further axis.

    The last axis is as long as it was, unless longer strings have been put into the store.
    """
    block_reader = _block_reader(plan, array)
    longest = (
        np.strings.str_len(as_bytes(block_reader.read(r))).max()
        for r in block_reader.blocks.regions()
    )
    if (needed := int(max(longest, default=0))) > length:
        dimension, length = f"string{needed}", needed
    source = replace(
        array.source,
        shape=(*array.source.shape, length),
        dtype=np.dtype("S1"),
        reader=SplittingReader(array.source.reader, length),
        chunks=None,
        inventory=None,
        fill_value=None,
        dimension_names=(*(array.source.dimension_names or ()), dimension),
    )
    layout = plan_layout(source, None, None, sharded=False)
    return replace(array, source=source, layout=layout, dtype=source.dtype)


def _block_reader(plan: Plan, array: ArrayPlan) -> BlockReader:
    return BlockReader.of(plan.source.label(array.path), array.source, array.layout.blocks)


def lay_out_netcdf(plan: Plan, draft: Path, deflate: int) -> dict[str, Place]:
    """Write all but the numbers of a plan that `within_netcdf` gave.

    Returns the place of each array that is yet to be written, by its path.
    """
    try:
        # Through a file object, as HDF5 would want the lock that the job holds.
        options = {"track_order": True, "libver": versions_for(plan)}
        with opened_draft(draft) as file, import_h5py().File(file, "w", **options) as root:
            return _Writer(plan, deflate).write(root)
    except _LAYOUT_ERRORS as error:
        raise JobError(f"NetCDF cannot hold {plan.source.name}: {error}") from error


class _Writer:
    """Writes a NetCDF file's groups, dimensions, variables and attributes.

    NetCDF lists members in the order of their creation, and dimensions by their numbers.
    """

    def __init__(self, plan: Plan, deflate: int) -> None:
        self._plan, self._deflate = plan, deflate
        dimensions, self._axes = find_dimensions(plan)
        self._dimensions = {dimension.path: dimension for dimension in dimensions}
        self._numbers = {dimension: np.int32(n) for n, dimension in enumerate(dimensions)}
        self._scales: dict[Dimension, Any] = {}
        self._kinds: set[str] = set()

    def write(self, root: Any) -> dict[str, Place]:
        """Write all but the numbers, and return the place of each array that is left, by path."""
        plan, places = self._plan, dict[str, Place]()
        self._write_groups(root)
        ranks = self._ranks()
        arrays = sorted(plan.arrays, key=lambda array: ranks[array.path])
        datasets = [(array, self._create_variable(root, array)) for array in arrays]
        for dimension, number in self._numbers.items():
            scale = self._scales.get(dimension) or self._create_dimension(root, dimension)
            scale.attrs[netcdf4.DIMENSION_ID] = number
        for array, dataset in datasets:
            self._attach_dimensions(array, dataset)
            is_plain = dataset.dtype == array.dtype and not array.dtype.hasobject
            if is_plain and (place := place_of(array, dataset)) is not None:
                places[array.path] = place
            else:
                copy_through_hdf5(plan, array, dataset)
        if self._is_classic():
            root.attrs[netcdf4.CLASSIC_MODEL] = np.int32(1)
        return places

    def _ranks(self) -> dict[str, tuple[int, int]]:
        """Sort nodes as the source had them, and each group before its members."""
        source, recorded = self._plan.source, dict[str, int]()
        for group in source.groups:
            for name in details_of(source, group).get("members", ()):
                recorded.setdefault(posixpath.join(group, name), len(recorded))
        paths = [*source.groups, *(array.path for array in self._plan.arrays)]
        return {path: (path.count("/"), recorded.get(path, len(recorded))) for path in paths}

    def _write_groups(self, root: Any) -> None:
        source = self._plan.source
        for path in sorted(source.groups, key=self._ranks().__getitem__):
            group = root.create_group(path, track_order=True) if path else root
            for name, kind in details_of(source, path).get("types", ()):
                user_type(kind).copy().commit(group.id, name.encode())
            attributes = {k: v for k, v in source.groups[path].items() if k != HDF5_DETAILS}
            self._set_attributes(group, typed_attributes(self._plan, path, attributes))

    def _create_variable(self, root: Any, array: ArrayPlan) -> Any:
        h5py, axes = import_h5py(), self._axes[array.path]
        if array.dtype.name == "bfloat16":
            raise TypeError(f"it has no bfloat16, which /{array.path} is: write raw or Zarr")
        path = array.path or PurePosixPath(self._plan.source.name).stem or "data"
        namesake = self._dimensions.get(path)
        is_coordinate = namesake is not None and axes[:1] == [namesake] and None not in axes
        if namesake and not is_coordinate:
            group, name = posixpath.split(path)
            path = posixpath.join(group, netcdf4.NOT_A_COORDINATE + name)

        attributes = typed_attributes(self._plan, array.path, array.source.attributes, array.dtype)
        unlimited = [bool(axis and axis.is_unlimited) for axis in axes]
        options = chunk_options(array, unlimited, self._deflate)
        if not (options or array.dtype.hasobject or array.dtype.kind == "U"):
            options = {"dcpl": h5py.h5p.create(h5py.h5p.DATASET_CREATE), "fill_time": "never"}
            options["dcpl"].set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        dataset = root.create_dataset(
            path,
            array.layout.shape,
            self._type(array),
            fillvalue=self._fill_value(array, attributes.get(FILL)),
            track_order=True,
            **options,
        )
        if namesake and is_coordinate:
            dataset.make_scale(namesake.name)
            self._scales[namesake] = dataset
        self._set_attributes(dataset, attributes)
        return dataset

    def _type(self, array: ArrayPlan) -> Any:
        h5py, dtype = import_h5py(), array.dtype
        self._kinds.add(CHAR if dtype == "S1" else dtype.str[1:])
        kind = details_of(self._plan.source, array.path).get("type", "")
        if kind.startswith(USER_TYPE) and _is_like(user_type(kind).dtype, dtype):
            return h5py.Datatype(user_type(kind))
        if dtype.kind in "UTO" and not dtype.metadata:
            return h5py.string_dtype("ascii" if dtype.kind == "O" else "utf-8")
        return dtype

    def _fill_value(self, array: ArrayPlan, declared: Attribute | None) -> Any:
        """Return what records that are appended later read as, until they are written."""
        details, code = details_of(self._plan.source, array.path), array.dtype.str[1:]
        if array.dtype.kind not in "iuf" or details.get("no_fill"):
            return None
        if declared and declared.kind in (code, details.get("type")) and declared.value.size:
            return declared.value[0]
        return fill_of(netcdf4.DEFAULT_FILLS[code], array.dtype)

    def _create_dimension(self, root: Any, dimension: Dimension) -> Any:
        """Create a dimension that has no coordinate: an empty dataset whose name says so."""
        length = dimension.length
        grows = {"maxshape": (None,), "chunks": (1,)} if dimension.is_unlimited else {}
        scale = root.create_dataset(dimension.path, (length,), ">f4", track_order=True, **grows)
        scale.make_scale(f"{netcdf4.ONLY_A_DIMENSION}.{length:10}")
        self._scales[dimension] = scale
        return scale

    def _attach_dimensions(self, array: ArrayPlan, dataset: Any) -> None:
        """Attach a variable's dimensions, or only label its axes if one lacks a dimension.

        NetCDF wants a dimension on every axis or on none, and then makes up its own.
        """
        axes = [axis for axis in self._axes[array.path] if axis]
        if len(axes) < dataset.ndim:
            for axis, name in zip(dataset.dims, array.source.dimension_names or (), strict=False):
                axis.label = name or ""
        elif axes:
            dataset.attrs[netcdf4.DIMENSION_IDS] = [self._numbers[axis] for axis in axes]
            for axis, dimension in () if dataset.is_scale else zip(dataset.dims, axes, strict=True):
                axis.attach_scale(self._scales[dimension])

    def _set_attributes(self, node: Any, attributes: Mapping[str, Attribute]) -> None:
        for name, attribute in attributes.items():
            self._kinds.add(attribute.kind)
            _set_attribute(node, name, attribute)

    def _is_classic(self) -> bool:
        """Whether the source kept to the classic data model, and the store still does."""
        source = self._plan.source
        return (
            bool(details_of(source, "").get("classic"))
            and not any(source.groups)
            and self._kinds.issubset(_CLASSIC_TYPES)
            and sum(dimension.is_unlimited for dimension in self._numbers) <= 1
        )


def _is_like(recorded: DType, dtype: DType) -> bool:
    """Whether the store's values can still be those of the recorded type."""
    if recorded.names:
        return recorded.names == dtype.names
    return (recorded.kind, recorded.itemsize) == (dtype.kind, dtype.itemsize)


def _set_attribute(node: Any, name: str, attribute: Attribute) -> None:
    h5py, (kind, value) = import_h5py(), attribute
    if kind == CHAR:  # one string of fixed length, whose bytes HDF5 must not convert
        content = np.array(value[0] or b"\0", f"S{len(value[0]) or 1}")
        text_type = h5py.h5t.C_S1.copy()
        text_type.set_size(content.itemsize)
        scalar = h5py.h5s.create(h5py.h5s.SCALAR)
        h5py.h5a.create(node.id, name.encode(), text_type, scalar).write(content, text_type)
        return
    dtype: Any = h5py.string_dtype() if kind == STRING else value.dtype
    if kind.startswith(USER_TYPE):
        dtype = h5py.Datatype(user_type(kind))
    content = np.array(value, dtype) if kind == STRING else value
    node.attrs.create(name, content if len(content) else h5py.Empty(content.dtype), dtype=dtype)
