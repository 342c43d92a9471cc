"""Round-trips probes on a back end, and compares every byte with the CPU's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from itertools import product

import numpy as np

from gpuzarr.backends.archive_selftest import find_archive_fault
from gpuzarr.backends.arrays import Array, as_stream, to_host
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.backends.plan import TO_VALUES
from gpuzarr.backends.protocol import Backend
from gpuzarr.backends.regions import read_region
from gpuzarr.errors import CorruptStreamError
from gpuzarr.format.elements import ELEMENTS, Element
from gpuzarr.format.header import Header, make_header
from gpuzarr.format.modes import ARCHIVE, GRID_MODES
from gpuzarr.format.region import as_index, lengths_of
from gpuzarr.format.settings import Settings


def _probes(element: Element, grid: str) -> Iterator[tuple[str, Array, Settings]]:
    """Yield the name, the values and the settings of each array that the self-test codes.

    They take every kind of tile, and would show flushed denormals or fused arithmetic.
    """
    dtype = np.dtype(f"f{element.part_size}") if element.parts > 1 else element.dtype
    rng = np.random.default_rng(1)
    z, y, x = np.indices((9, 20, 48), sparse=True)
    field = 40 * np.sin(x / 9) * np.cos(y / 7 + z / 5) + 50 + rng.normal(0, 0.3, (9, 20, 48))
    noise = rng.integers(0, 256, 1001 * dtype.itemsize, np.uint8).view(dtype)
    full_tile = field[:8, :16, :32]  # which a GPU reads, predicts and writes by shorter paths
    if not element.is_float:
        yield "smooth integers", field.astype(dtype), Settings()
        yield "a full tile", full_tile.astype(dtype), Settings()
        yield "random bits", noise, Settings()
        yield "integers with a step", (field // 4 * 3 + 2).astype(dtype), Settings()
        return

    is_pointwise = bool(grid)

    def bound(size: float, of_values: float) -> Settings:
        if grid == "M":
            return Settings(pointwise_error=size / of_values, abs_error=size * 10 / of_values)
        return Settings(pointwise_error=size / of_values) if grid else Settings(abs_error=size)

    loose = bound(0.1, 2)
    yield "a smooth field", (field - 50 * is_pointwise).astype(dtype), loose
    yield "a full tile", full_tile.astype(dtype), loose
    yield "random bits", noise, loose
    masked = field[:, :, :43].astype(dtype)
    masked[:, 3:9, 5:30], masked[2, 11, 7], masked[5, 12:] = np.nan, np.inf, -1000
    yield "masks", masked, replace(loose, keep=(-1000.0,), limits=(12.03, 88.0))
    spacing = 64 * 2.0 ** (1 - element.stored.digits)
    for ulps in (5.3,) if is_pointwise else (0.3, 5.3):
        yield "a tight bound", field[:4].astype(dtype), bound(ulps * spacing, 64)
    denormals = (field[0] * 10).astype(f"u{dtype.itemsize}").view(dtype)
    tiny = Settings(abs_error=7 * 2.0**element.stored.least_exponent)
    yield "denormals", denormals, loose if is_pointwise else tiny
    if not grid:
        rounded = (field - 30).astype(dtype)
        rounded.view(f"u{dtype.itemsize}")[...] >>= element.stored.digits - 5
        rounded.view(f"u{dtype.itemsize}")[...] <<= element.stored.digits - 5
        rounded[:, 3:9, 5:30], rounded[4:, 12:, 20:] = np.nan, -999.9
        yield "rounded values", rounded, Settings(lossless=True)


def variants() -> Iterator[tuple[Element, str, str]]:
    """Yield arguments for `find_fault` that cover every kernel whose type is installed."""
    for element in {e.kernel: e for e in reversed(ELEMENTS.values())}.values():
        if element.name != "bfloat16" or find_spec("ml_dtypes"):
            for mode, grid in product(GRID_MODES, ("", "P", "M") if element.is_float else ("",)):
                yield element, mode, grid
            if element.is_float:
                yield from ((element, ARCHIVE.name, grid) for grid in ("", "P"))


def find_fault(
    backend: Backend, element: Element, mode: str = "fast", grid: str = ""
) -> str | None:
    """Say what the back end gets wrong for this type, mode and kind of bound, if anything.

    `grid` is what the kind of bound puts before the type in `Header.kernel`.
    """
    if mode == ARCHIVE.name:
        return find_archive_fault(backend, element, bool(grid))
    reference = CpuBackend(threads=1, instruction_set="portable")
    for number, (name, probe, fast_settings) in enumerate(_probes(element, grid)):
        settings = replace(fast_settings, mode=mode)
        header = make_header(probe.shape, probe.dtype, settings)
        placed = backend.place(probe)
        [expected] = reference.encode(header, [probe])
        [stream] = backend.encode(header, [placed])
        if to_host(as_stream(stream)).tobytes() != expected:
            return f"it encodes {name} ({element.dtype}) to other bytes than the CPU"

        body = as_stream(expected)[len(header.encoded) :]
        right, decoded = reference.empty(header), backend.empty(header)
        reference.decode(header, [body], [right])
        try:
            backend.decode(header, [backend.place(body)], [decoded])
        except CorruptStreamError:
            return f"it rejects a sound stream of {name} ({element.dtype})"
        if to_host(decoded).tobytes() != right.tobytes():
            return f"it decodes {name} ({element.dtype}) to other values than the CPU"

        if number == 0 and not _reads_a_region(backend, header, body, right):
            return f"it reads a region of {name} ({element.dtype}) wrongly"
        if not _adds_alike(backend, reference, header, right):
            return f"it adds {name} ({element.dtype}) to another sum than the CPU"
        if element.is_float and not _converts_alike(backend, reference, header, probe):
            return f"it turns {name} ({element.dtype}) into other codes than the CPU"
        if not element.is_float:
            if right.tobytes() != probe.tobytes():
                return f"it changes {name} ({element.dtype})"
        elif backend.extremes(header, placed) != reference.extremes(header, probe):
            return f"it finds another range for {name} ({element.dtype})"
        elif not _within(probe, right, header):
            return f"it breaks the bound on {name} ({element.dtype})"
    return None


def _reads_a_region(backend: Backend, header: Header, body: Array, decoded: Array) -> bool:
    """Return whether the back end rightly decodes the far corner, without the first tiles."""
    ranges = tuple(range(2 * length // 3, length) for length in header.shape)
    out = backend.empty(header, lengths_of(ranges))
    try:
        read_region(backend, header, body, ranges, out)
    except CorruptStreamError:
        return False
    return bool(to_host(out).tobytes() == decoded[as_index(ranges)].tobytes())


def _adds_alike(backend: Backend, reference: Backend, header: Header, decoded: Array) -> bool:
    def add(device: Backend) -> tuple[list[float], bytes]:
        total, other = device.place(decoded.copy()), device.place(np.roll(decoded, 5))
        return list(device.add(header, total, other)), to_host(total).tobytes()

    return header.is_pointwise or add(backend) == add(reference)


def _converts_alike(backend: Backend, reference: Backend, header: Header, probe: Array) -> bool:
    def convert(device: Backend) -> tuple[bool, bytes]:
        values = device.place(probe.copy())
        codes = device.place(np.zeros(probe.shape, header.element.code_dtype))
        is_left_out = device.convert(header, values, codes, 24)
        device.convert(header, values, codes, TO_VALUES)
        return is_left_out, to_host(codes).tobytes() + to_host(values).tobytes()

    return header.is_pointwise or convert(backend) == convert(reference)


def _within(original: Array, decoded: Array, header: Header) -> bool:
    with np.errstate(all="ignore"):
        bound = header.bound * (np.abs(original.astype("f8")) if header.is_pointwise else 1)
        error = np.abs(original.astype("f8") - decoded.astype("f8"))
        close = error <= np.maximum(bound, header.floor)
    bits = f"u{original.itemsize}"
    return bool(np.all(close | (original.view(bits) == decoded.view(bits))))
