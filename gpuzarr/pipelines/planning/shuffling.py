"""Defines how the integers of a portable store are compressed: by Blosc, with zstd inside.

Blosc, `transpose` and `crc32c` are all among the codecs of Zarr's own specification.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np

from gpuzarr.backends.arrays import Array

MAX_CHUNK_BYTES = 2**31 - 1 - 32
"""Blosc's limit."""
_BLOSC: dict[str, Any] = {"cname": "zstd", "clevel": 3, "blocksize": 1 << 20}
# The plainer of two ways is kept unless the other gains this much.
_WORTH_IT = 0.97


@dataclass(frozen=True)
class Shuffling:
    """Says how a chunk's integers are rearranged before zstd takes them."""

    by_bits: bool = False
    """Whether bits are shuffled, and not bytes."""
    is_transposed: bool = False

    @classmethod
    def best_for(cls, samples: Sequence[Array]) -> Shuffling:
        """Return the way that makes these chunks smallest."""
        best, least = cls(), float("inf")
        for is_transposed in (False, True)[: 1 + any(sample.ndim > 1 for sample in samples)]:
            for way in cls(False, is_transposed), cls(True, is_transposed):
                size = sum(len(way.compress(sample, has_checksum=False)) for sample in samples)
                if size < _WORTH_IT * least:
                    best, least = way, size
        return best

    def compress(self, chunk: Array, *, has_checksum: bool) -> bytes:
        """Return the bytes of a chunk. In format 2, no checksum is known to all readers."""
        values = np.ascontiguousarray(chunk.T if self.is_transposed else chunk)
        content = bytes(self._blosc().encode(values))
        return content + struct.pack("<I", google_crc32c.value(content)) * has_checksum

    def zarr_options(self, zarr_format: int, rank: int) -> dict[str, Any]:
        """Return the arguments of `zarr.create_array` that describe those bytes."""
        from zarr.codecs import BloscCodec, Crc32cCodec, TransposeCodec

        if zarr_format == 2:
            return {"compressors": self._blosc(), "order": "F" if self.is_transposed else "C"}
        shuffle: Any = "bitshuffle" if self.by_bits else "shuffle"
        return {
            "filters": [TransposeCodec(order=range(rank)[::-1])] if self.is_transposed else None,
            "compressors": [BloscCodec(shuffle=shuffle, **_BLOSC), Crc32cCodec()],
        }

    def _blosc(self) -> Any:
        from numcodecs import Blosc

        return Blosc(shuffle=Blosc.BITSHUFFLE if self.by_bits else Blosc.SHUFFLE, **_BLOSC)
