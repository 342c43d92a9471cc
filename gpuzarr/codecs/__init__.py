"""The codec classes, and a data type, that Zarr finds through entry points."""
