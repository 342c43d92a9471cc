"""Decides, from a source's metadata alone, how each array is bounded, chunked and stored.

`plan` is the entry point. Of the folders of `pipelines`, it imports only `measures`.
"""
