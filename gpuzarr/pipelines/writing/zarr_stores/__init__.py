"""Lets a job write to one of Zarr's stores in place of a folder or a bucket.

`choice` picks the kind of `Target`. `targets` has those for stores in general, and `sessions` the
one for Icechunk. This package may import the rest of `writing`, which does not import it.
"""
