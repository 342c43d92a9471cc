"""A stream's header, to and from bytes. codecs/FORMAT.md gives the layout."""

from __future__ import annotations

import math
import struct
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise

from gpuzarr.errors import CorruptStreamError, GPUZarrError, UsageError
from gpuzarr.format.capacity import MAX_RANK, MAX_STREAM_BYTES, over_limit
from gpuzarr.format.elements import ELEMENTS, DType, Element, element_of
from gpuzarr.format.grid import grid_step, rank_step
from gpuzarr.format.modes import DENSE, MODE_BY_CODE, MODE_BY_NAME, SPAN_TILES, Mode
from gpuzarr.format.rounding import round_nearest
from gpuzarr.format.settings import MAX_KEEP, Settings
from gpuzarr.format.tiling import TILE_SLOTS, Shape, Tiling, choose_tiling, in_bricks

FORMAT_VERSION = 2
"""The newest that this release reads. A stream is written in the oldest that can hold it."""
# No header of these versions is longer, so one copy from a GPU is enough.
USUAL_HEADER_BYTES = 1024

_MAGIC = b"\x89GPZ"
_PREAMBLE = struct.Struct("<4sHH")  # the same in every version, as is the closing checksum
_FIELDS = struct.Struct("<10B3H2d")
_CHECKSUM = struct.Struct("<I")
_EXACT, _ABSOLUTE, _POINTWISE, _FLOORED = 0, 1, 2, 3
_BIG_ENDIAN, _TRANSPOSED, _LIMITS, _STEPS = 1, 2, 4, 8
# A shorter line is most often a coordinate. Steps would save it little, and put it in format 2.
_SHORTEST_STEPPED_LINE = 4096
_MIN_TILE_BYTES = 12
_MIN_BRICK_BYTES = 52


