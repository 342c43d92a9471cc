"""Finds the HDF5 filter's library, and registers it with the copies of HDF5 that Python loads."""

from __future__ import annotations

import ctypes
import inspect
from functools import cache
from importlib import import_module
from pathlib import Path

from gpuzarr.errors import DeviceError, import_extra
from gpuzarr.format.native import source_folder


def plugin_folder() -> Path:
    """Return the folder for HDF5_PLUGIN_PATH, which holds the filter and nothing else."""
    return Path(source_folder(), "hdf5", "lib", "plugin").absolute()


@cache
def register_with_h5py() -> None:
    """Let h5py read and write datasets that use the filter."""
    import_extra("h5py", "hdf5", "the HDF5 filter").h5z.register_filter(_filter_class())


def register_with_netcdf4() -> None:
    """Do the same for the netCDF4 package, if it is installed. It may have an HDF5 of its own."""
    try:
        extension = inspect.getfile(import_module("netCDF4").Dataset)
    except ImportError:
        return
    # A name is looked up in a library and in all that it links, which here includes its HDF5.
    if ctypes.CDLL(extension).H5Zregister(ctypes.c_void_p(_filter_class())) < 0:
        raise DeviceError("netCDF4's HDF5 library refuses gpuzarr's filter")


@cache
def _filter_class() -> int:
    """Return the address of the filter's `H5Z_class2_t`. ctypes never unloads a library."""
    describe = ctypes.CDLL(str(plugin_folder() / "libh5gpuzarr.so")).H5PLget_plugin_info
    describe.restype = ctypes.c_void_p
    return int(describe())
