"""A NumPy decoder written from codecs/FORMAT.md alone, to show that the page is enough.

It must share no code with gpuzarr. Its sections follow those of the page. Dense spans are from
codecs/DENSE.md, and their shared planes are in dense.py.
"""

import itertools
import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import ml_dtypes
import numpy as np

from tests.reference import dense as reference_dense
from tests.reference import floor as reference_floor
from tests.reference.bits import Reader, ceil_div, require, undo_zigzag

MAGIC = b"\x89GPZ"
FIXED_HEADER = struct.Struct("<4sHH6B3BB3Hdd")
ELEMENT_TYPES = {
    number: np.dtype(f"<{name}")
    for number, name in enumerate(
        ["b1", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"], start=1
    )
} | {13: np.dtype(ml_dtypes.bfloat16), 14: np.dtype("<c8"), 15: np.dtype("<c16")}
FRACTION_BITS = {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}
EXACT, ABSOLUTE, POINTWISE, FLOORED = 0, 1, 2, 3
BIG_ENDIAN, TRANSPOSED, HAS_LIMITS, HAS_STEPS = 1, 2, 4, 8
GRID, BITS, RAW, SHIFTED, STEPPED = 0, 1, 2, 4, 5
FLAT, SHARED = 0x80, 0xC0
LANES, DENSE_SPAN = 32, 3


@dataclass(frozen=True)
class Header:
    dense: bool
    element: np.dtype  # Little-endian, as in the stream.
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
    floor: float = 0.0
    has_steps: bool = False

    @property
    def dtype(self) -> np.dtype:
        """The type of a tile's values."""
        return _part(self.element)

    @property
    def is_float(self) -> bool:
        return self.dtype.name in FRACTION_BITS

    @property
    def frame(self) -> tuple[int, int, int]:
        return tuple(map(min, self.tile_shape, self.view))

    @property
    def view(self) -> tuple[int, ...]:
        """The array's shape as (slices, rows, columns, components)."""
        cuts = itertools.accumulate(
            self.axis_counts, initial=len(self.shape) - sum(self.axis_counts)
        )
        *extents, components = (
            math.prod(self.shape[a:b]) for a, b in itertools.pairwise([0, *cuts])
        )
        return *extents, components * (2 if self.element.kind == "c" else 1)

    @property
    def tile_count(self) -> int:
        *extents, components = self.view
        return components * math.prod(map(ceil_div, extents, self.tile_shape))


@dataclass(frozen=True)
class Tile:
    offset: int  # In bytes, from the start of the stream.
    words: int  # With a checksum, even for a stub, which has none.
    shape: tuple[int, int, int]
    kind: int
    masks: int
    patch_width: int
    predictors: tuple[int, ...]  # One for each plane that the tile has, low first.
    shift: int = 0


@dataclass(frozen=True)
class DenseSpan:
    offset: int
    words: int
    first_tile: int
    stub_map: int
    stubs: tuple[Tile, ...]
    planes: dict[int, reference_dense.SharedPlane]  # 0 is the low plane, and 1 the high.


@dataclass(frozen=True)
class Layout:
    header: Header
    header_length: int
    tiles: tuple[Tile, ...]  # Stubs too.
    dense_spans: tuple[DenseSpan, ...]


def decode(stream: bytes) -> np.ndarray:
    """Return the stream's array, or raise `reference_bits.Malformed`."""
    parsed = layout(stream)
    header = parsed.header
    array = np.empty(header.shape, header.element)
    for (bits, _), region in zip(_decode_tiles(stream, parsed), _regions(header), strict=True):
        array.reshape(-1).view(bits.dtype).reshape(header.view)[region] = bits
    if header.big_endian:
        array = array.byteswap().view(header.element.newbyteorder(">"))
    return array.T if header.transposed else array


def layout(stream: bytes) -> Layout:
    """Parse the header, index, descriptors and dense spans, and verify every checksum."""
    header, header_length = _read_header(stream)
    reader = Reader(stream, header_length)
    index = reader.words(ceil_div(header.tile_count, 2))
    require(reader.word() == checksum(index, 0), "wrong index checksum")
    lengths = index.view("<u2")[: header.tile_count].tolist()
    require(reader.left == 4 * sum(lengths), "the stream's length disagrees with the index")

    shapes = [tuple(axis.stop - axis.start for axis in region[:3]) for region in _regions(header)]
    tiles, spans = [], []
    for first in range(0, header.tile_count, LANES):
        span = slice(first, first + LANES)
        words, first_word = sum(lengths[span]), Reader(stream, reader.offset).word()
        if header.dense and words >= 5 and first_word == DENSE_SPAN:
            spans.append(_read_dense_span(reader, header, first, words, shapes[span]))
            tiles += spans[-1].stubs
            continue
        for number in range(header.tile_count)[span]:
            offset, length, shape = reader.offset, lengths[number], shapes[number]
            require(length >= 3, "a tile has no content")
            require(length <= _raw_length(shape, header), "a tile is longer than its raw form")
            descriptor = _checked(reader, length, number).word()
            tiles.append(Tile(offset, length, shape, *_read_descriptor(descriptor, header)))
    return Layout(header, header_length, tuple(tiles), tuple(spans))


def group_widths(stream: bytes) -> set[int]:
    """Return every width that some group of the stream has."""
    return set().union(*(widths for _, widths in _decode_tiles(stream, layout(stream))))


def gaps(stream: bytes) -> set[int]:
    """Return every gap that some stub of the stream has."""
    return {
        Reader(stream, tile.offset + 4 * (tile.words - 1 - len(tile.predictors) + plane)).word()
        for tile in layout(stream).tiles
        for plane, predictor in enumerate(tile.predictors)
        if predictor == SHARED
    }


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


def _checked(reader: Reader, words: int, tile_number: int) -> Reader:
    """Take a tile or a dense span, and return a reader of all but its checksum."""
    inside = Reader(reader.data, reader.offset, reader.offset + 4 * (words - 1))
    expected = checksum(reader.words(words - 1), tile_seed(tile_number))
    require(reader.word() == expected, "wrong checksum of a tile or span")
    return inside


def _bits(array: np.ndarray) -> np.ndarray:
    return np.unpackbits(array.view(np.uint8), bitorder="little")


def _fields(data: np.ndarray, width: int, count: int) -> np.ndarray:
    bits = _bits(data)[: count * width].reshape(count, width)
    return bits @ (np.uint64(1) << np.arange(width, dtype=np.uint64))


# Header


def _read_header(stream: bytes) -> tuple[Header, int]:
    require(stream[:4] == MAGIC, "wrong magic number")
    length = int.from_bytes(stream[6:8], "little")
    require(FIXED_HEADER.size + 4 <= length <= len(stream), "impossible header length")
    crc = int.from_bytes(stream[length - 4 : length], "little")
    require(crc == zlib.crc32(stream[: length - 4]), "wrong header checksum")

    fields = FIXED_HEADER.unpack_from(stream)
    version, _, mode, element_type, bound_kind, flags, rank, keep_count = fields[1:9]
    axis_counts, reserved, tile_shape, (bound, step) = (
        fields[9:12],
        fields[12],
        fields[13:16],
        fields[16:],
    )
    has_floor, has_steps = bound_kind == FLOORED, bool(flags & HAS_STEPS)
    require(version == (2 if has_floor or has_steps else 1), "not the oldest version that has it")
    require(bound_kind == EXACT or not has_steps, "steps in a stream with a bound")
    require(mode in (0, 1), "unknown mode")
    require(element_type in ELEMENT_TYPES, "unknown element type")
    require(bound_kind in (EXACT, ABSOLUTE, POINTWISE, FLOORED), "unknown kind of bound")
    require(flags < 16, "unknown flag")
    require(rank <= 64, "the rank is over 64")
    require(keep_count <= 32, "over 32 keep values")
    require(sum(axis_counts) <= rank, "the axis counts add up to more than the rank")
    require(reserved == 0, "byte 17 is not 0")
    require(1 <= math.prod(_slot_shape(tile_shape)) <= 4096, "a tile has 1 to 4096 slots")

    element = ELEMENT_TYPES[element_type]
    dtype = _part(element)
    require(dtype.name in FRACTION_BITS or bound_kind == EXACT, "only floats have a bound")
    if bound_kind in (POINTWISE, FLOORED):
        require(0 < bound < 1, "a pointwise bound is not between 0 and 1")
        require(
            step == max(_pointwise_step(bound, dtype), has_floor),
            "the step is not that of the bound",
        )
    else:
        require(bound_kind == ABSOLUTE or bound == 0, "an exact stream has a bound")
        require(0 <= step <= 2 * bound, "the step is negative or over twice the bound")
        with np.errstate(over="ignore", under="ignore"):
            require(float(_working_precision(dtype)(step)) == step, "the step is not exact")

    rest = struct.Struct(f"<{rank}Q{keep_count}d{2 if flags & HAS_LIMITS else 0}d{int(has_floor)}d")
    require(length == FIXED_HEADER.size + rest.size + 4, "the fields do not fill the header")
    values = rest.unpack_from(stream, FIXED_HEADER.size)
    keep = values[rank : rank + keep_count]
    require(all(a < b for a, b in itertools.pairwise(keep)), "the keep values do not rise")
    limits = values[rank + keep_count : len(values) - has_floor] or None
    floor = values[-1] if has_floor else 0.0
    require(not has_floor or 0 < floor < math.inf, "the floor is not positive and finite")
    require(bound_kind == EXACT or 0 < bound < math.inf, "the bound is not positive and finite")
    require(dtype.name in FRACTION_BITS or not (keep or limits), "only floats have settings")
    with np.errstate(over="ignore", under="ignore"):
        exact = all(math.isfinite(value) and float(dtype.type(value)) == value for value in keep)
    require(exact, "a keep value is not finite, or not exact")
    require(limits is None or limits[0] < limits[1], "the limits are out of order")
    size = math.prod(filter(None, values[:rank])) * element.itemsize
    require(size < 2**63, "the shape makes 2^63 bytes or more")
    require(0 in values[:rank] or size <= 2**44, "the array has over 2^44 bytes")
    header = Header(
        dense=mode == 1,
        element=element,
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
        floor=floor,
        has_steps=has_steps,
    )
    return header, length


def _part(element: np.dtype) -> np.dtype:
    return np.dtype(f"<f{element.itemsize // 2}") if element.kind == "c" else element


def _pointwise_step(bound: float, dtype: np.dtype) -> int:
    reach = math.floor(bound * 2 ** FRACTION_BITS[dtype.name])
    return 2 * reach if reach == 0 or (reach >= 16 and reach.bit_count() == 1) else 2 * reach + 1


def _working_precision(dtype: np.dtype) -> type[np.floating]:
    return np.float64 if dtype == "<f8" else np.float32


# Tiles


def _slot_shape(shape: tuple[int, int, int]) -> tuple[int, int, int]:
    slices, rows, columns = shape
    return slices, rows, 8 * ceil_div(columns, 8)


def _raw_length(shape: tuple[int, int, int], header: Header) -> int:
    return 2 + ceil_div(math.prod(shape) * header.dtype.itemsize, 4)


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


def _read_descriptor(
    word: int, header: Header, *, stub: bool = False
) -> tuple[int, int, int, tuple[int, ...], int]:
    if word == RAW:
        return RAW, 0, 0, (), 0
    kind, masks = word & 15, word >> 4 & 15
    patch_width, low, high = word.to_bytes(4, "little")[1:]
    wide = header.dtype.itemsize == 8
    require(kind in (GRID, BITS, SHIFTED, STEPPED), "unknown kind, or a raw tile with other fields")
    shift = 0
    if kind in (SHIFTED, STEPPED):
        require(header.has_steps, "steps that the header does not announce")
        shift, patch_width = patch_width, 0
        shifts = range(1, 8 * header.dtype.itemsize - 1) if header.is_float else [0]
        require(shift in shifts, "a shift that the type does not allow")
    require(masks <= 4, "over 4 masks")
    require(header.is_float or (kind in (BITS, STEPPED) and not masks), "only for floats")
    require(kind != GRID or header.step != 0, "a grid tile in a stream with no grid")
    require(kind == GRID or not patch_width, "patches outside a grid tile")
    require(patch_width <= (64 if wide else 32), "the patches are too wide")
    require(wide or high == 0, "a predictor for a high plane that the type lacks")
    predictors = (low, high) if wide else (low,)
    for predictor in predictors:
        allowed = predictor == FLAT or (predictor < 64 and 3 not in _orders(predictor))
        require(predictor in (FLAT, SHARED) if stub else allowed, "unknown predictor")
    return kind, masks, patch_width, predictors, shift


@lru_cache(maxsize=256)
def _decode_shared_plane(
    stored: bytes, frame: reference_dense.Triple, shapes: tuple[reference_dense.Triple, ...]
) -> list[np.ndarray]:
    """This is the slow part, and streams that differ in one bit have most planes in common."""
    plane = reference_dense.read_plane(Reader(stored), frame, len(shapes))
    return reference_dense.decode_plane(plane, list(shapes))


def _decode_tiles(stream: bytes, parsed: Layout) -> Iterator[tuple[np.ndarray, set[int]]]:
    shared = [{} for _ in parsed.tiles]
    for span in parsed.dense_spans:
        for name, plane in span.planes.items():
            lanes = _lanes_in(span.stubs, name)
            stored = stream[plane.parts["count"].start // 8 : plane.parts["halves"].stop // 8]
            shapes = tuple(span.stubs[i].shape for i in lanes)
            decoded = _decode_shared_plane(bytes(stored), plane.frame, shapes)
            for lane, words in zip(lanes, decoded, strict=True):
                shared[span.first_tile + lane][name] = words.copy()
    for tile, planes in zip(parsed.tiles, shared, strict=True):
        yield _decode_tile(stream, parsed.header, tile, planes)


def _decode_tile(
    stream: bytes, header: Header, tile: Tile, shared: dict[int, np.ndarray]
) -> tuple[np.ndarray, set[int]]:
    """Return the tile's values as unsigned integers, which keep NaN payloads, and its widths."""
    unsigned = np.dtype(f"<u{header.dtype.itemsize}")
    content = Reader(stream[tile.offset + 4 : tile.offset + 4 * (tile.words - 1)])
    if tile.kind == RAW:
        values = content.array(math.prod(tile.shape), unsigned)
        content.finish()
        return values.reshape(tile.shape), set()

    slots = _slot_shape(tile.shape)
    has_section = tile.masks or tile.patch_width or tile.kind == STEPPED
    section = content.take(4 * content.word()) if has_section else b""
    stored_numbers = (tile.kind == STEPPED) * (1 if header.is_float else 2)
    number = np.dtype(f"<u{max(header.dtype.itemsize, 4)}")
    cut = len(section) - stored_numbers * number.itemsize
    require(cut >= 0, "the exact section has no room for the steps")
    exact, numbers = Reader(section[:cut]), np.frombuffer(section[cut:], number).astype(np.uint64)
    planes, widths = zip(
        *(
            _read_plane(content, p, slots, shared.get(name))
            for name, p in enumerate(tile.predictors)
        ),
        strict=True,
    )
    content.finish()

    signed = [plane.view(np.int32) for plane in planes]
    if tile.kind == GRID and header.bound_kind == POINTWISE:
        values = _pointwise_bits(signed, header).astype(unsigned)
    elif tile.kind == GRID and header.bound_kind == FLOORED:
        grid = header.floor, int(header.step), header.dtype
        values = reference_floor.bits_of(_codes(signed, np.int64), *grid).astype(unsigned)
    elif tile.kind == GRID:
        values = _grid_values(signed, header).view(unsigned)
    else:
        codes = _codes(signed, np.int64)
        if tile.kind != BITS:
            codes = _undo_steps(codes, tile.shift, *numbers)
        values = codes.astype(unsigned)
        if header.is_float:
            values = _swap_rank_and_bits(values)

    for _ in range(tile.masks):
        value = exact.array(1, unsigned)
        values[np.logical_xor.accumulate(_read_bitmap(exact, values.size))] = value
    if tile.patch_width:
        _apply_patches(exact, tile.patch_width, values)
    exact.finish()
    return values.reshape(slots)[..., : tile.shape[2]], set().union(*widths)


# Dense spans


def _read_dense_span(
    reader: Reader, header: Header, first_tile: int, words: int, shapes: list[tuple[int, int, int]]
) -> DenseSpan:
    require(words <= LANES * _raw_length(header.frame, header), "a dense span is too long")
    offset = reader.offset
    inside = _checked(reader, words, first_tile)
    _, stub_map = inside.word(), inside.word()
    require(stub_map & 1 and not stub_map >> len(shapes), "the stub map does not suit the lanes")
    stubs = []
    for lane, shape in enumerate(shapes):
        if stub_map >> lane & 1:
            stubs.append(_read_stub(inside, header, shape))
        else:
            stubs.append(replace(stubs[-1], shape=shape))
    planes = {
        name: reference_dense.read_plane(inside, header.frame, len(lanes))
        for name in (0, 1)
        if (lanes := _lanes_in(stubs, name))
    }
    inside.finish()
    return DenseSpan(offset, words, first_tile, stub_map, tuple(stubs), planes)


def _read_stub(reader: Reader, header: Header, shape: tuple[int, int, int]) -> Tile:
    offset = reader.offset
    kind, masks, patch_width, predictors, shift = _read_descriptor(reader.word(), header, stub=True)
    if kind == RAW:
        reader.words(_raw_length(shape, header) - 2)
    if masks or patch_width or kind == STEPPED:
        reader.words(reader.word())
    reader.words(len(predictors))
    words = (reader.offset - offset) // 4 + 1
    return Tile(offset, words, shape, kind, masks, patch_width, predictors, shift)


def _lanes_in(stubs: Sequence[Tile], plane: int) -> list[int]:
    return [i for i, stub in enumerate(stubs) if stub.predictors[plane : plane + 1] == (SHARED,)]


# Planes


def _orders(predictor: int) -> tuple[int, int, int]:
    """Return the orders along slices, rows and columns."""
    return predictor >> 4 & 3, predictor >> 2 & 3, predictor & 3


def _read_plane(
    reader: Reader, predictor: int, slots: tuple[int, int, int], shared: np.ndarray | None
) -> tuple[np.ndarray, set[int]]:
    base = np.uint32(reader.word())
    if predictor == SHARED:
        padding = [(0, 0), (0, 0), (0, slots[2] - shared.shape[2])]
        return np.pad(reference_dense.open_gap(shared, base), padding).ravel(), set()
    if predictor == FLAT:
        return np.full(math.prod(slots), base), set()
    widths = _read_widths(reader, math.prod(slots) // 8)
    numbers = _read_groups(reader, widths).reshape(slots)
    if predictor != 0:
        numbers = undo_zigzag(numbers)
    for axis, order in enumerate(_orders(predictor)):
        along = np.moveaxis(numbers, axis, 0)
        if order == 2:
            along[1:] = along[1:].cumsum(axis=0, dtype=np.uint32)
        if order >= 1:
            along[:] = along.cumsum(axis=0, dtype=np.uint32)
    return numbers.ravel() + base, set(widths.tolist())


def _read_widths(reader: Reader, groups: int) -> np.ndarray:
    blocks = []
    for byte in reader.take(ceil_div(groups, 32)):
        floor, k = byte & 31, byte >> 5
        offsets = (1 << np.arange(k)) @ _bits(reader.words(k)).reshape(k, 32)
        blocks.append(floor + offsets)
    widths = np.concatenate(blocks)[:groups]
    require(widths.max() <= 32, "a width is over 32")
    return widths


def _read_groups(reader: Reader, widths: np.ndarray) -> np.ndarray:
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


def _pointwise_bits(planes: list[np.ndarray], header: Header) -> np.ndarray:
    codes = _codes(planes, np.int64)
    negative = codes < 0
    sizes = np.where(negative, ~codes, codes).view(np.uint64) * np.uint64(header.step)
    sign = np.uint64(2 ** (8 * header.dtype.itemsize - 1))
    return sizes % sign + negative * sign


def _undo_steps(codes: np.ndarray, shift: int, offset=0, step=None) -> np.ndarray:
    """Return what a bits tile would have in place of these codes. Only integers have a step."""
    if step is not None:
        return offset + codes.view(np.uint64) * step
    counts = np.where(codes < 0, ~codes, codes).view(np.uint64)
    sizes = np.where(counts == 0, counts, offset + (counts << np.uint64(shift)))
    return np.where(codes < 0, ~sizes, sizes)


def _swap_rank_and_bits(numbers: np.ndarray) -> np.ndarray:
    """Turn floats' ranks into their bits, or the reverse: the map is its own inverse."""
    all_but_top = np.iinfo(numbers.dtype).max >> 1
    return np.where(numbers > all_but_top, numbers ^ all_but_top, numbers)


# The exact section


def _read_bitmap(reader: Reader, slots: int) -> np.ndarray:
    groups = slots // 8
    stored = _bits(reader.words(ceil_div(groups, 32))).astype(bool)
    require(not stored[groups:].any(), "a bitmap stores a group past the last")
    bitmap = np.zeros(groups, np.uint8)
    bitmap[stored[:groups]] = reader.array(stored.sum(), np.uint8)
    return _bits(bitmap).astype(bool)


def _apply_patches(reader: Reader, width: int, values: np.ndarray) -> None:
    patched = _read_bitmap(reader, values.size)
    count = int(patched.sum())
    fields = _fields(reader.array(ceil_div(count * width, 8), np.uint8), width, count)
    ranks = _swap_rank_and_bits(values[patched]) + undo_zigzag(fields).astype(values.dtype)
    values[patched] = _swap_rank_and_bits(ranks)
