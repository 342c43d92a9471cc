"""Decides, from a source's metadata alone, how each array is bounded, chunked and stored.

`planner` is the entry point, and `plan` holds its result. Of the folders of `pipelines`, it imports
only `measures`.
"""
