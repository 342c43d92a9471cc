"""Adding compressed arrays. Expected values come from integers, fractions and longer floats."""

import pickle
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import gpuzarr
from gpuzarr import CompressedArray
from gpuzarr.format.modes import GRID_MODES
from tests.support import awkward
from tests.support.cases import AWKWARD, FLOAT_TYPES, INTEGER_TYPES, random_case
from tests.support.checks import assert_same_bits, parts


def fractions(array):
    return np.frompyfunc(Fraction, 1, 1)(array.astype("f8"))


def assert_sum_in_bound(total, *terms, sample=400):
    """Exactly for the worst values and some others, and in long doubles for the rest."""
    ours, terms = parts(total).ravel(), [parts(term).ravel() for term in terms]
    with np.errstate(all="ignore"):
        true = sum(term.astype("f8").astype("g") for term in terms)
        finite = np.isfinite(ours)
        reach = sum(np.abs(term.astype("f8").astype("g")) for term in terms) + total.abs_error
        overflows = np.isfinite(true) & (1.01 * reach > float(ml_dtypes.finfo(ours.dtype).max))
        np.testing.assert_array_equal(
            ours[~finite & ~overflows].astype("f8"), true[~finite & ~overflows]
        )
        assert np.isfinite(true[finite]).all()
        errors = np.abs(ours[finite].astype("f8") - true[finite])
    order = np.argsort(errors)
    checked = np.flatnonzero(finite)[np.r_[order[-sample:], order[:: len(order) // sample + 1]]]
    exact = fractions(ours[checked]) - sum(fractions(term[checked]) for term in terms)
    assert max(map(abs, exact), default=0) <= Fraction(total.abs_error)


def pair(shape=(40, 50, 60), dtype="f4"):
    return awkward.field(shape, dtype, 1), awkward.field(shape, dtype, 2)


@pytest.mark.parametrize("mode", GRID_MODES)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("bound", [0.01, 0.1, 2**-6, 0.003])
def test_integers_are_added_and_the_bound_is_the_sum(bound, dtype, mode, instruction_set):
    x, y = pair(dtype=dtype)
    a, b = (CompressedArray(v, abs_error=bound, mode=mode) for v in (x, y))
    total = a + b
    assert total.abs_error == 2 * bound
    assert_sum_in_bound(total, x, y)

    step = np.abs(a[...][a[...] != 0]).min()
    codes = np.rint(a[...] / step) + np.rint(b[...] / step)
    np.testing.assert_array_equal(total[...], codes * step)
    fresh = CompressedArray(codes * step, abs_error=bound, mode=mode)
    assert total.compressed_nbytes == fresh.compressed_nbytes


def test_a_sum_of_many_has_the_same_bits_in_any_order():
    arrays = [awkward.field((70, 90), seed=seed) for seed in range(8)]
    a, b, c, d, e, f, g, h = held = [CompressedArray(x, abs_error=0.05) for x in arrays]
    total = sum(held)
    assert total.abs_error == pytest.approx(8 * 0.05, rel=1e-15)
    assert_sum_in_bound(total, *arrays)
    assert_same_bits((((h + c) + (a + f)) + ((b + g) + (e + d)))[...], total[...])


@pytest.mark.parametrize(("array", "bound"), AWKWARD)
def test_the_bound_holds_on_awkward_arrays(array, bound):
    other = np.roll(array, 7) if array.ndim else array
    a, b = CompressedArray(array, abs_error=bound), CompressedArray(other, abs_error=bound)
    assert_sum_in_bound(a + b, array, other)
    assert_sum_in_bound(a + b + a, array, other, array)
    assert_same_bits((a + b)[...], (b + a)[...])


def random_terms(dtype, seed):
    array, settings = random_case("f4" if dtype in ("bfloat16", "c8") else dtype, seed)
    settings = {"abs_error": 0.1} if "lossless" in settings else settings
    if dtype in ("bfloat16", "c8"):
        array = array.astype(dtype)
    arrays = [array, -np.roll(array, 1), np.roll(array, 3 + seed)]
    return arrays, settings


@pytest.mark.parametrize("dtype", [*FLOAT_TYPES, "bfloat16", "c8"])
def test_the_bound_holds_on_seeded_cases(dtype, instruction_set):
    for seed in range(24):
        arrays, settings = random_terms(dtype, seed)
        a, b, c = (CompressedArray(x, **settings) for x in arrays)
        assert_sum_in_bound(a + b, *arrays[:2], sample=50)
        assert_sum_in_bound(c + (a + b), *arrays, sample=50)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_bound_holds_where_codes_overflow_the_grid(dtype):
    """Values lie midway between grid points, up to the last code and beyond it."""
    rng, digits = np.random.default_rng(0), np.finfo(dtype).nmant
    for power in range(digits - 12, digits + 10):
        codes = np.floor(rng.uniform(0.5, 1, (2, 3000)) * 2.0**power) + 0.5
        x, y = (codes * 0.2 * 255 / 256).astype(dtype)
        total = CompressedArray(x, abs_error=0.1) + CompressedArray(y, abs_error=0.1)
        assert_sum_in_bound(total, x, y, sample=50)
        assert total.abs_error <= 0.2 + 2 * np.spacing((x + y).max())


def test_the_bound_holds_where_values_overflow_and_their_codes_do_not():
    x, y = np.random.default_rng(0).uniform(0, 1.6e38, (2, 50_000)).astype("f4")
    x[0], y[0] = 1.6946027254646024e38, 1.7082208423327342e38
    a, b = (CompressedArray(v, abs_error=3.416161381429844e32) for v in (x, y))
    total = a + b
    assert np.isfinite(total[0])
    assert_sum_in_bound(total, x, y, sample=50)


def test_special_and_exact_values():
    x = np.array([np.nan, np.inf, np.inf, -np.inf, -9999, -9999, 1e30, 3e38, 0.1], "f4")
    y = np.array([1, 1, -np.inf, -np.inf, 0, -9999, -1e30, 3e38, 0.1], "f4")
    a, b = (CompressedArray(v, abs_error=0.01, keep=[-9999, 0.1]) for v in (x, y))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal((a + b)[...], x + y)
    assert (a + b).abs_error == 0.02


def test_a_sum_that_the_type_cannot_hold_states_a_bound_that_is_true():
    a, b = (CompressedArray(np.float32([v]), abs_error=0.01) for v in (1e30, 1))
    assert (a + b)[0] == np.float32(1e30)
    assert 1 <= (a + b).abs_error < 1.02


def test_writing_to_a_sum_leaves_its_other_values_as_they_are():
    x, y = pair((50, 60))
    x[10:20] = 1.2345
    total = CompressedArray(x, abs_error=0.1, keep=1.2345) + CompressedArray(y, abs_error=0.1)
    expected, rounded = total[...], CompressedArray(y, abs_error=0.1)[...]
    total = pickle.loads(pickle.dumps(total))
    total[15] = y[15]
    total.append(y[0])
    expected[15] = rounded[15]
    assert_same_bits(total[...], np.concatenate([expected, rounded[:1]]))
    assert total.abs_error == 0.2


def test_terms_may_differ_in_chunks_mode_and_device(cupy):
    x, y = pair((30, 70))
    expected = (CompressedArray(x, abs_error=0.1) + CompressedArray(y, abs_error=0.1))[...]
    a = CompressedArray(x, abs_error=0.1, chunks=(16, 50))
    b = CompressedArray(y, abs_error=0.1, chunks=(20, 32), mode="dense", device="cuda")
    assert [(total.device, total.mode) for total in (a + b, b + a)] == [
        ("cpu", "fast"),
        ("cuda", "dense"),
    ]
    assert_same_bits((a + b)[...], expected)
    assert_same_bits((b + a)[...].get(), expected)


@pytest.mark.parametrize("dtype", [*FLOAT_TYPES, "bfloat16", "c8"])
def test_a_gpu_gives_the_cpus_bytes_and_bound(cupy, dtype):
    for seed in range(6):
        arrays, settings = random_terms(dtype, seed)
        held = [CompressedArray(x, **settings) for x in arrays]
        on_gpu = sum(term.to("cuda") for term in held)
        assert on_gpu.to("cpu").__getstate__() == sum(held).__getstate__()


@pytest.mark.parametrize("dtype", INTEGER_TYPES[1:])
def test_integers_add_exactly_or_are_refused(cupy, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    for device in ("cpu", "cuda"):

        def add(x, y, device=device):
            a, b = (CompressedArray(np.array(v, dtype), device=device) for v in (x, y))
            return np.asarray(a + b).tolist()

        assert add([least, most - 1, most // 2], [most, 1, 1]) == [
            least + most,
            most,
            most // 2 + 1,
        ]
        for x, y in [(most, 1), (least, -1)][: 1 + (least < 0)]:
            with pytest.raises(gpuzarr.GPUZarrError, match="the sum overflows"):
                add([0, x], [0, y])


@pytest.mark.parametrize(
    ("array", "settings", "message"),
    [
        (np.ones(4, "f4"), {"abs_error": 0.2}, "different grids, made with abs_error 0.1 and 0.2"),
        (np.ones(5, "f4"), {"abs_error": 0.1}, r"shapes \(4,\) and \(5,\)"),
        (np.ones(4, "f8"), {"abs_error": 0.1}, "float32 and float64"),
        (np.ones(4, "f4"), {"pointwise_error": 0.1}, "no even grid"),
        (np.ones(4, "f4"), {"lossless": True}, "no even grid"),
    ],
)
def test_other_grids_and_shapes_are_clear_errors(array, settings, message):
    with pytest.raises(gpuzarr.GPUZarrError, match=message):
        CompressedArray(np.ones(4, "f4"), abs_error=0.1) + CompressedArray(array, **settings)
