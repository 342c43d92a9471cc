"""What the instructions do that only read and write registers.

Each function takes a warp's registers, the instruction's flags (what follows the dots in its name)
and its operands. An instruction on uniform registers, such as UIADD3, does the same as IADD3.
"""

import operator
from fractions import Fraction

import numpy as np

from tests.benchmarks.sass.registers import LANES, WORD, is_predicate, signed

OPERATIONS = {}
_COMPARE = {name.upper(): getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
_COMBINE = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}


def does(*names):
    return lambda function: OPERATIONS.update(dict.fromkeys(names, function)) or function


def _carries(operands):
    """Split operands into the carries out, the sources, and the carries in."""
    sources = [i for i, operand in enumerate(operands) if not is_predicate(operand)]
    first, end = sources[0], sources[-1] + 1
    return operands[:first], operands[first:end], operands[end:]


def _add(r, target, terms, carries_out, carries_in):
    total = sum(terms) + sum(r.test(carry).astype("u8") for carry in carries_in)
    r.set(target, total)
    for count, carry in enumerate(carries_out):
        r.mark(carry, total >> 32 > count)


def _integer(r, flags, operand):
    return r.word(operand).astype("i8") if "U32" in flags else signed(r.word(operand))


def _truth_table(table, a, b, c):
    result = np.zeros_like(a)
    for row in range(8):
        if int(table, 16) >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def _each(function, words):
    return np.array([function(word) for word in words.tolist()], "i8")


@does("MOV", "S2R", "S2UR", "LDC")
def move(r, flags, target, source):
    r.set(target, *((r.pair(source), 2) if "64" in flags else (r.word(source), 1)))


@does("CS2R")
def clear_pair(r, flags, target, source):
    r.set(target, r.pair(source), 2)


@does("HFMA2")
def move_halves(r, flags, target, a, b, high, low):
    assert (a, b) == ("-RZ", "RZ")
    r.set(target, np.array([float(low), float(high)], "f2").view("u4"))


@does("IADD3", "VIADD")
def add(r, flags, target, *operands):
    carries_out, sources, carries_in = _carries(operands)
    _add(r, target, map(r.addend, sources), carries_out, carries_in)


@does("IMAD")
def multiply_add(r, flags, target, *operands):
    carries_out, (a, b, c), carries_in = _carries(operands)
    product = (_integer(r, flags, a) * _integer(r, flags, b)).astype("u8")
    if "WIDE" not in flags and "HI" not in flags:
        _add(r, target, [product & WORD, r.addend(c)], carries_out, carries_in)
        return
    total = product + r.pair(c) + sum(r.test(carry).astype("u8") for carry in carries_in)
    r.set(target, *((total, 2) if "WIDE" in flags else (total >> 32, 1)))
    for carry in carries_out:
        r.mark(carry, total < product)


@does("LEA")
def shift_add(r, flags, target, *operands):
    carries_out, (a, b, *high, shift), carries_in = _carries(operands)
    value = r.word(a.lstrip("-~"))
    value = signed(value).astype("u8") if "SX32" in flags else value
    value = (value | r.word(high[0]) << 32 if high else value) << r.word(shift)
    value = value >> 32 if "HI" in flags else value & WORD
    value = (value ^ WORD) + (a[0] == "-") if a[0] in "-~" else value
    _add(r, target, [value, r.addend(b)], carries_out, carries_in)


@does("IDP")
def dot_product(r, flags, target, a, b, c):
    assert flags[0] == "4A"
    a, b = (
        r.word(operand).astype("u4").view({"S8": "i1", "U8": "u1"}[kind]).reshape(32, 4)
        for operand, kind in zip((a, b), flags[1:], strict=True)
    )
    r.set(target, (a.astype("i8") * b).sum(axis=1) + signed(r.word(c)))


@does("SHF")
def funnel_shift(r, flags, target, low, shift, high):
    bits = 64 if "U64" in flags or "S64" in flags else 32
    shift = r.word(shift) % bits if "W" in flags else np.minimum(r.word(shift), bits)
    value = r.word(low) | r.word(high) << 32
    if "S32" in flags or "S64" in flags:
        value, shift = value.view("i8"), shift.view("i8")
    value = value << shift if "L" in flags else value >> shift
    r.set(target, value >> 32 if "HI" in flags else value)


