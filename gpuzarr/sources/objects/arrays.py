"""Adds Python objects to a source: NumPy, CuPy and Dask arrays, dicts, and xarray's containers."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array, as_array, is_on_gpu, wait_for
from gpuzarr.errors import GPUZarrError, UnsupportedTypeError, UsageError
from gpuzarr.indexing.regular_grid import Region, shape_of, whole, within
from gpuzarr.sources.core.attributes import (
    json_attributes,
    rounding_mark,
    with_encoded_fill,
)
from gpuzarr.sources.core.fills import declared_fill
from gpuzarr.sources.core.protocol import Origin, Scratch, Source, SourceArray
from gpuzarr.sources.objects import dicts
from gpuzarr.sources.objects.packing import checked_values, with_sound_packing
from gpuzarr.sources.objects.xarray_details import add_xarray_details
from gpuzarr.sources.objects.xarray_private import (
    encode_variables,
    is_in_memory,
    split_dataset,
)
from gpuzarr.sources.objects.xarray_text import whole_text
from gpuzarr.sources.objects.xarray_times import as_numbers, holds_times, inherited_encoding
from gpuzarr.storage.locations import file_at, folder_at
from gpuzarr.storage.protocol import join


@dataclass(frozen=True)
class HeldReader:
    """Reads values that are in this process's memory, on the host or on a GPU."""

    values: Array
    region: Region
    """The part of the array that the values are."""

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        return self.values[within(region, self.region)]


@dataclass(frozen=True)
class DaskReader:
    """Reads a Dask array by computing parts of it."""

    array: Any

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        """Compute a region in the calling thread, for when there is no cluster."""
        return self.graph(region).compute(scheduler="synchronous").values

    def graph(self, region: Region) -> Any:
        """Return a task that computes a reader of the region, on the worker that needs it."""
        import dask

        return dask.delayed(_computed)(self.array[region], region, self.array.dtype)  # type: ignore[attr-defined]


def _computed(values: Any, region: Region, dtype: Any) -> HeldReader:
    values = as_array(values)
    if dtype.kind == "O":
        values = values.astype(np.dtypes.StringDType(coerce=False))
    elif values.dtype != dtype:  # Dask does not check what a graph claims
        raise TypeError(f"the graph gives {values.dtype}, but says that it gives {dtype}")
    if values.shape != shape_of(region):
        raise ValueError(
            f"the graph gives {values.shape}, but says that it gives {shape_of(region)}"
        )
    wait_for(values)
    return HeldReader(values, region)


def _is(value: Any, module: str, *classes: str) -> bool:
    """Return whether a value is of one of a module's classes, without importing the module."""
    loaded = sys.modules.get(module)
    return any(isinstance(value, getattr(loaded, name, ())) for name in classes)


def add_object(source: Source, value: Any) -> None:
    """Add an array, a dict, or xarray's DataArray, Dataset or DataTree. Others are refused."""
    if _is(value, "xarray", "DataArray"):
        is_nameless = value.name is None or value.name in value.coords
        value = value.to_dataset(name="data" if is_nameless else value.name)
    _add_node(source, "", value)


def _add_node(source: Source, path: str, value: Any) -> None:
    if _is(value, "xarray", "Dataset"):
        _add_dataset(source, path, value)
    elif _is(value, "xarray", "DataTree"):
        _add_tree(source, path, value)
    elif _is(value, "h5py", "Dataset", "Group") or _is(value, "netCDF4", "Dataset", "Variable"):
        raise UnsupportedTypeError("give the path of an HDF5 or NetCDF file, not an open one")
    elif _is(value, "zarr", "Array", "Group"):
        dicts.add_zarr_node(source, path, value)
    elif isinstance(value, Mapping):
        _add_dict(source, path, value)
    elif hasattr(value, "shape") or hasattr(value, "__dlpack__"):
        source.arrays.append(_array(source, path, value))
    elif path and isinstance(value, int | float | complex):
        source.arrays.append(_array(source, path, np.asarray(value)))
    elif path:
        raise UnsupportedTypeError(
            f"{source.label(path)} must be an array, a number or a dict of those, "
            f"not a {type(value).__name__}"
        )
    else:
        raise UnsupportedTypeError(
            "the source must be a path, an array, a dict of arrays, or an object of Zarr's or "
            f"xarray's, not a {type(value).__name__}"
        )


def _add_dict(source: Source, path: str, given: Mapping[Any, Any]) -> None:
    """Add a dict as a group. Its DataArrays make one dataset, and so share their coordinates."""
    if not path and not given:
        raise UsageError("the source is an empty dict, so there is nothing to store")
    members = dicts.members_of(source.label(path), given)
    labelled = {name: item for name, item in members.items() if _is(item, "xarray", "DataArray")}
    if labelled:
        _add_dataset(source, path, dicts.as_dataset(source.label(path), labelled))
    source.groups.setdefault(path, {})
    for name, item in members.items():
        if name not in labelled:
            _add_node(source, source.path_for(path, name), item)


