"""A Zarr array that a Dask graph reads is never overwritten, however the graph holds it."""

import threading

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import gpuzarr
from gpuzarr.sources.opening import open_source

VALUES = np.arange(12.0)


class Locked:
    """Wraps an array, and refuses to be pickled."""

    def __init__(self, array):
        self.array, self.lock, self.itself = array, threading.Lock(), self
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    def __getitem__(self, index):
        return self.array[index]

    def __reduce__(self):
        raise TypeError("it holds a lock")


GRAPHS = {
    "from_zarr": lambda a: da.from_zarr(a) + 1,
    "inlined": lambda a: da.from_zarr(a, inline_array=True),
    "optimised": lambda a: dask.optimize(da.from_zarr(a)[::-1] * 2)[0],
    "locked": lambda a: da.from_array(Locked(a), lock=threading.Lock(), name=False),
    "closure": lambda a: da.from_delayed(dask.delayed(lambda: a[...])(), a.shape, a.dtype),
    "xarray": lambda a: xr.open_zarr(a.store, consolidated=False)["a"].data,
}


@pytest.mark.parametrize("graph", GRAPHS)
def test_a_store_that_a_graph_reads_is_not_overwritten(tmp_path, graph):
    store = tmp_path / "in"
    xr.Dataset({"a": ("x", VALUES)}).to_zarr(store, consolidated=False)
    array = zarr.open_group(store, mode="r")["a"]
    source = GRAPHS[graph](array)
    assert open_source(source).warnings == []
    with pytest.raises(gpuzarr.GPUZarrError, match="overlaps the source"):
        gpuzarr.compress_store(source, store, lossless=True, overwrite=True)
    np.testing.assert_array_equal(array[...], VALUES)


def test_a_graph_that_cannot_be_searched_is_said_to_be_unguarded():
    class Odd(Locked):
        def __reduce__(self):
            return None

    [warning] = open_source(da.from_array(Odd(VALUES), name=False)).warnings
    assert "nothing checks that the target is not one of them" in warning
