"""Reads NumPy, CuPy, Dask and xarray objects. `arrays` is the way in.

Of `sources`, this package may import `zarr`, `hdf5`, `flat` and `core`.
"""
