"""A NumPy decoder written from codecs/FORMAT.md alone, to show that the page is enough.

It must share no code with gpuzarr. Its sections follow those of the page.
"""

import itertools
import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

MAGIC = b"\x89GPZ"
FIXED_HEADER = struct.Struct("<4sHH6B3BB3Hdd")
ELEMENT_TYPES = {
    number: np.dtype(f"<{name}")
    for number, name in enumerate(
        ["b1", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"], start=1
    )
}
BIG_ENDIAN, TRANSPOSED, HAS_LIMITS = 1, 2, 4
GRID, BITS, RAW = 0, 1, 2
FLAT = 0x80


class Malformed(ValueError):  # noqa: N818
    """The stream is one that the page says a decoder refuses."""


@dataclass(frozen=True)
class Header:
    dtype: np.dtype  # Little-endian, as in the stream.
    bound_kind: int
    big_endian: bool
    transposed: bool
    axis_counts: tuple[int, int, int]  # Rows, columns, components.
    tile_shape: tuple[int, int, int]
    bound: float
    step: float
    shape: tuple[int, ...]
    keep: tuple[float, ...]
    limits: tuple[float, float] | None

    @property
    def view(self) -> tuple[int, ...]:
        """The array's shape as (slices, rows, columns, components)."""
        cuts = itertools.accumulate(
            self.axis_counts, initial=len(self.shape) - sum(self.axis_counts)
        )
        return tuple(math.prod(self.shape[a:b]) for a, b in itertools.pairwise([0, *cuts]))

    @property
    def tile_count(self) -> int:
        *extents, components = self.view
        return components * math.prod(map(_ceil_div, extents, self.tile_shape))


@dataclass(frozen=True)
class Tile:
    offset: int  # In bytes, from the start of the stream.
    words: int
    shape: tuple[int, int, int]
    kind: int
    masks: int
    patch_width: int
    predictors: tuple[int, ...]  # One for each plane that the tile has, low first.


@dataclass(frozen=True)
class Layout:
    header: Header
    header_length: int
    tiles: tuple[Tile, ...]


def decode(stream: bytes) -> np.ndarray:
    """Return the stream's array, or raise `Malformed`."""
    parsed = layout(stream)
    header = parsed.header
    try:
        array = np.empty(header.shape, header.dtype)
    except ValueError as error:
        # Only an empty array gets here: the stream's length bounds the size of any other.
        raise Malformed("the shape is too large for NumPy") from error
    for tile, region in zip(parsed.tiles, _regions(header), strict=True):
        bits, _ = _decode_tile(stream, header, tile)
        array.reshape(header.view).view(bits.dtype)[region] = bits
    if header.big_endian:
        array = array.byteswap().view(header.dtype.newbyteorder(">"))
    return array.T if header.transposed else array


def layout(stream: bytes) -> Layout:
    """Parse the header, index and descriptors, and verify every checksum."""
    header, header_length = _read_header(stream)
    reader = _Reader(stream[header_length:])
    index = reader.words(_ceil_div(header.tile_count, 2))
    _require(reader.word() == checksum(index, 0), "wrong index checksum")
    lengths = index.view("<u2")[: header.tile_count].tolist()
    _require(reader.left == 4 * sum(lengths), "the stream's length disagrees with the index")

    tiles = []
    for number, (length, region) in enumerate(zip(lengths, _regions(header), strict=True)):
        offset = len(stream) - reader.left
        shape = tuple(axis.stop - axis.start for axis in region[:3])
        raw_length = 2 + _ceil_div(math.prod(shape) * header.dtype.itemsize, 4)
        _require(length >= 3, "a tile has no content")
        _require(length <= raw_length, "a tile is longer than its raw form")
        words = reader.words(length - 1)
        _require(reader.word() == checksum(words, tile_seed(number)), "wrong tile checksum")
        tiles.append(Tile(offset, length, shape, *_read_descriptor(int(words[0]), header)))
    return Layout(header, header_length, tuple(tiles))


def group_widths(stream: bytes) -> set[int]:
    """Return every width that some group of the stream has."""
    parsed = layout(stream)
    return set().union(*(_decode_tile(stream, parsed.header, tile)[1] for tile in parsed.tiles))


def checksum(words, seed: int) -> int:
    """Return the checksum of a sequence of unsigned 32-bit integers."""
    x = np.asarray(words, np.uint32)
    x = x + np.uint32(seed) + np.arange(1, x.size + 1, dtype=np.uint32) * np.uint32(0x9E3779B1)
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return int((x ^ (x >> 16)).sum(dtype=np.uint32))


def tile_seed(number: int) -> int:
    return (number + 1) * 0x632BE5AB % 2**32


# Words and bits


def _require(condition, message: str) -> None:
    if not condition:
        raise Malformed(message)


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


class _Reader:
    """Hands out consecutive padded parts of a section, and never reads past its end."""

    def __init__(self, data: bytes):
        self._data = data
        self.left = len(data)

    def take(self, size: int) -> bytes:
        padded = 4 * _ceil_div(size, 4)
        _require(padded <= self.left, "a part runs past the end of its section")
        start = len(self._data) - self.left
        self.left -= padded
        return self._data[start : start + size]

    def array(self, count: int, dtype) -> np.ndarray:
        return np.frombuffer(self.take(int(count) * np.dtype(dtype).itemsize), dtype)

    def words(self, count: int) -> np.ndarray:
        return self.array(count, "<u4")

    def word(self) -> int:
        return int(self.words(1)[0])

    def finish(self) -> None:
        _require(self.left == 0, "the parts do not fill their section")


def _bits(array: np.ndarray) -> np.ndarray:
    return np.unpackbits(array.view(np.uint8), bitorder="little")


def _fields(data: np.ndarray, width: int, count: int) -> np.ndarray:
    bits = _bits(data)[: count * width].reshape(count, width)
    return bits @ (np.uint64(1) << np.arange(width, dtype=np.uint64))


def _undo_zigzag(numbers: np.ndarray) -> np.ndarray:
    return (numbers >> 1) ^ -(numbers & 1)


# Header


def _read_header(stream: bytes) -> tuple[Header, int]:
    _require(stream[:4] == MAGIC, "wrong magic number")
    length = int.from_bytes(stream[6:8], "little")
    _require(FIXED_HEADER.size + 4 <= length <= len(stream), "impossible header length")
    crc = int.from_bytes(stream[length - 4 : length], "little")
    _require(crc == zlib.crc32(stream[: length - 4]), "wrong header checksum")

    fields = FIXED_HEADER.unpack_from(stream)
    version, _, mode, element_type, bound_kind, flags, rank, keep_count = fields[1:9]
    axis_counts, reserved, tile_shape, (bound, step) = (
        fields[9:12],
        fields[12],
        fields[13:16],
        fields[16:],
    )
    _require(version == 1, "unknown version")
    _require(mode == 0, "unknown mode")
    _require(element_type in ELEMENT_TYPES, "unknown element type")
    _require(bound_kind in (0, 1), "unknown kind of bound")
    _require(flags < 8, "unknown flag")
    _require(rank <= 64, "the rank is over 64")
    _require(keep_count <= 32, "over 32 keep values")
    _require(sum(axis_counts) <= rank, "the axis counts add up to more than the rank")
    _require(reserved == 0, "byte 17 is not 0")
    _require(1 <= math.prod(_slot_shape(tile_shape)) <= 4096, "a tile has 1 to 4096 slots")

    dtype = ELEMENT_TYPES[element_type]
    _require(bound_kind == 1 or bound == 0, "an exact stream has a bound")
    _require(0 <= step <= 2 * bound, "the step is negative or over twice the bound")
    with np.errstate(over="ignore", under="ignore"):
        _require(float(_working_precision(dtype)(step)) == step, "the step is not exact")

    rest = struct.Struct(f"<{rank}Q{keep_count}d{2 if flags & HAS_LIMITS else 0}d")
    _require(length == FIXED_HEADER.size + rest.size + 4, "the fields do not fill the header")
    values = rest.unpack_from(stream, FIXED_HEADER.size)
    keep = values[rank : rank + keep_count]
    _require(all(a < b for a, b in itertools.pairwise(keep)), "the keep values do not rise")
    limits = values[rank + keep_count :] or None
    _require(bound_kind == 0 or 0 < bound < math.inf, "the bound is not positive and finite")
    _require(dtype.kind == "f" or not (bound or keep or limits), "only floats have settings")
    with np.errstate(over="ignore", under="ignore"):
        exact = all(math.isfinite(value) and float(dtype.type(value)) == value for value in keep)
    _require(exact, "a keep value is not finite, or not exact")
    _require(limits is None or limits[0] < limits[1], "the limits are out of order")
    header = Header(
        dtype=dtype,
        bound_kind=bound_kind,
        big_endian=bool(flags & BIG_ENDIAN),
        transposed=bool(flags & TRANSPOSED),
        axis_counts=axis_counts,
        tile_shape=tile_shape,
        bound=bound,
        step=step,
        shape=values[:rank],
        keep=keep,
        limits=limits,
    )
    return header, length


def _working_precision(dtype: np.dtype) -> type[np.floating]:
    return np.float64 if dtype == "<f8" else np.float32


# Tiles


def _slot_shape(shape: tuple[int, int, int]) -> tuple[int, int, int]:
    slices, rows, columns = shape
    return slices, rows, 8 * _ceil_div(columns, 8)


def _regions(header: Header) -> Iterator[tuple[slice, slice, slice, int]]:
    """Yield each tile's place in the four-axis view, in the order of their numbers."""
    if header.tile_count == 0:
        return
    *extents, components = header.view
    cuts = [
        [slice(start, min(start + size, extent)) for start in range(0, extent, size)]
        for extent, size in zip(extents, header.tile_shape, strict=True)
    ]
    yield from itertools.product(*cuts, range(components))


def _read_descriptor(word: int, header: Header) -> tuple[int, int, int, tuple[int, ...]]:
    if word == RAW:
        return RAW, 0, 0, ()
    kind, masks = word & 15, word >> 4 & 15
    patch_width, low, high = word.to_bytes(4, "little")[1:]
    wide = header.dtype.itemsize == 8
    _require(kind in (GRID, BITS), "unknown kind, or a raw tile with other fields set")
    _require(masks <= 4, "over 4 masks")
    _require(header.dtype.kind == "f" or (kind == BITS and not masks), "only for floats")
    _require(kind != GRID or header.step != 0, "a grid tile in a stream with no grid")
    _require(kind == GRID or not patch_width, "patches outside a grid tile")
    _require(patch_width <= (64 if wide else 32), "the patches are too wide")
    _require(wide or high == 0, "a predictor for a high plane that the type lacks")
    predictors = (low, high) if wide else (low,)
    for predictor in predictors:
        allowed = predictor == FLAT or (predictor < 64 and 3 not in _orders(predictor))
        _require(allowed, "unknown predictor")
    return kind, masks, patch_width, predictors


def _decode_tile(stream: bytes, header: Header, tile: Tile) -> tuple[np.ndarray, set[int]]:
    """Return the tile's values as unsigned integers, which keep NaN payloads, and its widths."""
    unsigned = np.dtype(f"<u{header.dtype.itemsize}")
    content = _Reader(stream[tile.offset + 4 : tile.offset + 4 * (tile.words - 1)])
    if tile.kind == RAW:
        values = content.array(math.prod(tile.shape), unsigned)
        content.finish()
        return values.reshape(tile.shape), set()

    slots = _slot_shape(tile.shape)
    exact = _Reader(content.take(4 * content.word()) if tile.masks or tile.patch_width else b"")
    planes, widths = zip(*(_read_plane(content, p, slots) for p in tile.predictors), strict=True)
    content.finish()

    signed = [plane.view(np.int32) for plane in planes]
    if tile.kind == GRID:
        values = _grid_values(signed, header).view(unsigned)
    else:
        values = _codes(signed, np.int64).astype(unsigned)
        if header.dtype.kind == "f":
            values = _swap_rank_and_bits(values)

    for _ in range(tile.masks):
        value = exact.array(1, unsigned)
        values[np.logical_xor.accumulate(_read_bitmap(exact, values.size))] = value
    if tile.patch_width:
        _apply_patches(exact, tile.patch_width, values)
    exact.finish()
    return values.reshape(slots)[..., : tile.shape[2]], set().union(*widths)


# Planes


def _orders(predictor: int) -> tuple[int, int, int]:
    """Return the orders along slices, rows and columns."""
    return predictor >> 4 & 3, predictor >> 2 & 3, predictor & 3


def _read_plane(
    reader: _Reader, predictor: int, slots: tuple[int, int, int]
) -> tuple[np.ndarray, set[int]]:
    base = np.uint32(reader.word())
    if predictor == FLAT:
        return np.full(math.prod(slots), base), set()
    widths = _read_widths(reader, math.prod(slots) // 8)
    numbers = _read_groups(reader, widths).reshape(slots)
    if predictor != 0:
        numbers = _undo_zigzag(numbers)
    for axis, order in enumerate(_orders(predictor)):
        along = np.moveaxis(numbers, axis, 0)
        if order == 2:
            along[1:] = along[1:].cumsum(axis=0, dtype=np.uint32)
        if order >= 1:
            along[:] = along.cumsum(axis=0, dtype=np.uint32)
    return numbers.ravel() + base, set(widths.tolist())


def _read_widths(reader: _Reader, groups: int) -> np.ndarray:
    blocks = []
    for byte in reader.take(_ceil_div(groups, 32)):
        floor, k = byte & 31, byte >> 5
        offsets = (1 << np.arange(k)) @ _bits(reader.words(k)).reshape(k, 32)
        blocks.append(floor + offsets)
    widths = np.concatenate(blocks)[:groups]
    _require(widths.max() <= 32, "a width is over 32")
    return widths


def _read_groups(reader: _Reader, widths: np.ndarray) -> np.ndarray:
    data = reader.array(widths.sum(), np.uint8)
    starts = widths.cumsum() - widths
    numbers = np.zeros((widths.size, 8), np.uint32)
    for width in set(widths.tolist()) - {0}:
        chosen = widths == width
        packed = data[starts[chosen, None] + np.arange(width)]
        if width == 1:
            byte = packed.astype(np.uint16)
            packed = ((1 << (byte & 15)) | (1 << (byte >> 4))).astype("<u2")
        numbers[chosen] = _fields(packed, max(width, 2), 8 * len(packed)).reshape(-1, 8)
    return numbers


# Codes and values


def _codes(planes: list[np.ndarray], dtype: type[np.number]) -> np.ndarray:
    """Combine signed planes. A code can be under -2^63, so a grid's must not pass through int64.

    In float64 both terms are exact, and their sum is the code rounded once.
    """
    return sum(plane.astype(dtype) * 2 ** (32 * n) for n, plane in enumerate(planes))


def _grid_values(planes: list[np.ndarray], header: Header) -> np.ndarray:
    working = _working_precision(header.dtype)
    with np.errstate(all="ignore"):
        return (_codes(planes, working) * working(header.step)).astype(header.dtype)


def _swap_rank_and_bits(numbers: np.ndarray) -> np.ndarray:
    """Turn floats' ranks into their bits, or the reverse: the map is its own inverse."""
    all_but_top = np.iinfo(numbers.dtype).max >> 1
    return np.where(numbers > all_but_top, numbers ^ all_but_top, numbers)


# The exact section


def _read_bitmap(reader: _Reader, slots: int) -> np.ndarray:
    groups = slots // 8
    stored = _bits(reader.words(_ceil_div(groups, 32))).astype(bool)
    _require(not stored[groups:].any(), "a bitmap stores a group past the last")
    bitmap = np.zeros(groups, np.uint8)
    bitmap[stored[:groups]] = reader.array(stored.sum(), np.uint8)
    return _bits(bitmap).astype(bool)


def _apply_patches(reader: _Reader, width: int, values: np.ndarray) -> None:
    patched = _read_bitmap(reader, values.size)
    count = int(patched.sum())
    fields = _fields(reader.array(_ceil_div(count * width, 8), np.uint8), width, count)
    ranks = _swap_rank_and_bits(values[patched]) + _undo_zigzag(fields).astype(values.dtype)
    values[patched] = _swap_rank_and_bits(ranks)
