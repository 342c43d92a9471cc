"""Measures the HDF5 filter through h5py, beside gzip and hdf5plugin's SZ3 and zfp.

The file is in memory and has no chunk cache, so each call runs its filter and waits for no disk.
"""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.bench.parts.codec import samples_for
from gpuzarr.bench.peers import arranged
from gpuzarr.bench.request import Request
from gpuzarr.bench.samples import Sample
from gpuzarr.bench.speeds import (
    Speed,
    Table,
    Trial,
    against_first,
    check_error,
    left_out,
    our_name,
    race,
)
from gpuzarr.errors import JobError, import_extra
from gpuzarr.format.tiling import Shape

_RANGE_ERROR = 1e-3
# The filter codes a chunk of this many values on one thread, as the others do.
_CHUNK_VALUES = 1 << 20


def measure(request: Request) -> Iterator[Table]:
    """Yield a table of all filters at each bound, for each sample."""
    h5py = import_extra("h5py", "hdf5", "the part hdf5")
    for sample in samples_for(request):
        with h5py.File(uuid.uuid4().hex, "w", "core", backing_store=False, rdcc_nbytes=0) as file:
            table = _table(file, sample, request)
        yield table


def _table(file: Any, sample: Sample, request: Request) -> Table:
    rows: list[Speed] = []
    reasons: dict[str, None] = {}
    for range_error in request.range_errors or (_RANGE_ERROR,):
        case, bound = f"{range_error:g}", sample.bound(range_error)
        trials = [_ours(file, case, sample, bound, mode) for mode in request.modes]
        for name in ("SZ3", "zfp"):
            try:
                trials.append(_theirs(file, case, sample, bound, name))
            except Exception as error:  # each library has its own
                reasons[left_out(name, error)] = None
        gzip = {"compression": "gzip", "shuffle": True}
        for name, options in {"gzip": gzip, "no filter": {}}.items():
            trials.append(_trial(file, case, name, sample.values, options))
        rows += against_first(race(trials, request.rounds))
    title = f"Through h5py, as shares of {rows[0].contender}: {sample}"
    return Table(title, tuple(rows), (*sample.notes, *reasons), "range error")


def _ours(file: Any, case: str, sample: Sample, bound: float, mode: str) -> Trial:
    options = import_module("gpuzarr.hdf5").Filter(abs_error=bound, keep=sample.keep, mode=mode)
    trial = _trial(file, case, our_name(mode), sample.values, options)
    error = check_error(sample.max_error(trial.decode()), bound)
    return replace(trial, bound=bound, max_error=error)


def _theirs(file: Any, case: str, sample: Sample, bound: float, name: str) -> Trial:
    plugins = import_extra("hdf5plugin", "bench", name)
    if sample.values.dtype.name not in ("float32", "float64"):
        raise JobError(f"it takes no {sample.values.dtype.name}")
    options = plugins.SZ3(absolute=bound) if name == "SZ3" else plugins.Zfp(accuracy=bound)
    trial = _trial(file, case, name, np.ascontiguousarray(arranged(sample.filled)), options)
    error = replace(sample, values=arranged(sample.values)).max_error(trial.decode())
    return replace(trial, bound=bound, max_error=error)


def _trial(file: Any, case: str, name: str, values: Array, options: Mapping[str, Any]) -> Trial:
    """Return the round trip of creating a dataset with these options, and reading all of one."""
    chunks = _chunk_shape(values.shape)

    def write() -> Any:  # a dataset with no name gives its room back when it is dropped
        return file.create_dataset(None, data=values, chunks=chunks, **options)

    stored = write()
    return Trial(case, name, values.nbytes, stored.id.get_storage_size(), write, lambda: stored[()])


def _chunk_shape(shape: Shape) -> Shape:
    """Cut the first axes into equal pieces, so that next to nothing is padding."""
    lengths, room = [], _CHUNK_VALUES
    for length in reversed(shape):
        pieces = -(-length // room)
        lengths.append(-(-length // pieces))
        room = max(room // length, 1)
    return tuple(reversed(lengths))
