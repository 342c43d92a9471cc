"""The guarantees of docs/guarantees.md, through the public functions on the CPU."""

import ctypes
import platform

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import gpuzarr
from tests.reference import decoder as reference_decoder
from tests.support import awkward
from tests.support.cases import (
    AWKWARD,
    CORPUS,
    FLOAT_TYPES,
    INTEGER_TYPES,
    corpus_case,
    examples,
    random_case,
)
from tests.support.checks import assert_same_bits, assert_within, bits
from tests.support.toolchain import build


def round_trip(array, **options):
    return gpuzarr.decompress(gpuzarr.compress(array, **options))


@st.composite
def floats_and_bound(draw):
    """Any bit patterns with any bound, and then values at and around the edges of its bins."""
    dtype = np.dtype(draw(st.sampled_from(FLOAT_TYPES)))
    unsigned, info = np.dtype(f"u{dtype.itemsize}"), np.finfo(dtype)
    exponent = draw(
        st.integers(max(info.minexp - info.nmant - 2, -1074), min(info.maxexp + 1, 1022))
    )
    bound = draw(st.one_of(st.just(1.0), st.floats(1, 2))) * 2.0**exponent
    drawn = draw(npst.arrays(unsigned, npst.array_shapes(min_dims=0, max_dims=3, max_side=9)))

    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    step = reference_decoder.layout(
        gpuzarr.compress(drawn.view(dtype), abs_error=bound)
    ).header.step
    halves = np.rint(2.0 ** rng.uniform(0, info.nmant + 4, 600)) * rng.choice([-0.5, 0.5], 600)
    with np.errstate(all="ignore"):
        edges = (halves * step).astype(dtype).view(unsigned) + rng.integers(-2, 3, 600).astype(
            unsigned
        )
    anything = rng.integers(0, 256, 200 * dtype.itemsize, "u1").view(unsigned)
    values = draw(st.sampled_from([drawn, edges, np.concatenate([drawn.ravel(), edges, anything])]))
    return values.view(dtype), bound


class TestBound:
    @pytest.mark.parametrize(("array", "bound"), AWKWARD)
    def test_holds_on_awkward_arrays(self, array, bound, instruction_set):
        before = array.copy()
        stream = gpuzarr.compress(array, abs_error=bound)
        decoded = gpuzarr.decompress(stream)
        assert decoded.dtype == array.dtype
        assert_within(decoded, array, bound)
        assert_same_bits(reference_decoder.decode(stream), decoded)
        assert_same_bits(array, before)

    @pytest.mark.parametrize("name", CORPUS)
    @pytest.mark.parametrize("range_error", [1e-2, 1e-4, 1e-7])
    def test_holds_on_real_data(self, corpus, name, range_error):
        array, options = corpus_case(corpus, name, range_error)
        stream = gpuzarr.compress(array, **options)
        assert_within(gpuzarr.decompress(stream), array, options["abs_error"])
        assert_same_bits(reference_decoder.decode(stream), gpuzarr.decompress(stream))

    @settings(max_examples=examples(500))
    @given(floats_and_bound())
    def test_holds_for_any_bits(self, case):
        array, bound = case
        assert_within(round_trip(array, abs_error=bound), array, bound)

    @pytest.mark.parametrize("bound", [1e-9, 2**-25, 1e-7, 3e-4, 0.1, 0.5, 0.7, 15.9, 4e4, 1e300])
    def test_holds_for_every_float16_and_decoding_is_a_fixed_point(self, bound):
        array = np.arange(2**16, dtype="u2").view("f2")
        once = round_trip(array, abs_error=bound)
        assert_within(once, array, bound)
        assert_same_bits(round_trip(once, abs_error=bound), once)

    def test_holds_on_half_steps_near_a_large_value(self):
        array = 116.322549 + 1e-5 * np.arange(-5000, 5000)
        assert_within(round_trip(array, abs_error=1e-5), array, 1e-5)

    def test_a_tight_bound_costs_few_bits_beyond_those_that_it_needs(self):
        positions = np.random.default_rng(0).random((50_000, 3), "f4") * 250
        for share in (1e-5, 1e-6, 1e-7):
            stream = gpuzarr.compress(positions, abs_error=250 * share)
            assert 8 * len(stream) / positions.size < np.log2(0.5 / share) + 3.5

    def test_range_error_leaves_out_non_finite_and_kept_values(self):
        array = np.array([2, np.nan, 10, np.inf, -9999, 4.3, -np.inf], "f4")
        stream = gpuzarr.compress(array, range_error=0.125, keep=[-9999])
        assert gpuzarr.inspect(stream).abs_error == 1.0

    def test_range_error_survives_a_range_that_overflows(self):
        array = np.array([-1.0, 1.0, 0.3]) * np.finfo("f8").max
        stream = gpuzarr.compress(array, range_error=0.25)
        assert gpuzarr.inspect(stream).abs_error == np.finfo("f8").max / 2

    @pytest.mark.parametrize("values", [[273.15] * 50, [np.nan] * 50, [0.0, -0.0], []])
    def test_range_error_of_an_array_with_no_range_is_exact(self, values):
        array = np.array(values, "f4")
        assert_same_bits(round_trip(array, range_error=0.1), array)


