"""Adds steps to a finished store, along one dimension, without changing an earlier value.

Start at `job`. `matching` and `presence` check the source against the store, `edge_encoder` runs on
the workers, and `commit` makes the new steps visible. Of the folders of `pipelines`, it imports
`writing`, `verification`, `runtime`, `planning` and `measures`.
"""
