"""The comparison of decoded values with their originals, on a GPU, against the CPU's."""

import dataclasses
import math
from fractions import Fraction

import numpy as np
import pytest

from gpuzarr.backends import selftest
from gpuzarr.backends.cuda import compare, self_tested
from gpuzarr.cli.main import main
from gpuzarr.errors import DeviceError
from gpuzarr.format.elements import ELEMENTS, named_dtype
from gpuzarr.pipelines.measures.comparison import ErrorStats
from tests.emulator.library import SCHEDULES
from tests.support import awkward

FLOATS = [element.name for element in ELEMENTS.values() if element.is_float]
RULES = {"absolute": (0.01, True, False), "pointwise": (0.003, True, True), "lossless": (None,)}


def upload(array):
    return self_tested.self_tested_backend().place(array)


def tally_of(rule, *arguments):
    stats = ErrorStats(*rule)
    stats.add(*arguments)
    return stats


def assert_alike(found, expected):
    found, expected = dataclasses.asdict(found), dataclasses.asdict(expected)
    assert found.pop("squares") == pytest.approx(expected.pop("squares"), rel=1e-12, abs=0)
    np.testing.assert_equal(found, expected)


def noisy_pair(shape=(6, 30, 70), dtype="f4"):
    original = awkward.field(shape).astype("f8")
    decoded = original + np.random.default_rng(0).uniform(-0.012, 0.012, shape)
    return original.astype(dtype), decoded.astype(dtype)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("name", FLOATS)
def test_floats_with_masks_measure_as_on_the_cpu(cupy, name, rule):
    original, decoded = noisy_pair(dtype=named_dtype(name))
    masks = [np.nan, np.inf, -np.inf, -999.9, 0.0, -0.0, 1.5]
    original[0, :7, :7], decoded[0, :7, :7] = np.meshgrid(masks, masks)
    keep = (-999.9, 0.0, 1e300)
    expected = tally_of(RULES[rule], original, decoded, keep, 3)
    assert min(expected.over_bound, expected.masked, expected.mask_changes) > 0
    assert_alike(tally_of(RULES[rule], upload(original), upload(decoded), keep, 3), expected)


@pytest.mark.parametrize("name", [element.name for element in ELEMENTS.values()])
@pytest.mark.small
def test_any_bits_measure_as_on_the_cpu(cupy, name):
    dtype, rng = named_dtype(name), np.random.default_rng(2)
    bits = rng.integers(0, 2 if name == "bool" else 256, (2, 3000 * dtype.itemsize), "u1")
    original, decoded = bits.view(dtype)
    decoded[::3] = original[::3]
    for rule in RULES.values() if name in FLOATS else [(None,)]:
        expected = tally_of(rule, original, decoded, ())
        assert_alike(tally_of(rule, upload(original), upload(decoded), ()), expected)


def test_every_float16_is_read_as_numpy_reads_it(cupy):
    original = np.arange(1 << 16, dtype="u2").view("f2")
    decoded, rule = np.roll(original, 1), (2.0**-10, True, True)
    expected = tally_of(rule, original, decoded, ())
    assert_alike(tally_of(rule, upload(original), upload(decoded), ()), expected)


@pytest.mark.parametrize("scale", [2.0**-1060, 2.0**-1000, 2.0**-401, 1, 2.0**401, 2.0**1020])
@pytest.mark.parametrize("bound", [0.1, 0.125, 0.7, 1e-15, 1 - 2.0**-53])
def test_shares_next_to_a_pointwise_bound_are_judged_as_fractions(cupy, bound, scale):
    rng = np.random.default_rng(3)
    original = rng.uniform(1, 2, 150) * rng.choice([-scale, scale], 150)
    nearest = original + original * rng.choice([-bound, bound], 150)
    decoded = np.concatenate([nearest, *(np.nextafter(nearest, k * original) for k in (0, 4))])
    original = np.tile(original, 3)
    over = sum(
        abs(Fraction(a) - Fraction(b)) > Fraction(bound) * abs(Fraction(a))
        or math.copysign(1, a) != math.copysign(1, b)
        for a, b in zip(original, decoded, strict=True)
    )
    found = tally_of((bound, False, True), upload(original), upload(decoded), ())
    assert 0 < found.over_bound == over < original.size


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("original", "over"), [(-1e-40, 2), (0, 0), (1e-40, 0)])
def test_an_error_that_rounds_to_the_bound_is_judged_exactly(cupy, dtype, original, over):
    pair = np.array([original, -original], dtype), np.array([1, -1], dtype)
    assert tally_of((1.0,), *map(upload, pair), ()).over_bound == over


