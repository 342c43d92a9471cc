"""Compresses whole stores, a shard at a time, on Dask workers."""
