"""The looser bounds of the preset "cosmology-compact". docs/halos.md has the evidence for them."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from gpuzarr.cosmology import preset
from gpuzarr.cosmology.evidence import particle_positions
from gpuzarr.cosmology.scales import lengths
from gpuzarr.pipelines.planning.rules import Rule
from gpuzarr.pipelines.planning.units import UnknownScaleError, stated
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.snapshots import layout

SPACING_ERROR = 1e-3
SOFTENING_ERROR = SPACING_ERROR / lengths.USUAL_SOFTENING
"""Positions get the lesser of these shares of the mean spacing and of the softening length."""
VELOCITY_ERROR = 0.25
"""Of the velocities' range, over the particles along a side of the box. The range is set by the
largest halo, and the dispersion of the smallest falls with the mean spacing."""
MOST_VELOCITY_ERROR = 3e-3
LATEST_START = 20
"""A snapshot above this redshift is like initial conditions, of which halos show nothing."""


def compact_bounds(source: Source) -> dict[str, Rule]:
    """Return the rules of the preset "cosmology", but looser for the particles' phase space."""
    rules = {n: replace(rule, earlier=None) for n, rule in preset.cosmology_bounds(source).items()}
    positions = [
        array
        for array in particle_positions(source)
        if layout.particle_type(array.path) is not None and array.path in rules
    ]
    box, is_early = layout.box_of(source), (stated(source, "Redshift") or 0) > LATEST_START
    if box is None or is_early:
        cause = "there is no box size, and so no mean spacing"
        if is_early:
            cause = f"above a redshift of {LATEST_START} the particles have hardly moved"
        warning = f"{cause}, so the bounds are the tighter ones of the preset cosmology"
        source.warnings += [warning] * bool(positions)
        return rules
    for array in positions:
        group = array.path.rpartition("/")[0]
        spacing = lengths.mean_spacing(source, array)
        rules[array.path] = _position_rule(source, array, box, spacing)
        share = min(VELOCITY_ERROR * spacing / min(box.sides), MOST_VELOCITY_ERROR)
        bound = {"range_error": max(float(f"{share:.3g}"), preset.VELOCITY_ERROR)}
        for name in (f"{group}/{name}" for name in layout.VELOCITY_NAMES):
            if name in rules:
                rules[name] = Rule(name, bound, label="compact preset: velocity")
    return rules


def _position_rule(source: Source, array: SourceArray, box: layout.Box, spacing: float) -> Rule:
    choices = [(SPACING_ERROR * spacing, f"{SPACING_ERROR:g} of the mean spacing")]
    with contextlib.suppress(UnknownScaleError):
        softening = lengths.softening_length(source, array)
        choices.append((SOFTENING_ERROR * softening, f"{SOFTENING_ERROR:g} of the softening"))
    error, reason = min(choices)
    bound = preset.position_bound(array.dtype, box, lengths.rounded(error))
    return Rule(array.path, bound, label=f"compact preset: {reason}")
