"""Reads HDF5 and NetCDF 4 files. `tree` walks a file, and `datasets` picks each array's reader.

`streams` reads datasets that have gpuzarr's own filter, and `arrays` says how each is stored.
Of `sources`, this package may import `flat` and `core`. h5py is imported on first use.
"""
