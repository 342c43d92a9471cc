"""Writes a synthetic snapshot of any size: a lattice, displaced in the Zel'dovich approximation."""

from __future__ import annotations

import contextlib
import itertools
import math
import numbers
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.cosmology.mock import linear_power
from gpuzarr.errors import UsageError, os_errors
from gpuzarr.format.settings import check_count
from gpuzarr.sources.snapshots.counts import FILES, HIGH_WORD, IN_FILE, TOTAL
from gpuzarr.sources.snapshots.gadget.headers import HEADER_RECORD, SPARE
from gpuzarr.storage.locations import Location

LABEL = "synthetic: a Zel'dovich mock by gpuzarr"

_FIELD_CELLS = 128
_STRIP_PARTICLES = 1 << 20
_MATTER, _HUBBLE = 0.3, 0.7
_CRITICAL_DENSITY = 27.7537  # in 1e10 h^2 solar masses to a cubic Mpc
_WORD = 1 << 32


def write_zeldovich_snapshot(
    folder: Location,
    side: int,
    *,
    files: int = 1,
    box: float | None = None,
    redshift: float = 0.0,
    seed: int = 0,
) -> list[Path]:
    """Write a synthetic snapshot of `side` cubed dark-matter particles, in Gadget's format 1.

    Lengths are in Mpc/h, velocities in Gadget's km/s, and masses in 1e10 solar masses over h.
    Returns the files, `snapshot.0` and so on, in `folder`. None that exists is replaced.

    Args:
        folder: The folder to write the files in.
        side: The number of particles along a side of the box.
        files: How many files to divide the particles among.
        box: The box's length. By default, 2 Mpc/h for each particle along a side.
        redshift: The snapshot's redshift. The displacements shrink as 1 / (1 + redshift).
        seed: The seed of the random density field.
    """
    side, files = check_count("side", side) or 1, check_count("files", files) or 1
    box = 2.0 * side if box is None else box
    if not (isinstance(box, numbers.Real) and 0 < box < math.inf and 0 <= redshift < math.inf):
        raise UsageError(f"box must be positive and redshift not negative, not {box}, {redshift}")
    edges = [side**3 * number // files for number in range(files + 1)]
    if side**3 > files * (_WORD // 2 - 1):
        raise UsageError(f"a Gadget file holds under 2^31 particles: use more than {files} files")
    paths = [Path(folder, f"snapshot.{number}") for number in range(files)]
    if taken := next((path for path in paths if path.exists()), None):
        raise UsageError(f"{taken} exists: choose another folder")
    lattice = _Lattice(side, float(box), redshift, seed)
    with os_errors(f"cannot write {folder}"), contextlib.ExitStack() as undo:
        Path(folder).mkdir(parents=True, exist_ok=True)
        for path, (start, stop) in zip(paths, itertools.pairwise(edges), strict=True):
            with path.open("xb") as file:
                undo.callback(path.unlink)
                _write_file(file, lattice, lattice.header(stop - start, files), start, stop)
        undo.pop_all()
    return paths


def _write_file(file: Any, lattice: _Lattice, header: bytes, start: int, stop: int) -> None:
    ids = np.dtype("<u4" if lattice.side**3 < _WORD else "<u8")
    offsets = []
    for nbytes in (len(header), *((stop - start) * size for size in (12, 12, ids.itemsize))):
        marker = (nbytes % _WORD).to_bytes(4, "little")
        offsets.append(file.tell() + file.write(marker))
        file.seek(offsets[-1] + nbytes)
        file.write(marker)

    def append(block: int, content: Any) -> None:
        file.seek(offsets[block])
        offsets[block] += file.write(content)

    append(0, header)
    for positions, velocities in lattice.particles(start, stop):
        append(1, positions.astype("<f4", copy=False))
        append(2, velocities.astype("<f4", copy=False))
        append(3, np.arange(start + 1, start + 1 + len(positions), dtype=ids))
        start += len(positions)


class _Lattice:
    """Generates the particles of a mock: a cubic lattice, displaced by a Gaussian field.

    Past `_FIELD_CELLS`, long waves are interpolated, and a tile of short ones repeats.
    """

    def __init__(self, side: int, box: float, redshift: float, seed: int) -> None:
        self.side, self._box, self._redshift = side, box, redshift
        chance, cells, scale = np.random.default_rng(seed), min(side, _FIELD_CELLS), 1 + redshift
        self._long = _displacements(chance, cells, box, 0) / np.float32(scale)
        self._short = None
        if side > cells:
            tile = _displacements(chance, cells, box * cells / side, math.pi * cells / box)
            self._short = tile / np.float32(scale)
        expansion = _MATTER * scale**3 + 1 - _MATTER
        growth_rate = (_MATTER * scale**3 / expansion) ** 0.55
        self._speed = np.float32(100 * math.sqrt(expansion / scale) * growth_rate)

    def header(self, count: int, files: int) -> bytes:
        """Return Gadget's header for one of `files` files, which holds `count` particles."""
        header, total = np.zeros((), HEADER_RECORD), self.side**3
        for name, value in {
            IN_FILE: count,
            TOTAL: total % _WORD,
            HIGH_WORD: total // _WORD,
            "MassTable": _MATTER * _CRITICAL_DENSITY * self._box**3 / total,
        }.items():
            header[name][1] = value
        for name, value in {
            "Time": 1 / (1 + self._redshift),
            "Redshift": self._redshift,
            FILES: files,
            "BoxSize": self._box,
            "Omega0": _MATTER,
            "OmegaLambda": 1 - _MATTER,
            "HubbleParam": _HUBBLE,
        }.items():
            header[name] = value
        header[SPARE] = LABEL.encode()
        return header.tobytes()

    def particles(self, start: int, stop: int) -> Iterator[tuple[Array, Array]]:
        """Yield positions and velocities in the lattice's order, some rows at a time."""
        side, box = self.side, np.float32(self._box)
        while start < stop:
            x, y = divmod(start // side, side)
            rows = min(side - y, max(_STRIP_PARTICLES // side, 1), -(-stop // side) - start // side)
            axes = np.array([x]), np.arange(y, y + rows), np.arange(side)
            shifts = self._shifts(axes)
            positions = shifts.copy()
            for axis, index in enumerate(np.ix_(*axes)):
                positions[..., axis] += ((index + 0.5) * (self._box / side)).astype(np.float32)
            positions -= np.floor(positions / box) * box
            positions[(positions < 0) | (positions >= min(box, self._box))] = 0
            taken = slice(start % side, min(rows * side, start % side + stop - start))
            yield positions.reshape(-1, 3)[taken], shifts.reshape(-1, 3)[taken] * self._speed
            start += taken.stop - taken.start

    def _shifts(self, axes: tuple[Array, ...]) -> Array:
        cells, shifts, tile = len(self._long), self._long, self._short
        for axis, index in enumerate(axes):
            below, rest = np.divmod(index * cells, self.side)
            share = (rest / self.side).astype(np.float32).reshape(-1, *[1] * (3 - axis))
            lower, upper = (shifts.take(at % cells, axis) for at in (below, below + 1))
            shifts = lower + share * (upper - lower)
            tile = None if tile is None else tile.take(index % cells, axis)
        return shifts if tile is None else shifts + tile


def _displacements(chance: np.random.Generator, cells: int, box: float, least: float) -> Array:
    """Return Gaussian displacements, with the waves from `least` to the Nyquist frequency.

    The last axis is x, y, z.
    """
    shape = (cells,) * 3
    waves = np.fft.rfftn(chance.standard_normal(shape, np.float32))
    axis = 2 * np.pi * np.fft.fftfreq(cells, box / cells)
    vectors = np.ix_(axis, axis, np.abs(axis[: cells // 2 + 1]))
    k = np.sqrt(vectors[0] ** 2 + vectors[1] ** 2 + vectors[2] ** 2)
    is_kept = (k > least) & (k < math.pi * cells / box)
    k[0, 0, 0] = 1
    waves *= is_kept * np.sqrt(linear_power(k) * (cells / box) ** 3) / k**2
    parts = [np.fft.irfftn(1j * vector * waves, shape, (0, 1, 2)) for vector in vectors]
    return np.stack(parts, axis=-1).astype(np.float32)
