"""A NumPy decoder of archive streams, written from codecs/ARCHIVE.md. It makes few checks."""

import itertools
import math
import struct
import zlib

import numpy as np

from tests.reference import decoder

_INTEGER_CODES = {"u1": 3, "i2": 4, "i4": 6, "i8": 8}
_FRACTION_BITS = {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}


def decode(stream):
    """Return the array of a stream of mode 2."""
    version, length, mode, code, kind, flags, rank, kept, *merged = struct.unpack_from(
        "<2H9B", stream, 4
    )
    assert (version, mode) == (2, 2)
    [step] = struct.unpack_from("<d", stream, 32)
    shape = struct.unpack_from(f"<{rank}Q", stream, 40)
    keep = struct.unpack_from(f"<{kept}d", stream, 40 + 8 * rank)
    array = np.empty(shape, decoder.ELEMENT_TYPES[code])
    floats = array.reshape(-1).view(array.real.dtype if array.dtype.kind == "c" else array.dtype)
    cuts = [0, *(rank - sum(merged[axis:]) for axis in range(3))]
    extent = [math.prod(shape[a:b]) for a, b in itertools.pairwise(cuts)]
    view, sides = floats.reshape(*extent, -1), list(extent)
    while math.prod(sides) > 2**21:
        sides[sides.index(max(sides))] = (max(sides) + 1) // 2
    corners = list(itertools.product(*map(range, (0,) * 4, view.shape, (*sides, 1))))
    *lengths, crc = struct.unpack_from(f"<{len(corners) + 1}I", stream, length)
    offset = length + 4 * len(corners) + 4
    assert crc == zlib.crc32(stream[length : offset - 4])
    for number, (z, y, x, c) in enumerate(corners):
        brick = view[z : z + sides[0], y : y + sides[1], x : x + sides[2], c]
        stored, offset = stream[offset:][: 4 * lengths[number]], offset + 4 * lengths[number]
        codes, classes, patches = _read_brick(stored, number, brick.shape, brick.itemsize)
        bits = _bits(codes, classes, brick.dtype, step, keep, is_pointwise=kind == 2)
        brick.view(bits.dtype)[...] = bits + patches.astype(bits.dtype)
    assert offset == len(stream)
    if flags & 1:
        array = array.byteswap().view(array.dtype.newbyteorder(">"))
    return array.T if flags & 2 else array


def _read_brick(stored, number, shape, size):
    least, most, first, own, top_class, has_patches = struct.unpack_from("<3i3B", stored)
    count = sum(math.ceil(math.log2(n)) for n in shape)
    passes = [stored[16 + 4 * i :][:3] for i in range(count)]
    end = 16 + 4 * count + 12 * (1 + own + (top_class > 0) + has_patches)
    assert struct.unpack_from("<I", stored, end)[0] == zlib.crc32(stored[:end], number)
    records, rest = struct.iter_unpack("<I4H", stored[16 + 4 * count : end]), stored[end + 4 :]

    def next_part(kind, lengths):
        nonlocal rest
        words, *tile, merged = next(records)
        counts = merged & 15, merged >> 4 & 15, merged >> 8
        fields = 1, 68, 1, _INTEGER_CODES[kind], 0, 0, 3, 0, *counts, 0, *tile, 0, 0, *lengths
        header = b"\x89GPZ" + struct.pack("<2H10B3H2d3Q", *fields)
        body, rest = rest[: 4 * words], rest[4 * words :]
        return decoder.decode(header + struct.pack("<I", zlib.crc32(header)) + body)

    lattices = [np.full(shape, first, "i4")]
    for axis, _, _ in passes:
        lattices.append(lattices[-1][(*[slice(None)] * axis, slice(None, None, 2))])
    core = next_part("i4", lattices[own].shape)
    for i, (axis, step, stencil) in reversed(list(enumerate(passes))):
        known = np.moveaxis(lattices[i + 1], axis, 0)
        new = lattices[i][(*[slice(None)] * axis, slice(1, None, 2))]
        box = [slice(n) for n in new.shape]
        box[axis] = slice(len(known), len(known) + new.shape[axis])
        residuals = next_part("i4", new.shape) if i < own else core[tuple(box)]
        for j, residual in enumerate(np.moveaxis(residuals, axis, 0)):
            taps = enumerate(_weights(j, len(known), stencil), j - 2)
            total = 128 + sum(w * (known[tap] - known[j]) for tap, w in taps if w)
            guess = np.clip(known[j] + (total >> 8), least, most)
            np.moveaxis(new, axis, 0)[j] = np.clip(guess + residual * step, least, most)
    classes = next_part("u1", shape) if top_class else np.zeros(shape, "u1")
    swap = np.arange(256)
    swap[[1, top_class or 1]] = top_class or 1, 1
    classes = swap[classes]
    patches = next_part(f"i{size}", shape) if has_patches else np.zeros(shape, "u1")
    assert not rest
    return lattices[0], classes, patches


def _weights(j, k, stencil):
    v = {0: 24, 1: 0, 2: -8}.get(stencil, -16)
    rows = [
        (j == k - 1 and j > 0 and stencil >= 2, (0, -128, 384)),
        (j == k - 1, (0, 0, 256)),
        (j == 0 and k > 2 and stencil >= 2, (0, 0, 96, 192, -32)),
        (j == k - 2 and k > 2 and stencil >= 2, (0, -32, 192, 96)),
        (j in (0, k - 2), (0, 0, 128, 128)),
        (2 <= j < k - 3 and stencil == 4, (3, -25, 150, 150, -25, 3)),
        (2 <= j < k - 3 and stencil == 5, (8, -37, 157, 157, -37, 8)),
        (True, (0, v, 128 - v, 128 - v, v)),
    ]
    return next(weights for fits, weights in rows if fits)


def _bits(codes, classes, dtype, step, keep, *, is_pointwise):
    unsigned, sign = np.dtype(f"u{dtype.itemsize}"), 1 << 8 * dtype.itemsize - 1
    one, infinity, *kept = np.array([1, np.inf, *keep]).astype(dtype).view(unsigned).tolist()
    with np.errstate(over="ignore"):
        r = codes * np.float64(step / 63.125)
        coded = r.astype("f8" if dtype.itemsize == 8 else "f4").astype(dtype).view(unsigned)
    if is_pointwise:
        r = np.clip(r, -float(one), float(one))
        coded = ((r + np.where(r < 0, -0.5, 0.5)).astype("i8") + one).astype(unsigned) & sign - 1
    nan = infinity | 1 << _FRACTION_BITS[dtype.name] - 1
    fixed = [bits | s for bits in (0, 0, nan, infinity) for s in (0, sign)] + kept + [0] * 256
    return np.array(fixed, unsigned)[classes] | np.where(classes < 2, coded, 0)
