"""A snapshot's own scales: its particles' mean spacing and their softening length.

`bounds` uses them to turn a bound such as `1kpc/h` into a number. Of `cosmology`, this package
imports nothing.
"""