def _array(source: Source, path: str, value: Any) -> SourceArray:
    if _is(value, "dask.array", "Array"):
        return _dask_array(source, path, value)
    if isinstance(value, np.memmap) and value.filename:
        source.folders.append(str(value.filename))
    values = as_array(value)
    wait_for(values)  # other CUDA streams will read it
    if values.dtype.kind == "O":
        values = _text(source, path, values)
    return SourceArray(
        path,
        tuple(values.shape),
        values.dtype,
        HeldReader(values, whole(values.shape)),
        origin=Origin.HELD,
        fortran_order=not is_on_gpu(values) and bool(values.flags.fnc),
    )


def _text(source: Source, path: str, values: Array) -> Array:
    if all(isinstance(item, bytes) for item in values.flat) and values.size:
        return values
    try:
        return values.astype(np.dtypes.StringDType(coerce=False))
    except ValueError:
        raise UnsupportedTypeError(
            f"{source.label(path)} holds Python objects: convert it to numbers or text"
        ) from None


def _dask_array(source: Source, path: str, array: Any) -> SourceArray:
    from dask.array.utils import meta_from_array

    from gpuzarr.sources.objects.graph_inputs import note_graph_inputs

    if np.isnan(array.shape).any():
        raise UsageError(f"{source.label(path)} has no known shape: call compute_chunk_sizes()")
    if isinstance(meta_from_array(array), np.ma.MaskedArray):  # type: ignore[no-untyped-call]
        raise UnsupportedTypeError("a masked array would lose its mask: use dask.array.ma.filled")
    note_graph_inputs(source, path, array)
    return SourceArray(
        path,
        tuple(array.shape),
        np.dtypes.StringDType() if array.dtype.kind == "O" else array.dtype,
        DaskReader(array),
        origin=Origin.UNSTAMPED,
        chunks=tuple(max(lengths[0], 1) for lengths in array.chunks),
    )


def _add_tree(source: Source, path: str, tree: Any) -> None:
    _add_dataset(source, path, tree.to_dataset(inherit=False))
    for name, child in tree.children.items():
        _add_tree(source, source.path_for(path, name), child)


def _add_dataset(source: Source, path: str, dataset: Any) -> None:
    """Add a dataset as xarray would store it: times as numbers, packed values as integers."""
    is_lazy = not all(map(is_in_memory, dataset.variables.values()))
    for encoding in (dataset.encoding, *(v.encoding for v in dataset.variables.values())):
        _note_origin(source, encoding.get("source"), is_lazy=is_lazy)
    try:
        variables, attributes = split_dataset(dataset)
        given = {name: _prepared(source, path, name, variables) for name in variables}
        variables, attributes = encode_variables(given, attributes)
    except (GPUZarrError, MemoryError, OSError):
        raise
    except Exception as error:  # xarray, cftime and a graph's own code raise many kinds
        raise UsageError(f"xarray cannot store this dataset: {error!r}") from error
    source.groups[path] = json_attributes(attributes, source, path)
    add_xarray_details(source, path, attributes, {}, dataset.encoding)
    for name, variable in variables.items():
        inner = source.path_for(path, str(name))
        array = _array(source, inner, checked_values(inner, given[name], variable))
        own = json_attributes(variable.attrs, source, inner)
        add_xarray_details(source, inner, variable.attrs, variable.sizes, dataset.encoding)
        source.arrays.append(
            replace(
                array,
                fill_value=declared_fill(own, array.dtype),
                attributes=with_encoded_fill(own, array.dtype),
                dimension_names=tuple(map(str, variable.dims)),
                lossy_step=rounding_mark({**own, **variable.encoding}),
            )
        )


def _prepared(source: Source, path: str, name: Any, variables: dict[Any, Any]) -> Any:
    """Return the named variable with an encoding that holds its values."""
    variable, label = _lazy(variables[name]), join(path, str(name))
    if holds_times(variable):
        encoding = inherited_encoding(name, variables) | variable.encoding
        return as_numbers(label, variable, encoding, source.warnings)
    if variable.dtype.kind in "OSU":
        return whole_text(label, variable, source.warnings)
    return with_sound_packing(label, variable, source.warnings)


def _lazy(variable: Any) -> Any:
    """Return a variable that is still in its file as a Dask array, which encoding will not load."""
    if variable.chunks is not None or is_in_memory(variable) or variable.dtype.kind not in "iufc":
        return variable
    return variable.chunk("auto")


def _note_origin(source: Source, location: Any, *, is_lazy: bool) -> None:
    """Record the local file or folder that an xarray object was opened from.

    A file that is yet to be read is stamped, so that a change to it shows.
    """
    if not isinstance(location, str) or not location or "://" in location:
        return
    place = folder_at(location, "source")
    if place.location in source.places:
        return
    file = file_at(place)
    if file and is_lazy:
        source.files.append(file)
    elif file or any(place.children()):
        source.folders.append(place.location)
