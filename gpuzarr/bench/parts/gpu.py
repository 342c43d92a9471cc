"""Measures speed on a GPU: of data that stays there, and from host memory to host memory."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpuzarr.api import compress, decompress
from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.backends.cuda.gpu import import_cupy
from gpuzarr.backends.cuda.self_tested import self_tested_backend
from gpuzarr.bench import bitcomp, fields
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
from gpuzarr.bench.timing import Call
from gpuzarr.errors import DeviceError, GPUZarrError
from gpuzarr.format.header import make_header
from gpuzarr.format.settings import Settings
from gpuzarr.text import size_text

# With less, the figures would be those of the GPU's cache and of launching.
LEAST_BYTES = 1 << 30
CHUNK_BYTES = 4 << 20
MOCK_CELLS = 256
_ALIGNMENT = 16


def measure(request: Request) -> Iterator[Table]:
    """Yield two tables for each sample and bound: on the device, and from host to host."""
    gpu = self_tested_backend().gpu
    samples = request.samples or [Sample("synthetic rough field", fields.rough_cube(MOCK_CELLS))]
    try:
        for sample in samples:
            for range_error in request.range_errors or (fields.RANGE_ERROR,):
                with gpu.current(), (stream := gpu.new_stream()):
                    tables = _Bench(sample, range_error, request, stream).tables()
                    gpu.release_memory()
                yield from tables
    except GPUZarrError:
        raise
    except (MemoryError, RuntimeError) as error:  # CuPy's
        raise DeviceError(f"the benchmark failed on GPU {gpu.index}: {error}") from error


def event_seconds(call: Call) -> float:
    """Time a call between two events on the current stream, so any wait for Python counts too."""
    cuda = import_cupy().cuda
    start, end = cuda.Event(), cuda.Event()
    start.record()
    result = call()
    end.record()
    end.synchronize()
    del result  # not before its work is done
    return float(cuda.get_elapsed_time(start, end)) / 1e3


class _Bench:
    """Measures one sample at one bound, repeated along its first axis to whole chunks."""

    def __init__(self, sample: Sample, range_error: float, request: Request, stream: Any) -> None:
        self._sample, self._request, self._stream = sample, request, stream
        self._range_error, self._bound = range_error, sample.bound(range_error)
        self._backend = self_tested_backend()
        self._gpu = self._backend.gpu

        row_bytes = sample.values[:1].nbytes
        unit = _ALIGNMENT // np.gcd(row_bytes, _ALIGNMENT).item()
        self._chunk_rows = max(CHUNK_BYTES // row_bytes // unit, 1) * unit
        wanted = max(request.nbytes or 0, LEAST_BYTES, sample.values.nbytes)
        rows = -(-wanted // (self._chunk_rows * row_bytes)) * self._chunk_rows
        self._shape, self._nbytes = (rows, *sample.values.shape[1:]), rows * row_bytes

        self._host, self._host_out = self._pinned(), self._pinned()
        self._array = self._filled = self._repeated(sample.values, self._host)
        if sample.filled is not sample.values:
            self._filled = self._repeated(sample.filled, self._host_out)
        self._out = self._gpu.empty(self._shape, sample.values.dtype)
        self._notes: dict[str, None] = {}

    def tables(self) -> list[Table]:
        chunks = self._shape[0] // self._chunk_rows
        batch = f"{chunks} chunks of {self._nbytes / chunks / 2**20:.3g} MiB"
        resident = (
            *self._resident("one array", self._shape[0]),
            *self._resident(batch, self._chunk_rows),
        )
        notes = (
            *self._sample.notes,
            f"the input is {self._sample}, repeated to {size_text(self._nbytes)}",
            f"the bound is {self._range_error:g} of the range, and errors are of the last repeat",
            *self._notes,
        )
        name = self._gpu.name
        return [
            Table(f"GPU ({name}), device-resident, as shares of a device copy", resident, notes),
            Table(f"GPU ({name}), host to host, as shares of a pinned copy", self._host_to_host()),
        ]

    def _resident(self, case: str, rows: int) -> tuple[Speed, ...]:
        arrays, filled, outs = (
            [whole[at : at + rows] for at in range(0, len(whole), rows)]
            for whole in (self._array, self._filled, self._out)
        )
        copy = partial(self._out.__setitem__, ..., self._array)
        trials = [Trial(case, "device copy", self._nbytes, self._nbytes, copy, copy)]
        trials += [self._ours(case, mode, arrays, outs) for mode in self._request.modes]
        with contextlib.ExitStack() as stack:
            try:
                work = bitcomp.prepared(self._gpu, self._stream, filled, outs, self._bound)
                trials.append(self._bitcomp(case, stack.enter_context(work)))
            except (DeviceError, MemoryError) as error:
                self._notes[left_out("Bitcomp", error)] = None
            return against_first(race(trials, self._request.rounds, event_seconds))

    def _ours(self, case: str, mode: str, arrays: list[Array], outs: list[Array]) -> Trial:
        """Return a round trip as the pipeline makes it, which allocates streams and waits once."""
        settings = Settings(abs_error=self._bound, mode=mode, keep=self._sample.keep)
        header = make_header(arrays[0].shape, arrays[0].dtype, settings)
        encode = partial(self._backend.encode, header, arrays)
        streams = encode()
        bodies = [stream[len(header.encoded) :] for stream in streams]
        decode = partial(self._backend.decode, header, bodies, outs)
        size = sum(stream.size for stream in streams)
        error = check_error(self._error(decode, self._out), self._bound)
        return Trial(case, our_name(mode), self._nbytes, size, encode, decode, self._bound, error)

    def _bitcomp(self, case: str, work: bitcomp.Work) -> Trial:
        work.encode()
        size, error = work.compressed_nbytes(), self._error(work.decode, self._out)
        calls = work.encode, work.decode
        return Trial(case, "Bitcomp", self._nbytes, size, *calls, self._bound, error)

    def _host_to_host(self) -> tuple[Speed, ...]:
        """Time the public calls, from and into pinned memory."""
        case, nbytes, bound = "one array", self._nbytes, self._bound
        up, down = partial(self._out.set, self._host), partial(self._array.get, out=self._host_out)
        trials = [Trial(case, "pinned copy", nbytes, nbytes, up, down)]
        for mode in self._request.modes:
            settings: dict[str, Any] = {"abs_error": bound, "mode": mode, "keep": self._sample.keep}
            encode = partial(compress, self._host, device="cuda", **settings)
            stream = encode()
            decode = partial(decompress, stream, out=self._host_out, device="cuda")
            error = check_error(self._error(decode, self._host_out), bound)
            name = our_name(mode)
            trials.append(Trial(case, name, nbytes, len(stream), encode, decode, bound, error))
        return against_first(race(trials, self._request.rounds, event_seconds))

    def _error(self, decode: Call, out: Array) -> float:
        """Decode, and return the largest error in the last repeat of the sample.

        At the end of the array, where an offset of too few bits would show.
        """
        last = slice(-len(self._sample.values), None)
        out[last].view("u1").fill(0xFF)  # NaN, in every type
        decode()
        return replace(self._sample, values=self._host[last]).max_error(to_host(out[last]))

    def _pinned(self) -> Array:
        return np.ndarray(self._shape, self._sample.values.dtype, self._gpu.pinned(self._nbytes))

    def _repeated(self, values: Array, staging: Array) -> Array:
        for at in range(0, len(staging), len(values)):
            staging[at : at + len(values)] = values[: len(staging) - at]
        array = self._gpu.empty(self._shape, values.dtype)
        array.set(staging)
        self._stream.synchronize()
        return array