VIEWS = {
    "a part": lambda a: a[1:5, 3:, 5:66],
    "steps": lambda a: a[::2, ::-3, ::7],
    "transposed": lambda a: a.transpose(2, 0, 1),
    "a column": lambda a: a[:, :, 4],
    "nine axes": lambda a: a.reshape(2, 3, 2, 3, 5, 2, 5, 7, 1)[::-1, 1:, ::-1, 1:, 1:, :, 1:, 1:],
    "one value": lambda a: a[2, 3, 4, ...],
    "no values": lambda a: a[:, :0],
}


@pytest.mark.parametrize("dtype", ["f4", "c16"])
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.small
def test_a_view_is_compared_in_place_with_an_array_of_other_strides(cupy, view, dtype):
    original, decoded = noisy_pair(dtype=dtype)
    ours, theirs = VIEWS[view](upload(original)), upload(VIEWS[view](decoded).copy())
    hosts = VIEWS[view](original), VIEWS[view](decoded)
    rule = RULES["absolute"]
    assert_alike(tally_of(rule, ours, theirs, ()), tally_of(rule, *hosts, ()))
    assert_alike(tally_of(rule, theirs, ours, ()), tally_of(rule, *hosts[::-1], ()))


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_an_original_on_the_host_may_have_either_byte_order(cupy, dtype):
    original, decoded = noisy_pair()
    found = tally_of(RULES["absolute"], original.astype(dtype), upload(decoded), ())
    assert_alike(found, tally_of(RULES["absolute"], original, decoded, ()))


def test_arrays_of_different_shapes_are_refused(cupy):
    with pytest.raises(ValueError, match=r"shapes \(3,\) and \(4,\)"):
        ErrorStats(1.0).add(upload(np.ones(3)), upload(np.ones(4)), ())


def test_the_sum_of_squares_does_not_depend_on_the_order_of_blocks(emulated, monkeypatch):
    monkeypatch.setattr(compare, "_FEWEST_BLOCK_VALUES", 256)  # more blocks than a warp has lanes
    pair, stage_stats = noisy_pair(), []
    for emulated.machine.schedule in SCHEDULES:
        stage_stats.append(tally_of(RULES["absolute"], *map(upload, pair), ()))
        assert_alike(stage_stats[-1], tally_of(RULES["absolute"], *pair, ()))
    assert len({stats.squares for stats in stage_stats}) == 1


def test_a_call_takes_one_pass_and_one_small_download_on_the_arrays_own_gpu(emulated):
    with emulated.cuda.Device(1):
        pair = [upload(array)[:, 1:] for array in noisy_pair()]
    ErrorStats(0.01).add(*pair, ())  # which runs the self-test
    machine = emulated.machine
    launches, moved = len(machine.launches), machine.bytes_to_host + machine.bytes_to_device
    ErrorStats(0.01).add(*pair, ())
    kernels = [launch[0] for launch in machine.launches[launches:]]
    assert kernels == ["compare_values", "combine_blocks"]
    assert machine.bytes_to_host + machine.bytes_to_device - moved == 584


def test_a_gpu_that_flushes_denormals_is_refused(emulated, monkeypatch):
    measure = compare.Comparer.measure

    def flushing(self, original, decoded, rule):
        values = decoded.get()
        values[np.abs(values) < np.finfo("f4").tiny] = 0
        return measure(self, original, upload(values) if rule.bound else decoded, rule)

    monkeypatch.setattr(self_tested, "_backends", {})
    monkeypatch.setattr(compare.Comparer, "measure", flushing)
    for _ in range(2):
        with (
            np.errstate(invalid="ignore"),
            pytest.raises(DeviceError, match=r"self-test.*denormals"),
        ):
            ErrorStats(0.01).add(*map(upload, noisy_pair()), ())


def test_doctor_tests_the_comparison(emulated, monkeypatch, capsys):
    monkeypatch.setattr(selftest, "variants", list)
    monkeypatch.setitem(compare._INTEGERS, "i", compare._INTEGERS["u"])
    assert main(["doctor"]) == 1
    assert "FAILED: it finds another squares than the CPU in random bits (int8)" in (
        capsys.readouterr().out
    )
