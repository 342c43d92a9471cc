"""The guarantees hold in each mode, for each kind of bound and each type of float."""

import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import gpuzarr
from tests.reference import decoder as reference_decoder
from tests.support import awkward
from tests.support.cases import AWKWARD, FLOAT_TYPES, INTEGER_TYPES, examples, random_case
from tests.support.checks import assert_in_bound, assert_same_bits, assert_within_share, bits, parts

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
REAL = [np.dtype("f2"), BFLOAT16, np.dtype("f4"), np.dtype("f8")]
FLOATS = [*REAL, np.dtype("c8"), np.dtype("c16")]
SHARES = [1e-17, 2**-52, 1e-12, 2**-23, 1e-6, 2**-10, 0.003, 2**-7, 0.02, 0.125, 0.3, 0.5, 0.999]
BOUNDS = [{"abs_error": 0.05}, {"pointwise_error": 0.02}, {"lossless": True}]
each_bound = pytest.mark.parametrize("bound", BOUNDS, ids=lambda bound: next(iter(bound)))


def round_trip(array, **options):
    """In both modes, of which dense must give the same values from no more bytes."""
    fast, dense = (gpuzarr.compress(array, **{**options, "mode": m}) for m in ("fast", "dense"))
    decoded = gpuzarr.decompress(fast)
    assert decoded.dtype == array.dtype
    assert_same_bits(gpuzarr.decompress(dense), decoded)
    assert len(dense) <= len(fast)
    return decoded


def assert_promises(array, options):
    """The bound holds, and rewriting the result in either mode changes no bit."""
    once = round_trip(array, **options)
    assert_in_bound(once, array, options)
    assert_same_bits(round_trip(once, **options), once)
    return once


def converted(array, dtype):
    """A complex array's parts are `array` and its mirror image."""
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if result.dtype.kind == "c":
            result.imag = np.flip(array)
    return result


def part_of(dtype):
    return parts(np.zeros(1, dtype)).dtype


def around(values, reach):
    """The floats up to `reach` bit patterns away from each value."""
    patterns = bits(values).reshape(-1, 1)
    return (patterns + np.arange(-reach, reach + 1).astype(patterns.dtype)).view(values.dtype)


@st.composite
def floats_and_bound(draw):
    """Any bit patterns, alone or strewn over a ramp of them that the dense mode can predict."""
    dtype = draw(st.sampled_from(FLOATS))
    part = part_of(dtype)
    unsigned, info = np.dtype(f"u{part.itemsize}"), ml_dtypes.finfo(part)
    drawn = draw(npst.arrays(unsigned, st.integers(1, 20).map(lambda n: 2 * n)))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    start = draw(st.sampled_from([int(drawn[0]), 0, int(bits(np.array(info.max, part)))]))
    slope = 2.0 ** rng.uniform(0, 8 * part.itemsize - 10)
    walk = (rng.normal(rng.normal(), 1, 800).cumsum() * slope / 8).astype("i8")
    ramp = walk.astype(unsigned) + unsigned.type(start)
    ramp[rng.integers(0, 800, drawn.size)] = drawn
    anything = rng.integers(0, 256, 400 * part.itemsize, "u1").view(unsigned)
    array = draw(st.sampled_from([drawn, anything, ramp, ramp.reshape(20, 40)])).view(dtype)

    mantissa = draw(st.just(1.0) | st.floats(1, 2, exclude_max=True))
    kind = draw(st.sampled_from(["abs_error", "pointwise_error", "pointwise_error", "lossless"]))
    if kind == "lossless":
        return array, {kind: True}
    if kind == "pointwise_error":
        return array, {kind: mantissa * 2.0 ** -draw(st.integers(1, info.nmant + 2))}
    typical = math.frexp(float(ramp.view(part)[400]))[1] - draw(st.integers(0, info.nmant + 2))
    exponent = draw(st.just(typical) | st.integers(info.minexp - info.nmant - 2, info.maxexp + 1))
    return array, {kind: mantissa * 2.0 ** min(max(exponent, -1074), 1022)}