@dataclass(frozen=True, eq=False)
class Header:
    """All that a stream says of its array, and of how that is coded.

    Equal headers are nearly always one cached object, so the cheap identity hash serves.
    """

    element: Element
    shape: Shape
    tiling: Tiling
    coding: Mode
    bound: float
    """0 if every value is exact."""
    is_pointwise: bool
    step: float
    keep: tuple[float, ...]
    limits: tuple[float, float] | None
    big_endian: bool
    transposed: bool
    """The array is the transpose of the one stored, and so decodes in Fortran order."""
    version: int
    """Of the format that the stream is written in."""
    rounds: bool = True
    """If not, the encoder stores exactly each value that is off the grid. No stream records it."""
    floor: float = 0.0
    """The absolute error that a pointwise bound allows to any value, however small. 0 for none."""
    has_steps: bool = False
    """Whether the stream says that it has shifted or stepped tiles."""
    may_step: bool = False
    """Whether the kernels may write and read such tiles. No stream records it."""

    @property
    def mode(self) -> str:
        """The name of its mode."""
        return self.coding.name

    @property
    def oldest_version(self) -> int:
        """The first version of the format that has all that this header uses."""
        return max(self.coding.version, 2 if self.floor or self.has_steps else 1)

    @cached_property
    def dense(self) -> Header:
        """The header of the same array and settings in the dense mode."""
        header = replace(self, coding=DENSE, tiling=choose_tiling(self.shape))
        return replace(header, version=header.oldest_version)

    @cached_property
    def dtype(self) -> DType:
        """With the byte order that the array had."""
        return self.element.dtype.newbyteorder(">") if self.big_endian else self.element.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.element.itemsize

    @property
    def array_shape(self) -> Shape:
        return self.shape[::-1] if self.transposed else self.shape

    @cached_property
    def view(self) -> tuple[int, int, int, int]:
        """The parts of a complex number are components."""
        *others, components = self.tiling.view(self.shape)
        return others[0], others[1], others[2], components * self.element.parts

    def can_view(self, strides: Shape) -> bool:
        """Whether an array of this shape and those strides takes the shape `view` with no copy."""
        return _can_view(self, strides)

    @property
    def kernel(self) -> str:
        grid = "M" if self.floor else "P" * (self.is_pointwise and self.step > 0)
        return grid + self.element.kernel

    @property
    def span_count(self) -> int:
        return -(-self.tile_count // SPAN_TILES)

    @cached_property
    def tile_count(self) -> int:
        return math.prod(self.tiling.counts(self.shape)) * self.element.parts

    @cached_property
    def index_words(self) -> int:
        return (self.tile_count if self.coding.has_bricks else (self.tile_count + 1) // 2) + 1

    @cached_property
    def least_stream_bytes(self) -> int:
        if self.coding.has_bricks:  # their parts have an index entry for each of their own tiles
            entries = 2 * (math.prod(self.view) // TILE_SLOTS)
            bricks = max(_MIN_BRICK_BYTES * self.tile_count, entries)
            return len(self.encoded) + 4 * self.index_words + bricks
        units = -(-self.tile_count // self.coding.tiles_per_unit)
        return len(self.encoded) + 4 * self.index_words + _MIN_TILE_BYTES * units

    @cached_property
    def encoded(self) -> bytes:
        flags = _BIG_ENDIAN * self.big_endian | _TRANSPOSED * self.transposed
        reals = (*self.keep, *(self.limits or ()), *filter(None, [self.floor]))
        kind = _POINTWISE if self.is_pointwise else _ABSOLUTE if self.bound else _EXACT
        content = _FIELDS.pack(
            self.coding.code,
            self.element.code,
            _FLOORED if self.floor else kind,
            flags | _LIMITS * (self.limits is not None) | _STEPS * self.has_steps,
            len(self.shape),
            len(self.keep),
            *self.tiling.merged,
            0,
            *((0, 0, 0) if self.coding.has_bricks else self.tiling.tile_shape),
            self.bound,
            self.step,
        ) + struct.pack(f"<{len(self.shape)}Q{len(reals)}d", *self.shape, *reals)
        length = _PREAMBLE.size + len(content) + _CHECKSUM.size
        content = _PREAMBLE.pack(_MAGIC, self.version, length) + content
        return content + _CHECKSUM.pack(zlib.crc32(content))

    @cached_property
    def both_encodings(self) -> bytes:
        """This header's bytes, and then those that an encoder takes if a tile turns out to have
        steps. The two are equally long."""
        stepped = replace(self, has_steps=self.may_step)
        return self.encoded + replace(stepped, version=stepped.oldest_version).encoded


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
    """The header for an array. With no `abs_error` or `pointwise_error`, every value is exact.

    Without `may_step`, data that was rounded before is coded as version 0.1.0 did.
    """
    element = element_of(dtype)
    if (nbytes := math.prod(shape) * element.itemsize) > MAX_STREAM_BYTES:
        raise UsageError(
            f"one stream would hold {over_limit(nbytes, MAX_STREAM_BYTES)}: "
            "use smaller chunks, or gpuzarr.compress_store"
        )
    bound = step = floor = 0.0
    keep: tuple[float, ...] = ()
    is_pointwise = element.is_float and settings.pointwise_error is not None
    if element.is_float:
        bound = settings.pointwise_error or settings.abs_error or 0.0
        floor = (settings.abs_error or 0.0) if is_pointwise else 0.0
        step = _pointwise_step(bound, floor, element) if is_pointwise else grid_step(bound, element)
        rounded = {round_nearest(value, element.stored) + 0.0 for value in settings.keep}
        keep = tuple(sorted(filter(math.isfinite, rounded)))
        if len(keep) > MAX_KEEP:
            raise UsageError(f"at most {MAX_KEEP} values can be kept, counting the fill value")
    coding, tiling = MODE_BY_NAME[settings.mode], choose_tiling(shape)
    if coding.has_bricks and step and nbytes and not floor:
        tiling = in_bricks(tiling.merged, shape)
    elif coding.has_bricks:  # exact values leave no error to spend, and bricks know no floor
        coding = DENSE
    is_short_line = len(shape) < 2 and math.prod(shape) < _SHORTEST_STEPPED_LINE
    header = Header(
        element=element,
        shape=shape,
        tiling=tiling,
        coding=coding,
        bound=bound,
        is_pointwise=is_pointwise,
        step=step,
        keep=keep,
        limits=settings.limits if bound else None,
        big_endian=dtype.byteorder == ">",
        transposed=transposed,
        version=coding.version,
        rounds=rounds,
        floor=floor,
        may_step=may_step and not bound and not is_short_line,
    )
    return replace(header, version=header.oldest_version)


def _pointwise_step(bound: float, floor: float, element: Element) -> float:
    """With a floor there is always a grid, which at its finest has every value above the seam."""
    return rank_step(bound, element) or float(floor > 0)


def read_header(first_bytes: Callable[[int], bytes], stream_bytes: int) -> Header:
    """Parse the header of a stream of that length, given a way to get its first bytes.

    The stream is long enough for every tile afterwards, so its shape is safe to allocate.
    """
    header = peek_header(first_bytes)
    if stream_bytes < header.least_stream_bytes or stream_bytes % 4:
        raise CorruptStreamError(
            f"the stream is truncated or has bytes added: {stream_bytes} bytes cannot hold "
            f"an array of shape {header.array_shape}"
        )
    return header


def peek_header(first_bytes: Callable[[int], bytes]) -> Header:
    """The same for a stream of unknown length, whose shape the caller has to check."""
    start = first_bytes(USUAL_HEADER_BYTES)
    if start[: len(_MAGIC)] != _MAGIC[: len(start)]:
        raise CorruptStreamError("this is no gpuzarr stream, or its first bytes are damaged")
    length = _PREAMBLE.unpack_from(start)[2] if len(start) >= _PREAMBLE.size else _PREAMBLE.size
    if length > USUAL_HEADER_BYTES:
        start = first_bytes(length)
    if len(start) < length:
        raise CorruptStreamError(f"the stream ends inside its header, after {len(start)} bytes")
    return _parse(start[:length])


@lru_cache(maxsize=256)
def _parse(encoded: bytes) -> Header:
    content, checksum = encoded[: -_CHECKSUM.size], encoded[-_CHECKSUM.size :]
    if len(content) < _PREAMBLE.size or _CHECKSUM.pack(zlib.crc32(content)) != checksum:
        raise CorruptStreamError("the stream's header is damaged: its checksum does not match")
    version = _PREAMBLE.unpack_from(content)[1]
    if version > FORMAT_VERSION:
        raise _needs_upgrade(f"format version {version}")
    try:
        header = _unpack(content[_PREAMBLE.size :], version)
        _check_capacity(header)
        # Encoding it again checks the spare bits and the kind of bound at once.
        if _is_consistent(header) and header.encoded == encoded:
            return header
    except struct.error:
        pass
    raise CorruptStreamError("the stream's header is malformed")


def _unpack(content: bytes, version: int) -> Header:
    mode, code, bound_kind, flags, rank, kept, y, x, c, _, *tile, bound, step = _FIELDS.unpack_from(
        content
    )
    if mode not in MODE_BY_CODE:
        raise _needs_upgrade(f"mode {mode}")
    if code not in ELEMENTS:
        raise _needs_upgrade(f"element type {code}")
    if bound_kind > _FLOORED:
        raise _needs_upgrade(f"bound kind {bound_kind}")
    after_keep, has_floor = rank + kept, bound_kind == _FLOORED
    reals = kept + 2 * bool(flags & _LIMITS) + has_floor
    rest = struct.unpack(f"<{rank}Q{reals}d", content[_FIELDS.size :])
    has_bricks = MODE_BY_CODE[mode].has_bricks
    return Header(
        element=ELEMENTS[code],
        shape=rest[:rank],
        tiling=in_bricks((y, x, c), rest[:rank]) if has_bricks else Tiling((y, x, c), tuple(tile)),
        coding=MODE_BY_CODE[mode],
        bound=bound,
        is_pointwise=bound_kind >= _POINTWISE,
        step=step,
        keep=rest[rank:after_keep],
        limits=(rest[after_keep], rest[after_keep + 1]) if flags & _LIMITS else None,
        big_endian=bool(flags & _BIG_ENDIAN),
        transposed=bool(flags & _TRANSPOSED),
        version=version,
        floor=rest[-1] if has_floor else 0.0,
        has_steps=bool(flags & _STEPS),
        may_step=bool(flags & _STEPS),
    )


def _check_capacity(header: Header) -> None:
    claims = "the stream's header is malformed: it claims"
    if (rank := len(header.shape)) > MAX_RANK:
        raise CorruptStreamError(f"{claims} {rank} axes, over gpuzarr's limit of {MAX_RANK}")
    if header.nbytes > MAX_STREAM_BYTES:
        raise CorruptStreamError(f"{claims} {over_limit(header.nbytes, MAX_STREAM_BYTES)}")


def _is_well_tiled(header: Header) -> bool:
    if header.coding.has_bricks:
        has_grid = bool(header.step and header.nbytes) and not header.floor
        return has_grid and sum(header.tiling.merged) <= len(header.shape)
    return header.tiling.is_valid(len(header.shape))


def _is_consistent(header: Header) -> bool:
    element = header.element
    if header.version != header.oldest_version or not _is_well_tiled(header):
        return False
    if math.prod(filter(None, header.shape)) * element.itemsize > sys.maxsize:
        return False
    if header.has_steps and header.bound:
        return False
    if not element.is_float:
        return not (
            header.bound or header.is_pointwise or header.step or header.keep or header.limits
        )
    if header.is_pointwise:
        is_sound = (
            0 < header.bound < 1
            and 0 <= header.floor < math.inf
            and header.step == _pointwise_step(header.bound, header.floor, element)
        )
    else:
        is_sound = 0 <= header.bound < math.inf and 0 <= header.step <= 2 * header.bound
    return (
        is_sound
        and len(header.keep) <= MAX_KEEP
        and round_nearest(header.step, element.working) == header.step < math.inf
        and all(math.isfinite(v) and round_nearest(v, element.stored) == v for v in header.keep)
        and list(header.keep) == sorted(set(header.keep))
        and (header.limits is None or header.limits[0] < header.limits[1])
    )


def _needs_upgrade(feature: str) -> GPUZarrError:
    return GPUZarrError(f"the stream uses {feature}, which this version lacks: upgrade gpuzarr")
