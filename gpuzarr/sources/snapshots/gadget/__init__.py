"""Reads the snapshots and catalogues of Gadget, AREPO, GIZMO and SWIFT, in binary or HDF5.

`binary`, `hdf5` and `virtual_file` are the ways in. This package may import whatever
`snapshots` may.
"""