class TestBound:
    @pytest.mark.parametrize(("array", "bound"), AWKWARD)
    def test_holds_on_awkward_arrays(self, array, bound, instruction_set):
        for values in [array, *(converted(array, t) for t in (BFLOAT16, "c8", "c16"))]:
            before = values.copy()
            for options in [{"abs_error": bound}, {"pointwise_error": 2**-10}, *BOUNDS[1:]]:
                assert_promises(values, options)
            assert_same_bits(values, before)

    @settings(max_examples=examples(500))
    @given(floats_and_bound(), st.sampled_from([{}, {"keep": [0, 1.5]}, {"limits": (0, 1e-3)}]))
    def test_holds_for_any_bits(self, case, options):
        assert_promises(case[0], {**case[1], **options})

    @pytest.mark.parametrize("dtype", REAL[:2], ids=str)
    def test_holds_for_every_pattern_of_16_bits(self, dtype, instruction_set):
        array = np.arange(2**16, dtype="u2").view(dtype)
        bounds = [1e-45, 2**-134, 1e-39, 1e-9, 2**-25, 3e-4, 0.1, 0.5, 15.9, 4e4, 1e36, 1e300]
        for options in [
            *({"abs_error": bound} for bound in bounds),
            *({"pointwise_error": share} for share in SHARES),
            {"lossless": True},
        ]:
            assert_promises(array, options)

    @settings(max_examples=examples(200))
    @given(floats_and_bound(), st.integers(0, 2**32))
    def test_a_value_decodes_alike_among_any_neighbours(self, case, seed):
        array, options = case[0].ravel(), case[1]
        places = np.random.default_rng(seed).permutation(9000)[: array.size]
        elsewhere = np.zeros(9000, array.dtype)
        elsewhere[places] = array
        decoded = round_trip(elsewhere.reshape(90, 100), **options).reshape(-1)[places]
        assert_same_bits(decoded, round_trip(array, **options))

    @pytest.mark.parametrize("dtype", [BFLOAT16, "c8", "c16"], ids=str)
    def test_range_error_spans_the_finite_values_of_every_part(self, dtype):
        array = converted(np.array([2, np.nan, 10, np.inf, 4.5]), dtype)
        if array.dtype.kind == "c":
            array.real[2] = 3
        assert gpuzarr.inspect(gpuzarr.compress(array, range_error=0.125)).abs_error == 1.0


