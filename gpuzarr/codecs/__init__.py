"""Plugs gpuzarr into Zarr, which finds its codecs and a data type through entry points.

`zarr3` and `zarr2` hold the codec classes, `pipeline` takes whole reads and writes from Zarr, and
`reading` is `gpuzarr.read`. This package may import `api`, `storage` and the layers below them, but
not Dask or Rich.
"""
