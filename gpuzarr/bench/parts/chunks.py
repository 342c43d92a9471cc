"""Measures the cost of a call: the same values as one large chunk, and as many small ones."""

from __future__ import annotations

from gpuzarr.bench import fields
from gpuzarr.bench.request import Request
from gpuzarr.bench.speeds import Speed, Table, against_first, our_trial, race
from gpuzarr.indexing.regular_grid import RegularGrid

_DEFAULT_BYTES = 16 << 20
_SMALL_CHUNK = (16, 32, 32)


def measure(request: Request) -> list[Table]:
    """Time one large chunk and many small ones, in each mode."""
    values = fields.rough(fields.box_shape((request.nbytes or _DEFAULT_BYTES) // 4))
    small = [values[region].copy() for region in RegularGrid(values.shape, _SMALL_CHUNK).regions()]
    cases = {
        f"1 of {values.nbytes / 2**20:.4g} MiB": [values],
        f"{len(small)} of {small[0].nbytes / 2**10:.4g} KiB": small,
    }
    bound = fields.bound_of(values)
    rows: list[Speed] = []
    for mode in request.modes:
        trials = [
            our_trial(name, arrays, mode, request.threads, abs_error=bound)
            for name, arrays in cases.items()
        ]
        rows += against_first(race(trials, request.rounds))
    return [Table("Chunks: the same synthetic values, as shares of one chunk", tuple(rows))]
