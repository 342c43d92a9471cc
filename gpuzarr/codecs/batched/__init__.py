"""Reads and writes many chunks of a Zarr array at once, without Zarr's cost for each chunk.

A read finds its chunks (`chunk_layout`, `selections`), fetches them (`fetching`, `gpudirect`) and
decodes them (`decoding`). A write uses `encoding` and `shard_writes`. This package may import
whatever `codecs` may.
"""
