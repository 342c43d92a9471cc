"""Finds the units that a snapshot states for its fields, and converts between units.

Nothing is assumed. Where a snapshot is silent, `UnknownScaleError` says what it does not state.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from gpuzarr.errors import UsageError
from gpuzarr.pipelines.planning.quantities import UNITS, Dimension, Unit
from gpuzarr.sources.core.attributes import numbers_in
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.snapshots import layout
from gpuzarr.sources.snapshots.genericio.partitions import RANKS

SWIFT_LENGTH = "Unit length in cgs (U_L)"
PLACEHOLDERS = "Placeholders"
"""The attribute of `Parameters` that lists the parameters which an export has made up."""

_GROUPS = (layout.HEADER, "Units", "Parameters", "Cosmology", "RuntimePars")
# For each dimension: the attribute of Gadget and AREPO, that of GIZMO, and the powers of a and h.
_GADGET = {
    Dimension.LENGTH: ("UnitLength_in_cm", "UnitLength_In_CGS", 1.0, -1.0),
    Dimension.VELOCITY: ("UnitVelocity_in_cm_per_s", "UnitVelocity_In_CGS", 0.5, 0.0),
    Dimension.MASS: ("UnitMass_in_g", "UnitMass_In_CGS", 0.0, -1.0),
}
_HACC = {Dimension.LENGTH: "mpc/h", Dimension.VELOCITY: "km/s", Dimension.MASS: "msun/h"}
# The attributes of a field, as AREPO and Gadget-4, SWIFT and EAGLE name them.
_TO_CGS = (
    "to_cgs",
    "Conversion factor to CGS (not including cosmological corrections)",
    "CGSConversionFactor",
)
_A_POWER = ("a_scaling", "a-scale exponent", "aexp-scale-exponent")
_H_POWER = ("h_scaling", "h-scale exponent", "h-scale-exponent")
_LENGTH_WORDS = {"length", "lengths", "softening", "softenings", "hsml", "radius", "radii"}


class UnknownScaleError(UsageError):
    """A snapshot does not state a unit or a length that is needed. Its text is a clause."""


def number_in(attributes: Mapping[str, Any], *names: str) -> float | None:
    """Return the first finite number under any of these names, or None."""
    found = (number for name in names for number in numbers_in(attributes, name))
    return next((float(number) for number in found if math.isfinite(number)), None)


def stated(source: Source, *names: str) -> float | None:
    """Return a parameter of the run from whichever group of metadata has it, or None.

    The placeholders that an export to HDF5 has added for yt do not count.
    """
    placeholders = source.groups.get("Parameters", {}).get(PLACEHOLDERS)
    if isinstance(placeholders, list):
        names = tuple(name for name in names if name not in placeholders)
    found = (number_in(source.groups.get(group, {}), *names) for group in _GROUPS)
    return next((number for number in found if number is not None), None)


def positive(number: float | None) -> float | None:
    """Return the number if it is above 0. Codes write 0 for what does not apply."""
    return number if number is not None and number > 0 else None


def is_cosmological(source: Source) -> bool:
    """Return whether the run has an expanding universe, and so comoving lengths."""
    flag = stated(source, "ComovingIntegrationOn", "Cosmological run")
    return stated(source, "Redshift") is not None if flag is None else bool(flag)


def scale_factor(source: Source) -> float:
    """Return the snapshot's scale factor, which is 1 if the run is not cosmological."""
    if not is_cosmological(source) and RANKS not in source.groups:
        return 1.0
    redshift = stated(source, "Redshift")
    if redshift is None or redshift <= -1:
        raise UnknownScaleError(f"{source.name} does not state its redshift")
    return 1 / (1 + redshift)


def hubble_parameter(source: Source) -> float:
    """Return h, the Hubble constant over 100 km/s/Mpc."""
    if h := positive(stated(source, "HubbleParam", "h")):
        return h
    raise UnknownScaleError(f"{source.name} does not state the Hubble parameter h")


def dimension_of(name: str, array: SourceArray) -> Dimension | None:
    """Return what a field measures, judged by its name, or None if it is none of the three."""
    last = layout.words_of(name)[-1:]
    if layout.is_position(name, array) or _LENGTH_WORDS.intersection(last):
        return Dimension.LENGTH
    if layout.is_velocity(name):
        return Dimension.VELOCITY
    return Dimension.MASS if last in (["mass"], ["masses"]) else None


