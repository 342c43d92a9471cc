"""Describes where and how an array's values lie in HDF5 files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gpuzarr.codecs.configuration import to_json
from gpuzarr.format.hdf5_filter import FILTER_ID, filter_settings
from gpuzarr.format.tiling import Shape
from gpuzarr.sources.core.attributes import as_text
from gpuzarr.sources.core.bound_marks import bounds_in
from gpuzarr.sources.core.concat import JoinedReader, joined
from gpuzarr.sources.core.protocol import SourceArray
from gpuzarr.sources.hdf5.chunks import filters_of
from gpuzarr.sources.hdf5.files import datasets_of, import_h5py
from gpuzarr.storage.locations import File

DatasetId = tuple[str, tuple[int, ...]]
"""The real location of a file, and the number of an object in it, whatever its names."""


class Holder(NamedTuple):
    """One dataset that an array takes its values from."""

    id: DatasetId
    shape: Shape
    chunks: Shape | None
    settings: Mapping[str, Any]
    """Those of the gpuzarr filter. They are empty if it lacks that."""
    filters: tuple[str, ...]
    is_virtual: bool
    stored_nbytes: int
    stored_chunks: int


@dataclass(frozen=True)
class Hdf5Array(SourceArray):
    """An array of one HDF5 file, or of a set of them."""

    holders: tuple[Holder, ...] = field(default=(), kw_only=True)
    """Its dataset in each file, with the sources of any that is virtual."""

    @property
    def codec_settings(self) -> Mapping[str, Any]:
        return common_settings(self.holders)

    @property
    def has_filter(self) -> bool:
        """Whether any of its values are stored with the gpuzarr filter."""
        return any(holder.settings for holder in self.holders)


def dataset_id(home: File, dataset: Any) -> DatasetId:
    """Identify a dataset, given the file that `home_of` finds for it."""
    return home.location, tuple(import_h5py().h5g.get_objinfo(dataset.id).objno)


def settings_in(dataset: Any) -> dict[str, Any]:
    """Return the settings of a dataset's gpuzarr filter as a store has them, or none."""
    found = (options for code, _, options, _ in filters_of(dataset) if code == FILTER_ID)
    return next((to_json(filter_settings(options)) for options in found), {})


def holders_of(file: File, dataset: Any) -> tuple[Holder, ...]:
    """Describe a dataset, and then each that it takes values from if it is virtual."""
    return tuple(_holder(home, inner) for home, inner in datasets_of(file, dataset))


def _holder(home: File, dataset: Any) -> Holder:
    settings = settings_in(dataset)
    names = (
        "gpuzarr" if code == FILTER_ID else as_text(name).partition(" ")[0] or str(code)
        for code, _, _, name in filters_of(dataset)
    )
    return Holder(
        dataset_id(home, dataset),
        dataset.shape,
        dataset.chunks,
        settings,
        tuple(names),
        dataset.is_virtual,
        dataset.id.get_storage_size(),
        dataset.id.get_num_chunks() if settings else 0,
    )


def common_settings(holders: Sequence[Holder]) -> Mapping[str, Any]:
    """Return the settings that all of an array's values were stored with, or none if they differ.

    A dataset without the filter counts as exact.
    """
    stored = [h.settings for h in holders if not h.is_virtual and 0 not in h.shape]
    first = next(filter(None, stored), {})
    return first if all(s == first or not (s or bounds_in(first)) for s in stored) else {}


def joined_datasets(parts: Sequence[SourceArray]) -> SourceArray:
    """Join the datasets of one field along the first axis, as `concat.joined` does."""
    array = with_holders_of(joined(parts), parts)
    if array.codec_settings and isinstance(array.reader, JoinedReader):
        from gpuzarr.sources.hdf5.streams import with_streams_offered  # it imports Zarr

        return replace(array, reader=with_streams_offered(array.reader))
    return array


def with_holders_of(array: SourceArray, parts: Sequence[SourceArray]) -> SourceArray:
    """Return an array that stands for the datasets of all those arrays."""
    if not isinstance(array, Hdf5Array):
        return array
    holders = (h for part in parts if isinstance(part, Hdf5Array) for h in part.holders)
    return replace(array, holders=tuple(holders))
