"""Both decoders read, or refuse, streams assembled from codecs/FORMAT.md as the page says."""

import functools
import itertools
import math
import struct

import numpy as np
import pytest

from tests.format.assembly import (
    assemble,
    descriptor,
    exact_section,
    fields,
    one_tile,
    padded,
    words,
)
from tests.format.decoders import fingerprint, outcomes, with_each_decoder
from tests.reference.decoder import BITS, FLAT, GRID, RAW
from tests.support.tampering import reseal


@with_each_decoder
def test_a_grid_tile_takes_its_masks_in_order_and_then_its_patches(decode):
    body = descriptor(GRID, masks=2, patch_width=3, low=0b01) + exact_section(
        # -999 on slots 2 to 5.
        struct.pack("<f", -999) + words(0b1) + padded([0b0100_0100]),
        # Infinity on slot 5, and from slot 20 to the end.
        struct.pack("<f", math.inf) + words(0b101) + padded([0b0110_0000, 0b0001_0000]),
        # Slots 0, 3 and 8 move by 1, 2 and -1 ranks.
        words(0b11) + padded([0b0000_1001, 0b0000_0001]) + padded(fields(3, [2, 4, 1])),
    )
    # Base 2, floor 0, and two offset words that give the groups widths 3, 1 and 0.
    body += words(2) + padded([2 << 5]) + words(0b011, 0b001)
    # The differences are 0 1 1 1 -2 -2 3 -4, then 0 1 0 0 0 0 -1 0.
    body += padded(fields(3, [0, 2, 2, 2, 3, 3, 6, 7]) + bytes([12 << 4 | 3]))
    stream = one_tile("f4", body, size=22, step=0.5, keep=(-999,), limits=(-1, 9))
    expected = [1 + 2**-23, 1.5, -999, -999 + 2**-13, -999, math.inf, 2, 0]
    expected += [-0.0, 0.5, 0.5, 0.5, 0.5, 0.5, 0, 0]
    expected += [0, 0, 0, 0, math.inf, math.inf]
    assert fingerprint(decode(stream)) == fingerprint(np.array(expected, "<f4"))


@pytest.mark.parametrize("orders", list(itertools.product(range(3), repeat=3)), ids=str)
@with_each_decoder
def test_every_predictor_sums_each_axis_to_its_order(decode, orders):
    # Each axis lists a sequence and its sums of order 1 and 2. Summing is separable, so the outer
    # product of the sequences decodes to the outer product of their sums.
    slices = [[1, 2, -1, 3], [1, 3, 2, 5], [1, 3, 4, 8]]
    rows = [[2, -1, 3], [2, 1, 4], [2, 1, 3]]
    columns = [
        [3, 1, 0, -2, 1, 1, 0, 2, -1, 1],
        [3, 4, 4, 2, 3, 4, 4, 6, 5, 6],
        [3, 4, 5, 4, 4, 5, 6, 9, 11, 14],
    ]
    outer = functools.partial(np.einsum, "z,y,x->zyx")
    predictor = orders[0] << 4 | orders[1] << 2 | orders[2]
    # Padding need not repeat the row's last value, and must not leak into the next row.
    numbers = outer(slices[0], rows[0], columns[0] + [4] * 6).ravel()
    if predictor:
        base, numbers = 1000, np.where(numbers < 0, -2 * numbers - 1, 2 * numbers)
    else:
        base, numbers = 900, numbers + 100
    body = descriptor(BITS, low=predictor) + words(base) + padded([9]) + fields(9, numbers)
    stream = assemble("i4", (4, 3, 10), [body], axes=(1, 1, 0), tile=(4, 3, 10))
    expected = 1000 + outer(slices[orders[0]], rows[orders[1]], columns[orders[2]])
    assert fingerprint(decode(stream)) == fingerprint(expected.astype("<i4"))


@with_each_decoder
def test_tiles_are_numbered_with_the_component_last(decode):
    contents = [[1, 2, 4, 5], [11, 12, 14, 15], [3, 6], [13, 16], [7, 8], [17, 18], [9], [19]]
    tiles = [descriptor(RAW) + padded(content) for content in contents]
    stream = assemble("u1", (3, 3, 2), tiles, axes=(1, 1, 1), tile=(1, 2, 2))
    expected = [
        [[1, 11], [2, 12], [3, 13]],
        [[4, 14], [5, 15], [6, 16]],
        [[7, 17], [8, 18], [9, 19]],
    ]
    assert fingerprint(decode(stream)) == fingerprint(np.array(expected, "u1"))


