"""A stream's header, as Python sees it. codecs/stream/header.cpp makes, writes and parses it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

from gpuzarr.format.elements import ELEMENTS, DType, Element, element_of
from gpuzarr.format.modes import MODE_BY_CODE, MODE_BY_NAME, SPAN_TILES, Mode
from gpuzarr.format.native import cpu_module
from gpuzarr.format.settings import Settings
from gpuzarr.format.tiling import Shape, Tiling

FORMAT_VERSION = 2
"""The newest that this release reads. A stream is written in the oldest that can hold it."""
# No header of these versions is longer, so one copy from a GPU is enough.
USUAL_HEADER_BYTES = 1024


@dataclass(frozen=True, eq=False)
class Header:
    """All that a stream says of its array, and of how that is coded.

    Most fields follow from others, so get a header from the functions below, and never `replace`
    one. Equal headers are nearly always one cached object, so the cheap identity hash serves.
    """

    element: Element
    shape: Shape
    tiling: Tiling
    coding: Mode
    bound: float
    """0 if every value is exact."""
    is_pointwise: bool
    floor: float
    """The absolute error that a pointwise bound allows to any value, however small. 0 for none."""
    step: float
    keep: tuple[float, ...]
    limits: tuple[float, float] | None
    big_endian: bool
    transposed: bool
    """The array is the transpose of the one stored, and so decodes in Fortran order."""
    has_steps: bool
    """Whether the stream says that it has shifted or stepped tiles."""
    rounds: bool
    """If not, the encoder stores exactly each value that is off the grid. No stream records it."""
    may_step: bool
    """Whether the kernels may write and read such tiles. No stream records it."""
    version: int
    """The version of the format that the stream is written in."""
    view: tuple[int, int, int, int]
    """The shape as slices, rows, columns and components, which a complex number's parts join."""
    tile_counts: tuple[int, int, int, int]
    """The number of tiles along each axis of the view."""
    tile_count: int
    index_words: int
    least_stream_bytes: int
    kernel: str
    """The C++ type that codes its values, from codecs/common/elements.h."""
    encoded: bytes = field(repr=False)
    stepped: bytes = field(repr=False)
    """The equally long bytes that an encoder takes instead, if a tile turns out to have steps."""
    plan: bytes = field(repr=False)
    """The `Plan` of codecs/common/plan.h, which the kernels of both devices follow."""

    @property
    def mode(self) -> str:
        """The name of its mode."""
        return self.coding.name

    @cached_property
    def record(self) -> tuple[bytes, bool, bool]:
        """The form in which the compiled module takes a header."""
        return self.encoded, self.rounds, self.may_step

    @cached_property
    def both_encodings(self) -> bytes:
        return self.encoded + self.stepped

    @cached_property
    def dense(self) -> Header:
        """The header of the same array and settings in the dense mode."""
        return _from_fields(cpu_module().dense_header(self.record))

    @cached_property
    def dtype(self) -> DType:
        """The type of the values, in the byte order that the array had."""
        return self.element.dtype.newbyteorder(">") if self.big_endian else self.element.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.element.itemsize

    @property
    def array_shape(self) -> Shape:
        return self.shape[::-1] if self.transposed else self.shape

    @property
    def span_count(self) -> int:
        return -(-self.tile_count // SPAN_TILES)

    def can_view(self, strides: Shape) -> bool:
        """Whether an array of this shape and those strides takes the shape `view` with no copy."""
        return _can_view(self, strides)


def _from_fields(fields: dict[str, Any]) -> Header:
    return Header(
        element=ELEMENTS[fields.pop("element")],
        tiling=Tiling(fields.pop("merged"), fields.pop("tile_shape")),
        coding=MODE_BY_CODE[fields.pop("coding")],
        **fields,
    )


@lru_cache(maxsize=256)
def _can_view(header: Header, strides: Shape) -> bool:
    axes = list(zip(header.shape, strides, strict=True))
    groups = [axes[group] for group in header.tiling.groups(len(axes))]
    groups[-1].append((header.element.parts, header.element.part_size))
    return all(
        outer == length * inner
        for group in groups
        for (_, outer), (length, inner) in pairwise(axis for axis in group if axis[0] > 1)
    )


@lru_cache(maxsize=256)
def make_header(
    shape: Shape,
    dtype: DType,
    settings: Settings,
    transposed: bool = False,
    rounds: bool = True,
    may_step: bool = True,
) -> Header:
    """Return an array's header. With no `abs_error` or `pointwise_error`, every value is exact.

    Without `may_step`, data that was rounded before is coded as version 0.1.0 did.
    """
    fields = cpu_module().make_header(
        element_of(dtype).code,
        shape,
        settings.abs_error or 0.0,
        settings.pointwise_error or 0.0,
        MODE_BY_NAME[settings.mode].code,
        settings.keep,
        settings.limits,
        dtype.byteorder == ">",
        transposed,
        rounds,
        may_step,
    )
    return _from_fields(fields)


def grid_step(abs_error: float, element: Element) -> float:
    """Return the distance between a bound's grid points, or 0 if that is below every float."""
    return float(cpu_module().grid_step(abs_error, element.code))


def read_header(first_bytes: Callable[[int], bytes], stream_bytes: int) -> Header:
    """Parse the header of a stream of that length, given a way to get its first bytes.

    The stream is long enough for every tile afterwards, so its shape is safe to allocate.
    """
    header = peek_header(first_bytes)
    cpu_module().check_length(header.record, stream_bytes)
    return header


def peek_header(first_bytes: Callable[[int], bytes]) -> Header:
    """Parse the header of a stream of unknown length. The caller has to check its shape."""
    start = first_bytes(USUAL_HEADER_BYTES)
    if (length := cpu_module().header_length(start)) > USUAL_HEADER_BYTES:
        start = first_bytes(length)
    return parse_header(start[:length])


@lru_cache(maxsize=1024)
def parse_header(encoded: bytes, rounds: bool = True, may_step: bool = False) -> Header:
    """Return the header that has exactly these bytes. The other arguments are as in `Header`."""
    return _from_fields(cpu_module().parse_header((encoded, rounds, may_step)))
