"""Sizes on real data, beside those of what people use today."""

import statistics

import numcodecs
import numpy as np
import pytest

import gpuzarr
from tests.support.cases import CORPUS
from tests.support.checks import assert_in_bound

BLOSC = numcodecs.Blosc("zstd", clevel=5, shuffle=numcodecs.Blosc.SHUFFLE)


def bit_rounded(array):
    return numcodecs.BitRound(9).encode(array)


@pytest.mark.parametrize(
    ("settings", "prepare", "least_gain"),
    [({"pointwise_error": 2**-10}, bit_rounded, 1.35), ({"lossless": True}, np.asarray, 1.0)],
    ids=["pointwise", "lossless"],
)
def test_dense_is_smaller_than_blosc(corpus, settings, prepare, least_gain):
    gains = []
    for name in CORPUS:
        array = np.load(corpus / f"{name}.npy")
        stream = gpuzarr.compress(array, **settings, mode="dense")
        assert_in_bound(gpuzarr.decompress(stream), array, settings)
        gains.append(len(BLOSC.encode(prepare(array))) / len(stream))
    assert statistics.geometric_mean(gains) >= least_gain
