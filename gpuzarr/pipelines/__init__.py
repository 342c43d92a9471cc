"""Compresses, verifies and restores whole stores, a block at a time, on Dask workers."""
