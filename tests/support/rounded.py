"""Arrays that were rounded before they were stored. They are the same on every machine."""

import math

import ml_dtypes
import numpy as np


def walk(shape):
    """Whole numbers from 0 to 1,000 or so that wander along every axis, from integer sums alone."""
    noise = (np.arange(math.prod(shape), dtype=np.uint64) ** 2 * 2654435761 >> 13) % 23
    waves = sum(abs(index * (7 + 4 * n) % 600 - 300) for n, index in enumerate(np.indices(shape)))
    return waves + noise.reshape(shape).astype(np.int64)


def shaved(values, kept):
    """With only that many fraction bits."""
    unsigned, dropped = f"u{values.itemsize}", ml_dtypes.finfo(values.dtype).nmant - kept
    return (values.view(unsigned) >> dropped << dropped).view(values.dtype)


def with_holes(values, *fills):
    """With a block of each fill value, and a few of each scattered about."""
    flat = values.copy().reshape(-1)
    for n, fill in enumerate(fills):
        flat[50 + 90 * n : 100 + 90 * n] = flat[7 + n :: 211] = fill
    return flat.reshape(values.shape)


def arrays(shape=(9, 20, 44)):
    """By name."""
    whole = walk(shape)
    positive, signed = (whole + 900) / 7, (whole - int(np.median(whole))) / 7
    return {
        "float32": shaved(positive.astype("f4"), 9),
        "negative": shaved(-positive.astype("f4"), 9),
        "signed": shaved(signed.astype("f4"), 7),
        "holes": with_holes(shaved(signed.astype("f4"), 7), np.nan, 1e20, -9999.9),
        "widened": positive.astype("f4").astype("f8"),
        "widened-holes": with_holes(signed.astype("f4").astype("f8"), np.nan, -999.9),
        "float16": shaved(signed.astype("f2"), 5),
        "bfloat16": shaved(positive.astype(ml_dtypes.bfloat16), 5),
        "complex": shaved(np.stack([positive, signed], -1).astype("f4"), 9).view("c8")[..., 0],
        "uint8": (whole % 40 * 5 + 3).astype("u1"),
        "int16": (whole * 10 - 4003).astype("i2"),
        "uint32": (whole * 1000 + 2**31 - 200_000).astype("u4"),
        "int64": whole * 3_600_000_000_000 - 10**15 + 1,
    }
