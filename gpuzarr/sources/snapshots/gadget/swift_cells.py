"""Rewrites SWIFT's index of cells for a snapshot whose files are joined.

Every file has all of the index, and it points into each of the files.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError
from gpuzarr.indexing.regular_grid import Region
from gpuzarr.sources.core.protocol import Reader, Scratch, Source
from gpuzarr.sources.snapshots.layout import particle_type

CELLS = "Cells"
_OFFSETS, _FILES = f"{CELLS}/OffsetsInFile", f"{CELLS}/Files"


@dataclass(frozen=True)
class _JoinedOffsets:
    offsets: Reader
    files: Reader
    starts: tuple[int, ...]
    """The first row of each file."""

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        files = self.files.read(region)
        if files.size and not 0 <= files.min() <= files.max() < len(self.starts):
            raise JobError(f"{_FILES} names a file beyond the snapshot's {len(self.starts)}")
        return self.offsets.read(region).astype(np.int64) + np.array(self.starts, np.int64)[files]


@dataclass(frozen=True)
class _FirstFile:
    files: Reader

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        return np.zeros_like(self.files.read(region))


def point_into_one_file(source: Source, held: Sequence[Mapping[int, int]]) -> None:
    """Make the index point into the joined arrays. `held` has each file's count of each type."""
    places = {array.path: index for index, array in enumerate(source.arrays)}
    for path, place in places.items():
        group, _, name = path.rpartition("/")
        number, other = particle_type(name), places.get(f"{_FILES}/{name}")
        if group != _OFFSETS or number is None or other is None:
            continue
        offsets, files = source.arrays[place], source.arrays[other]
        starts = np.cumsum([0, *(counts.get(number, 0) for counts in held[:-1])]).tolist()
        reader = _JoinedOffsets(offsets.reader, files.reader, tuple(starts))
        source.arrays[place] = replace(offsets, dtype=np.dtype("i8"), reader=reader, inventory=None)
        source.arrays[other] = replace(files, reader=_FirstFile(files.reader), inventory=None)
