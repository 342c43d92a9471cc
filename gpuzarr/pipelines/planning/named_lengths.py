"""Turns chunk and shard lengths that are given by the names of dimensions into shapes."""

from __future__ import annotations

import numbers
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

from gpuzarr.errors import UsageError
from gpuzarr.format.tiling import Shape
from gpuzarr.messages import Message, Remedy, Setting, must_be
from gpuzarr.pipelines.planning.layout import OpenShape, check_lengths
from gpuzarr.sources.core.protocol import SourceArray

Lengths = Sequence[int] | Mapping[str, int] | None
"""What a user gives for chunks or shards."""
WHOLE = -1
"""Stands for all of a dimension, as in Dask."""


def check_layout(key: str, given: Any) -> Shape | dict[str, int] | None:
    """Return chunks or shards as a shape or as lengths by name, or raise UsageError."""
    if not isinstance(given, Mapping):
        return check_lengths(key, given)
    for name, length in given.items():
        is_whole = not isinstance(length, bool) and isinstance(length, numbers.Integral)
        if not (isinstance(name, str) and is_whole and (length > 0 or length == WHOLE)):
            requirement = "a positive whole number for each name, or -1 for all of a dimension"
            raise UsageError(must_be(key, requirement, dict(given)))
    return {name: int(length) for name, length in given.items()}


def check_names(key: str, given: Mapping[str, int], arrays: Sequence[SourceArray]) -> None:
    """Raise UsageError if a name is the dimension of none of these arrays."""
    names = dict.fromkeys(name for array in arrays for name in array.dimension_names or () if name)
    if (unknown := next((name for name in given if name not in names), None)) is None:
        return
    message = Message("{} names {}, which is no dimension of the arrays", Setting(key), unknown)
    remedy = Remedy("they have {}", ", ".join(names))
    raise UsageError(message, remedy if names else Remedy("give one length for each axis"))


def lengths_for(given: Any, array: SourceArray, *, is_general: bool) -> OpenShape | None:
    """Return the lengths that a setting gives an array's axes, or None if it is not for that array.

    General names pass over a dimension's own coordinate, which readers always load whole.
    """
    if not isinstance(given, Mapping):
        return tuple(given) if len(given) == len(array.shape) else None
    names = array.dimension_names or ()
    if given.keys().isdisjoint(names) or (
        is_general and names == (posixpath.basename(array.path),)
    ):
        return None
    return tuple(
        max(length, 1) if given.get(name) == WHOLE else given.get(name)
        for name, length in zip(names, array.shape, strict=True)
    )
