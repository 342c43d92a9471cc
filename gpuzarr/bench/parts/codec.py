"""Measures ratio, speed and error on the CPU, beside each peer that is installed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpuzarr.api import compress, decompress
from gpuzarr.backends.arrays import Array
from gpuzarr.bench import fields
from gpuzarr.bench.peers import PEERS, Peer, arranged, blosc_in_one_thread
from gpuzarr.bench.request import Request
from gpuzarr.bench.samples import Sample
from gpuzarr.bench.speeds import Table, Trial, check_error, left_out, our_name, race
from gpuzarr.errors import JobError

_RANGE_ERRORS = (1e-2, 1e-3, 1e-4)
_DEFAULT_BYTES = 8 << 20

Mapper = Callable[..., Iterator[Any]]


def measure(request: Request) -> Iterator[Table]:
    """Yield a table of all contenders at each bound, for each sample."""
    with blosc_in_one_thread(), ThreadPoolExecutor(request.threads) as pool:
        for sample in samples_for(request):
            yield _table(sample, request, pool.map if request.threads > 1 else map)


def samples_for(request: Request) -> Iterable[Sample]:
    """Return the user's samples, or else synthetic ones."""
    return request.samples or _mock_samples(request.nbytes or _DEFAULT_BYTES)


def _mock_samples(nbytes: int) -> Iterator[Sample]:
    """Yield synthetic samples. None has a repeat in it, which a peer's dictionary could find."""
    cells, side = round((nbytes / 4) ** (1 / 3)), math.isqrt(nbytes // 8)
    yield Sample("synthetic rough field", fields.rough_cube(cells))
    yield Sample("synthetic smooth field", fields.smooth((side, side)))
    yield Sample("synthetic positions", fields.positions(nbytes // 12))


def _table(sample: Sample, request: Request, mapper: Mapper) -> Table:
    trials: list[Trial] = []
    reasons: dict[str, None] = {}
    cases = [(f"{e:g}", sample.bound(e)) for e in request.range_errors or _RANGE_ERRORS]
    for case, bound in (*cases, ("exact", None)):
        if bound:
            trials += [_ours(case, sample, bound, mode, request.threads) for mode in request.modes]
        for peer in (peer for peer in PEERS if peer.is_lossy == bool(bound)):
            try:
                trials.append(_theirs(case, sample, bound, peer, request.threads, mapper))
            except Exception as error:  # each library has its own
                reasons[left_out(peer.name, error)] = None
    threads = f"{request.threads} thread{'s' * (request.threads > 1)}"
    rows = tuple(race(trials, request.rounds))
    return Table(f"Codec, {threads}: {sample}", rows, (*sample.notes, *reasons), "range error")


def _ours(case: str, sample: Sample, bound: float, mode: str, threads: int) -> Trial:
    values, keep = sample.values, sample.keep
    encode = partial(compress, values, abs_error=bound, keep=keep, mode=mode, threads=threads)
    stream = encode()
    decode = partial(decompress, stream, threads=threads)
    error = check_error(sample.max_error(decode()), bound)
    return Trial(case, our_name(mode), values.nbytes, len(stream), encode, decode, bound, error)


def _theirs(
    case: str, sample: Sample, bound: float | None, peer: Peer, threads: int, mapper: Mapper
) -> Trial:
    """Return a peer's round trip, in which each thread takes a slab of the first axis."""
    module, values = peer.load(threads), arranged(sample.filled)
    if peer.types and values.dtype.name not in peer.types:
        raise JobError(f"it takes no {values.dtype.name}")
    slabs = np.array_split(values, min(threads, len(values)))
    coders = [peer.prepare(module, slab, bound or 0.0) for slab in slabs]

    def encode() -> list[Any]:
        return list(mapper(lambda coder: coder.encode(), coders))

    def decode() -> list[Array]:
        return list(mapper(lambda coder, stream: coder.decode(stream), coders, streams))

    streams = encode()
    size = sum(len(stream) if isinstance(stream, bytes) else stream.nbytes for stream in streams)
    decoded = np.concatenate([slab.ravel() for slab in decode()]).reshape(values.shape)
    error = replace(sample, values=arranged(sample.values)).max_error(decoded)
    return Trial(case, peer.name, values.nbytes, size, encode, decode, bound, error)
