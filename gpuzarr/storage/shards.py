"""Builds and checks shards as Zarr lays them out: chunks, their offsets and sizes, a CRC-32C."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import google_crc32c

_ABSENT = 2**64 - 1


def shard_parts(
    chunks: Sequence[bytes | memoryview | None], padding: int = 0
) -> list[bytes | memoryview]:
    """Return the byte strings that make up a shard of these chunks. None is an absent chunk.

    The shard begins with `padding` zeros, which belong to no chunk.
    """
    entries, offset = [], padding
    for chunk in chunks:
        if chunk is None:
            entries += [_ABSENT, _ABSENT]
        else:
            entries += [offset, len(chunk)]
            offset += len(chunk)
    index = struct.pack(f"<{len(entries)}Q", *entries)
    return [*filter(None, [bytes(padding), *chunks]), index + _checksum(index)]


def index_bytes(chunk_count: int) -> int:
    """Return the size of a shard's index, with its checksum."""
    return 16 * chunk_count + 4


def index_fault(stored: bytes, chunk_count: int, size: int, is_first: bool = False) -> str | None:
    """Return what is wrong with a shard of `size` bytes, or None if its index is sound.

    `stored` is the shard's last `index_bytes`, or its first if `is_first`.
    """
    index = stored[:-4]
    if len(stored) != index_bytes(chunk_count) or _checksum(index) != stored[-4:]:
        return "it is truncated, or its index is damaged: the checksum does not match"
    ends = (at + length for at, length in struct.iter_unpack("<2Q", index) if at != _ABSENT)
    if max(ends, default=0) > size - (0 if is_first else len(stored)):
        return "it is shorter than its index says"
    return None


def _checksum(index: bytes) -> bytes:
    return struct.pack("<I", google_crc32c.value(index))
