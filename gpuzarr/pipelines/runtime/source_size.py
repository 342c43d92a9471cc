"""Measures a source as it lies on disk, which is what a store has to be smaller than."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpuzarr.errors import os_errors
from gpuzarr.messages import Message, Setting
from gpuzarr.pipelines.runtime.survey import Survey
from gpuzarr.sources.core.protocol import Origin, Source
from gpuzarr.text import size_text

# Growth that a small store's metadata explains is no news, and nor is any within a disk's block.
_SMALL_STORE_BYTES, _BLOCK_BYTES = 64 << 10, 4096


def size_on_disk(source: Source, surveys: Sequence[Survey] | None) -> int | None:
    """Return the bytes of the source's files or objects, or None if they are not known.

    They are not for values in memory or in a Dask graph, nor for a Zarr store before its `surveys`.
    """
    if any(array.origin is not Origin.STAMPED for array in source.arrays):
        return None
    if source.files:
        with os_errors(f"cannot read {source.name}"):
            return sum({file.location: file.size for file in source.files}.values())
    if surveys is None:
        return None
    return source.metadata_bytes + sum(survey.nbytes for survey in surveys) or None


def growth_warnings(before: int | None, after: int, metadata_bytes: int) -> Iterator[str]:
    """Yield a warning if a store of `after` bytes is larger than its source, of `before`."""
    counted = after if after > _SMALL_STORE_BYTES else after - metadata_bytes
    if before and counted > max(before, _BLOCK_BYTES):
        yield Message(
            "the store, at {}, is larger than the source is on disk, at {}: "
            "keep the source, or try a wider bound or {}",
            size_text(after),
            size_text(before),
            Setting("mode", "dense"),
        )
