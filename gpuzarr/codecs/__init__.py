"""The codec classes that Zarr finds through entry points."""
