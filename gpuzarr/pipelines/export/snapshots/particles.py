"""Finds a snapshot's particles and their fields, under the names that each code gives them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import UsageError
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import Region, shape_of
from gpuzarr.messages import Message, Setting
from gpuzarr.pipelines.planning import units
from gpuzarr.pipelines.planning.quantities import Dimension, Unit
from gpuzarr.sources.core.attributes import numbers_in
from gpuzarr.sources.core.protocol import Scratch, Source, SourceArray
from gpuzarr.sources.snapshots import layout
from gpuzarr.sources.snapshots.tipsy.parameters import G_IN_CGS, HUBBLE_IN_CGS, KPC_IN_CM

GADGET_UNITS = {
    Dimension.LENGTH: Unit(Dimension.LENGTH, KPC_IN_CM, 1.0, -1.0),
    Dimension.VELOCITY: Unit(Dimension.VELOCITY, 1e5, 0.5, 0.0),
    Dimension.MASS: Unit(Dimension.MASS, 1.989e43, 0.0, -1.0),
}
"""The defaults, which readers assume of a binary file."""
CRITICAL_DENSITY = 3 * HUBBLE_IN_CGS**2 / (8 * math.pi * G_IN_CGS)
"""In g/cm^3, times h^2."""

# Other names for a field, as SWIFT, EAGLE and MP-Gadget have them.
_SYNONYMS = {
    layout.VELOCITIES: ("Velocity",),
    layout.MASSES: ("Mass", "DynamicalMasses"),
    "InternalEnergy": ("InternalEnergies",),
    "Density": ("Densities",),
    "SmoothingLength": ("SmoothingLengths",),
    "Potential": ("Potentials",),
    "Temperature": ("Temperatures",),
    "Softening": ("Softenings",),
    "Metallicity": ("GFM_Metallicity", "MetalMassFractions"),
    "NeutralHydrogenAbundance": ("NeutralHydrogenFraction",),
    "StellarFormationTime": ("GFM_StellarFormationTime", "BirthScaleFactors", "StarFormationTime"),
}


@dataclass(frozen=True)
class _Counting:
    """Reads as `first`, and as `step` more in each row."""

    first: float
    step: int = 0

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        if self.step:
            return self.first + self.step * np.arange(region[0].start, region[0].stop)
        return np.full(shape_of(region), self.first)


class Particles:
    """The particles of a source. It notes what has to be made up for a format that needs it."""

    def __init__(self, source: Source, file_format: str) -> None:
        self.source, self._arrays = source, {array.path: array for array in source.arrays}
        self._made_up: dict[str, list[int]] = {}
        self.counts: dict[int, int] = {}
        """How many there are of each type that has positions, by rising type."""
        numbers = {layout.particle_type(path) for path in self._arrays}
        for number in sorted(number for number in numbers if number is not None):
            array = self._arrays.get(f"{layout.particle_group(number)}/{layout.COORDINATES}")
            if array and array.shape[1:] == (3,) and array.dtype.kind == "f" and array.shape[0]:
                self.counts[number] = array.shape[0]
        if not self.counts:
            raise UsageError(
                f"{source.name} has no particles for a {file_format} file: that needs a whole "
                "snapshot's store, with N x 3 floats such as PartType1/Coordinates"
            )

    def field(
        self, number: int, name: str, row: Shape = (), kinds: str = "f"
    ) -> SourceArray | None:
        """Return a field of one type, if it has a value of that shape for each particle."""
        for own in (name, *_SYNONYMS.get(name, ())):
            array = self._arrays.get(f"{layout.particle_group(number)}/{own}")
            if array and array.shape == (self.counts[number], *row) and array.dtype.kind in kinds:
                return array
        return None

    def positions(self, number: int) -> SourceArray:
        """Return the coordinates of one type."""
        return self._arrays[f"{layout.particle_group(number)}/{layout.COORDINATES}"]

    def constant(self, number: int, value: float, row: Shape = ()) -> SourceArray:
        """Return a field that has one value for all particles of a type."""
        return SourceArray("", (self.counts[number], *row), np.dtype("f8"), _Counting(float(value)))

    def required(self, number: int, name: str, row: Shape = ()) -> SourceArray:
        """Return a field, or zeros in its place, which are noted."""
        if not (array := self.field(number, name, row)):
            self.note(f"zeros for {name}", number)
        return array or self.constant(number, 0, row)

    def ids(self, number: int) -> SourceArray:
        """Return the IDs of one type, or else its row numbers among all particles."""
        if array := self.field(number, layout.IDS, kinds="iu"):
            return array
        self.note("row numbers for IDs", number)
        first = sum(count for other, count in self.counts.items() if other < number)
        kind = "u4" if sum(self.counts.values()) < 2**32 else "u8"
        return SourceArray("", (self.counts[number],), np.dtype(kind), _Counting(first, 1))

    def table_mass(self, number: int) -> float:
        """Return the header's mass for one type, which is 0 if it gives none."""
        masses = list(numbers_in(self.source.groups.get(layout.HEADER, {}), "MassTable"))
        return float(masses[number]) if number < len(masses) else 0.0

    def common_mass(self, number: int) -> float:
        """Return the mass for a type with no field of masses. An unknown one is 1, and is noted."""
        if not self.table_mass(number):
            self.note("a mass of 1", number)
        return self.table_mass(number) or 1.0

    def note(self, what: str, number: int) -> None:
        """Record that a type has that in the place of what the store lacks."""
        self._made_up.setdefault(what, []).append(number)

    def warnings(self) -> list[str]:
        """Return a warning for all that has been made up."""
        made_up = [
            f"{what} (type {', '.join(map(str, numbers))})"
            for what, numbers in self._made_up.items()
        ]
        return [f"for what the store lacks, the file has {'; '.join(made_up)}"] * bool(made_up)


def with_assumed_units(source: Source, length: float = KPC_IN_CM) -> Source:
    """Return the source with Gadget's defaults, or that length in cm, for units that it omits."""
    assumed = {
        "UnitLength_in_cm": length,
        "UnitVelocity_in_cm_per_s": GADGET_UNITS[Dimension.VELOCITY].cgs,
        "UnitMass_in_g": GADGET_UNITS[Dimension.MASS].cgs,
    }
    group = assumed | source.groups.get("RuntimePars", {})  # the last that is looked in
    return replace(source, groups=source.groups | {"RuntimePars": group})


def time_of(source: Source) -> float | None:
    """Return the time as Gadget and Tipsy state it: in a cosmological run, the scale factor."""
    scale = units.stated(source, "Scale-factor") if units.is_cosmological(source) else None
    return scale or units.stated(source, "Time")


def densities_of(source: Source) -> tuple[float, float]:
    """Return the density parameters of matter and of the vacuum, or 0 for each that is unknown."""
    matter = units.stated(source, "Omega0", "Omega_m")
    return matter or 0.0, units.stated(source, "OmegaLambda", "Omega_lambda") or 0.0


def is_expanding(source: Source) -> bool:
    """Return whether the snapshot states a cosmology, with which its units can be converted."""
    known = (time_of(source), units.stated(source, "HubbleParam", "h"), densities_of(source)[0])
    has_redshift = units.is_cosmological(source) and units.stated(source, "Redshift") is not None
    return has_redshift and all(map(units.positive, known))


def double_precision_warning() -> Message:
    """Return the warning for a file with floats of 64 bits."""
    return Message(
        "the file keeps the store's double precision, which some readers, such as Rockstar and "
        "yt, take for single. For those, give {}",
        Setting("single_precision", True),
    )
