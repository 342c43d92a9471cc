"""Reads arrays that may be larger than memory, from any format, as one `Source`.

`opening` is the way in, and `formats` lists the formats: a new one is one module, and one entry
there. The readers are in `snapshots`, `objects`, `zarr`, `hdf5` and `flat`, over `core`, and each
of these imports only those named after it. This package may import `profiling`, `codecs`, `storage`
and the layers below them, but not `pipelines` or `cluster`.
"""
