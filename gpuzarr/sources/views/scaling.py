"""Shows floats that lie on a grid as the grid's integers, with CF's `scale_factor`.

A float is its integer times the scale, rounded to its type, as in the codec. An integer at the
end of the type's range stands for each missing value.
"""

from __future__ import annotations

import bisect
import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.format.elements import DType
from gpuzarr.indexing.regular_grid import Region
from gpuzarr.sources.core.attributes import FILL, MASKS, numbers_in
from gpuzarr.sources.core.protocol import Reader, Scratch, SourceArray, fill_of

MAX_MISSING = 3
"""How many different missing values an array may have."""
_SCALE = "scale_factor"
_FLOATS = "gpuzarr_dtype"
_MISSING = "gpuzarr_missing_values"
_VALID = {"valid_range": (0, 1), "valid_min": (0,), "valid_max": (1,)}
"""For each attribute, whether its numbers are upper ends."""
_TYPES = tuple(map(np.dtype, ("i1", "u1", "<i2", "<u2", "<i4", "<i8")))
# The largest whole number that JavaScript and JSON's other readers hold exactly.
_LARGEST = 2**53 - 1
_CACHED_VALUES = 1 << 16


def pieces_of(values: Array) -> Iterator[Array]:
    """Yield the values in C order and native byte order, in runs that fit in the cache."""
    flat = np.ascontiguousarray(to_host(values), values.dtype.newbyteorder("=")).reshape(-1)
    return (flat[start : start + _CACHED_VALUES] for start in range(0, flat.size, _CACHED_VALUES))


def grid_codes(values: Array, step: float) -> tuple[Array, Array]:
    """Return each value's nearest whole number of steps, and whether that gives the very value.

    A number counts only if the values' type holds it, so a reader may multiply in that type.
    """
    with np.errstate(all="ignore"):
        codes = np.rint(np.divide(values, step, dtype=np.float64))
        codes += 0.0  # an integer has no negative zero
        bits = f"u{values.itemsize}"
        is_on_grid = (codes * step).astype(values.dtype).view(bits) == values.view(bits)
        is_on_grid &= np.abs(codes) < 2.0 ** np.finfo(values.dtype).nmant
    return codes, is_on_grid


def is_value(values: Array, missing: float) -> Array:
    """Return whether each value is that missing value. All NaNs count as one."""
    return np.isnan(values) if math.isnan(missing) else values == missing


def declared_missing(array: SourceArray) -> list[float]:
    """Return the values that CF's readers take as missing, in the array's type, with NaN last."""
    with np.errstate(over="ignore"):
        numbers = (n for name in MASKS for n in numbers_in(array.attributes, name) if n == n)
        return [*dict.fromkeys(float(array.dtype.type(n)) for n in numbers), math.nan]


@dataclass(frozen=True)
class Scaling:
    """Says which integers stand for the floats of one array."""

    step: float
    integers: DType
    missing: tuple[float, ...]

    @classmethod
    def fitting(cls, step: float, least: float, most: float, missing: Sequence[float]) -> Scaling:
        """Return the scaling with the narrowest type that holds this range of integers."""
        scalings = (cls(step, dtype, tuple(missing)) for dtype in _TYPES)
        return next(s for s in scalings if s.codes.start <= least and most < s.codes.stop)

    @property
    def codes(self) -> range:
        """The integers that stand for values. The rest are kept for `marker`."""
        info, kept = np.iinfo(self.integers), MAX_MISSING + 1
        if info.min == 0:
            return range(info.max + 1 - kept)
        return range(max(info.min, -_LARGEST) + kept, min(info.max, _LARGEST) + 1)

    def marker(self, index: int) -> int:
        """Return the integer for a missing value. That of `MAX_MISSING` is in no sound array."""
        if self.integers.kind == "u":
            return self.codes.stop + MAX_MISSING - index
        return self.codes.start - 1 - MAX_MISSING + index

    def scale(self, values: Array) -> Array:
        """Return the integers for floats. A float that has none gets the last marker."""
        out, done = np.empty(values.size, self.integers), 0
        for piece in pieces_of(values):
            codes, is_on_grid = grid_codes(piece, self.step)
            is_on_grid &= (codes >= self.codes.start) & (codes < self.codes.stop)
            codes[~is_on_grid] = self.marker(MAX_MISSING)
            for index, missing in enumerate(self.missing):
                codes[is_value(piece, missing)] = self.marker(index)
            out[done : done + piece.size] = codes
            done += piece.size
        return out.reshape(values.shape)

    def unscale(self, codes: Array, floats: DType) -> Array:
        """Return the floats for integers."""
        with np.errstate(over="ignore"):
            values = np.array(np.multiply(codes, self.step, dtype=np.float64), floats)
        for index, missing in enumerate(self.missing):
            values[codes == self.marker(index)] = missing
        return values


