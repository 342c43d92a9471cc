"""Reads Zarr stores of format 2 or 3. `tree` walks a store, and `metadata` describes an array.

Of `sources`, this package may import `hdf5`, `flat` and `core`. This file must not import Zarr,
which is loaded on first use.
"""