@pytest.mark.parametrize("dtype", REAL, ids=str)
class TestPointwise:
    @pytest.mark.parametrize("share", SHARES)
    def test_holds_around_zero_denormals_and_every_power_of_two(self, dtype, share):
        info = ml_dtypes.finfo(dtype)
        powers = np.ldexp(1.0, np.arange(info.minexp - info.nmant, info.maxexp))
        edges = np.concatenate([[0, np.inf], powers, powers * (1 - share), powers / (1 + share)])
        array = around(np.concatenate([edges, -edges]).astype(dtype), 2).ravel()
        assert_promises(array, {"pointwise_error": share})

    @pytest.mark.parametrize("share", SHARES)
    def test_holds_midway_between_grid_points(self, dtype, share, instruction_set):
        stream = gpuzarr.compress(np.ones(1, dtype), pointwise_error=share)
        step = int(reference_decoder.layout(stream).header.step) or 1
        sizes = np.random.default_rng(0).integers(0, 2 ** (8 * dtype.itemsize - 1) - step, 2000)
        midway = (sizes // step * step + step // 2).astype(f"u{dtype.itemsize}").view(dtype)
        assert_promises(around(midway, 2).ravel(), {"pointwise_error": share})

    def test_a_looser_bound_gives_a_smaller_stream(self, dtype):
        array = np.exp(awkward.field(dtype="f8")).astype(dtype)
        sizes = [len(gpuzarr.compress(array, pointwise_error=e)) for e in (1e-17, 0.02, 0.3)]
        assert sizes[0] > sizes[1] > sizes[2]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
class TestSpecialValues:
    @each_bound
    def test_nan_payloads_keep_their_bits(self, dtype, bound):
        array = converted(awkward.field(), dtype)
        part = part_of(dtype)
        special = around(np.array([np.inf, -np.inf, np.nan, -np.nan, 0, -0.0], part), 3).ravel()
        array.view(part).reshape(-1)[: 50 * special.size : 50] = special
        assert_promises(array, bound)

    @each_bound
    @pytest.mark.parametrize("keep", [0, -3.3, 4.0, -9999])
    def test_kept_values_come_back_and_nothing_else_becomes_one(self, dtype, bound, keep):
        values = awkward.field(dtype="f8")
        values[10:20], values[30] = keep, keep * np.linspace(0.97, 1.03, 96)
        array, kept = converted(values, dtype), part_of(dtype).type(keep)
        decoded = assert_promises(array, {**bound, "keep": [keep]})
        np.testing.assert_array_equal(parts(decoded) == kept, parts(array) == kept)

    @pytest.mark.parametrize("limits", [(0, 1), (0.1, 0.7), (-0.33, 0), (-0.9, -0.21)])
    def test_what_lay_within_limits_stays_there(self, dtype, limits):
        edges = around(np.array(limits, part_of(dtype)), 2).ravel()
        array = converted(np.concatenate([np.linspace(-1, 2, 5000), edges.astype("f8")]), dtype)
        for kind in ("abs_error", "pointwise_error"):
            for bound in (0.9, 0.3, 0.05, 0.013):
                decoded = assert_promises(array, {kind: bound, "limits": limits})
                for low, high in (limits, np.array(limits, part_of(dtype)).astype("f8")):
                    before, after = parts(array).astype("f8"), parts(decoded).astype("f8")
                    inside = (before >= low) & (before < high)
                    assert ((after >= low) & (after < high))[inside].all()


def mixed_cases(dtype):
    """The seeded cases, with every other one's bound made pointwise."""
    for seed in range(30):
        source = {"bfloat16": "f4", "c8": "f4", "c16": "f8"}.get(dtype, dtype)
        array, options = random_case(source, seed)
        if seed % 2:
            options = {key: options[key] for key in options.keys() & {"keep", "limits"}}
            options["pointwise_error"] = 0.3 ** (1 + seed % 11)
        yield converted(array, dtype), options


@pytest.mark.parametrize(
    "dtype", dict.fromkeys([*FLOAT_TYPES, "bfloat16", "c8", "c16", *INTEGER_TYPES])
)
class TestSeededCases:
    def test_dense_gives_the_values_of_fast_from_no_more_bytes(self, dtype):
        for array, options in mixed_cases(dtype):
            decoded = assert_promises(array, options)
            if dtype in INTEGER_TYPES:
                assert_same_bits(decoded, array)

    def test_every_instruction_set_gives_the_portable_bytes(self, dtype, monkeypatch):
        for array, options in mixed_cases(dtype):
            for mode in ("fast", "dense"):
                monkeypatch.delenv("GPUZARR_CPU", raising=False)
                stream = gpuzarr.compress(array, **{**options, "mode": mode})
                decoded = gpuzarr.decompress(stream)
                monkeypatch.setenv("GPUZARR_CPU", "portable")
                assert gpuzarr.compress(array, **{**options, "mode": mode}) == stream
                assert_same_bits(gpuzarr.decompress(stream), decoded)


@each_bound
@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_threads_change_nothing(dtype, bound):
    values = awkward.field((50, 110, 130))
    values[:20, 40:70] = np.nan  # so that a thread's memory holds something else from its last span
    array = converted(values, dtype)
    stream = gpuzarr.compress(array, **bound, mode="dense", threads=1)
    decoded = gpuzarr.decompress(stream, threads=1)
    assert_in_bound(decoded, array, bound)
    for threads in (2, 3, 64):
        assert gpuzarr.compress(array, **bound, mode="dense", threads=threads) == stream
        assert_same_bits(gpuzarr.decompress(stream, threads=threads), decoded)


def layouts(array):
    unaligned = np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1)
    return [
        np.asfortranarray(array),
        array.repeat(2, -1)[..., ::2],
        np.flip(np.flip(array).copy()),
        unaligned.reshape(array.shape),
    ]


@pytest.mark.parametrize("mode", ["fast", "dense"])
@pytest.mark.parametrize("shape", [(1,), (1009,), (700, 3), (6, 5, 20, 30)], ids=str)
@pytest.mark.parametrize("dtype", [BFLOAT16, "c8", "c16", ">c8", ">c16"], ids=str)
class TestLayout:
    def test_memory_layout_changes_nothing(self, dtype, shape, mode):
        array = converted(awkward.field(shape), dtype)
        stream = gpuzarr.compress(array, pointwise_error=0.02, mode=mode)
        assert gpuzarr.decompress(stream).dtype == array.dtype
        assert_within_share(gpuzarr.decompress(stream), array, 0.02)
        for other in layouts(array):
            assert gpuzarr.compress(other, pointwise_error=0.02, mode=mode) == stream

    def test_out_of_any_layout_is_filled(self, dtype, shape, mode):
        array = converted(awkward.field(shape), dtype)
        stream = gpuzarr.compress(array, lossless=True, mode=mode)
        outs = layouts(np.zeros_like(array))
        if array.dtype.kind == "c":
            outs.append(np.zeros(shape, array.dtype.newbyteorder()))
        for out in outs:
            assert gpuzarr.decompress(stream, out=out) is out
            assert_same_bits(out, array)
