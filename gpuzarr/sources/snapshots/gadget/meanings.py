"""Says what the blocks of Gadget's binary formats hold, by their labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpuzarr.sources.snapshots import layout
from gpuzarr.sources.snapshots.gadget.records import REQUIRED, GadgetFile

GAS, STARS, BLACK_HOLES = (0,), (4,), (5,)
GIZMO_IDS = {"IDch": "ParticleChildIDsNumber", "IDgn": "ParticleIDGenerationNumber"}
"""The two blocks that GIZMO writes between the IDs and the masses."""


class Meaning(NamedTuple):
    """A block's field: its name, the types of particle that have it, and one particle's numbers."""

    name: str
    types: Sequence[int] | None = None
    """None stands for all."""
    row: tuple[int, ...] = ()
    kind: str = "f"
    itemsizes: Sequence[int] = (4, 8)


KNOWN = {
    "POS": Meaning(layout.COORDINATES, row=(3,)),
    "IPOS": Meaning("IntCoordinates", row=(3,), kind="u"),
    "VEL": Meaning(layout.VELOCITIES, row=(3,), itemsizes=REQUIRED["VEL"]),
    "ID": Meaning(layout.IDS, kind="u", itemsizes=REQUIRED["ID"]),
    **{name: Meaning(name, kind="u", itemsizes=REQUIRED["ID"]) for name in GIZMO_IDS.values()},
    "MASS": Meaning(layout.MASSES),
    "U": Meaning("InternalEnergy", GAS),
    "RHO": Meaning("Density", GAS),
    "NE": Meaning("ElectronAbundance", GAS),
    "NH": Meaning("NeutralHydrogenAbundance", GAS),
    "HSML": Meaning("SmoothingLength", GAS),
    "SFR": Meaning("StarFormationRate", GAS),
    "AGE": Meaning("StellarFormationTime", STARS),
    "Z": Meaning("Metallicity", GAS + STARS),
    "POT": Meaning("Potential"),
    "ACCE": Meaning("Acceleration", row=(3,)),
    "ENDT": Meaning("RateOfChangeOfEntropy", GAS),
    "TSTP": Meaning("TimeStep"),
}


def usual_meaning(part: GadgetFile, label: str) -> Meaning | None:
    """Return what a label stands for in this file, or None if gpuzarr does not know it."""
    meaning = KNOWN.get(label)
    return meaning and (meaning._replace(types=part.owners(label)) if label == "MASS" else meaning)


def itemsize_of(parts: Sequence[GadgetFile], label: str, meaning: Meaning) -> int | None:
    """Return the size of a number with which the block has that meaning in all files, or None."""
    width = max(meaning.row, default=1)
    for size in meaning.itemsizes:
        if all(part.nbytes(label) == part.count(meaning.types) * width * size for part in parts):
            return size
    return None


def float_size(parts: Sequence[GadgetFile]) -> int:
    """Return the size of the files' ordinary floats: the velocities', unless those are halves."""
    sizes = (itemsize_of(parts, label, KNOWN[label]) for label in ("VEL", "POS"))
    return next((size for size in sizes if size in (4, 8)), 4)
