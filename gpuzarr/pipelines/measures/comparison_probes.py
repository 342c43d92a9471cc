"""Makes the pairs of arrays on which a GPU's comparison is tested against the CPU's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.backends.cuda.compare import Rule
from gpuzarr.format.elements import Element

_SHAPE = 5, 41, 48  # more values than one block of threads takes


class Probe(NamedTuple):
    """An original array and a stand-in for its decoded values. Both have three axes."""

    name: str
    original: Array
    decoded: Array
    rule: Rule


def probes(element: Element) -> Iterator[Probe]:
    """Yield probes that would show flushed denormals, fused arithmetic or a misread type."""
    rng, dtype = np.random.default_rng(1), element.dtype
    shape = *_SHAPE[:-1], _SHAPE[-1] * dtype.itemsize
    noise = rng.integers(0, 2 if dtype.kind == "b" else 256, (2, *shape), np.uint8).view(dtype)
    noise[1, :, ::2] = noise[0, :, ::2]
    yield Probe("random bits", noise[0], noise[1], Rule(None, False, False, ()))
    if not element.is_float:
        return

    part = np.dtype(f"f{element.part_size}") if element.parts > 1 else dtype
    field = rng.normal(0, 4, _SHAPE)
    moved = field + rng.uniform(-0.55, 0.55, _SHAPE)
    field[0, :3, :9], moved[0, 1:4, :9] = np.nan, np.nan
    field[1, :3, :9], moved[1, 1:4, :9] = -1000, -1000
    tiny = 2.0**element.stored.least_exponent
    # Errors that round to either bound, or meet it exactly.
    field[2, 0, :8] = -tiny, 0, tiny, 8, -8, 10, 30, 0.7
    moved[2, 0, :8] = 0.5, 0.5, 0.5, 8.5, -8.5, 13, 21, 0.7 * 1.3
    field_pair = field.astype(part).view(dtype), moved.astype(part).view(dtype)
    yield Probe("a field", *field_pair, Rule(0.5, False, True, (-1000.0,)))
    yield Probe("a field under a pointwise bound", *field_pair, Rule(0.3, True, True, ()))
    yield Probe("a field under a floor", *field_pair, Rule(0.06, True, True, (), floor=0.5))

    steps = rng.integers(0, 20, (2, 2, 9, 16)).astype(f"u{part.itemsize}").view(dtype)
    yield Probe("denormals", steps[0], steps[1], Rule(7 * tiny, False, True, (3 * tiny,)))
    yield Probe("denormals under a pointwise bound", steps[0], steps[1], Rule(0.3, True, True, ()))
