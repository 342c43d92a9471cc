"""Reads HDF5 and NetCDF 4 files. `tree` walks a file, and `datasets` picks each array's reader.

Of `sources`, this package may import `flat` and `core`. h5py is imported on first use.
"""
