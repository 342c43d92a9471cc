"""Repairs the checksums of an altered stream, so that the change reaches a decoder's parser."""

import math
import struct
import zlib

import numpy as np

from tests.reference.decoder import DENSE_SPAN, FIXED_HEADER, LANES, checksum, tile_seed

DENSE_MODE, COMPLEX_TYPES = 1, (14, 15)


def reseal(stream: bytes) -> bytes:
    """Recompute the header, index, tile and span checksums, as far as they can be located.

    Any bytes are accepted. No field is validated, and nothing but checksums is changed.
    """
    data = bytearray(stream)
    header_length = int.from_bytes(data[6:8], "little")
    if not 12 <= header_length <= len(data):
        return bytes(data)
    struct.pack_into("<I", data, header_length - 4, zlib.crc32(data[: header_length - 4]))

    tiles = _tile_count(data[: header_length - 4])
    if tiles is None:
        return bytes(data)
    index_words = (tiles + 1) // 2 + 1
    offset = header_length + 4 * index_words
    if offset > len(data):
        return bytes(data)
    _seal(data, header_length, index_words, seed=0)

    index = struct.unpack_from(f"<{tiles}H", data, header_length)
    for first in range(0, tiles, LANES):
        lengths = index[first : first + LANES]
        marked = data[offset : offset + 4] == struct.pack("<I", DENSE_SPAN)
        if data[8] == DENSE_MODE and sum(lengths) >= 5 and marked:
            lengths = [sum(lengths)]
        for number, words in enumerate(lengths, start=first):
            if offset + 4 * words > len(data):
                return bytes(data)
            if words:
                _seal(data, offset, words, tile_seed(number))
            offset += 4 * words
    return bytes(data)


def _seal(data: bytearray, offset: int, words: int, seed: int) -> None:
    """Make the last of a section's words the checksum of the others."""
    end = offset + 4 * (words - 1)
    struct.pack_into("<I", data, end, checksum(np.frombuffer(data[offset:end], "<u4"), seed))


def _tile_count(header: bytearray) -> int | None:
    """Count tiles from the geometry alone, which the reference decoder's parser would not allow."""
    if len(header) < FIXED_HEADER.size:
        return None
    rank, (rows, columns, components) = header[12], header[14:17]
    tile_shape = struct.unpack_from("<3H", header, 18)
    first = rank - rows - columns - components
    if first < 0 or 0 in tile_shape or len(header) < FIXED_HEADER.size + 8 * rank:
        return None
    shape = struct.unpack_from(f"<{rank}Q", header, FIXED_HEADER.size)
    last = rank - components
    axes = shape[:first], shape[first : first + rows], shape[first + rows : last]
    counts = (-(-math.prod(axis) // size) for axis, size in zip(axes, tile_shape, strict=True))
    return math.prod(counts) * math.prod(shape[last:]) * (2 if header[9] in COMPLEX_TYPES else 1)
