"""Dense spans and pointwise tiles assembled from the pages, with neither decoder's code.

They reach what the encoder never writes: every tap, extreme weights, and each rule's very edge.
"""

import bisect
import itertools
import math
import struct

import numpy as np
import pytest

from tests.format.assembly import assemble, descriptor, fields, padded, sealed, words
from tests.format.decoders import fingerprint, outcomes
from tests.reference.decoder import BITS, FLAT, GRID, RAW, SHARED
from tests.support.tampering import reseal

TAPS = {1: 2, 2: 8, 3: 17, 4: 2, 5: 5, 6: 6, 7: 11}  # Counted from the page's lists.


def bit_field(width, value):
    return [value >> i & 1 for i in range(width)]


def signed(order, value):
    number = (2 * value if value >= 0 else -2 * value - 1) + 2**order
    width = number.bit_length() - 1
    return [0] * (width - order) + [1, *bit_field(width, number)]


def filter_bits(weights=(), shift=2):
    head = bit_field(5, len(weights)) + bit_field(4, shift)
    return head + [bit for weight in weights for bit in signed(max(shift - 2, 0), weight)]


def table_bits(roots, first=0):
    bits = bit_field(6, first) + bit_field(6, first + len(roots) - 1)
    for i, (previous, root) in enumerate(itertools.pairwise([0, *roots])):
        bits += signed(2 if i == 0 or previous > 3 else 0, root - previous)
    return bits


EVEN_TABLE = table_bits([1] * 64)  # Each symbol has the frequency 16.


def coded(numbers):
    """The states and halves that give `numbers[position][lane]` with the even table."""
    states, halves = [2**16] * len(numbers[0]), []
    for row, turn in itertools.product(reversed(numbers), (2, 1, 0)):
        for lane, number in reversed(list(enumerate(row))):
            plain = max(number.bit_length() - 2, 0)
            done, most = [(0, 6), (6, 16), (22, 8)][turn]
            count, state = min(max(plain - done, 0), most), states[lane]
            if state >> 32 - count - (6 if turn == 0 else 0):
                halves.append(state & 0xFFFF)
                state >>= 16
            state = state << count | number >> done & (1 << count) - 1
            if turn == 0:
                symbol = 2 * plain + (number >> plain)
                state = state // 16 * 1024 + 16 * symbol + state % 16
            states[lane] = state
    return states, halves[::-1]


def plane(numbers=None, *, filters=None, table=EVEN_TABLE, last=0, width=0, ending=None):
    """Every lane's first word is 100, and every context has the same table."""
    numbers = numbers or [[0, 0]] * 63
    states, halves = ending or coded(numbers)
    run = bit_field(32, 100) + bit_field(6, width) + [0] * width * (len(states) - 1)
    run += filter_bits() if filters is None else filters
    run += bit_field(7, last) + table + [0] * max(last, 31)
    return words(len(halves)) + padded(fields(1, run)) + words(*states) + padded(fields(16, halves))


def with_header(stream, offset, replacement):
    return reseal(stream[:offset] + replacement + stream[offset + len(replacement) :])


STUB = descriptor(BITS, low=SHARED) + words(0)
FLAT_STUB = descriptor(BITS, low=FLAT) + words(7)


