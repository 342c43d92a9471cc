"""Reads and writes bytes in a folder or a bucket, and knows the objects of a store.

`protocol` defines `Listing` and `Folder`. `local`, `s3` and `stores` implement them, and
`locations` picks one for a path or URL: a new scheme is one module, and one entry in its `SCHEMES`.
`record`, `details` and `shards` define what the pipeline stores, and `ranges` reads parts of many
objects at once.

This package may import `backends`, `indexing`, `format` and `errors`. No other package imports
`local` or `s3`.
"""
