"""Shows many sources as one, joined along a dimension, as `xarray.open_mfdataset` does.

Start at `join`. `scanning` reads each source's metadata once, `ordering` puts their steps in order,
`encodings` and `times` convert their values, and `segments` reads the result. `placing` finds those
steps in a store, for an append or for `verify`. This package may import all others in `sources`.
"""
