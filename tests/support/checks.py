"""Assertions that many tests share. None of them relies on gpuzarr's own arithmetic."""

from fractions import Fraction

import numpy as np


def parts(array):
    """The values in native byte order, with the parts of complex numbers as a last axis."""
    array = np.asarray(array)
    array = array.astype(array.dtype.newbyteorder("="))
    return np.stack([array.real, array.imag], axis=-1) if array.dtype.kind == "c" else array


def bits(array):
    """The bits of the values or their parts, whatever the byte order."""
    array = parts(array)
    return array.view(f"u{array.itemsize}")


def assert_same_bits(actual, expected):
    assert (actual.shape, actual.dtype.name) == (expected.shape, expected.dtype.name)
    np.testing.assert_array_equal(bits(actual), bits(expected))


def _finite_pairs(decoded, original):
    """Check that non-finite values have their bits, and return the others as float64."""
    decoded, original = np.asarray(decoded), np.asarray(original)
    assert (decoded.shape, decoded.dtype.name) == (original.shape, original.dtype.name)
    with np.errstate(invalid="ignore"):  # bfloat16 has signalling NaNs signal here
        finite = np.isfinite(parts(original))
    np.testing.assert_array_equal(bits(decoded)[~finite], bits(original)[~finite])
    return parts(decoded)[finite].astype("f8"), parts(original)[finite].astype("f8")


def assert_within(decoded, original, bound):
    """Non-finite values have their bits, and the rest are in bound in exact arithmetic."""
    ours, theirs = _finite_pairs(decoded, original)
    with np.errstate(over="ignore"):
        error = np.abs(ours - theirs)
    assert np.all(error <= bound), f"an error of {error.max()} is over the bound {bound}"
    # Rounding is monotonic, so only a difference that came out as the bound could hide a breach.
    at_edge = error == bound
    for a, b in set(zip(ours[at_edge].tolist(), theirs[at_edge].tolist(), strict=True)):
        assert abs(Fraction(a) - Fraction(b)) <= Fraction(bound)


def assert_within_share(decoded, original, share):
    """The same for a pointwise bound, which also keeps every sign and zero."""
    ours, theirs = _finite_pairs(decoded, original)
    np.testing.assert_array_equal(np.signbit(ours), np.signbit(theirs))
    np.testing.assert_array_equal(ours == 0, theirs == 0)
    with np.errstate(under="ignore"):
        error, bound = np.abs(ours - theirs), share * np.abs(theirs)
    # Each side is rounded once, and rounding is monotonic, so only a tie could hide a breach.
    assert np.all(error <= bound), f"{theirs[error > bound][:3]} moved by over {share} of itself"
    at_edge = (error == bound) & (error > 0)
    for a, b in set(zip(ours[at_edge].tolist(), theirs[at_edge].tolist(), strict=True)):
        assert abs(Fraction(a) - Fraction(b)) <= Fraction(share) * abs(Fraction(b))


def assert_within_either(decoded, original, share, floor):
    """The same for a pointwise bound with a floor, which keeps zeros and turns no sign round."""
    ours, theirs = _finite_pairs(decoded, original)
    assert np.all((np.sign(ours) == np.sign(theirs)) | (ours == 0))
    with np.errstate(under="ignore"):
        error, bound = np.abs(ours - theirs), np.maximum(share * np.abs(theirs), floor)
    assert np.all(error <= bound), f"{theirs[error > bound][:3]} moved by over both bounds"
    at_edge = error == bound
    for a, b in set(zip(ours[at_edge].tolist(), theirs[at_edge].tolist(), strict=True)):
        assert abs(Fraction(a) - Fraction(b)) <= max(Fraction(share) * abs(Fraction(b)), floor)


def assert_in_bound(decoded, original, settings):
    """Whichever bound the settings have holds. With none, every bit is kept."""
    if "abs_error" in settings and "pointwise_error" in settings:
        assert_within_either(decoded, original, settings["pointwise_error"], settings["abs_error"])
    elif "abs_error" in settings:
        assert_within(decoded, original, settings["abs_error"])
    elif "pointwise_error" in settings:
        assert_within_share(decoded, original, settings["pointwise_error"])
    else:
        assert_same_bits(decoded, original)
