"""Reads NumPy, CuPy, Dask and xarray objects, and dicts of them. `arrays` is the way in.

Of `sources`, this package may import `zarr`, `hdf5`, `flat` and `core`.
"""
