"""Compares gpuzarr with the decoder that was written from the format's pages alone."""

import pytest

import gpuzarr
from tests.reference import decoder as reference
from tests.reference.bits import Malformed

with_each_decoder = pytest.mark.parametrize(
    "decode", [reference.decode, gpuzarr.decompress], ids=["reference", "gpuzarr"]
)


def fingerprint(array):
    """What must match between arrays. Bytes tell NaN payloads and signed zeros apart."""
    return array.dtype.str, array.shape, array.tobytes()


def outcomes(stream):
    """Each decoder's fingerprint of the stream, or None if it refuses."""
    results = []
    for decoder, refusal in (
        (reference.decode, Malformed),
        (gpuzarr.decompress, gpuzarr.GPUZarrError),
    ):
        try:
            results.append(fingerprint(decoder(stream)))
        except refusal:
            results.append(None)
    return results
