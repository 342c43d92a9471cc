"""Reads an array a block at a time, on a worker."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import DeviceError, GPUZarrError, UnreadableSourceError
from gpuzarr.format.elements import DType
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import Region, RegularGrid, describe, overlap, shape_of, within
from gpuzarr.sources.core.coded import CodedReader
from gpuzarr.sources.core.protocol import (
    Origin,
    Reader,
    RunReader,
    Scratch,
    SourceArray,
    carve,
    fill_of,
)
from gpuzarr.storage.protocol import Listing

_LONG_RUN_BYTES = 64 << 10


@dataclass(frozen=True)
class BlockReader:
    """Reads regions of one source array, and names the region in any error. It pickles."""

    label: str
    reader: Reader
    blocks: RegularGrid
    dtype: DType
    fill_value: Any
    is_held: bool
    stored: tuple[RegularGrid, RangeSet] | None = None
    """For a sparse source, the pieces that it has."""
    sentinel: tuple[Listing, str] | None = None

    @classmethod
    def of(
        cls, label: str, array: SourceArray, blocks: RegularGrid, stored: RangeSet | None = None
    ) -> BlockReader:
        """Make the reader of an array, given its blocks and which of its own pieces are stored."""
        pieces = (
            (array.inventory.pieces, stored) if array.inventory and stored is not None else None
        )
        is_held = array.origin is Origin.HELD
        values = array.dtype, array.fill_value
        return cls(label, array.reader, blocks, *values, is_held, pieces, array.sentinel)

    @property
    def block_bytes(self) -> int:
        lengths = map(min, self.blocks.piece, self.blocks.shape)
        return math.prod(lengths) * self.dtype.itemsize

    @property
    def mean_block_bytes(self) -> int:
        """Less than `block_bytes` if the array's edges cut blocks short. Progress counts these."""
        return -(-math.prod(self.blocks.shape) * self.dtype.itemsize // max(self.blocks.count, 1))

    def strip(self, unit: Shape) -> Shape:
        """Return a shape of whole units, few enough for the cache if they still read well."""
        strip = list(unit)
        if isinstance(self.reader, RunReader):
            for axis in reversed(range(len(unit))):
                if self.reader.run_bytes(tuple(strip)) >= _LONG_RUN_BYTES:
                    return tuple(strip)
                strip[axis] = self.blocks.piece[axis]
        return self.blocks.piece

    @property
    def streams(self) -> CodedReader | None:
        """The reader, if the array is stored as gpuzarr streams, which a GPU can decode."""
        return self.reader if isinstance(self.reader, CodedReader) else None

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        """Read a region. After a failure, `scratch` may still be written to, so give it up."""
        with self.reading(region):
            return self._read(region, scratch)

    @contextlib.contextmanager
    def reading(self, region: Region) -> Iterator[None]:
        """Report any failure inside the block as one to read that region of the source."""
        try:
            yield
            if self.sentinel and not self.sentinel[0].stat(self.sentinel[1]):
                raise OSError(f"its {self.sentinel[1]} has gone, or is out of this worker's reach")
        except (MemoryError, DeviceError):  # these are no fault of the source
            raise
        except Exception as error:  # each library has its own
            cause = str(error) or type(error).__name__
            if not isinstance(error, OSError | GPUZarrError):
                cause = f"{cause} ({type(error).__name__})"
            raise UnreadableSourceError(
                f"cannot read {describe(region)} of {self.label}: {cause}"
            ) from error

    def _read(self, region: Region, scratch: Scratch) -> Array:
        if self.stored is not None:
            pieces, stored = self.stored
            numbers = list(pieces.overlapping(region))
            present = [number for number in numbers if number in stored]
            # With more, one call that fetches them together gains more than its misses cost.
            if len(present) <= len(numbers) * 3 // 4:
                values = carve(scratch, shape_of(region), self.dtype)
                values[...] = fill_of(self.fill_value, self.dtype)
                for number in present:
                    part = overlap(pieces.region(number), region)
                    values[within(part, region)] = self.reader.read(part)
                return values
        return self.reader.read(region, scratch)
