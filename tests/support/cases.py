"""Seeded arrays with settings, on which every back end must give the same bytes."""

import os

import numpy as np
import pytest

from tests.support import awkward

INTEGER_TYPES = ["bool", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
FLOAT_TYPES = ["f2", "f4", "f8"]

CORPUS = [
    "ccsm_seaice",
    "cesm_prect",
    "cesm_ts",
    "cfd_pressure_2d_f64",
    "galaxies_pos",
    "lensing_convergence",
    "lensing_potential_f64",
    "nbody_vel",
    "nyx_temperature",
    "pop_ocean_u",
    "seismic_field_2d",
    "turb_vorticity_3d",
]

AWKWARD = [pytest.param(array, bound, id=name) for name, array, bound in awkward.cases()]


def examples(usual):
    """Return how many random cases a test draws. GPUZARR_TEST_EXAMPLES asks for a longer run."""
    return int(os.environ.get("GPUZARR_TEST_EXAMPLES", usual))


def corpus_case(folder, name, range_error):
    array = np.load(folder / f"{name}.npy")
    fill = np.abs(array) > 1e30
    bound = range_error * float(np.ptp(array[~fill]))
    return array, {"abs_error": bound, "keep": np.unique(array[fill]).tolist()}


def random_shape(rng):
    rank = rng.integers(1, 5)
    longest = [9000, 150, 40, 14][rank - 1]
    shape = rng.integers(1, longest, rank)
    if rng.random() < 0.4:
        shape[-1] = -(-shape[-1] // 8) * 8  # rows that a GPU loads as vectors
    return (*shape.tolist(), *([3] if rng.random() < 0.1 else []))


def _surface(rng, shape):
    """Noise summed up to twice along each axis, so that every predictor gets to win."""
    values = rng.standard_normal(shape) * (rng.random(shape) < rng.choice([0.01, 1, 1]))
    for axis in range(len(shape)):
        for _ in range(rng.integers(3)):
            values = values.cumsum(axis)
    return values


def random_case(dtype, seed):
    """An array and settings that mix shapes, layouts, masks, patches and tile kinds."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    shape = random_shape(rng)
    values = _surface(rng, shape)
    if dtype.kind == "b":
        return values > 0.5, {}
    if dtype.kind != "f":
        values *= 2.0 ** rng.uniform(0, 8 * dtype.itemsize - 2) / (np.abs(values).max() + 1)
        return (values.astype("i8") + rng.choice([0, 2**31, 2**62])).astype(dtype), {}

    values = values / (np.abs(values).max() + 1) * 100 + rng.choice([0, 0, 300])
    for special in rng.choice(
        [np.nan, np.inf, -np.inf, -999, 0, 6e4, 50.5], rng.choice([0, 1, 2, 6])
    ):
        blob = _surface(rng, shape)
        values[blob > np.quantile(blob, rng.choice([0.4, 0.9, 0.999]))] = special
    settings = {"abs_error": 100 * float(np.finfo(dtype).eps) ** rng.uniform(0.1, 1.15)}
    if rng.random() < 0.3:
        settings["keep"] = (-999, 50.5)
    if rng.random() < 0.3:
        settings["limits"] = (rng.choice([0, -20.1]), 50.5)
    if rng.random() < 0.05:
        settings = {"lossless": True}
    array = values.astype(dtype)
    return (np.asfortranarray(array) if rng.random() < 0.15 else array), settings
