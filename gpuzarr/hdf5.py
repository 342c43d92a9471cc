"""The HDF5 filter. Importing this module lets h5py and netCDF4 read the datasets that use it.

import gpuzarr.hdf5
file.create_dataset("density", data=values, **gpuzarr.hdf5.Filter(abs_error=0.01))
"""

from __future__ import annotations

from gpuzarr.backends.hdf5_plugin import plugin_folder, register_with_h5py, register_with_netcdf4
from gpuzarr.errors import import_extra
from gpuzarr.format.hdf5_filter import FILTER_ID, filter_options
from gpuzarr.format.settings import Keep, Limits, check_settings

__all__ = ["FILTER_ID", "PLUGIN_PATH", "Filter"]

PLUGIN_PATH = str(plugin_folder())
"""The folder for HDF5_PLUGIN_PATH, as `gpuzarr doctor --plugin-path` prints it."""

_h5py = import_extra("h5py", "hdf5", "gpuzarr.hdf5")


class Filter(_h5py.filters.FilterRefBase):  # type: ignore[misc, name-defined]
    """Makes h5py compress a dataset: pass `**Filter(...)` or `compression=Filter(...)`.

    The settings are those of `gpuzarr.compress`, without `range_error`. With no bound, every value
    is exact. A fill value that is set on the dataset always comes back exactly.

    Attributes:
        filter_id: HDF5's number for the filter.
        filter_options: The `cd_values` for these settings, which other programs take too.
    """

    filter_id = FILTER_ID

    def __init__(
        self,
        *,
        abs_error: float | None = None,
        range_error: None = None,
        pointwise_error: float | None = None,
        lossless: bool = False,
        mode: str = "fast",
        keep: Keep = (),
        limits: Limits = None,
    ) -> None:
        settings = check_settings(
            abs_error=abs_error,
            range_error=range_error,
            pointwise_error=pointwise_error,
            lossless=lossless,
            mode=mode,
            keep=keep,
            limits=limits,
        )
        self.filter_options = filter_options(settings)


register_with_h5py()
register_with_netcdf4()
