"""Finds datasets' dimensions, from HDF5's scales and labels and from NetCDF 4's conventions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gpuzarr.format.tiling import Shape
from gpuzarr.sources.core.attributes import FILL, as_text
from gpuzarr.sources.flat.netcdf3 import DEFAULT_FLOAT_FILL

_OF_SCALES = {"DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST"}
CLASSIC_MODEL, DIMENSION_ID, DIMENSION_IDS = "_nc3_strict", "_Netcdf4Dimid", "_Netcdf4Coordinates"
_OF_NETCDF = {"_NCProperties", CLASSIC_MODEL, DIMENSION_ID, DIMENSION_IDS}
ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
NOT_A_COORDINATE = "_nc4_non_coord_"
DEFAULT_FILLS = {
    **dict.fromkeys(("f4", "f8"), DEFAULT_FLOAT_FILL),
    **{f"u{size}": 256**size - 1 - (size == 8) for size in (1, 2, 4, 8)},
    **{f"i{size}": 1 - 256**size // 2 + (size == 8) for size in (1, 2, 4, 8)},
}


class Conventions:
    """Finds the dimensions of each dataset, in time that is linear in their number.

    It takes every dataset of a file, as an unlimited dimension is as long as its longest user.
    """

    def __init__(self, root: Any, datasets: Iterable[Any]) -> None:
        datasets = list(datasets)
        self._scales_by_id = {dataset.id: dataset for dataset in datasets if dataset.is_scale}
        self._scales_of: dict[Any, list[Any]] = {}
        scales = self._scales_by_id.values()
        self.is_netcdf = not _OF_NETCDF.isdisjoint(root.attrs) or any(
            DIMENSION_ID in scale.attrs or _title(scale).startswith(ONLY_A_DIMENSION)
            for scale in scales
        )
        self._numbered = {
            int(scale.attrs[DIMENSION_ID]): scale for scale in scales if DIMENSION_ID in scale.attrs
        }
        self._lengths: dict[Any, int] = {}
        for dataset in filter(self.is_variable, datasets):
            for scale, length in zip(self.scales(dataset), dataset.shape or (), strict=True):
                if scale is not None:
                    self._lengths[scale] = max(self._lengths.get(scale, 0), length)

    def is_variable(self, dataset: Any) -> bool:
        """Return whether a dataset holds values, and does not merely stand for a dimension."""
        return not (dataset.is_scale and _title(dataset).startswith(ONLY_A_DIMENSION))

    def is_used(self, scale: Any) -> bool:
        """Return whether any variable has the dimension that a scale stands for."""
        return scale in self._lengths

    def name(self, stored_name: str) -> str:
        """Return a variable's name as NetCDF shows it, given its name in HDF5."""
        return stored_name.removeprefix(NOT_A_COORDINATE) if self.is_netcdf else stored_name

    def shape(self, dataset: Any) -> Shape:
        """Return a dataset's shape, with each unlimited dimension at its full length."""
        axes = zip(self.scales(dataset), dataset.shape, strict=True)
        return tuple(
            self._lengths[scale]
            if self.is_netcdf and scale is not None and scale.maxshape[0] is None
            else length
            for scale, length in axes
        )

    def padding(self, dataset: Any) -> Any:
        """Return what a variable's missing records read as, if it was written unfilled."""
        default = DEFAULT_FILLS.get(dataset.dtype.str[1:])
        if default is None or self.shape(dataset) == dataset.shape:
            return None
        return dataset.dtype.type(np.ravel(dataset.attrs.get(FILL, default))[0])

    def dimension_names(self, dataset: Any) -> tuple[str | None, ...] | None:
        """Return the name of each axis of a dataset, or None if it has no names."""
        names = tuple(
            axis.label or (None if scale is None else as_text(scale.name).rpartition("/")[2])
            for axis, scale in zip(dataset.dims, self.scales(dataset), strict=True)
        )
        return names if any(names) or (not names and self.is_netcdf) else None

    def hidden_attributes(self, node: Any) -> set[str]:
        """Return the names of the attributes that hold the structure, which Zarr has itself."""
        of_a_scale = {"CLASS", "NAME"} if getattr(node, "is_scale", False) else set()
        return _OF_SCALES | _OF_NETCDF | of_a_scale

    def unwrapped(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """Return the attributes with each list of one as its value, as NetCDF's readers do."""
        return {
            name: value.reshape(-1)[0]
            if self.is_netcdf and isinstance(value, np.ndarray) and value.size == 1
            else value
            for name, value in attributes.items()
        }

    def length(self, scale: Any) -> int:
        """Return the length of the dimension that a scale stands for."""
        return int(self._lengths.get(scale, scale.shape[0]))

    def scales(self, dataset: Any) -> list[Any]:
        """Return the scale of each axis, or None for an axis that has none."""
        if dataset.id not in self._scales_of:
            self._scales_of[dataset.id] = self._find_scales(dataset) if dataset.shape else []
        return self._scales_of[dataset.id]

    def _find_scales(self, dataset: Any) -> list[Any]:
        if dataset.is_scale:  # none can be attached to it, so NetCDF lists the others by number
            numbers = dataset.attrs.get(DIMENSION_IDS, [None] * dataset.ndim)
            own = dataset if self.is_netcdf or dataset.ndim == 1 else None
            return [own, *(self._numbered.get(number) for number in numbers[1:])]
        return [self._first_scale(axis) for axis in dataset.dims]

    def _first_scale(self, axis: Any) -> Any:
        """Return an axis's first scale, opened by its path, or None.

        To find the name of one that was opened in any other way, HDF5 searches the whole file.
        """
        try:
            scale = axis[0] if len(axis) else None
        except (RuntimeError, KeyError, ValueError):  # a copy between files leaves stale references
            return None
        if scale is None:
            return None
        if scale.id not in self._scales_by_id:  # in a file that a link leads to, or deleted
            self._scales_by_id[scale.id] = scale.file[scale.name] if scale.name else None
        return self._scales_by_id[scale.id]


def _title(scale: Any) -> str:
    title = scale.attrs.get("NAME", "")
    return as_text(title) if isinstance(title, str | bytes) else ""
