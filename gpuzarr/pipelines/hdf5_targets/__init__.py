"""Compresses a source into HDF5 or NetCDF files whose datasets have the gpuzarr filter.

Start at `job`. `naming` decides which files there will be. An HDF5 source is copied file by file,
by `mirror`, and any other is laid out as for an export. Of the folders of
`pipelines`, it may import `export` and all below that.
"""
