"""Reads Tipsy snapshots, with their parameter file and the arrays that lie beside them.

`binary` is the way in. This package may import whatever `snapshots` may.
"""
