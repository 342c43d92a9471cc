"""Shows each cosmological snapshot as one hierarchy, in the layout of Gadget's HDF5 files.

`gadget`, `tipsy`, `genericio`, `amrex` and `bigfile` read one family of formats each. They share
`layout` (the names), `sets` and `folders` (a snapshot's other files) and `counts` (its header). A
new format is one module here, and one entry in `sources.formats`. This package may import all of
`sources` but `opening` and `formats`.
"""