class TestSpecialValues:
    def test_non_finite_values_leave_their_neighbours_in_bound(self):
        array = np.array([1, np.nan, 3, np.inf])
        assert_within(round_trip(array, abs_error=0.01), array, 0.01)

    @pytest.mark.parametrize("dtype", FLOAT_TYPES)
    @pytest.mark.parametrize("keep", [0, -3.3, 5.0, -9999])
    def test_kept_values_come_back_and_nothing_else_becomes_one(self, dtype, keep):
        array = awkward.field(dtype=dtype)
        array[10:20] = keep
        decoded = round_trip(array, abs_error=0.5, keep=[keep])
        np.testing.assert_array_equal(decoded == keep, array == keep)
        assert_within(decoded, array, 0.5)

    @pytest.mark.parametrize("dtype", FLOAT_TYPES)
    @pytest.mark.parametrize("limits", [(0, 1), (0.1, 0.7), (-0.33, 0), (0.21, None), (None, 0.9)])
    def test_what_lay_within_limits_stays_there(self, dtype, limits):
        low, high = (
            -np.inf if limits[0] is None else limits[0],
            np.inf if limits[1] is None else limits[1],
        )
        edges = np.array([low, high], dtype)
        array = np.concatenate(
            [
                np.linspace(-1, 2, 5000, dtype=dtype),
                edges,
                np.nextafter(edges, -1),
                np.nextafter(edges, 2),
            ]
        )
        for bound in (0.3, 0.05, 0.013):
            decoded = round_trip(array, abs_error=bound, limits=limits)
            assert_within(decoded, array, bound)
            for precision in (dtype, "f8"):  # NumPy rounds the limits to the array's type
                before, after = array.astype(precision), decoded.astype(precision)
                assert ((after >= low) & (after < high))[(before >= low) & (before < high)].all()

    @pytest.mark.parametrize(("fill", "keep"), [(np.nan, ()), (-9999, [-9999]), (1e20, ())])
    def test_a_land_mask_and_padding_cost_less_than_the_values_they_replace(self, fill, keep):
        array = awkward.field((512, 512))
        plain = len(gpuzarr.compress(array, abs_error=1e-3))
        row, column = np.indices(array.shape)
        array[np.sin(row / 30) + np.cos(column / 41) > 0.6] = fill
        array[:, 450:] = np.inf
        assert len(gpuzarr.compress(array, abs_error=1e-3, keep=keep)) < 0.85 * plain


class TestRewriting:
    @settings(max_examples=examples(500))
    @given(floats_and_bound(), st.sampled_from([{}, {"keep": [0, 1.5]}, {"limits": (0, 1e-3)}]))
    def test_a_second_round_trip_changes_no_bit(self, case, options):
        array, bound = case
        once = round_trip(array, abs_error=bound, **options)
        assert_same_bits(round_trip(once, abs_error=bound, **options), once)

    @settings(max_examples=examples(300))
    @given(floats_and_bound(), st.integers(0, 2**32))
    def test_a_value_decodes_alike_among_any_neighbours(self, case, seed):
        array, bound = case[0].ravel(), case[1]
        places = np.random.default_rng(seed).permutation(9000)[: array.size]
        elsewhere = np.zeros((90, 100), array.dtype)
        bits_there = elsewhere.view(bits(array).dtype).reshape(-1)
        bits_there[places] = bits(array)
        decoded = round_trip(elsewhere, abs_error=bound).reshape(-1)[places]
        assert_same_bits(decoded, round_trip(array, abs_error=bound))


