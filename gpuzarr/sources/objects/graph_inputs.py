"""Finds the Zarr arrays that a Dask graph reads, so that no job overwrites one of them.

The graph is pickled into nothing, as Dask would pickle it for a worker. That visits all that its
tasks hold, however Dask names its layers and whatever xarray wraps around an array.
"""

from __future__ import annotations

import pickle
import types
from typing import Any

import cloudpickle
import numpy as np
import zarr

from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.zarr.stores import place_of
from gpuzarr.storage.zarr_stores.places import store_folder

_NOTHING = tuple, ()


class _ArrayFinder(cloudpickle.Pickler):  # type: ignore[misc]
    """Collects the Zarr arrays that it meets, and leaves out all arrays' values."""

    def __init__(self) -> None:
        super().__init__(types.SimpleNamespace(write=lambda data: None), pickle.HIGHEST_PROTOCOL)
        self.arrays: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, zarr.Array):
            self.arrays.append(value)
            return _NOTHING
        if isinstance(value, np.ndarray):
            return _NOTHING
        if isinstance(value, type | types.FunctionType):
            return super().reducer_override(value)
        try:
            reduce = self.dispatch_table.get(type(value))
            reduced = reduce(value) if reduce else value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        except Exception:  # a graph that runs in this process may hold locks and open files
            return *_NOTHING, list(getattr(value, "__dict__", {}).values())
        return _NOTHING if isinstance(reduced, str) else reduced  # a string names a global


def note_graph_inputs(source: Source, path: str, array: Any) -> None:
    """Add the places of the Zarr arrays that a Dask array reads to the source's folders.

    If its graph cannot be searched, a warning says that they are not guarded.
    """
    finder = _ArrayFinder()
    try:
        finder.dump(array.__dask_graph__())
    except Exception as error:  # the user's own classes may raise anything
        source.warnings.append(
            f"the graph of {source.label(path)} cannot be searched for the stores that it reads "
            f"({error!r}), so nothing checks that the target is not one of them"
        )
    arrays = {place_of(node): node for node in finder.arrays}
    source.folders += filter(None, arrays)
    source.zarr_nodes += [store_folder(node.store, node.path) for node in arrays.values()]