@with_each_decoder
def test_flags_give_the_byte_order_and_transposition_of_the_result(decode):
    body = descriptor(RAW) + struct.pack("<6h", 1, 2, 3, 4, 5, -6)
    stream = assemble("i2", (2, 3), [body], axes=(0, 2, 0), flags=1 | 2)
    assert fingerprint(decode(stream)) == fingerprint(np.array([[1, 4], [2, 5], [3, -6]], ">i2"))


@pytest.mark.parametrize(
    ("byte", "expected"),
    [
        (0x00, [1, 0, 0, 0, 0, 0, 0, 0]),
        (0x32, [0, 3, 0, 0, 0, 0, 0, 0]),
        (0xF4, [0, 0, 1, 0, 0, 0, 0, 2]),
        (0x4F, [0, 0, 1, 0, 0, 0, 0, 2]),
    ],
)
@with_each_decoder
def test_a_sparse_byte_names_two_bits_in_either_order(decode, byte, expected):
    body = descriptor(BITS) + words(0) + padded([1]) + padded([byte])
    assert decode(one_tile("u4", body, size=8)).tolist() == expected


@with_each_decoder
def test_offsets_may_be_longer_than_needed_and_set_past_the_last_group(decode):
    offsets = words(0xFFFFFFFF, *[0xFFFFFFFE] * 6)
    low = words(10) + padded([7 << 5 | 3]) + offsets + fields(4, range(8))
    stream = one_tile("u8", descriptor(BITS, high=FLAT) + low + words(0), size=8)
    assert decode(stream).tolist() == [10, 11, 12, 13, 14, 15, 16, 17]


@pytest.mark.parametrize(
    ("dtype", "step", "planes", "expected"),
    [
        pytest.param("i1", 0, [0x1FE], -2, id="only the low bits count"),
        pytest.param("i8", 0, [-1, 1], 2**32 - 1, id="the low word is signed"),
        pytest.param("u8", 0, [-1, 0], 2**64 - 1, id="a negative code fills 64 bits"),
        pytest.param("f2", 0, [0x3C00], 1.0, id="positive rank"),
        pytest.param("f4", 0, [-1], -0.0, id="rank -1 is negative zero"),
        pytest.param("f8", 0, [-2, 0], -5e-324, id="negative rank"),
        pytest.param("f4", 3, [2**24 + 1], 3 * 2**24, id="the code is rounded first"),
        pytest.param("f8", 1, [3, 2**21], 2**53 + 4, id="a wide code ties to even"),
        pytest.param("f8", 1, [-1, -(2**31)], -(2.0**63), id="a code under -2^63 does not wrap"),
        pytest.param("f2", 1, [2051], 2052, id="float16 ties to even"),
        pytest.param("f2", 2**-14, [2049 * 2**14 + 1], 2048, id="float16 rounds twice"),
        pytest.param("f2", 1, [65520], math.inf, id="float16 overflows"),
        pytest.param("f2", 2**-25, [3], 2**-23, id="float16 denormal"),
        pytest.param("f4", 2**-149, [-3], -3 * 2**-149, id="float32 denormal"),
    ],
)
@with_each_decoder
def test_a_code_becomes_the_value_that_the_page_gives(decode, dtype, step, planes, expected):
    body = descriptor(GRID if step else BITS, low=FLAT, high=FLAT if len(planes) == 2 else 0)
    stream = one_tile(dtype, body + words(*planes), step=step)
    assert fingerprint(decode(stream)) == fingerprint(np.full(64, expected, f"<{dtype}"))


@with_each_decoder
def test_a_patch_wider_than_its_type_wraps(decode):
    patches = words(0b1) + padded([0b11]) + fields(32, [2 * 0x10400, 2 * 0x30400 - 1])
    body = descriptor(GRID, patch_width=32, low=FLAT) + exact_section(patches) + words(1)
    assert decode(one_tile("f2", body, step=1)).tolist() == [2, 0.5] + [1] * 62


def flat_tile(dtype="f4", kind=BITS, exact=b"", step=1.0, low=FLAT, high=0, **others):
    """One flat tile with room for all that its descriptor names, so that only a rule refuses it."""
    body = descriptor(kind, low=low, high=high, **others) + exact + words(7)
    if dtype == "f8":
        body += words(0)
    return one_tile(dtype, body, step=step if dtype.startswith("f") else 0)


def altered(offset, replacement):
    stream = bytearray(flat_tile())
    stream[offset : offset + len(replacement)] = replacement
    return reseal(stream)