def span(content, stub_map=1, *, shape=(1, 1, 128), tile=(1, 1, 64), mode=1, index=None):
    """A stream of int32 that is one dense span."""
    header = assemble("i4", shape, [], axes=(1, 1, 0), tile=tile)[:-4]
    body = sealed(words(3, stub_map) + content, 0x632BE5AB)
    lanes = math.prod(-(-length // side) for length, side in zip(shape, tile, strict=True))
    index = index or [len(body) // 4] + [0] * (lanes - 1)
    return with_header(header + sealed(padded(fields(16, index)), 0) + body, 8, bytes([mode]))


def assert_both_give(stream, expected):
    assert outcomes(stream) == [fingerprint(expected)] * 2


def test_a_number_counts_down_from_a_guess_with_no_fraction_and_then_the_gap_opens():
    # With no weights each guess is the word before. These residuals are 1, 99, 2, -3 and 0.
    numbers = [[2], [198], [4], [5], [0]] + [[0]] * 58
    stream = span(descriptor(BITS, low=SHARED) + words(10) + plane(numbers), shape=(1, 1, 64))
    assert_both_give(stream, np.array([[[110, 109, 0, -12] + [11] * 60]], "<i4"))


@pytest.mark.parametrize("largest", [3, 300, 2**19 - 129])
@pytest.mark.parametrize(
    "tile", [(3, 5, 8), (2, 6, 13), (4, 2, 2), (1, 9, 7), (5, 1, 9), (5, 9, 1), (40, 1, 1)], ids=str
)
def test_both_decoders_agree_on_any_weights_for_every_tap(tile, largest, instruction_set):
    rng = np.random.default_rng(largest)
    filters = []
    for kind, taps in TAPS.items():
        if all(side > 1 for bit, side in zip((4, 2, 1), tile, strict=True) if kind & bit):
            weights = rng.integers(-largest, largest + 1, taps).tolist()
            filters += filter_bits(weights, int(rng.integers(2, 11)))
    size = math.prod(tile) - 1, 11
    numbers = (rng.integers(0, 2**32, size) >> rng.integers(0, 33, size)).tolist()
    stream = span(
        STUB + plane(numbers, filters=filters, last=79), shape=(11 * tile[0], *tile[1:]), tile=tile
    )
    expected, actual = outcomes(stream)
    assert expected is not None
    assert actual == expected


@pytest.mark.parametrize("kind", TAPS)
def test_one_weight_more_than_a_kind_has_taps_is_refused(kind):
    filters = [bit for k, taps in TAPS.items() for bit in filter_bits([0] * (taps + (k == kind)))]
    content = STUB + plane([[0]] * 63, filters=filters)
    assert outcomes(span(content, shape=(4, 4, 4), tile=(4, 4, 4))) == [None, None]


def test_a_span_may_be_as_long_as_32_raw_tiles_and_no_longer(instruction_set):
    def content(wide):
        numbers = np.where(np.arange(63 * 32) < wide, 2**31, 0).reshape(63, 32)
        return STUB + plane(numbers.tolist())

    longest = 4 * (32 * (64 + 2) - 3)
    edge = bisect.bisect(range(63 * 32), longest, key=lambda wide: len(content(wide)))
    inside, outside = content(edge - 1), content(edge)
    assert (len(inside), len(outside)) == (longest, longest + 4)
    assert None not in outcomes(span(inside, shape=(1, 32, 64)))
    assert outcomes(span(outside, shape=(1, 32, 64))) == [None, None]


def with_plane(**options):
    return span(STUB + plane(**options))


def with_table(roots):
    """Only the symbol 0 is meant to occur, which takes nothing from a state."""
    return with_plane(table=table_bits(roots), ending=([2**16] * 2, []))


def pointwise(dtype, planes, bound, step):
    body = descriptor(GRID, low=FLAT, high=FLAT if len(planes) == 2 else 0) + words(*planes)
    stream = with_header(assemble(dtype, (64,), [body]), 10, b"\x02")
    return with_header(stream, 24, struct.pack("<dd", bound, step))


STATES, HALVES = coded([[0, 0]] * 63)
RAW_STUB = descriptor(RAW) + words(*range(64))
ALLOWED = {
    "plain": with_plane(),
    "first words of width 32": with_plane(width=32),
    "shift 10": with_plane(filters=filter_bits(shift=10)),
    "signed field of 20 bits": with_plane(filters=filter_bits([2**20 - 1])),
    "last context 79": with_plane(last=79),
    "root 127": with_table([127]),
    "roots of 0 at the end": with_table([1, 0, 0]),
    "five words": span(FLAT_STUB),
    "any share of the index": span(FLAT_STUB, index=[1, 4]),
    "a raw stub left out": span(RAW_STUB),
    "a stub longer than raw": span(FLAT_STUB, shape=(1, 1, 2), tile=(1, 1, 1)),
    "a frame of one position": span(
        STUB + plane(filters=[], ending=([2**16] * 2, [])),
        shape=(1, 1, 2),
        tile=(1, 1, 1),
    ),
}
FORBIDDEN = {
    "a dense span in a fast stream": span(FLAT_STUB, mode=0),
    "first stub left out": span(FLAT_STUB, 0b10),
    "stub past the last lane": span(FLAT_STUB * 2, 0b101),
    "missing stub": span(FLAT_STUB, 0b11),
    "stub with a fast predictor": span(descriptor(BITS) + words(7)),
    "raw stub of another length": span(RAW_STUB, shape=(1, 1, 127)),
    "missing plane": span(STUB),
    "plane with no lane": span(FLAT_STUB + plane()),
    "spare word": span(STUB + plane() + words(0)),
    "shared plane outside a span": with_header(assemble("i4", (64,), [STUB]), 8, b"\x01"),
    "first words of width 33": with_plane(width=33),
    "shift 1": with_plane(filters=filter_bits(shift=1)),
    "shift 11": with_plane(filters=filter_bits(shift=11)),
    "signed field of 21 bits": with_plane(filters=filter_bits([2**20])),
    "last context 80": with_plane(last=80),
    "root 128": with_table([128]),
    "negative root": with_table([1, -1]),
    "all roots 0": with_table([0, 0]),
    "symbols out of order": with_plane(
        table=bit_field(6, 1) + bit_field(6, 0), ending=([2**16] * 2, [])
    ),
    "state under 2^16": with_plane(table=table_bits([1]), ending=([2**16, 1], [0])),
    "state that ends too high": with_plane(table=table_bits([1]), ending=([2**16, 2**16 + 1], [])),
    "half left over": with_plane(ending=(STATES, [*HALVES, 0])),
    "half missing": with_plane(ending=(STATES, HALVES[:-1])),
    "pointwise bound of 0": pointwise("f4", [1], 0, 0),
    "pointwise bound of 1": pointwise("f4", [1], 1, 2**24),
    "pointwise bound of NaN": pointwise("f4", [1], math.nan, 3),
    "pointwise step of another bound": pointwise("f4", [1], 2**-10, 2**14 + 1),
    "pointwise grid tile with no step": pointwise("f4", [1], 2**-24, 0),
    "pointwise bound on integers": with_header(span(FLAT_STUB), 10, b"\x02"),
}


@pytest.mark.parametrize("name", ALLOWED)
def test_both_decoders_accept_what_is_just_inside_the_rules(name, instruction_set):
    expected, actual = outcomes(ALLOWED[name])
    assert expected is not None
    assert actual == expected


@pytest.mark.parametrize("name", FORBIDDEN)
def test_both_decoders_refuse_what_the_pages_forbid(name, instruction_set):
    assert outcomes(FORBIDDEN[name]) == [None, None]


@pytest.mark.parametrize(
    ("dtype", "planes", "bound", "step", "expected"),
    [
        pytest.param("f4", [0], 2**-10, 2**14, 0, id="zero"),
        pytest.param("f4", [-1], 2**-10, 2**14, 0x8000_0000, id="negative zero"),
        pytest.param("f4", [~0xFE00], 2**-10, 2**14, 0xBF80_0000, id="minus one"),
        pytest.param("f2", [5], 2**-7, 17, 85, id="a small reach has an odd step"),
        pytest.param("f2", [5], 2**-6, 32, 160, id="a reach of 16 has an even one"),
        pytest.param("f2", [1025], 2**-6, 32, 32, id="a size does not spill into the sign"),
        pytest.param("f8", [-1, 1], 2**-52, 3, 3 * (2**32 - 1), id="the low word is signed"),
        pytest.param("f8", [-1, -(2**31)], 2**-52, 3, 2**63 - 3, id="a code under -2^63 wraps"),
    ],
)
def test_a_pointwise_code_becomes_the_bits_that_the_page_gives(
    dtype, planes, bound, step, expected, instruction_set
):
    values = np.full(64, expected, f"<u{dtype[1]}").view(f"<{dtype}")
    assert_both_give(pointwise(dtype, planes, bound, step), values)
