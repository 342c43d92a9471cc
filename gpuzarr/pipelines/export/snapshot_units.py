"""States the units of an exported Tipsy or HACC snapshot in the way that yt and pynbody read them.

yt takes a plain Gadget file to be in kpc/h and 1e10 solar masses over h, whatever it says. It reads
the group `Units` only if `Constants` and `Parameters` lie beside it, as in the files of OWLS, and
then applies Gadget's powers of a and h. So the units are restated to suit those powers, and the
values stay as they are.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuzarr.pipelines.planning.plan import Plan
from gpuzarr.pipelines.planning.units import PLACEHOLDERS
from gpuzarr.sources.core.attributes import HDF5_DETAILS
from gpuzarr.sources.snapshots import counts, layout
from gpuzarr.sources.snapshots.gadget.headers import is_gadget4
from gpuzarr.sources.snapshots.genericio.partitions import RANKS
from gpuzarr.sources.snapshots.tipsy.gadget_units import (
    GADGETS_POWERS,
    LENGTH,
    MASS,
    SPEED,
    for_gadgets_powers,
)
from gpuzarr.sources.snapshots.tipsy.parameters import (
    G_IN_CGS,
    HUBBLE_IN_CGS,
    KPC_IN_CM,
    SUN_IN_G,
    UNITS,
)

_HACC_UNITS = {LENGTH: 1e3 * KPC_IN_CM, MASS: SUN_IN_G, SPEED: 1e5}
_GYR_IN_S = 3.15576e16
_COSMOLOGY = ("Redshift", "HubbleParam", "Omega0", "OmegaLambda")
# Under these, comoving values are physical ones, and a factor of h is 1.
_PLACEHOLDERS = {"Redshift": 0.0, "HubbleParam": 1.0, "Omega0": 1.0, "OmegaLambda": 0.0}
# Gadget's is a^-1, and the square of the restated unit of speed has one more factor of a.
_POTENTIALS_POWERS = {"a_scaling": -2.0, "h_scaling": 0.0}


def state_units(plan: Plan, root: Any) -> None:
    """Complete the header of a snapshot from a binary format, and warn of what it cannot know."""
    groups = plan.source.groups
    header = groups.get(layout.HEADER, {})
    is_binary = counts.IN_FILE in header and HDF5_DETAILS not in groups.get("", {})
    if not is_binary or "Parameters" in groups:
        return
    is_hacc = RANKS in groups
    if is_hacc or any(array.path.endswith("/Softening") for array in plan.arrays):
        root[layout.HEADER].attrs.setdefault(layout.BOX_SIZE, 0.0)  # yt then measures it
        if is_hacc:
            _state_hacc_units(plan, root)
        else:
            _state_tipsy_units(plan, root, header, groups.get(UNITS, {}))
        _note_box(plan, root)
    elif scaled := [a.path for a in plan.arrays if "a_scaling" in a.attributes]:
        plan.warnings.append(
            f"yt assumes Gadget's units and powers of a and h, where {scaled[0]} states its own "
            "in a_scaling and h_scaling: give it unit_base"
        )
    elif is_gadget4(header) and "Redshift" in header and LENGTH not in header:  # no plotfile's
        plan.warnings.append(
            "Gadget-4's binary header has no units and no cosmology, so yt assumes kpc, km/s and "
            "1e10 solar masses, with no factors of a or h: give it unit_base"
        )


def _state_hacc_units(plan: Plan, root: Any) -> None:
    root[layout.HEADER].attrs.setdefault("Time", 1.0)
    _write(root, _HACC_UNITS, _PLACEHOLDERS, 0.0)
    root["Parameters"].attrs[PLACEHOLDERS] = ["Time", "Time_GYR", *_PLACEHOLDERS]
    has_masses = any(array.path.endswith(f"/{layout.MASSES}") for array in plan.arrays)
    plan.warnings.append(
        "GenericIO records no time or cosmology, so the file has placeholders for yt, with a "
        "redshift of 0 and h of 1. Lengths are in HACC's comoving Mpc/h"
        + (", and masses in solar masses over h" if has_masses else ", and no mass is known")
    )


def _state_tipsy_units(
    plan: Plan, root: Any, header: Mapping[str, Any], units: Mapping[str, Any]
) -> None:
    is_comoving = "Redshift" in header
    needed = [LENGTH, MASS, SPEED, "Time", *_COSMOLOGY * is_comoving]
    known = {**header, **units}
    if lacking := [name for name in needed if not isinstance(known.get(name), int | float)]:
        plan.warnings.append(
            f"the run's .param did not give {'the units' if MASS in lacking else lacking[0]}, so "
            "yt assumes Gadget's units, which are not Tipsy's: give it unit_base"
        )
        for name in ("Omega0", "OmegaLambda") if is_comoving else ():
            # yt fails on a part of a cosmology.
            if name in header:
                del root[layout.HEADER].attrs[name]
        return
    if not is_comoving:
        _write(root, units, _PLACEHOLDERS, header["Time"] * units[LENGTH] / units[SPEED])
        root["Parameters"].attrs[PLACEHOLDERS] = list(_PLACEHOLDERS)
        plan.warnings.append(
            "the run is not cosmological, but yt reads units only with a cosmology, so the file "
            "has placeholders, with a redshift of 0 and h of 1"
        )
        return
    restated = for_gadgets_powers(header, units)
    _write(root, restated, {name: header[name] for name in _COSMOLOGY}, _age(header))
    for array in (array for array in plan.arrays if array.path.endswith("/Potential")):
        root[array.path].attrs.update(_POTENTIALS_POWERS)


def _write(
    root: Any, units: Mapping[str, float], cosmology: Mapping[str, float], seconds: float
) -> None:
    """Write units that go with Gadget's powers of a and h, and state those on the fields."""
    derived = {
        "UnitTime_in_s": units[LENGTH] / units[SPEED],
        "UnitEnergy_in_cgs": units[MASS] * units[SPEED] ** 2,
    }
    root.require_group(UNITS).attrs.update({**units, **derived})
    root.require_group("Constants").attrs.update(GRAVITY=G_IN_CGS, SOLAR_MASS=SUN_IN_G)
    box = float(np.max(root[layout.HEADER].attrs[layout.BOX_SIZE]))
    parameters = {**cosmology, layout.BOX_SIZE: box, "Time_GYR": seconds / _GYR_IN_S}
    root.require_group("Parameters").attrs.update(parameters)
    for group in (name for name in root if layout.particle_type(name) is not None):
        for name, powers in GADGETS_POWERS.items():
            if name in root[group]:
                root[group][name].attrs.update(powers)


def _age(header: Mapping[str, float]) -> float:
    """The age of the universe in seconds: the integral of da / (a H), taken in the root of a."""
    matter, vacuum = header["Omega0"], header["OmegaLambda"]
    nodes, weights = np.polynomial.legendre.leggauss(64)
    end = math.sqrt(header["Time"])
    a = ((nodes + 1) * end / 2) ** 2
    with np.errstate(all="ignore"):
        integrand = a / np.sqrt(matter + (1 - matter - vacuum) * a + vacuum * a**3)
    return float(end * weights @ integrand / (header["HubbleParam"] * HUBBLE_IN_CGS))


def _note_box(plan: Plan, root: Any) -> None:
    """Warn if the box is not a cube with a corner at 0, which is the only kind that yt knows."""
    box = layout.box_of(plan.source)
    if box is None or (not any(box.origin) and len(set(box.sides)) == 1):
        return
    root.require_group("Parameters").attrs.setdefault(layout.BOX_SIZE, max(box.sides))
    edges = [list(pair) for pair in zip(box.origin, box.ends, strict=True)]
    plan.warnings.append(
        "yt takes the box for a cube with a corner at 0, which this one is not. To select regions "
        f"or make images, load the file with bounding_box={edges}"
    )