NO_PATCHES = exact_section(words(0))
EMPTY_MASK = words(0, 0)
FLAT_BODY = descriptor(BITS, low=FLAT) + words(7)
FORBIDDEN = {
    "magic": altered(0, b"\x88"),
    "version": altered(4, b"\x02"),
    "mode": altered(8, b"\x02"),
    "element type 0": altered(9, b"\x00"),
    "element type 16": altered(9, b"\x10"),
    "kind of bound": altered(10, b"\x03"),
    "bound in an exact stream": altered(10, b"\x00"),
    "flag": altered(11, b"\x08"),
    "limits flagged but absent": altered(11, b"\x04"),
    "axis counts over the rank": altered(14, b"\x01"),
    "byte 17": altered(17, b"\x01"),
    "step over twice the bound": altered(24, struct.pack("<d", 0.499)),
    "negative step": flat_tile(step=-1),
    "inexact step": flat_tile(step=0.1),
    "rank 65": assemble("f4", (1,) * 65, [FLAT_BODY]),
    "33 keep values": one_tile("f4", FLAT_BODY, step=1, keep=range(33)),
    "falling keep values": one_tile("f4", FLAT_BODY, step=1, keep=(2, 1)),
    "tile of no slots": one_tile("f4", FLAT_BODY, tile=(1, 0, 64)),
    "tile over 4096 slots once padded": one_tile("f4", FLAT_BODY, tile=(1, 63, 65)),
    "shape too large for the stream": one_tile("f4", FLAT_BODY, size=2**60),
    "bytes after the last tile": flat_tile() + words(0),
    "tile kind": flat_tile(kind=3),
    "raw tile with a predictor": one_tile("u4", descriptor(RAW, low=1) + words(7), size=1),
    "short raw tile": one_tile("u4", descriptor(RAW) + words(7), size=2),
    "grid tile of integers": flat_tile("i4", GRID),
    "grid tile without a step": flat_tile(kind=GRID, step=0),
    "mask on integers": flat_tile("i4", exact=exact_section(EMPTY_MASK), masks=1),
    "five masks": flat_tile(exact=exact_section(EMPTY_MASK * 5), masks=5),
    "patches in a bits tile": flat_tile(exact=NO_PATCHES, patch_width=1),
    "patch width 33": flat_tile("f4", GRID, NO_PATCHES, patch_width=33),
    "patch width 65": flat_tile("f8", GRID, NO_PATCHES, high=FLAT, patch_width=65),
    "high predictor without a high plane": flat_tile(high=FLAT),
    **{
        f"predictor {low:#x}": one_tile("u4", descriptor(BITS, low=low) + words(7, 0))
        for low in (0x03, 0x0C, 0x30, 0x40, 0x81)
    },
    "width 33": one_tile("u4", descriptor(BITS) + words(0, 6 << 5, 1, 0, 0, 0, 0, 1) + bytes(36)),
    "tile longer than raw": one_tile("u1", descriptor(BITS) + words(7, 0), size=4),
    "spare word in a tile": one_tile("u4", FLAT_BODY + words(0)),
    "spare word in an exact section": flat_tile(exact=exact_section(EMPTY_MASK, words(0)), masks=1),
    "bitmap past the last group": flat_tile(exact=exact_section(words(0, 1 << 8, 1)), masks=1),
}


@pytest.mark.parametrize("name", FORBIDDEN)
def test_both_decoders_refuse_what_the_page_forbids(name):
    assert outcomes(FORBIDDEN[name]) == [None, None]


@with_each_decoder
def test_streams_just_inside_those_rules_are_accepted(decode):
    streams = [
        altered(0, b""),
        assemble("f4", (1,) * 63 + (64,), [FLAT_BODY]),
        one_tile("f4", FLAT_BODY, step=1, keep=range(32)),
        one_tile("f4", FLAT_BODY, tile=(1, 64, 64)),
        flat_tile(exact=exact_section(EMPTY_MASK * 4), masks=4),
        flat_tile(exact=exact_section(words(0, 1 << 7, 1)), masks=1),
        flat_tile("f4", GRID, NO_PATCHES, patch_width=32),
        flat_tile("f8", GRID, NO_PATCHES, high=FLAT, patch_width=64),
        one_tile("u4", descriptor(BITS) + words(0, 6 << 5, 0, 0, 0, 0, 0, 1) + bytes(32)),
    ]
    assert [decode(stream).size for stream in streams] == [64] * len(streams)


def test_both_decoders_refuse_any_cut_or_unsealed_change():
    stream = assemble("f4", (100,), [FLAT_BODY] * 2, step=1)
    assert None not in outcomes(stream)
    for at in range(len(stream)):
        flipped = stream[:at] + bytes([stream[at] ^ 1]) + stream[at + 1 :]
        assert outcomes(flipped) == [None, None], at
        assert outcomes(stream[:at]) == [None, None], at
        assert outcomes(reseal(stream[:at])) == [None, None], at
