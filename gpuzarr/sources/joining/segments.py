"""Reads an array whose steps along one axis come from many other arrays."""

from __future__ import annotations

import array
import itertools
import pickle
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.errors import DeviceError, JobError
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import Region, shape_of
from gpuzarr.sources.core.protocol import Origin, Reader, RunReader, Scratch, carve
from gpuzarr.sources.joining.encodings import Encoding, convert
from gpuzarr.sources.joining.times import UnfitError
from gpuzarr.storage.protocol import Listing


class PieceError(JobError):
    """One source of a joined array cannot be read or converted. The text names it."""


class Piece(NamedTuple):
    """What one source holds of a joined array."""

    name: str
    """The source's name, for a message. It is empty if the reader names its source itself."""
    reader: Reader
    encoding: Encoding
    is_stacked: bool = False
    """Whether it lacks the joined axis, and so is one step along a new first axis."""
    sentinel: tuple[Listing, str] | None = None

    def read(self, region: Region, encoding: Encoding, scratch: Scratch = None) -> Array:
        """Return a region's values in the given encoding. Any failure names the source."""
        try:
            values = self.reader.read(region[self.is_stacked :], scratch)
            if self.sentinel and not self.sentinel[0].stat(self.sentinel[1]):
                raise OSError(f"its {self.sentinel[1]} has gone, or is out of this worker's reach")
            values = np.asarray(to_host(values)).reshape(shape_of(region))
            return convert(values, self.encoding, encoding)
        except UnfitError as error:
            raise PieceError(f"{self.name} does not fit, as {error}") from error
        except (MemoryError, DeviceError, PieceError):
            raise
        except Exception as error:  # each library has its own
            if not self.name:
                raise
            raise PieceError(f"in {self.name}, {str(error) or type(error).__name__}") from error


@dataclass(frozen=True)
class ConvertingReader:
    """Reads one piece in another encoding."""

    piece: Piece
    encoding: Encoding

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        return self.piece.read(region, self.encoding)


class Pieces:
    """A list of pieces that takes some tens of bytes for each, as it goes with every task.

    Pieces from files differ in little, so each is pickled, and compressed against the first.
    """

    def __init__(self) -> None:
        self._model, self._packed, self._ends = b"", bytearray(), array.array("q", [0])
        self._unpacked: dict[int, Piece] = {}

    def append(self, piece: Piece, origin: Origin) -> None:
        """Add a piece. One that holds values or a graph stays as it is."""
        if origin is Origin.STAMPED:
            content = cloudpickle.dumps(piece)
            self._model = self._model or content
            packer = zlib.compressobj(wbits=-15, zdict=self._model)
            self._packed += packer.compress(content) + packer.flush()
        else:
            self._unpacked[len(self)] = piece
        self._ends.append(len(self._packed))

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> Piece:
        if index in self._unpacked:
            return self._unpacked[index]
        packed = self._packed[self._ends[index] : self._ends[index + 1]]
        piece: Piece = pickle.loads(zlib.decompressobj(-15, self._model).decompress(packed))
        return piece

    def __iter__(self) -> Iterator[Piece]:
        return map(self.__getitem__, range(len(self)))


class Segment(NamedTuple):
    """Steps that follow each other both in a piece and in the joined array."""

    start: int
    stop: int
    piece: int
    offset: int
    """The step of the piece that lies at `start`."""


def segments_of(positions: Array, piece: int) -> list[Segment]:
    """Return a piece's segments, given the position of each of its steps. Below 0 is none."""
    breaks = np.flatnonzero((np.diff(positions) != 1) | (positions[:-1] < 0)) + 1
    edges = [0, *breaks.tolist(), len(positions)]
    return [
        Segment(int(positions[first]), int(positions[first]) + last - first, piece, first)
        for first, last in itertools.pairwise(edges)
        if first < last and positions[first] >= 0
    ]


def along(region: Region, axis: int, start: int, stop: int) -> Region:
    """Return the region with other ends along one axis."""
    return (*region[:axis], slice(start, stop), *region[axis + 1 :])


@dataclass(frozen=True)
class SegmentReader:
    """Reads the segments of an array as one, in one encoding. No file stays open."""

    axis: int
    pieces: Pieces | Sequence[Piece]
    segments: Array
    """A row for each `Segment`, in rising order."""
    encoding: Encoding
    absent: Any
    """What a step that no segment covers reads as."""
    run_length: int = 0
    """How many steps the first piece has, if all pieces lie in their files as its own does."""

    @staticmethod
    def table(segments: Sequence[Segment]) -> Array:
        """Return segments in the form that the reader takes."""
        return np.array(sorted(segments), np.int64).reshape(-1, len(Segment._fields))

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        steps, every = region[self.axis], (slice(None),) * len(region)
        first = np.searchsorted(self.segments[:, 1], steps.start, "right")
        last = np.searchsorted(self.segments[:, 0], steps.stop)
        values, done = carve(scratch, shape_of(region), self.encoding.dtype), 0
        for start, stop, number, offset in self.segments[first:last].tolist():
            low, high = max(start, steps.start), min(stop, steps.stop)
            if low - steps.start > done:
                values[along(every, self.axis, done, low - steps.start)] = self.absent
            piece, done = self.pieces[number], high - steps.start
            place = values[along(every, self.axis, low - steps.start, done)]
            inner = along(region, self.axis, low - start + offset, high - start + offset)
            # Most readers then put the values in their place, and NumPy copies nothing.
            is_direct = place.flags.c_contiguous and place.dtype.kind in "iufc"
            is_direct &= piece.encoding == self.encoding
            memory = place.reshape(-1).view(np.uint8) if is_direct else None
            place[...] = piece.read(inner, self.encoding, memory)
        if done < values.shape[self.axis]:
            values[along(every, self.axis, done, values.shape[self.axis])] = self.absent
        return values

    def run_bytes(self, shape: Shape) -> int:
        if not (self.run_length and isinstance((piece := self.pieces[0]).reader, RunReader)):
            return 0
        shape = (
            *shape[: self.axis],
            min(shape[self.axis], self.run_length),
            *shape[self.axis + 1 :],
        )
        return piece.reader.run_bytes(shape[piece.is_stacked :])