@does("LOP3")
def logic(r, flags, *operands):
    *nonzero, target, a, b, c, table, last = operands
    assert last in ("!PT", "!UPT")
    result = _truth_table(table, r.word(a), r.word(b), r.word(c)) & WORD
    r.set(target, result)
    for name in nonzero:
        r.mark(name, result != 0)


@does("PLOP3")
def predicate_logic(r, flags, first, second, a, b, c, *tables):
    inputs = r.test(a), r.test(b), r.test(c)
    for target, table in zip((first, second), tables, strict=True):
        r.mark(target, _truth_table(table, *inputs))


@does("PRMT")
def permute_bytes(r, flags, target, low, selectors, high):
    assert not flags
    source, result = r.word(low) | r.word(high) << 32, np.zeros(32, "u8")
    for i in range(4):
        selector = r.word(selectors) >> 4 * i
        byte = source >> 8 * (selector & 7) & 255
        result |= np.where(selector & 8, (byte >> 7) * 255, byte) << 8 * i
    r.set(target, result)


@does("FLO")
def find_leading_one(r, flags, target, source):
    assert "U32" in flags
    place = _each(int.bit_length, r.word(source)) - 1
    r.set(target, np.where(place < 0, -1, 31 - place) if "SH" in flags else place)


@does("POPC")
def count_ones(r, flags, target, source):
    r.set(target, np.bitwise_count(r.word(source)))


@does("BREV")
def reverse_bits(r, flags, target, source):
    r.set(target, _each(lambda word: int(f"{word:032b}"[::-1], 2), r.word(source)))


@does("IABS")
def absolute(r, flags, target, source):
    r.set(target, abs(signed(r.word(source))))


@does("SEL")
def select(r, flags, target, a, b, condition):
    r.set(target, np.where(r.test(condition), r.word(a), r.word(b)))


@does("VIMNMX", "VIMNMX3")
def least_or_most(r, flags, target, *operands):
    values = np.array([_integer(r, flags, operand) for operand in operands[:-1]])
    r.set(target, np.where(r.test(operands[-1]), values.min(axis=0), values.max(axis=0)))


@does("VIADDMNMX")
def add_then_least_or_most(r, flags, target, a, b, c, is_least):
    total = r.word(a) + r.word(b) & WORD
    values = np.array(
        [total.astype("i8") if "U32" in flags else signed(total), _integer(r, flags, c)]
    )
    r.set(target, np.where(r.test(is_least), values.min(axis=0), values.max(axis=0)))


def _set_predicates(r, flags, targets, holds, other):
    [combine] = (_COMBINE[flag] for flag in flags if flag in _COMBINE)
    other = r.test(other)
    r.mark(targets[0], combine(holds, other))
    r.mark(targets[1], combine(~holds, other))


@does("ISETP")
def compare(r, flags, first, second, a, b, other, of_low_words=None):
    a, b = _integer(r, flags, a), _integer(r, flags, b)
    holds = _COMPARE[flags[0]](a, b)
    if of_low_words:
        holds = np.where(a == b, r.test(of_low_words), holds)
    _set_predicates(r, flags, (first, second), holds, other)


@does("P2R")
def predicates_to_bits(r, flags, target, _, rest, mask):
    shift = 8 * int(flags[0][1]) if flags else 0
    bits = sum(r.test(f"P{i}").astype("u8") << i for i in range(7))
    r.set(target, r.word(rest) & ~(r.word(mask) << shift) | (bits & r.word(mask)) << shift)


@does("R2P")
def bits_to_predicates(r, flags, _, source, mask):
    source, _, byte = source.partition(".B")
    for i in range(7):
        if int(mask, 16) >> i & 1:
            r.mark(f"P{i}", r.word(source) >> 8 * int(byte or 0) + i & 1 != 0)


def _define_reals(letter, dtype):
    def calculate(function):
        def run(r, flags, target, a, b):
            assert not flags
            r.set_real(target, function(r.real(a, dtype), r.real(b, dtype)))

        return run

    def compare_reals(r, flags, first, second, a, b, other):
        a, b = r.real(a, dtype), r.real(b, dtype)
        holds = unordered = np.isnan(a) | np.isnan(b)
        if flags[0] != "NAN":
            holds = np.where(unordered, flags[0].endswith("U"), _COMPARE[flags[0][:2]](a, b))
        _set_predicates(r, flags, (first, second), holds, other)

    does(f"{letter}ADD")(calculate(operator.add))
    does(f"{letter}MUL")(calculate(operator.mul))
    does(f"{letter}SETP")(compare_reals)


