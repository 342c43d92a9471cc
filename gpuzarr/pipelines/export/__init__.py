"""Writes a store out in a form that needs no gpuzarr: plain Zarr, HDF5, NetCDF, .npy or raw.

Start at `decompress`. `files` writes the formats that are one file, and the other modules lay out
their metadata. `hdf5_filtering` and `hdf5_streams` serve files that stay compressed, and `copies`
copies HDF5 files. Of the folders of `pipelines`, it may import those below it, and not
`inspection`.
"""
