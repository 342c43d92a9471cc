"""Turns a plan into a finished Zarr store, and resumes the work after a failure.

Start at `job`, which prepares, executes and publishes. `tasks` and `block_encoder` run on the
workers. Of the folders of `pipelines`, it imports `runtime`, `planning` and `measures`.
"""
