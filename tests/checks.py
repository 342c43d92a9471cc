"""Assertions that many tests share. None of them relies on gpuzarr's own arithmetic."""

from fractions import Fraction

import numpy as np


def bits(array):
    """The values' bits, whatever the byte order."""
    array = np.asarray(array)
    return array.astype(array.dtype.newbyteorder("=")).view(f"u{array.itemsize}")


def assert_same_bits(actual, expected):
    assert (actual.shape, actual.dtype.name) == (expected.shape, expected.dtype.name)
    np.testing.assert_array_equal(bits(actual), bits(expected))


def assert_within(decoded, original, bound):
    """Non-finite values have their bits, and the rest are in bound in exact arithmetic."""
    decoded, original = np.asarray(decoded), np.asarray(original)
    assert (decoded.shape, decoded.dtype.name) == (original.shape, original.dtype.name)
    finite = np.isfinite(original)
    np.testing.assert_array_equal(bits(decoded)[~finite], bits(original)[~finite])
    ours, theirs = decoded[finite].astype("f8"), original[finite].astype("f8")
    with np.errstate(over="ignore"):
        error = np.abs(ours - theirs)
    assert np.all(error <= bound), f"an error of {error.max()} is over the bound {bound}"
    # Rounding is monotonic, so only a difference that came out as the bound could hide a breach.
    at_edge = error == bound
    for a, b in set(zip(ours[at_edge].tolist(), theirs[at_edge].tolist(), strict=True)):
        assert abs(Fraction(a) - Fraction(b)) <= Fraction(bound)
