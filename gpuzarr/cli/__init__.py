"""The command line: one module for each command, `main` to run them, and what they share.

A command's module has `SUMMARY`, `add_arguments` and `run`, and its docstring is its help. It may
import any other package, but imports Zarr and Dask only when it runs.
"""
