"""Starts and reaches Dask workers."""
