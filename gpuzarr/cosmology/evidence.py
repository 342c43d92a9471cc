"""Compares the power spectrum of a store with its source's.

A GPU rounds its sums differently from the CPU. Where that could change the verdict, the CPU takes
both spectra again, so the verdict does not depend on the device.
"""

from __future__ import annotations

import math
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.cosmology.measuring import Measurement, Measurer
from gpuzarr.cosmology.meshes import GridMeshes, ParticleMeshes
from gpuzarr.cosmology.scales.lengths import MASS_NAMES
from gpuzarr.errors import UsageError
from gpuzarr.format.elements import is_element, is_float
from gpuzarr.messages import Message, Setting
from gpuzarr.pipelines.planning.plan import field_name
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.verification.pair import Pair
from gpuzarr.pipelines.verification.verdict import SpectrumVerdict
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.snapshots import layout

TOLERANCE = 0.01
CELLS = range(4, 16385)

_FEWEST_CELLS = 32
# A lattice has no power at all, so no ratio. Below this share of the shot noise, a change in
# power is measured against that share.
_FLOOR = 1e-4
_DENSITY_WORDS = {"density", "densities", "dens", "rho", "delta", "overdensity"}
# A mesh does not resolve a cut-out or a zoom with this many particles, and this many empty cells,
# to each cell that they fill.
_CROWD = 100


@dataclass(frozen=True)
class Request:
    """The user's settings for comparing spectra. The default mesh follows the particles' number."""

    tolerance: float = TOLERANCE
    cells: int | None = None
    device: str | None = None


class Evidence(NamedTuple):
    """The comparison of one array's spectra, with what a plot of it needs."""

    verdict: SpectrumVerdict
    box: layout.Box
    projections: tuple[Array, Array]
    """The source's density and the store's, over the source's mean, along the last axis."""
    warnings: tuple[str, ...] = ()


def subjects_of(source: Source) -> list[SourceArray]:
    """Return the arrays that have a power spectrum, or raise UsageError if there are none."""
    subjects = spectrum_subjects(source)
    if not subjects:
        raise UsageError(
            f"{source.name} has nothing to take a power spectrum of: that needs N x 3 "
            "Coordinates, or a 3-D grid that is alone or is named as a density"
        )
    return subjects


def spectrum_subjects(source: Source) -> list[SourceArray]:
    """Return the positions of each type of particle, and the density grids."""
    return [array for array in source.arrays if _is_subject(field_name(source, array), array)]


def particle_positions(source: Source) -> list[SourceArray]:
    """Return the positions of each type of particle."""
    return [array for array in spectrum_subjects(source) if len(array.shape) == 2]


def _is_subject(name: str, array: SourceArray) -> bool:
    if not is_element(array.dtype) or array.dtype.kind in "bc" or 0 in array.shape:
        return False
    if len(array.shape) == 3:
        is_density = not array.path or not _DENSITY_WORDS.isdisjoint(layout.words_of(name))
        # A refined level covers only a part of the box.
        return is_density and min(array.shape) > 1 and not layout.level_of(array.path)
    is_main = len(layout.words_of(name)) == 1 and layout.is_position(name, array)
    return array.shape[1:] == (3,) and is_float(array.dtype) and (is_main or not array.path)


def compare_spectra(
    runner: Runner, source: Source, pair: Pair, sound: Mapping[str, Pair], request: Request
) -> Evidence:
    """Compare the spectrum of one array in a store with its source's.

    The pair has been verified, so its extremes are known. `sound` may hold its particles' masses.
    """
    box, shape = layout.box_of(source), pair.stored.shape
    if len(shape) == 3:
        grid = GridMeshes(box or layout.Box((0.0,) * 3, shape), shape)
        return _compare(runner, pair, None, grid, request)
    meshes = ParticleMeshes(box or box_around(pair), request.cells or _cells_for(shape[0]))
    return _compare(runner, pair, masses_of(pair.stored, sound), meshes, request)


