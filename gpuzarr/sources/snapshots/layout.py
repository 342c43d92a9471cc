"""Holds the names in Gadget's HDF5 layout, and tells from names what a snapshot's arrays are."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from gpuzarr.sources.core.attributes import numbers_in
from gpuzarr.sources.core.protocol import Source, SourceArray

HEADER = "Header"
COORDINATES, VELOCITIES, IDS, MASSES = "Coordinates", "Velocities", "ParticleIDs", "Masses"
VELOCITY_NAMES = (VELOCITIES, "Velocity")
"""As Gadget and EAGLE name them."""
BOX_SIZE, BOX_ORIGIN = "BoxSize", "BoxOrigin"
BLOCKS = "Blocks"
"""The group for what cannot be shared out among the particles."""
UNRECOGNISED = "Unrecognised"
"""The attribute of an array whose meaning is not known. It says where the array came from."""
NYX_GROUPS = ("domain", "native_fields")

_PARTICLE_GROUP = re.compile(r"PartType(\d{1,2})(/|$)")
_LEVEL_GROUP = re.compile(r"Level_(\d+)(/|$)")
_WORD = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+")
_BOX_SIZES = ((HEADER, BOX_SIZE), ("Parameters", BOX_SIZE), ("domain", "size"))
_POSITION_WORDS = {"coordinates", "coords", "pos", "position", "positions"}
_VELOCITY_WORDS = {"vel", "velocity", "velocities"}


class Box(NamedTuple):
    """A simulation's periodic box, as its lowest corner and the length of each side."""

    origin: tuple[float, ...]
    sides: tuple[float, ...]

    @property
    def ends(self) -> tuple[float, ...]:
        return tuple(start + side for start, side in zip(self.origin, self.sides, strict=True))


def particle_group(number: int) -> str:
    """Return the name of the group for a type of particle."""
    return f"PartType{number}"


def particle_type(path: str) -> int | None:
    """Return the type of particle whose group has that path or contains it, or else None."""
    found = _PARTICLE_GROUP.match(path)
    return int(found[1]) if found else None


def level_group(number: int) -> str:
    """Return the name of the group for one level of an adaptive mesh."""
    return f"Level_{number}"


def level_of(path: str) -> int | None:
    """Return the level whose group has that path or contains it, or else None."""
    found = _LEVEL_GROUP.match(path)
    return int(found[1]) if found else None


def has_particles(source: Source) -> bool:
    """Return whether any of the source's arrays lies in a group of particles."""
    return any(particle_type(array.path) is not None for array in source.arrays)


def box_of(source: Source) -> Box | None:
    """Return the periodic box in a source's attributes, or None if its size is 0 or absent."""
    for group, name in _BOX_SIZES:
        attributes = source.groups.get(group, {})
        sides, origin = (
            tuple(map(float, numbers_in(attributes, key))) for key in (name, BOX_ORIGIN)
        )
        sides, origin = (ends * 3 if len(ends) == 1 else ends for ends in (sides, origin or (0.0,)))
        if len(sides) == len(origin) == 3:
            box = Box(origin, sides)
            if all(-math.inf < a < b < math.inf for a, b in zip(origin, box.ends, strict=True)):
                return box
    return None


def words_of(name: str) -> list[str]:
    """Split the last part of a path, such as `BH_Mass` or `SubgridMasses`, into small words."""
    return [word.lower() for word in _WORD.findall(name.rpartition("/")[2])]


def is_position(name: str, array: SourceArray) -> bool:
    """Return whether an array's name and shape are those of particles' positions."""
    words = words_of(name)
    is_named = _POSITION_WORDS.intersection(words[-1:]) or words[-2:] == ["of", "mass"]
    return bool(is_named) and len(array.shape) == 2 and array.shape[1] <= 3


def is_velocity(name: str) -> bool:
    """Return whether a name is a velocity's or its component's, and not a dispersion's, say."""
    words = words_of(name)
    if words[-1:] in (["vx"], ["vy"], ["vz"]):
        return True
    return bool(_VELOCITY_WORDS.intersection([w for w in words if w not in ("x", "y", "z")][-1:]))


def is_mass_or_id(name: str) -> bool:
    """Return whether a name is that of masses or IDs, and not of a fraction or density."""
    words = words_of(name)
    is_share = any(word.startswith(("frac", "dens")) for word in words)
    return not is_share and not {"mass", "masses", "id", "ids"}.isdisjoint(words)
