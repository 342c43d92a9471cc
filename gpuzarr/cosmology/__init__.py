"""Cosmological data: the presets, units, power spectra, halos, regions and mock snapshots.

`rules` gives each field its bound, from a preset or from the units that `scales` finds.
`spectrum_analysis` and `halos.analysis` are the checks for `verify`, and are the places to start
for those. `regions` has `read_region`. It may import `pipelines` and all below it.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from gpuzarr.cosmology.zeldovich import write_zeldovich_snapshot

__all__ = ["read_region", "write_zeldovich_snapshot"]

if _TYPE_CHECKING:
    from gpuzarr.cosmology.regions import read_region
else:

    def __getattr__(name: str) -> object:
        # `read_region` needs Zarr, which the benchmark's synthetic fields do without.
        if name != "read_region":
            raise AttributeError(f"module 'gpuzarr.cosmology' has no attribute {name!r}")
        from gpuzarr.cosmology.regions import read_region

        return read_region
