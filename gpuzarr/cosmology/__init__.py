"""Cosmological data: the preset, power spectra, and synthetic snapshots.

`preset` gives each field its bound. `spectrum_analysis` is the power spectrum as a check for
`verify`, and is the place to start for that. It may import `pipelines` and all below it.
"""

from gpuzarr.cosmology.zeldovich import write_zeldovich_snapshot

__all__ = ["write_zeldovich_snapshot"]
