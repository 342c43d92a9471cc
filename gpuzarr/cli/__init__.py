"""The command line: one file for each command. Zarr and Dask are imported only when one runs."""