_define_reals("F", "f4")
_define_reals("D", "f8")


@does("FSEL")
def select_real(r, flags, target, a, b, condition):
    r.set_real(target, np.where(r.test(condition), r.real(a, "f4"), r.real(b, "f4")))


@does("FMNMX")
def least_or_most_real(r, flags, target, a, b, is_least):
    assert not flags
    a, b = r.real(a, "f4"), r.real(b, "f4")
    r.set_real(target, np.where(r.test(is_least), np.fmin(a, b), np.fmax(a, b)))


@does("F2F")
def convert_real(r, flags, target, source):
    to, origin = ({"F32": "f4", "F64": "f8"}[flag] for flag in flags)
    r.set_real(target, r.real(source, origin).astype(to))


@does("I2F", "I2FP")
def to_real(r, flags, target, source):
    exact = r.pair(source) if "U64" in flags else _integer(r, flags, source)
    exact = r.pair(source).view("i8") if "S64" in flags else exact
    real = exact.astype("f8" if "F64" in flags else "f4")
    r.set_real(target, np.where(("RP" in flags) & (real < exact), np.nextafter(real, np.inf), real))


@does("F2I")
def to_integer(r, flags, target, source):
    real = np.nan_to_num(r.real(source, "f8" if "F64" in flags else "f4").astype("f8"))
    limits = np.iinfo("u4" if "U32" in flags else "i4")
    whole = np.trunc(real) if "TRUNC" in flags else np.rint(real)
    r.set(target, np.clip(whole, limits.min, limits.max).astype("i8"))


@does("MUFU")
def reciprocal(r, flags, target, source):
    if flags == ["RCP64H"]:  # from and to the high word of a float64
        r.set(target, (1 / (r.word(source) << 32).view("f8")).view("u8") >> 32)
        return
    assert flags == ["RCP"]
    r.set_real(target, 1 / r.real(source, "f4"))


def _define_fused(name, dtype):
    """Only the division of float64 has these, and it uses FFMA just to test a range."""

    @does(name)
    def fused_multiply_add(r, flags, target, *sources):
        assert not flags
        a, b, c = (r.real(source, dtype).astype("f8") for source in sources)
        result = a * b + c
        for lane in np.flatnonzero(r.active & np.isfinite(result)):
            result[lane] = Fraction(a[lane]) * Fraction(b[lane]) + Fraction(c[lane])
        r.set_real(target, result.astype(dtype))


_define_fused("FFMA", "f4")
_define_fused("DFMA", "f8")


@does("R2UR")
def to_uniform(r, flags, target, source):
    r.set(target, r.word(source)[[r.active.argmax()]])


@does("SHFL")
def shuffle(r, flags, in_range, target, source, distance, clamp):
    assert clamp == ("RZ" if flags == ["UP"] else "0x1f")
    lanes, distance = LANES.astype("i8"), signed(r.word(distance) % 32)
    origins = {"IDX": distance, "UP": lanes - distance, "DOWN": lanes + distance}
    origin = (origins | {"BFLY": lanes ^ distance})[flags[0]]
    exists = (origin >= 0) & (origin < 32)
    r.set(target, r.word(source)[np.where(exists, origin, lanes)])
    r.mark(in_range, exists)


@does("VOTE", "VOTEU")
def vote(r, flags, *operands):
    *ballot, outcome, source = operands
    votes = r.test(source)[r.active]
    for target in ballot:
        r.set(target, (votes << LANES[r.active]).sum(keepdims=True))
    r.mark(outcome, {"ANY": votes.any(), "ALL": votes.all()}[flags[0]])


@does("REDUX")
def reduce(r, flags, target, source):
    values = signed(r.word(source)) if "S32" in flags else r.word(source)
    functions = {"SUM": np.add, "MIN": np.minimum, "MAX": np.maximum, "OR": np.bitwise_or}
    r.set(target, functions[flags[0]].reduce(values[r.active], keepdims=True))