def unit_of(source: Source, dimension: Dimension, array: SourceArray | None = None) -> Unit:
    """Return the unit of a field, or the snapshot's own for that dimension.

    What the field's attributes state comes first, and the rest follows its code's convention.
    """
    own = array.attributes if array else {}
    general = _general_unit(source, dimension)
    cgs = positive(number_in(own, *_TO_CGS)) or (general and general.cgs)
    if not cgs:
        raise UnknownScaleError(f"{source.name} does not state its unit of {dimension.value}")
    usual = general[2:] if general else _GADGET[dimension][2:]
    given = number_in(own, *_A_POWER), number_in(own, *_H_POWER)
    powers = (u if power is None else power for power, u in zip(given, usual, strict=True))
    return Unit(dimension, cgs, *powers)


def has_known_power_of_a(source: Source, array: SourceArray) -> bool:
    """Return whether the power of the scale factor in a field of velocities is known.

    Gadget's holds only for the particles' own velocities. Its halos and Nyx's grids have others.
    """
    if number_in(array.attributes, *_A_POWER) is not None:
        return True
    name = array.path.partition("/")[2]
    is_main = layout.particle_type(array.path) is not None and name in layout.VELOCITY_NAMES
    has_power = unit_of(source, Dimension.VELOCITY, array).a_power != 0
    return is_main or not has_power or scale_factor(source) == 1


def _general_unit(source: Source, dimension: Dimension) -> Unit | None:
    if RANKS in source.groups:  # GenericIO states none, but HACC has only these
        unit = UNITS[_HACC[dimension]]
        return unit if isinstance(unit, Unit) else None
    gadgets, gizmos, a_power, h_power = _GADGET[dimension]
    if length := positive(stated(source, SWIFT_LENGTH)):
        time = positive(stated(source, "Unit time in cgs (U_t)"))
        cgs = {
            Dimension.LENGTH: length,
            Dimension.VELOCITY: time and length / time,
            Dimension.MASS: positive(stated(source, "Unit mass in cgs (U_M)")),
        }[dimension]
        return Unit(dimension, cgs, float(dimension is Dimension.LENGTH)) if cgs else None
    if cgs := positive(stated(source, gizmos)):  # which has been divided by h already
        return Unit(dimension, cgs, a_power)
    if cgs := positive(stated(source, gadgets)):
        has_h = is_cosmological(source) or positive(stated(source, "HubbleParam"))
        return Unit(dimension, cgs, a_power, h_power if has_h else 0.0)
    return None


def conversion(source: Source, unit: Unit, into: Unit) -> float:
    """Return how many of the unit `into` make one `unit`, at the snapshot's time."""
    factor = unit.cgs / into.cgs
    # Codes round the parsec and the solar mass differently, but mean the same unit.
    if math.isclose(factor, whole := 10.0 ** round(math.log10(factor)), rel_tol=1e-3):
        factor = whole
    if unit.a_power != into.a_power:
        factor *= scale_factor(source) ** (unit.a_power - into.a_power)
    if unit.h_power != into.h_power:
        factor *= hubble_parameter(source) ** (unit.h_power - into.h_power)
    return factor


def unit_name(source: Source, dimension: Dimension, array: SourceArray | None = None) -> str | None:
    """Return a unit's name for an axis, such as "kpc/h" or "1e+10 Msun", or None if unknown."""
    try:
        unit = unit_of(source, dimension, array)
    except UnknownScaleError:
        return None
    names = ("Mpc", "kpc", "pc") if dimension is Dimension.LENGTH else ("Msun",)
    sizes = {}
    for name in names:
        named = UNITS[name.lower()]
        assert isinstance(named, Unit)
        sizes[name] = conversion(source, unit, unit._replace(cgs=named.cgs))
    base = "cm" if dimension is Dimension.LENGTH else "g"
    name, size = next(((n, s) for n, s in sizes.items() if s >= 1), (base, unit.cgs))
    over_h = {0.0: "", -1.0: "/h"}.get(unit.h_power, f" h^{unit.h_power:g}")
    return f"{size:.4g} " * (size != 1) + name + over_h
