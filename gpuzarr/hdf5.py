"""The HDF5 filter, for h5py."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from gpuzarr.format.hdf5_filter import FILTER_ID, filter_options
from gpuzarr.format.settings import Keep, Limits, check_settings

__all__ = ["FILTER_ID", "Filter"]


class Filter(Mapping[str, Any]):
    """The arguments that make h5py compress a dataset: `create_dataset(..., **Filter(...))`.

    The settings are those of `gpuzarr.compress`. With no bound, every value is exact. The
    dataset's fill value always comes back exactly.
    """

    def __init__(
        self,
        *,
        abs_error: float | None = None,
        pointwise_error: float | None = None,
        lossless: bool = False,
        mode: str = "fast",
        keep: Keep = (),
        limits: Limits = None,
    ) -> None:
        settings = check_settings(
            abs_error=abs_error,
            pointwise_error=pointwise_error,
            lossless=lossless,
            mode=mode,
            keep=keep,
            limits=limits,
        )
        self._arguments = {"compression": FILTER_ID, "compression_opts": filter_options(settings)}

    def __getitem__(self, name: str) -> Any:
        return self._arguments[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arguments)

    def __len__(self) -> int:
        return len(self._arguments)
