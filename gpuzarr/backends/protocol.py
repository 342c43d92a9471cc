"""What every back end offers, whichever device it runs on."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from gpuzarr.backends.arrays import Array
from gpuzarr.format.cover import Picks
from gpuzarr.format.header import Header
from gpuzarr.format.tiling import Shape


class BrickEncoder(Protocol):
    """Encodes arrays as the bricks of the archive mode, for one header."""

    def encode(self, arrays: Sequence[Array], dense_sizes: Sequence[int]) -> list[bytes | None]:
        """Return each array's stream, or None where that is no shorter than its dense one."""


class Backend(Protocol):
    """Encodes and decodes on one device.

    It works on batches of arrays that share a header and have been `place`d in its memory.
    """

    @property
    def name(self) -> str: ...

    def current(self) -> AbstractContextManager[object]:
        """Return a context that selects the device. Copy and reshape its arrays only inside."""

    def holds(self, array: Array) -> bool:
        """Return whether the array is in this back end's memory."""

    def place(self, array: Array) -> Array:
        """Return the array in this back end's memory: itself if it is there, or else a copy."""

    def fill(self, out: Array, values: Array) -> None:
        """Copy from any memory into an array in this back end's."""

    def empty(self, header: Header, shape: Shape | None = None) -> Array:
        """Allocate an array of the header's type, and by default of its shape."""

    def encode(self, header: Header, arrays: Sequence[Array]) -> list[Any]:
        """Encode each array into a whole stream, as bytes or as a CuPy array."""

    def encode_exact_size(self, header: Header, array: Array) -> Any:
        """Encode one array as `encode` does, with only a fixed amount of further memory."""

    def decode(self, header: Header, bodies: Sequence[Array], outs: Sequence[Array]) -> None:
        """Decode what follows each stream's header into `outs`. Raises CorruptStreamError."""

    def decode_tiles(self, header: Header, stored: Array, picks: Picks, shape: Shape) -> Array:
        """Decode the picked tiles into a new array of that shape, in native byte order.

        Raises CorruptStreamError.
        """

    def archive_coder(self, header: Header) -> BrickEncoder:
        """Return what encodes the bricks of an archive header. Use it inside `current`."""

    def add(self, header: Header, total: Array, other: Array) -> Sequence[float]:
        """Add decoded values in C order to those of `total`, and return the sum's measures."""

    def convert(self, header: Header, values: Array, codes: Array, limit_bits: int) -> bool:
        """Fill the codes, and say if any value had none. With TO_VALUES, fill the values."""

    def extremes(self, header: Header, array: Array) -> tuple[float, float] | None:
        """Return the least and greatest float that is finite and not kept, if there is one."""