def box_around(positions: Pair) -> layout.Box:
    """Return the cube that spans some verified positions."""
    stats = positions.findings.stats
    side = stats.most - stats.least
    around = ((stats.least,) * 3, (side,) * 3) if 0 < side < math.inf else None
    return layout.Box(*(around or ((0.0,) * 3, (1.0,) * 3)))


def masses_of(positions: SourceArray, sound: Mapping[str, Pair]) -> Pair | None:
    """Return the masses that go with these positions, or None for tracers, which are counted."""
    for name in MASS_NAMES:
        pair = sound.get(posixpath.join(posixpath.dirname(positions.path), name))
        if pair and pair.stored.shape == positions.shape[:1] and pair.findings.stats.most > 0:
            return pair
    return None


def _cells_for(particles: int) -> int:
    """Return the default cells a side: a power of two, with a cell for each particle at least."""
    return min(max(1 << -(-(particles - 1).bit_length() // 3), _FEWEST_CELLS), CELLS[-1])


def _compare(
    runner: Runner,
    pair: Pair,
    masses: Pair | None,
    meshes: ParticleMeshes | GridMeshes,
    request: Request,
) -> Evidence:
    is_grid = isinstance(meshes, GridMeshes)
    # A grid with negative values is a contrast already.
    norm = math.prod(pair.stored.shape) if is_grid and pair.findings.stats.least < 0 else None
    measurer = Measurer(runner, meshes, pair.checker.keep, request.device)
    ours = measurer.measure(pair.block_reader, masses.block_reader if masses else None, norm)
    decoded_masses = masses.checker.decoded if masses else None
    theirs = measurer.measure(_in_portions(pair), decoded_masses, ours.norm)
    floor = 0.0 if is_grid else _FLOOR * (math.prod(meshes.box.sides) / pair.stored.shape[0])
    if measurer.used_gpu and not _is_clear(ours, theirs, floor, request.tolerance):
        return _compare(runner, pair, masses, meshes, replace(request, device="cpu"))

    before, after = ours.spectrum.power, theirs.spectrum.power
    with np.errstate(divide="ignore", invalid="ignore"):
        deviation = np.where(before == after, 0, (after - before) / np.maximum(before, floor))
    verdict = SpectrumVerdict(
        pair.stored.path,
        meshes.meshes[-1].nyquist,
        request.tolerance,
        *(tuple(values.tolist()) for values in (ours.spectrum.k, before, after, deviation)),
    )
    warnings = [
        f"the CPU worked on the power spectrum of /{verdict.path} in place of the GPU, as {reason}"
        for reason in sorted(measurer.obstacles)
    ]
    count, cells = pair.stored.shape[0], math.prod(meshes.meshes[-1].shape)
    if not is_grid and not request.cells and 0 < _CROWD * ours.filled < min(count, cells):
        warnings.append(
            Message(
                "the {:,} particles of /{} fill only {:,} cells of the mesh, so their power "
                "spectrum shows little of them: try {}",
                count,
                verdict.path,
                ours.filled,
                Setting("spectrum_mesh", CELLS[-1]),
            )
        )
    return Evidence(verdict, meshes.box, (ours.projection, theirs.projection), tuple(warnings))


def _is_clear(ours: Measurement, theirs: Measurement, floor: float, tolerance: float) -> bool:
    """Whether the verdict would be the same under another device's rounding."""
    with np.errstate(over="ignore", invalid="ignore"):
        change = np.abs(theirs.spectrum.power - ours.spectrum.power)
        allowed = tolerance * np.maximum(ours.spectrum.power, floor)
        doubt = (1 + tolerance) * ours.rounding + theirs.rounding
        return bool((change + doubt <= allowed).all() or (change - doubt > allowed).any())


def _in_portions(pair: Pair) -> BlockReader:
    decoded = pair.checker.decoded
    return replace(decoded, blocks=replace(decoded.blocks, piece=pair.checker.portion))
