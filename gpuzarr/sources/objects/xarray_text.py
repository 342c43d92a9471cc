"""Prepares xarray's variables of text, so that encoding them cuts and changes no string."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import UnsupportedTypeError
from gpuzarr.sources.core.attributes import FILL, MASKS

_MARKERS = ("", "NaN", "<missing>")


class _Contents(NamedTuple):
    kinds: set[type]
    """Of the objects. None and NaN, which xarray takes as missing, count as NoneType."""
    markers: set[str]
    """Those of `_MARKERS` that occur as values."""
    longest: int


def whole_text(name: str, variable: Any, notes: list[str]) -> Any:
    """Return the variable without its stored width, and with a marker for missing strings.

    The width is that of the first file, where a dataset comes from several. A lazy variable of
    Python objects is computed once, as its type does not say what they are.
    """
    variable = variable.copy(deep=False)
    variable.encoding.pop("dtype", None)
    if variable.dtype.kind != "O":
        return variable
    found = _survey(variable)
    kinds, has_gaps = found.kinds - {type(None)}, type(None) in found.kinds
    if len(kinds) > 1 or not kinds <= {str, bytes}:
        raise UnsupportedTypeError(f"{name} holds Python objects: convert it to numbers or text")
    if has_gaps:
        free = (marker for marker in _MARKERS if marker not in found.markers)
        own = (variable.encoding[key] for key in MASKS if variable.encoding.get(key) is not None)
        if (marker := next(own, None)) is None:
            marker = variable.encoding[FILL] = next(free, "?" * (found.longest + 1))
            notes.append(f"the missing strings of {name} are stored as {marker!r}")
        is_bytes = kinds == {bytes} and isinstance(marker, str)
        variable.data = variable.fillna(marker.encode() if is_bytes else marker).data
        found = found._replace(longest=max(found.longest, len(marker)))
    if kinds == {bytes} and variable.chunks is not None:
        variable.data = variable.data.astype(f"S{max(found.longest, 1)}")
    return variable


def _survey(variable: Any) -> _Contents:
    if variable.chunks is None:
        return _contents(variable.values)
    import dask

    delayed: Any = dask.delayed  # type: ignore[attr-defined]
    parts = [delayed(_contents)(block) for block in variable.data.to_delayed().flat]
    found: _Contents = delayed(_merged)(parts).compute()
    return found


def _contents(values: Array) -> _Contents:
    found, longest = _Contents(set(), set(), 0), 0
    for item in np.asarray(values, object).flat:
        if isinstance(item, str | bytes):
            text = item if isinstance(item, str) else item.decode("latin-1")
            found.kinds.add(str if isinstance(item, str) else bytes)
            found.markers.update({text}.intersection(_MARKERS))
            longest = max(longest, len(item))
        else:
            is_missing = item is None or (isinstance(item, float) and item != item)
            found.kinds.add(type(None) if is_missing else type(item))
    return found._replace(longest=longest)


def _merged(parts: Iterable[_Contents]) -> _Contents:
    kinds, markers, lengths = zip(*parts, strict=True)
    return _Contents(set().union(*kinds), set().union(*markers), max(lengths))
