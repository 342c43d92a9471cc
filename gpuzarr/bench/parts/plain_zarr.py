"""Times writing and reading through Zarr's own calls, with our codec and with its default zstd."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import zarr

from gpuzarr.backends.arrays import Array
from gpuzarr.bench import fields
from gpuzarr.bench.request import Request
from gpuzarr.bench.scratch import clearing, folder_bytes, scratch_folder
from gpuzarr.bench.speeds import Table, Trial, against_first, our_name, race
from gpuzarr.codecs.zarr3 import GPUZarrCodec
from gpuzarr.text import shape_text, size_text

_DEFAULT_BYTES = 256 << 20
_CHUNK = (64, 128, 128)


def measure(request: Request) -> list[Table]:
    """Time a write and a read of one synthetic array with each codec."""
    values = fields.rough(fields.box_shape((request.nbytes or _DEFAULT_BYTES) // 4))
    mode = "dense" if request.mode == "archive" else request.mode  # Zarr cannot write that one
    codec = GPUZarrCodec(abs_error=fields.bound_of(values), mode=mode or "fast")
    contenders: dict[str, dict[str, Any]] = {
        "default zstd": {},
        our_name(codec.mode): {"serializer": codec, "compressors": None},
    }
    with scratch_folder(request.scratch, 2 * values.nbytes) as folder:
        trials = [_trial(values, folder / name, codecs) for name, codecs in contenders.items()]
        stopwatch = clearing({trial.encode: folder / trial.contender for trial in trials})
        rows = against_first(race(trials, request.rounds, stopwatch))
    title = f"Plain Zarr: a synthetic array of {size_text(values.nbytes)}, as shares of zstd"
    note = f"to encode is to write a store in {folder.parent}, and to decode is to read it back"
    return [Table(title, rows, (note,), "chunks")]


def _trial(values: Array, store: Path, codecs: dict[str, Any]) -> Trial:
    chunks = tuple(map(min, _CHUNK, values.shape))

    def write() -> None:
        layout: dict[str, Any] = {"shape": values.shape, "dtype": values.dtype, "chunks": chunks}
        zarr.create_array(store, **layout, **codecs)[...] = values

    def read() -> Array:
        return zarr.open_array(store, mode="r")[...]

    write()
    return Trial(shape_text(chunks), store.name, values.nbytes, folder_bytes(store), write, read)
