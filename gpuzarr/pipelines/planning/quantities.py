"""Parses a number with a unit, such as `1kpc/h` or `0.1softening`.

What it comes to in a snapshot's own units is found later, by `gpuzarr.cosmology.scales`.
"""

from __future__ import annotations

import enum
import math
import re
from typing import NamedTuple

from gpuzarr.errors import UsageError
from gpuzarr.sources.snapshots.tipsy.parameters import KPC_IN_CM, SUN_IN_G


class Dimension(enum.Enum):
    """What a unit measures."""

    LENGTH = "length"
    VELOCITY = "velocity"
    MASS = "mass"


class Unit(NamedTuple):
    """A unit whose physical size is `cgs * a**a_power * h**h_power`, for the scale factor a."""

    dimension: Dimension
    cgs: float
    a_power: float = 0.0
    h_power: float = 0.0


class Scale(enum.Enum):
    """A length that each snapshot has its own value of."""

    SPACING = "spacing"
    SOFTENING = "softening"


class Quantity(NamedTuple):
    """A positive number of some unit, and the text that it was read from."""

    number: float
    unit: Unit | Scale
    text: str

    @property
    def dimension(self) -> Dimension:
        return Dimension.LENGTH if isinstance(self.unit, Scale) else self.unit.dimension


_PARSECS = {"pc": 1e-3 * KPC_IN_CM, "kpc": KPC_IN_CM, "mpc": 1e3 * KPC_IN_CM}
# A length is comoving, which is the smaller, unless its prefix says that it is physical.
_PREFIXES = {"": 1.0, "c": 1.0, "p": 0.0}
_OVER_H = {"": 0.0, "/h": -1.0}
UNITS: dict[str, Unit | Scale] = {
    **{
        prefix + name + suffix: Unit(Dimension.LENGTH, cm, a_power, h_power)
        for name, cm in _PARSECS.items()
        for prefix, a_power in _PREFIXES.items()
        for suffix, h_power in _OVER_H.items()
    },
    **{f"msun{end}": Unit(Dimension.MASS, SUN_IN_G, 0.0, power) for end, power in _OVER_H.items()},
    "km/s": Unit(Dimension.VELOCITY, 1e5),
    "m/s": Unit(Dimension.VELOCITY, 1e2),
    "cm/s": Unit(Dimension.VELOCITY, 1.0),
    **{scale.value: scale for scale in Scale},
}
"""By their names in lower case."""

_KNOWN = (
    "pc, kpc and Mpc (comoving, or physical as in pkpc), Msun, each perhaps with /h; km/s, m/s "
    "and cm/s; softening and spacing"
)
_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?!e[-+]?\d)\s*\*?\s*([a-z].*)")


def has_unit(value: object) -> bool:
    """Return whether a setting is text with a number and then a word, known or not."""
    return isinstance(value, str) and bool(_QUANTITY.fullmatch(value.strip().lower()))


def parse_quantity(text: str) -> Quantity:
    """Read a positive number and its unit, or raise UsageError."""
    found = _QUANTITY.fullmatch(text.strip().lower())
    if not found or not 0 < float(found[1]) < math.inf:
        raise UsageError(f"{text!r} is no positive number with a unit, such as 1kpc/h")
    name = "".join(found[2].split())
    if name not in UNITS:
        raise UsageError(f"the unit of {text!r} is not known. The units are {_KNOWN}")
    return Quantity(float(found[1]), UNITS[name], text.strip())
