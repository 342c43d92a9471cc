"""Measures what more threads gain on one large array."""

from __future__ import annotations

from gpuzarr.backends.cpu import usable_cores
from gpuzarr.bench import fields
from gpuzarr.bench.request import Request
from gpuzarr.bench.speeds import Speed, Table, against_first, our_trial, race
from gpuzarr.text import size_text

_DEFAULT_BYTES = 256 << 20


def measure(request: Request) -> list[Table]:
    """Time one thread, two, and as many as were requested, in each mode."""
    values = fields.rough(fields.box_shape((request.nbytes or _DEFAULT_BYTES) // 4))
    bound, counts = fields.bound_of(values), sorted({1, 2, request.threads})
    rows: list[Speed] = []
    for mode in request.modes:
        trials = [
            our_trial(f"{n} thread{'s' * (n > 1)}", [values], mode, n, abs_error=bound)
            for n in counts
        ]
        rows += against_first(race(trials, request.rounds))
    title = f"Threads: a synthetic array of {size_text(values.nbytes)}, as shares of one thread"
    notes = ("there are more threads than cores",) if counts[-1] > usable_cores() else ()
    return [Table(title, tuple(rows), notes)]
