"""Reads and writes bytes in a folder, a bucket or a Zarr store, and knows the objects of a store.

`protocol` defines `Listing` and `Folder`. `local`, `s3`, `obstores` and `zarr_stores` implement
them, and `buckets` has what all object storage shares. `locations` picks one for a path or URL, and
`targets` for a store too: a new scheme is one class, and one entry in `SCHEMES`. `record`,
`details` and `shards` define what the pipeline stores, and `ranges` reads parts of many objects.

This package may import `backends`, `indexing`, `format` and `errors`. No other package imports
`local`, `s3` or `obstores`.
"""
