"""Refuses a source that is past one of the stated limits, before anything is planned."""

from __future__ import annotations

import math

from gpuzarr.errors import JobError
from gpuzarr.format.capacity import (
    MAX_ARRAY_BYTES,
    MAX_DEPTH,
    MAX_PIECE_BYTES,
    MAX_SOURCE_RANK,
    over_limit,
)
from gpuzarr.format.tiling import Shape


def check_rank(label: str, rank: int) -> None:
    """Raise JobError if an array has more axes than gpuzarr's limit."""
    if rank > MAX_SOURCE_RANK:
        raise JobError(f"{label} has {rank} axes, over gpuzarr's limit of {MAX_SOURCE_RANK}")


def check_depth(label: str, depth: int) -> None:
    """Raise JobError if groups are nested deeper than gpuzarr's limit."""
    if depth > MAX_DEPTH:
        raise JobError(f"{label} has groups nested deeper than gpuzarr's limit of {MAX_DEPTH}")


def check_array(label: str, shape: Shape, itemsize: int, whole_chunks: Shape | None) -> None:
    """Raise JobError if an array has too many axes, is too large, or has too large chunks.

    `whole_chunks` is the shape of its chunks, if they cannot be read in parts.
    """
    check_rank(label, len(shape))
    if (nbytes := math.prod(filter(None, shape)) * itemsize) > MAX_ARRAY_BYTES:
        raise JobError(f"{label} has room for {over_limit(nbytes, MAX_ARRAY_BYTES)} for an array")
    if whole_chunks and (nbytes := math.prod(whole_chunks) * itemsize) > MAX_PIECE_BYTES:
        raise JobError(f"each chunk of {label} decodes to {over_limit(nbytes, MAX_PIECE_BYTES)}")
