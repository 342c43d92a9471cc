"""Reads NetCDF's char variables as arrays of strings, which is how xarray reads and stores them."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError
from gpuzarr.indexing.regular_grid import Region, shape_of
from gpuzarr.sources.core.columns import stored_regions
from gpuzarr.sources.core.netcdf_details import CHAR, ENCODING, details_of
from gpuzarr.sources.core.protocol import Reader, Scratch, Source, SourceArray

_UTF8 = ("utf-8", "utf8", "ascii")


@dataclass(frozen=True)
class _JoiningReader:
    """Reads an array of characters as strings, without its last axis."""

    characters: Reader
    length: int
    is_text: bool

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        values = self.characters.read((*region, slice(0, self.length)))
        joined = np.ascontiguousarray(values).view(f"S{self.length}").reshape(shape_of(region))
        if self.is_text:
            return np.asarray(np.strings.decode(joined, "utf-8"), np.dtypes.StringDType())
        return joined


@dataclass(frozen=True)
class SplittingReader:
    """Reads an array of strings as characters, along one more axis."""

    strings: Reader
    length: int

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        values = np.array(as_bytes(self.strings.read(region[:-1])), f"S{self.length}", order="C")
        return values[..., None].view("S1")[..., region[-1]]


def as_bytes(strings: Array) -> Array:
    """Return an array of text or of bytes as bytes of one length, in UTF-8."""
    return np.asarray(np.strings.encode(strings, "utf-8") if strings.dtype.kind == "T" else strings)


def joined_strings(source: Source) -> dict[str, SourceArray]:
    """Return the char variables that xarray reads as strings, without their last axis, by path.

    xarray joins characters along a dimension that has no coordinate, and that all its variables
    have as their last axis of text. It cannot append to a store that holds them apart.
    """
    joined = {array.path: _joined(source, array) for array in char_variables(source)}
    # With an axis gone, xarray may take other characters for strings too, which it did not before.
    after = [joined.get(array.path, array) for array in source.arrays]
    return {} if _read_as_strings(after) else joined


def char_variables(source: Source) -> list[SourceArray]:
    """Return the char variables whose last axis runs along each string."""
    arrays = _read_as_strings(source.arrays)
    return [array for array in arrays if details_of(source, array.path).get("type") == CHAR]


def _read_as_strings(arrays: Sequence[SourceArray]) -> list[SourceArray]:
    barred = {array.path for array in arrays}
    for array in arrays:
        names = array.dimension_names or ()
        others = names[:-1] if array.dtype.kind == "S" else names
        barred |= {_beside(array, name) for name in others if name}
    return [
        array
        for array in arrays
        if array.dtype == "S1"
        and array.shape[-1:] > (0,)
        and array.has_named_axes
        and _beside(array, (array.dimension_names or ())[-1]) not in barred
    ]


def _beside(array: SourceArray, name: str | None) -> str:
    return posixpath.join(posixpath.dirname(array.path), name or "")


def _joined(source: Source, array: SourceArray) -> SourceArray:
    """Return a char variable as text if it declares UTF-8 and holds that, and else as bytes."""
    attributes = array.attributes
    if str(attributes.get(ENCODING)).lower() in _UTF8 and "missing_value" not in attributes:
        text = _as_strings(array, is_text=True)
        try:
            for region in stored_regions(text):
                text.reader.read(region)
        except UnicodeDecodeError:
            source.warnings.append(
                f"/{array.path} declares {attributes[ENCODING]} but holds other bytes, "
                "so it is stored as bytes, which xarray cannot decode here or in the source"
            )
        except (OSError, RuntimeError, KeyError, ValueError) as error:  # h5py has no class for it
            raise JobError(f"cannot read {source.label(array.path)}: {error}") from error
        else:
            return text
    return _as_strings(array, is_text=False)


def _as_strings(array: SourceArray, *, is_text: bool) -> SourceArray:
    """Return a char variable as an array of strings.

    Text gets no fixed length, as xarray would cut a longer string that it appends.
    """
    length, attributes = array.shape[-1], dict(array.attributes)
    if is_text:
        del attributes[ENCODING]
    return replace(
        array,
        shape=array.shape[:-1],
        dtype=np.dtypes.StringDType() if is_text else np.dtype(f"S{length}"),
        reader=_JoiningReader(array.reader, length, is_text),
        chunks=(array.chunks or ())[:-1] or None,
        inventory=None,
        given=array.given and tuple(region[:-1] for region in array.given),
        fill_value=None,
        attributes=attributes,
        dimension_names=(array.dimension_names or ())[:-1],
    )
