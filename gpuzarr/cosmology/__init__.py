"""Cosmological data: the preset, power spectra, and synthetic snapshots."""

from gpuzarr.cosmology.zeldovich import write_zeldovich_snapshot

__all__ = ["write_zeldovich_snapshot"]
