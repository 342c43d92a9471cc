"""Restates a Tipsy snapshot's units for Gadget's powers of a and h, as its HDF5 files have them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from gpuzarr.sources.snapshots import layout

LENGTH, MASS, SPEED = "UnitLength_in_cm", "UnitMass_in_g", "UnitVelocity_in_cm_per_s"
GADGETS_POWERS = {
    layout.COORDINATES: {"a_scaling": 1.0, "h_scaling": -1.0},
    layout.VELOCITIES: {"a_scaling": 0.5, "h_scaling": 0.0},
    layout.MASSES: {"a_scaling": 0.0, "h_scaling": -1.0},
    "Softening": {"a_scaling": 1.0, "h_scaling": -1.0},
}
"""The attributes that each of these fields gets."""


def for_gadgets_powers(header: Mapping[str, Any], units: Mapping[str, Any]) -> dict[str, float]:
    """Return the units that give the same physical values under Gadget's powers.

    Tipsy has no factors of h, and its velocities are comoving: physical ones are a times these.
    """
    scale, h = (header["Time"], header["HubbleParam"]) if "Redshift" in header else (1.0, 1.0)
    factors = {LENGTH: h, MASS: h, SPEED: math.sqrt(scale)}
    return {name: units[name] * factor for name, factor in factors.items()}
