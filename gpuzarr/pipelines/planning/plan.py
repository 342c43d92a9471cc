"""The plan of a job, which says how each array is stored, and the hashes that identify it."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from gpuzarr.format.elements import DType
from gpuzarr.format.settings import Settings
from gpuzarr.pipelines.measures.masks import Mask
from gpuzarr.pipelines.planning.layout import Layout
from gpuzarr.pipelines.planning.shuffling import Shuffling
from gpuzarr.sources.core.protocol import Source, SourceArray, fill_of
from gpuzarr.storage.details import selections_in


@dataclass(frozen=True)
class ArrayPlan:
    """Says how one array is stored: its layout, type, bound, fill value and attributes."""

    source: SourceArray
    layout: Layout
    dtype: DType
    settings: Settings | None
    """None for what zstd stores: text, and other types that the codec does not take."""
    exact_because: str | None
    fill_value: Any
    """None, in format 2 alone, stands for zero that xarray does not mask."""
    attributes: dict[str, Any]
    mask: Mask = field(default_factory=Mask, kw_only=True)
    rule: str = field(default="", kw_only=True)
    """The name of what decided its bound."""
    lattice: int | None = field(default=None, kw_only=True)
    """The side of the lattice that its rows number. The source decides it, so no digest has it."""
    rounds: bool = field(default=True, kw_only=True)
    """If not, its values were rounded before, and each is stored as it is."""
    copies_streams: bool = field(default=False, kw_only=True)
    """Whether its chunks are the source's own streams, and not encoded again."""
    shuffling: Shuffling | None = field(default=None, kw_only=True)
    """In a portable store, how an array of scaled integers is compressed."""
    plain_because: str | None = field(default=None, kw_only=True)
    """In a portable store, why an array is not scaled."""

    @property
    def path(self) -> str:
        return self.source.path

    @property
    def omits_unstored(self) -> bool:
        """Whether what the source lacks reads the same if the target lacks it too."""
        ours, theirs = (fill_of(f, self.dtype) for f in (self.fill_value, self.source.fill_value))
        return bool(ours == theirs) if self.dtype.hasobject else ours.tobytes() == theirs.tobytes()


@dataclass(frozen=True)
class Plan:
    """Says how each array of a source is stored, and what the user should be told of that."""

    source: Source
    arrays: list[ArrayPlan]
    zarr_format: int
    warnings: list[str]
    not_carried: list[str]
    as_first_release: bool = field(default=False, kw_only=True)
    """Whether it is the plan that 0.1.0 made, which knew fewer masks and kept characters apart."""
    order: str | None = field(default=None, kw_only=True)
    """What the job sorts a snapshot's particles by."""

    @cached_property
    def source_digest(self) -> str:
        """A hash of the source's metadata. Stamps and values are slower, and compared later."""
        arrays = [
            (a.path, a.shape, str(a.dtype), str(a.fill_value), a.dimension_names, a.attributes)
            for a in self.source.arrays
        ]
        return digest(sorted(arrays, key=lambda entry: entry[0]), self.source.groups)

    @cached_property
    def settings_digest(self) -> str:
        """A hash of the settings and layouts, by which a job recognises its earlier work."""
        arrays = {
            array.path: (
                array.settings and {k: v for k, v in vars(array.settings).items() if v},
                array.layout.chunks,
                array.layout.shards,
                array.layout.block,
                *filter(None, [array.shuffling and vars(array.shuffling)]),
                *filter(None, [array.settings and array.settings.range_error and array.mask.valid]),
            )
            for array in self.arrays
        }
        order = filter(None, [self.order])
        return digest(self.zarr_format, arrays, *selections_in(self.source.details), *order)


def digest(*facts: Any) -> str:
    """Return a hash of values that JSON can hold. Journals and records store such hashes."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]


def field_name(source: Source, array: SourceArray) -> str:
    """Return the name that patterns are tried on: the array's path, or else its file's name."""
    return array.path or PurePosixPath(source.name).stem
