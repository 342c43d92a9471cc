"""Takes samples from the user's files."""

from __future__ import annotations

import math

import numpy as np

from gpuzarr import text
from gpuzarr.backends.arrays import to_host
from gpuzarr.bench.samples import Sample
from gpuzarr.errors import JobError
from gpuzarr.format.elements import is_float
from gpuzarr.format.settings import check_settings
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import Region, RegularGrid, describe, whole
from gpuzarr.pipelines.measures.outliers import fill_warnings
from gpuzarr.pipelines.planning import conventions
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.sources.core.protocol import Source, SourceArray

_DEFAULT_BYTES = 16 << 20
_MOST_ARRAYS = 3
_MOST_READS = 12
_LEAST_BYTES = 1000
_LEAST_SHARE = 0.01  # of the largest array
_SMALL_BYTES = 256 << 10


def samples_of(source: Source, keep: tuple[float, ...], most_bytes: int | None) -> list[Sample]:
    """Read samples of a source's largest float arrays that have a range.

    Coordinates count only if there is no other.
    """
    floats = [a for a in source.arrays if is_float(a.dtype) and a.nbytes >= _LEAST_BYTES]
    if not floats:
        raise JobError(
            f"{source.name} has no array of floats of {text.size_text(_LEAST_BYTES)} or more, "
            "and only floats take an error bound"
        )
    exact = conventions.exact_fields(source)
    fields = [array for array in floats if array.path not in exact] or floats
    samples: list[Sample] = []
    least = 0.0
    for array in sorted(fields, key=lambda array: -array.nbytes)[:_MOST_READS]:
        if len(samples) == _MOST_ARRAYS or array.nbytes < least:
            break
        if sample := _sample(source.label(array.path), array, keep, most_bytes or _DEFAULT_BYTES):
            samples.append(sample)
            least = least or _LEAST_SHARE * array.nbytes
    if not samples:
        raise JobError(
            f"what was read of {source.name} is constant or masked, so a share of its range is no "
            "bound: give another file, or a larger --size"
        )
    return samples


def centre(shape: Shape, most_values: int) -> Region:
    """Return a region in the middle of an array, with at most that many values.

    The longest axis is halved until it fits, so short axes stay whole.
    """
    lengths = list(shape)
    while math.prod(lengths) > most_values:
        axis = lengths.index(max(lengths))
        lengths[axis] = -(-lengths[axis] // 2)
    starts = ((n - length) // 2 for n, length in zip(shape, lengths, strict=True))
    return tuple(slice(at, at + length) for at, length in zip(starts, lengths, strict=True))


def _sample(
    name: str, array: SourceArray, keep: tuple[float, ...], most_bytes: int
) -> Sample | None:
    region = centre(array.shape, most_bytes // array.dtype.itemsize)
    values = to_host(
        BlockReader.of(name, array, RegularGrid(array.shape, array.shape)).read(region)
    )
    values = np.array(values, values.dtype.newbyteorder("="), order="C")
    settings = check_settings(keep=keep + conventions.missing_values(array))
    keep = settings.with_fill_value(array.fill_value).keep

    notes = []
    if region != whole(array.shape):
        shape = text.shape_text(array.shape)
        notes.append(f"this is the centre, {describe(region)} of {shape}: --size takes more")
    if values.nbytes < _SMALL_BYTES:
        notes.append("it is so small that the cost of a call weighs on each speed")
    if values.dtype.kind == "c":
        values = values[..., None].view(values.real.dtype)
        notes.append("the last axis holds the two parts of each complex number")
    if array.lossy_step:
        notes.append(f"{array.lossy_step} has rounded these values already")
    bare = Sample(name, values, keep)
    if bare.extremes is None:
        return None
    if share := bare.masked.mean():
        notes.append(
            f"{share * 100:.3g}% of it is NaN, infinite or fill: gpuzarr stores those, the peers "
            "get the median there, and errors leave them out"
        )
    return Sample(name, values, keep, (*notes, *fill_warnings(name, bare.extremes)))
