"""Tells which objects of an array have been written again since the pipeline wrote them.

A time of modification does not outlast a copy, so this goes by content. A shard ends in the
checksum of its index. The pipeline begins a shard of positions with `SHARD_PADDING`, which Zarr
drops when it writes to the shard, so the index changes even if no chunk changes its length. Any
other object is known by its length and its end, which has the checksum of its last values.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from gpuzarr.storage.protocol import Listing

SHARD_PADDING = 16
"""The number of zeros before the first chunk."""
ABSENT = 0
"""The fingerprint of an object that is not there."""

_TAIL_BYTES = 32
_READ_AT_ONCE = 32


def fingerprints_of(folder: Listing, keys: Iterable[str], *, are_shards: bool) -> tuple[int, ...]:
    """Return a number of 32 bits for each object, from its last few bytes."""

    def fingerprint(key: str) -> int:
        if (tail := folder.read(key, last=_TAIL_BYTES)) is None:
            return ABSENT
        entry = None if are_shards else folder.stat(key)
        return zlib.crc32(b"%d %b" % ((entry and entry.size) or 0, tail)) or ABSENT + 1

    with ThreadPoolExecutor(_READ_AT_ONCE) as threads:
        return tuple(threads.map(fingerprint, keys))
