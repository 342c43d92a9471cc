"""Sorts the rows of a table of any size by a key, out of core and across workers.

`table_sort` is the place to start. It knows nothing of particles, and may import `writing` and all
below it.
"""
