"""Shows packed integers as the floats that they stand for, so that those can take a bound.

CF packs a variable as integers, which a reader multiplies by `scale_factor` and adds `add_offset`
to. The floats here are the very ones that xarray gives, with NaN for what is missing.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.errors import JobError
from gpuzarr.format.elements import DType
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import Region
from gpuzarr.sources.core.attributes import DECODING, FILL, MASKS, numbers_in, with_encoded_fill
from gpuzarr.sources.core.netcdf_details import details_of
from gpuzarr.sources.core.protocol import Reader, RunReader, Scratch, Source, SourceArray, fill_of
from gpuzarr.sources.objects.arrays import DaskReader

_SCALE, _OFFSET = "scale_factor", "add_offset"
_VALID = ("valid_range", "valid_min", "valid_max")


@dataclass(frozen=True)
class Packing:
    """Says which floats the integers of one array stand for."""

    codes: DType
    """The type of the integers, which is unsigned if `_Unsigned` says so."""
    floats: DType
    scale: float
    offset: float
    missing: tuple[int, ...]

    def unpack(self, stored: Array) -> Array:
        """Return the floats for stored integers."""
        codes = to_host(stored).astype(self.codes, copy=False)
        values = codes.astype(self.floats)
        values *= self.floats.type(self.scale)
        values += self.floats.type(self.offset)
        for code in self.missing:
            values[codes == code] = np.nan
        return values


@dataclass(frozen=True)
class _UnpackingReader:
    reader: Reader
    packing: Packing

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        return self.packing.unpack(self.reader.read(region, scratch))

    def run_bytes(self, shape: Shape) -> int:
        return self.reader.run_bytes(shape) if isinstance(self.reader, RunReader) else 0


def is_packed(array: SourceArray) -> bool:
    """Return whether an array holds integers that stand for floats."""
    return array.dtype.kind in "iu" and not array.attributes.keys().isdisjoint((_SCALE, _OFFSET))


def packing_of(source: Source, array: SourceArray, floats: DType | None = None) -> Packing:
    """Return how an array is packed, or raise JobError if its attributes do not tell."""
    attributes, size = array.attributes, array.dtype.itemsize
    factors = []
    for name, default in (_SCALE, 1.0), (_OFFSET, 0.0):
        found = list(numbers_in(attributes, name)) if name in attributes else [default]
        if len(found) != 1 or not math.isfinite(found[0]) or (name == _SCALE and not found[0]):
            raise JobError(
                f"{source.label(array.path)} cannot be unpacked, as its {name} is "
                f"{attributes[name]!r}: give it no bound, and it stays exact"
            )
        factors.append(float(found[0]))
    kinds = {"true": "u", "false": "i"}
    codes = np.dtype(
        f"{kinds.get(str(attributes.get('_Unsigned')).lower(), array.dtype.kind)}{size}"
    )
    masks = (_code(n, array.dtype, codes) for key in MASKS for n in numbers_in(attributes, key))
    missing = tuple({code for code in masks if code is not None})
    return Packing(codes, floats or _float_type(source, array), factors[0], factors[1], missing)


def _code(number: float, stored: DType, codes: DType) -> int | None:
    """Return an attribute's number as one of the codes, whether it is given with a sign or not."""
    fitting = (t for t in (codes, stored) if np.iinfo(t).min <= number <= np.iinfo(t).max)
    if (dtype := next(fitting, None)) is None or number != int(number):
        return None
    return int(np.array(int(number), dtype).astype(codes))


def _float_type(source: Source, array: SourceArray) -> DType:
    """Return the type that an array unpacks to.

    CF unpacks to the type of the two attributes. In a Zarr store, those are doubles.
    """
    recorded = details_of(source, array.path).get("attributes", ())
    types = {entry["type"] for entry in recorded if entry["name"] in (_SCALE, _OFFSET)}
    is_single = types == {"f4"} and _SCALE in array.attributes and not source.metadata_bytes
    return np.dtype("f4" if is_single and array.dtype.itemsize <= 2 else "f8")


def unpacked(array: SourceArray, packing: Packing) -> SourceArray:
    """Return an array of packed integers as floats, with attributes that suit those."""
    attributes = {k: v for k, v in array.attributes.items() if k not in DECODING}
    if packing.missing:
        attributes[FILL] = math.nan
    attributes = _with_valid_range_unpacked(attributes, array.dtype, replace(packing, missing=()))
    reader: Reader = _UnpackingReader(array.reader, packing)
    if isinstance(array.reader, DaskReader):
        reader = DaskReader(array.reader.array.map_blocks(packing.unpack, dtype=packing.floats))
    # A stored array's codec and record are those of the integers, so the floats get none.
    plain = SourceArray(**{field.name: getattr(array, field.name) for field in fields(SourceArray)})
    return replace(
        plain,
        dtype=packing.floats,
        reader=reader,
        fill_value=packing.unpack(fill_of(array.fill_value, array.dtype))[()],
        fill_is_default=False,
        attributes=with_encoded_fill(attributes, packing.floats),
    )


def _with_valid_range_unpacked(
    attributes: dict[str, Any], stored: DType, packing: Packing
) -> dict[str, Any]:
    """Return the attributes with the valid range in physical units.

    A valid range in integers is of the codes. One in floats is in physical units already.
    """
    restated = dict(attributes)
    given = {name: list(numbers_in(attributes, name)) for name in _VALID}
    of_codes = {n: ends for n, ends in given.items() if {*map(type, ends)} == {int}}
    for name in of_codes:
        del restated[name]
    opposites = {"valid_min": "valid_max", "valid_max": "valid_min"} if packing.scale < 0 else {}
    for name, ends in of_codes.items():
        codes = [_code(end, stored, packing.codes) for end in ends]
        if None not in codes:
            values = sorted(packing.unpack(np.array(codes, packing.codes)).tolist())
            restated[opposites.get(name, name)] = values if len(values) > 1 else values[0]
    return restated
