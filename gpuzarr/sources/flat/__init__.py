"""Reads files whose values lie uncompressed at known offsets: raw, .npy and classic NetCDF.

Of `sources`, this package imports only `core`.
"""
