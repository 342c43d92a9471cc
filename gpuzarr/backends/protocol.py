"""What every back end offers, whichever device it runs on."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from gpuzarr.backends.arrays import Array
from gpuzarr.format.cover import Picks
from gpuzarr.format.header import Header
from gpuzarr.format.tiling import Shape


class Backend(Protocol):
    """Works on batches of arrays that share a header and have been `place`d in its memory."""

    @property
    def name(self) -> str: ...

    def current(self) -> AbstractContextManager[object]:
        """Its arrays may be copied and reshaped only inside this."""

    def holds(self, array: Array) -> bool:
        """Whether the array is in this back end's memory."""

    def place(self, array: Array) -> Array:
        """The array in this back end's memory: itself if it is there already, or else a copy."""

    def fill(self, out: Array, values: Array) -> None:
        """Copy from any memory into an array in this back end's."""

    def empty(self, header: Header, shape: Shape | None = None) -> Array:
        """Of the header's type, and by default of its shape."""

    def encode(self, header: Header, arrays: Sequence[Array]) -> list[Any]:
        """Whole streams, as bytes or as CuPy arrays."""

    def encode_exact_size(self, header: Header, array: Array) -> Any:
        """The same stream, with no more memory beside it than a fixed amount."""

    def decode(self, header: Header, bodies: Sequence[Array], outs: Sequence[Array]) -> None:
        """From what follows each header. Raises CorruptStreamError."""

    def decode_tiles(self, header: Header, stored: Array, picks: Picks, shape: Shape) -> Array:
        """A new cover of that shape, in native byte order. Raises CorruptStreamError."""

    def add(self, header: Header, total: Array, other: Array) -> Sequence[float]:
        """Add decoded values in C order to those of `total`, and return the sum's measures."""

    def convert(self, header: Header, values: Array, codes: Array, limit_bits: int) -> bool:
        """Fill the codes, and say if any value had none. With TO_VALUES, fill the values."""

    def extremes(self, header: Header, array: Array) -> tuple[float, float] | None:
        """The least and greatest float that is finite and not kept, if there is one."""
