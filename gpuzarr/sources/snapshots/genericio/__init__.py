"""Reads HACC's GenericIO snapshots, and checks their checksums.

`partitions` is the way in. This package may import whatever `snapshots` may.
"""
