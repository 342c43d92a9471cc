"""Copies HDF5 files so that only the storage of their datasets changes.

`hierarchy` copies one file, with `values` for what HDF5 cannot copy itself. `hdf5_targets` adds the
gpuzarr filter with them, and `plain` takes it away. They may import whatever `export` may.
"""
