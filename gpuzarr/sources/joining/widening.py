"""Pads NetCDF's char variables to one width, as each file may have that of its longest string."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.indexing.regular_grid import Region, shape_of
from gpuzarr.sources.core.characters import char_variables
from gpuzarr.sources.core.netcdf_details import CHAR, NETCDF, details_of
from gpuzarr.sources.core.protocol import Reader, Scratch, Source


@dataclass(frozen=True)
class _PaddingReader:
    """Reads characters with NULs after the last, which end a string."""

    characters: Reader
    width: int

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        values, start = np.zeros(shape_of(region), "S1"), region[-1].start
        if (stop := min(region[-1].stop, self.width)) > start:
            values[..., : stop - start] = self.characters.read((*region[:-1], slice(start, stop)))
        return values


class Widths:
    """Holds the name and the length of the longest last axis that each char variable has had."""

    def __init__(self, dimension: str, model: Source | None) -> None:
        self._dimension = dimension
        self._axes: dict[str, tuple[str, int]] = {}
        for own in model.arrays if model else ():
            header = details_of(model, own.path) if model else {}
            if header.get("type") == CHAR and len(header.get("axes", ())) > len(own.shape):
                name, width = header["axes"][-1][:2]
                self._axes[own.path] = name, width

    def take_in(self, source: Source) -> bool:
        """Note a source's widths. Returns whether earlier sources now need more padding."""
        has_grown = False
        for own in char_variables(source):
            axis = str((own.dimension_names or ())[-1]), own.shape[-1]
            if axis[0] != self._dimension and axis[1] > self._axes.setdefault(own.path, axis)[1]:
                self._axes[own.path], has_grown = axis, True
        return has_grown

    def padded(self, source: Source) -> Source:
        """Return the source with each char variable as wide as it has been anywhere."""
        for own in char_variables(source):
            name, width = self._axes.get(own.path, ("", 0))
            if width <= own.shape[-1]:
                continue
            wide = replace(
                own,
                shape=(*own.shape[:-1], width),
                reader=_PaddingReader(own.reader, own.shape[-1]),
                dimension_names=(*(own.dimension_names or ())[:-1], name),
            )
            arrays = [wide if other is own else other for other in source.arrays]
            source = replace(source, arrays=arrays, details=copy.deepcopy(source.details))
            for axis in source.details[own.path].get(NETCDF, {}).get("axes", ())[-1:]:
                axis[:2] = name, width
        return source
