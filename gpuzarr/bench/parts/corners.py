"""Measures whether any kind of array is much slower than 3-D float32 of the same size in bytes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.bench import fields
from gpuzarr.bench.request import Request
from gpuzarr.bench.speeds import Speed, Table, against_first, our_trial, race
from gpuzarr.text import shape_text, size_text

_DEFAULT_BYTES = 16 << 20
_MASKED_SHARE = 0.3

Corner = tuple[str, Array, dict[str, Any]]


def measure(request: Request) -> list[Table]:
    """Time each kind of array beside the plain one, in each mode."""
    cases = list(corners(request.nbytes or _DEFAULT_BYTES))
    rows: list[Speed] = []
    for mode in request.modes:
        trials = [our_trial(name, [a], mode, request.threads, **bound) for name, a, bound in cases]
        rows += against_first(race(trials, request.rounds))
    size = size_text(rows[0].nbytes)
    return [Table(f"Corners: synthetic arrays of {size}, as shares of plain float32", tuple(rows))]


def corners(nbytes: int) -> Iterator[Corner]:
    """Yield the name, values and bound of the plain array, and then of each other kind."""
    count, chance = nbytes // 4, np.random.default_rng(0)
    plain = fields.rough(fields.box_shape(count))
    yield _bounded(f"float32 {shape_text(plain.shape)}", plain)
    yield _bounded("float64", fields.rough(fields.box_shape(count // 2)).astype(np.float64))
    yield _bounded("N x 3 positions", fields.positions(count // 3))

    side = round(count ** (1 / 3)) | 1
    ragged = fields.rough((side, side + 2, count // (side * (side + 2)) | 1))
    yield _bounded(f"ragged {shape_text(ragged.shape)}", ragged)

    height = fields.smooth(plain.shape[1:])
    land = height > np.quantile(height, 1 - _MASKED_SHARE)
    scattered = chance.random(plain.shape, np.float32) < _MASKED_SHARE
    for name, mask in (("as land", land), ("scattered", scattered)):
        yield _bounded(f"{_MASKED_SHARE:.0%} NaN, {name}", np.where(mask, np.nan, plain))

    yield "pointwise bound", np.exp(plain), {"pointwise_error": fields.RANGE_ERROR}
    ids = np.arange(1, count // 2 + 1, dtype=np.int64)
    yield "int64 IDs, ordered", ids, {}
    yield "int64 IDs, shuffled", chance.permutation(ids), {}


def _bounded(name: str, values: Array) -> Corner:
    return name, values, {"abs_error": fields.bound_of(values)}
