"""NumPy's indexing by arrays of integers or booleans, checked and shared out among chunks.

Such an index picks points along some axes, and takes slices of the others.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array, as_array, as_bits, to_host
from gpuzarr.compressed_array.chunking import Part, parts_of
from gpuzarr.errors import RegionError, UnsupportedTypeError
from gpuzarr.format.region import Region, check_region
from gpuzarr.format.tiling import Shape


class Points(NamedTuple):
    """What an index with arrays selects. Its arrays are in host memory."""

    coordinates: dict[int, Array]
    """Each point's position along the axes that arrays or integers index, by rising axis."""
    layout: Shape
    """The shape to which those arrays broadcast."""
    slices: Region
    """What is taken of the other axes."""
    place: int
    """How many axes of the slices come before those of `layout`, in what NumPy would return."""
    may_repeat: bool

    @property
    def shape(self) -> Shape:
        """The shape of what NumPy would return."""
        return self._around(self.layout)

    def _around(self, middle: Shape) -> Shape:
        return (*self.slices.shape[: self.place], *middle, *self.slices.shape[self.place :])

    def rows_of(self, values: Array) -> Array:
        """Return the bits of an array of `shape`, with a row for each point.

        The other axes are those of the slices' ranges. It is a view if the array is contiguous.
        """
        bits = as_bits(values)
        flat = bits.reshape(*self._around((math.prod(self.layout),)), *bits.shape[values.ndim :])
        return _to_front(flat, [self.place])[(slice(None), *self.slices.alignment)]

    def parts(self, shape: Shape, chunks: Shape) -> list[Part]:
        """Return the box around the points in each chunk that has any.

        A part's `outer` indexes what `rows_of` returns, and begins with the numbers of its points.
        """
        others = [axis for axis in range(len(shape)) if axis not in self.coordinates]
        sliced = parts_of(
            self.slices.ranges, *(tuple(full[axis] for axis in others) for full in (shape, chunks))
        )
        parts = []
        for rows in self._rows_by_chunk(shape, chunks):
            boxed = {}
            for axis, positions in self.coordinates.items():
                own = positions[rows]
                number, first = divmod(int(own.min()), chunks[axis])
                length = min(chunks[axis], shape[axis] - number * chunks[axis])
                boxed[axis] = number, length, range(first, int(own.max()) % chunks[axis] + 1)
            for part in sliced:
                rest = zip(part.position, part.shape, part.inner, strict=True)
                axes = [boxed.get(axis) or next(rest) for axis in range(len(shape))]
                position, lengths, inner = zip(*axes, strict=True) if axes else [()] * 3
                parts.append(Part(position, lengths, inner, (rows, *part.outer)))
        return parts

    def _rows_by_chunk(self, shape: Shape, chunks: Shape) -> list[Array]:
        numbers, count = np.zeros(math.prod(self.layout), np.intp), 1
        for axis, positions in self.coordinates.items():
            along = -(-shape[axis] // chunks[axis])
            numbers *= along
            numbers += positions // chunks[axis]
            count *= along
        numbers = numbers.astype(np.min_scalar_type(count))  # narrow ones sort in linear time
        order = np.argsort(numbers, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if order.size else []

    def locate(self, part: Part, chunks: Shape, box: Array) -> tuple[Array, tuple[Array, ...]]:
        """Return a view of the bits of a part's box, and the index in it of the part's points."""
        rows = part.outer[0]
        index = tuple(
            positions[rows] - (part.position[axis] * chunks[axis] + part.inner[axis].start)
            for axis, positions in self.coordinates.items()
        )
        view = _to_front(as_bits(box), list(self.coordinates))
        return (view, index) if index else (view[None], (np.zeros_like(rows),))

    def last_of_each(self, part: Part) -> Part:
        """Return the part with only the last of each point that repeats.

        That is the one that NumPy assigns, where a GPU would assign any.
        """
        if not (self.may_repeat and self.coordinates):
            return part
        rows = part.outer[0][::-1]
        offsets = np.zeros_like(rows)
        for axis, positions in self.coordinates.items():
            offsets = offsets * part.shape[axis] + positions[rows] % part.shape[axis]
        kept = rows[np.unique(offsets, return_index=True)[1]]
        return part._replace(outer=(kept, *part.outer[1:]))


def _to_front(array: Array, axes: list[int]) -> Array:
    return array.transpose([*axes, *(axis for axis in range(array.ndim) if axis not in axes)])


def has_arrays(index: Any) -> bool:
    """Return whether an index has a sequence, an array with axes, or a boolean."""
    return any(map(_is_array, index if isinstance(index, tuple) else (index,)))


def _is_array(item: Any) -> bool:
    if hasattr(item, "shape"):
        return bool(item.shape) or str(getattr(item, "dtype", "")).endswith("bool")
    return isinstance(item, bool | list | tuple | range)


def check_points(index: Any, shape: Shape) -> Points:
    """Check an index that `has_arrays` by NumPy's rules, or raise RegionError."""
    items = list(map(on_host, index if isinstance(index, tuple) else (index,)))
    arrays = [item for item in items if isinstance(item, np.ndarray)]
    named = sum(map(_axes_of, items))
    if sum(item is ... for item in items) > 1:
        raise RegionError("an index can have only one ellipsis")
    if named > len(shape):
        raise RegionError(f"the index names {named} axes, but the array has {len(shape)}")

    picked: dict[int, Array] = {}
    layouts: list[Shape] = []
    basic: list[Any] = []
    axis = place = 0
    for item in items:
        count = len(shape) - named if item is ... else _axes_of(item)
        if isinstance(item, np.ndarray):
            picked |= zip(itertools.count(axis), _positions(item, axis, shape))
            layouts.append((int(np.count_nonzero(item)),) if item.dtype == bool else item.shape)
            place = len(basic)
        else:
            basic += [slice(None)] * count if item is ... else [item]
        axis += count
    try:
        layout = np.broadcast_shapes(*layouts)
    except ValueError:
        shapes = ", ".join(map(str, layouts))
        raise RegionError(f"arrays of shapes {shapes} in one index do not broadcast") from None

    # If anything stands between the arrays, their axes come first.
    runs = itertools.groupby(isinstance(item, np.ndarray) for item in items)
    is_split = sum(is_array for is_array, _ in runs) > 1
    return Points(
        {axis: np.broadcast_to(own, layout).ravel() for axis, own in picked.items()},
        layout,
        check_region(tuple(basic), tuple(n for a, n in enumerate(shape) if a not in picked)),
        0 if is_split else place,
        any(array.dtype != bool and array.ndim for array in arrays),
    )


def on_host(item: Any) -> Any:
    """Return an item of an index, as a NumPy array unless it is a slice, None or the ellipsis."""
    if item is None or item is ... or isinstance(item, slice):
        return item
    try:
        array = to_host(as_array(item))
    except UnsupportedTypeError as error:
        raise RegionError(f"this is no index: {error}") from error
    if not array.size and not hasattr(item, "dtype"):  # NumPy makes floats of an empty list
        return array.astype(np.intp)
    if array.dtype.kind not in "biu":
        raise RegionError(f"an array in an index holds integers or booleans, not {array.dtype}")
    return array


def _axes_of(item: Any) -> int:
    if isinstance(item, np.ndarray):
        return item.ndim if item.dtype == bool else 1
    return int(isinstance(item, slice))


def _positions(array: Array, axis: int, shape: Shape) -> Iterator[Array]:
    """Yield the positions along each axis that an array indexes, from `axis` on."""
    if array.dtype == bool:
        if array.shape != (covered := shape[axis : axis + array.ndim]):
            raise RegionError(f"a mask of shape {array.shape} does not fit axes of shape {covered}")
        yield from array.nonzero() if array.ndim else ()
        return
    length = shape[axis]
    for position in (int(array.min()), int(array.max())) if array.size else ():
        if not -length <= position < length:
            raise RegionError(f"index {position} is outside axis {axis}, whose length is {length}")
    yield array.astype(np.intp) % max(length, 1)
