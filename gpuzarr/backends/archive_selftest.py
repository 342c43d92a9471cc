"""The self-test's probe of the archive mode, whose bricks have classes and patches."""

from __future__ import annotations

import sys

import numpy as np

from gpuzarr.backends.arrays import as_stream, to_host
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.backends.protocol import Backend
from gpuzarr.errors import CorruptStreamError
from gpuzarr.format.elements import Element
from gpuzarr.format.header import make_header
from gpuzarr.format.settings import Settings


def find_archive_fault(backend: Backend, element: Element, is_pointwise: bool) -> str | None:
    """Say what the back end gets wrong in bricks of this type and kind of bound, if anything."""
    dtype = np.dtype(f"f{element.part_size}") if element.parts > 1 else element.dtype
    z, y, x = np.indices((6, 19, 40), sparse=True)
    probe = (40 * np.sin(x / 9) * np.cos(y / 7 + z / 5) + np.sin(x * y * z)).astype(dtype)
    probe[:, 3:6, 5:20], probe[2, 11, 7], probe[5, 15:] = np.nan, -np.inf, -1000
    probe.view(f"u{dtype.itemsize}")[1, 9, 3:6] = 1, 0, 2 ** (8 * dtype.itemsize - 1) - 2
    bound = {"pointwise_error": 0.05} if is_pointwise else {"abs_error": 0.3}
    settings = Settings(**bound, mode="archive", keep=(-1000.0,), limits=(-20.0, 30.0))  # type: ignore[arg-type]
    header, name = make_header(probe.shape, dtype, settings), f"a brick ({element.dtype})"

    def round_trip(device: Backend) -> tuple[bytes | None, bytes]:
        with device.current():
            [stream] = device.archive_coder(header).encode([device.place(probe)], [sys.maxsize])
        decoded, body = device.empty(header), as_stream(stream)[len(header.encoded) :]
        device.decode(header, [device.place(body)], [decoded])
        return stream, to_host(decoded).tobytes()

    expected, right = round_trip(CpuBackend(threads=1, instruction_set="portable"))
    try:
        stream, decoded = round_trip(backend)
    except CorruptStreamError:
        return f"it rejects its own stream of {name}"
    if stream != expected:
        return f"it encodes {name} to other bytes than the CPU"
    return None if decoded == right else f"it decodes {name} to other values than the CPU"