@dataclass(frozen=True)
class _ScalingReader:
    reader: Reader
    scaling: Scaling

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        return self.scaling.scale(self.reader.read(region))


@dataclass(frozen=True)
class _UnscalingReader:
    reader: Reader
    scaling: Scaling
    floats: DType

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        return self.scaling.unscale(to_host(self.reader.read(region)), self.floats)


def scaled(array: SourceArray, scaling: Scaling) -> SourceArray:
    """Return an array of floats as integers, with the attributes that make floats of those."""
    attributes = {k: v for k, v in array.attributes.items() if k not in MASKS}
    attributes |= {_SCALE: scaling.step, _FLOATS: array.dtype.name}
    attributes |= _valid_range_scaled(array, scaling)
    markers = [scaling.marker(index) for index in range(len(scaling.missing))]
    if markers:
        attributes |= {FILL: markers[0], _MISSING: list(map(repr, scaling.missing))}
    if markers[1:]:
        attributes["missing_value"] = markers[1:]
    fill = int(scaling.scale(fill_of(array.fill_value, array.dtype)))
    if fill == scaling.marker(MAX_MISSING):  # so no part of the array reads as it
        fill = markers[0] if markers else 0
    changes: dict[str, Any] = {
        "dtype": scaling.integers,
        "reader": _ScalingReader(array.reader, scaling),
        "fill_value": scaling.integers.type(fill),
        "attributes": attributes,
    }
    fields = {name: getattr(array, name) for name in SourceArray.__dataclass_fields__}
    return SourceArray(**fields | changes)


def _valid_range_scaled(array: SourceArray, scaling: Scaling) -> dict[str, Any]:
    """Return an array's attributes with its valid range in the integers, as CF has it.

    The same values lie in the range as before.
    """

    def value(code: int) -> float:
        with np.errstate(over="ignore"):
            return float(array.dtype.type(code * scaling.step))

    def code_of(end: float, is_upper: int) -> int:
        search, codes = bisect.bisect_right if is_upper else bisect.bisect_left, scaling.codes
        found = codes.start + search(codes, end, key=value) - is_upper
        return min(max(found, codes.start - bool(codes.start)), codes.stop - 1)

    restated: dict[str, Any] = {}
    for name, are_upper in _VALID.items():
        ends = list(numbers_in(array.attributes, name))
        if len(ends) == len(are_upper):
            codes = list(map(code_of, ends, are_upper))
            restated[name] = codes if len(codes) > 1 else codes[0]
    return restated


def is_scaled(array: SourceArray) -> bool:
    """Return whether an array is a result of `scaled`, as in a portable store."""
    return array.dtype.kind in "iu" and _FLOATS in array.attributes


def scaled_like(array: SourceArray, stored: SourceArray) -> SourceArray:
    """Return an array as `scaled` showed it for a stored one, or as it is if that is not scaled."""
    scaling = _scaling_of(stored, array.dtype)
    return scaled(array, scaling) if scaling else array


def unscaled(stored: SourceArray, like: SourceArray) -> SourceArray:
    """Return a scaled array with the type and attributes of the floats `like`, or else as it is."""
    if (scaling := _scaling_of(stored, like.dtype)) is None:
        return stored
    floats = like.dtype.newbyteorder("=")
    return replace(
        stored,
        dtype=floats,
        reader=_UnscalingReader(stored.reader, scaling, floats),
        fill_value=scaling.unscale(fill_of(stored.fill_value, stored.dtype), floats)[()],
        attributes=like.attributes,
    )


def float_type(stored: SourceArray) -> DType | None:
    """Return the type of the floats that an array holds, scaled or not, or None if it has none."""
    if is_scaled(stored) and stored.attributes[_FLOATS] in ("float32", "float64"):
        return np.dtype(str(stored.attributes[_FLOATS]))
    return stored.dtype if stored.dtype.kind == "f" else None


def _scaling_of(stored: SourceArray, floats: DType) -> Scaling | None:
    attributes = stored.attributes
    if is_scaled(stored) and attributes[_FLOATS] == floats.name:
        with contextlib.suppress(KeyError, TypeError, ValueError):  # users may edit attributes
            missing = tuple(map(float, attributes.get(_MISSING, ())))[:MAX_MISSING]
            return Scaling(float(attributes[_SCALE]), stored.dtype, missing)
    return None


def unscaled_nbytes(array: SourceArray) -> int:
    """Return the size of the floats that a result of `scaled` stands for."""
    return math.prod(array.shape) * int(np.dtype(array.attributes[_FLOATS]).itemsize)