class TestOneStream:
    @pytest.mark.parametrize("dtype", FLOAT_TYPES + INTEGER_TYPES)
    def test_every_instruction_set_gives_the_portable_bytes(self, dtype, monkeypatch):
        cases = [random_case(dtype, seed) for seed in range(60)]
        cases += [
            (array, {"abs_error": bound})
            for _, array, bound in awkward.cases()
            if array.dtype == dtype
        ]
        for array, options in cases:
            monkeypatch.delenv("GPUZARR_CPU", raising=False)
            stream = gpuzarr.compress(array, **options)
            decoded = gpuzarr.decompress(stream)
            monkeypatch.setenv("GPUZARR_CPU", "portable")
            assert gpuzarr.compress(array, **options) == stream
            assert_same_bits(gpuzarr.decompress(stream), decoded)
            assert_same_bits(reference_decoder.decode(stream), decoded)

    @pytest.mark.parametrize("threads", [2, 3, 64])
    def test_threads_change_nothing(self, threads):
        array = awkward.field((50, 110, 130))
        stream = gpuzarr.compress(array, range_error=1e-3, threads=1)
        assert gpuzarr.compress(array, range_error=1e-3, threads=threads) == stream
        assert_same_bits(
            gpuzarr.decompress(stream, threads=threads), gpuzarr.decompress(stream, threads=1)
        )

    def test_memory_layout_changes_nothing(self):
        array = awkward.field((6, 5, 40, 50))
        unaligned = np.frombuffer(b"\0" + array.tobytes(), "f4", offset=1).reshape(array.shape)
        layouts = [
            np.asfortranarray(array),
            array.repeat(2, 2)[:, :, ::2],
            array[..., ::-1].copy()[..., ::-1],
            unaligned,
        ]
        assert {gpuzarr.compress(a, abs_error=0.01) for a in layouts} == {
            gpuzarr.compress(array, abs_error=0.01)
        }

    @pytest.mark.skipif(platform.machine() != "x86_64", reason="sets an x86 register")
    def test_flush_to_zero_set_by_another_library_changes_nothing(self, tmp_path):
        source = tmp_path / "flush.cpp"
        source.write_text(
            '#include <xmmintrin.h>\nextern "C" unsigned swap_flags(unsigned flags) '
            "{ unsigned old = _mm_getcsr(); _mm_setcsr(flags); return old; }"
        )
        library = ctypes.CDLL(
            build("flush", ["-shared", "-fPIC", source], sources=[source], folder=tmp_path)
        )
        array, flushing = (awkward.field(dtype="f8") * 1.1e-40).astype("f4"), 0x9FC0
        usual = library.swap_flags(flushing)
        try:
            stream = gpuzarr.compress(array, range_error=1e-3, threads=2)
            decoded = gpuzarr.decompress(stream)
        finally:
            afterwards = library.swap_flags(usual)
        assert afterwards & 0xFFC0 == flushing
        assert stream == gpuzarr.compress(array, range_error=1e-3)
        assert_within(decoded, array, 1e-3 * float(np.ptp(array.astype("f8"))))


def dense(array, *, id, **options):
    stream = gpuzarr.compress(array, **options, mode="dense")
    assert reference_decoder.layout(stream).dense_spans, id
    return pytest.param(stream, id=id)


def small_streams():
    masked = awkward.field((12, 21))
    masked[3:6], masked[8, 2] = np.nan, 1e9
    return [
        pytest.param(
            gpuzarr.compress(masked, abs_error=0.01, keep=7, limits=(0, 9)), id="masks and patches"
        ),
        pytest.param(
            gpuzarr.compress(awkward.field((200, 3), "f8"), abs_error=0.1), id="three tiles"
        ),
        pytest.param(gpuzarr.compress(np.arange(7, dtype="u1")), id="raw"),
        pytest.param(gpuzarr.compress(np.zeros((0, 3)), abs_error=1), id="empty"),
        pytest.param(gpuzarr.compress(masked, pointwise_error=0.01), id="pointwise"),
        dense(np.tile(masked, (3, 1)), abs_error=0.01, id="dense"),
        dense(awkward.field((200, 3), "c8"), pointwise_error=0.3, id="dense pointwise complex"),
        dense(np.arange(300) ** 2 * (2**32 + 1), id="dense with two planes"),
        dense(np.zeros(33 * 4096 + 9000, "u1"), id="two dense spans"),
    ]


@pytest.mark.parametrize("stream", small_streams())
class TestDamage:
    def test_every_truncation_is_reported(self, stream):
        for length in range(len(stream)):
            with pytest.raises(gpuzarr.CorruptStreamError):
                gpuzarr.decompress(stream[:length])

    def test_every_flipped_bit_is_reported(self, stream, instruction_set):
        for bit in range(8 * len(stream)):
            damaged = bytearray(stream)
            damaged[bit // 8] ^= 1 << bit % 8
            with pytest.raises(gpuzarr.CorruptStreamError):
                gpuzarr.decompress(damaged)

    @pytest.mark.parametrize("extra", [b"\0", b"\0" * 4, b"tail" * 9])
    def test_added_bytes_are_reported(self, stream, extra):
        with pytest.raises(gpuzarr.CorruptStreamError, match="bytes added"):
            gpuzarr.decompress(stream + extra)


class TestExactness:
    @given(
        npst.arrays(
            st.sampled_from([*INTEGER_TYPES, ">i2", ">u8"]),
            npst.array_shapes(min_dims=0, min_side=0, max_side=20),
        )
    )
    def test_integers_and_booleans_are_exact_even_with_a_bound(self, array):
        for options in ({}, {"abs_error": 100}, {"range_error": 0.5}):
            decoded = round_trip(array, **options)
            assert decoded.dtype == array.dtype
            assert_same_bits(decoded, array)

    @pytest.mark.parametrize("dtype", INTEGER_TYPES)
    def test_integers_that_fill_many_tiles_are_exact(self, dtype):
        for seed in range(20):
            array, _ = random_case(dtype, seed)
            assert_same_bits(round_trip(array), array)

    @pytest.mark.parametrize(("array", "bound"), AWKWARD)
    def test_lossless_keeps_every_bit(self, array, bound):
        assert_same_bits(round_trip(array, lossless=True), array)
