"""Cosmological data: the presets, units, power spectra, halos, and synthetic snapshots.

`rules` gives each field its bound, from a preset or from the units that `scales` finds.
`spectrum_analysis` and `halos.analysis` are the checks for `verify`, and are the places to start
for those. It may import `pipelines` and all below it.
"""

from gpuzarr.cosmology.regions import read_region
from gpuzarr.cosmology.zeldovich import write_zeldovich_snapshot

__all__ = ["read_region", "write_zeldovich_snapshot"]
