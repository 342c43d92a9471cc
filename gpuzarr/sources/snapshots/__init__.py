"""Cosmological snapshots, each shown as one hierarchy in the layout of Gadget's HDF5 files."""
