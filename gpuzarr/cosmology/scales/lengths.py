"""Finds the mean spacing and the softening length of a snapshot's particles.

Both are comoving, and in the units of the positions. Where particles have masses or softening
lengths of their own, a fixed sample of those is read, so the result is the same in every run.
"""

from __future__ import annotations

import contextlib
import math
import posixpath
import re
from collections.abc import Iterator

import numpy as np

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.indexing.regular_grid import RegularGrid
from gpuzarr.pipelines.planning import units
from gpuzarr.pipelines.planning.quantities import Dimension, Quantity, Scale, Unit
from gpuzarr.pipelines.planning.units import UnknownScaleError, number_in, positive, stated
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.sources.core.attributes import numbers_in
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.snapshots import counts, layout
from gpuzarr.sources.snapshots.tipsy.parameters import G_IN_CGS, HUBBLE_IN_CGS

MASS_NAMES = (layout.MASSES, "Mass", "DynamicalMasses")
"""As Gadget, EAGLE and SWIFT's black holes name them."""
USUAL_SOFTENING = 1 / 40
"""In mean spacings. It stands in where a snapshot states none."""

_DARK_MATTER = 1
_BOUNDARY_TYPES = (2, 3)
_WINDOWS, _WINDOW_ROWS = 16, 4096
# Baryons and neutrinos explain a smaller gap between the matter in the box and its particles.
_CUT_OUT_FACTOR = 1.5
_KERNEL_OVER_PLUMMER = 2.8
_GADGET2_TYPES = ("Gas", "Halo", "Disk", "Bulge", "Stars", "Bndry")


def in_units_of(source: Source, array: SourceArray, quantity: Quantity) -> float:
    """Return a quantity as a number in the units of a field that has its dimension."""
    if quantity.unit is Scale.SPACING:
        size = mean_spacing(source, array)
    elif quantity.unit is Scale.SOFTENING:
        size = softening_length(source, array)
    else:
        assert isinstance(quantity.unit, Unit)
        own = units.unit_of(source, quantity.dimension, array)
        if own.dimension is Dimension.VELOCITY and not units.has_known_power_of_a(source, array):
            raise UnknownScaleError(f"{source.name} does not state that field's power of a")
        size = units.conversion(source, quantity.unit, own)
    return rounded(quantity.number * size)


def rounded(number: float) -> float:
    """Drop the last digits, in which machines differ, so that a job resumes on any of them."""
    return float(f"{number:.12g}")


def mean_spacing(source: Source, field: SourceArray, box: layout.Box | None = None) -> float:
    """Return the mean spacing of the dark matter, or without any, of the particles of `field`.

    In a zoom or a cut-out, it is the spacing that the lightest particles would have if they
    filled the box. `box` stands in if the snapshot has none.
    """
    source = source.selected_from or source
    box = layout.box_of(source) or box
    if box is None:
        raise UnknownScaleError(f"{source.name} has no box size, and so no mean spacing")
    volume = math.prod(box.sides)
    count: float = _count(source, _DARK_MATTER)
    mass = _masses(source, _DARK_MATTER)
    least = float(mass.min()) if mass.size else None
    if count and least:
        others = [(_count(source, number), _masses(source, number)) for number in _BOUNDARY_TYPES]
        total = sum(n * float(m.mean()) for n, m in [(count, mass), *others] if m.size)
        count = max(count, round(total / least))
    if not count and _has_particles(field):
        count = max(field.shape[0], _count(source, layout.particle_type(field.path)))
    if least and (filling := _dark_mass(source, volume) / least) > _CUT_OUT_FACTOR * count:
        count = filling
    if not count:
        raise UnknownScaleError(f"{source.name} has no particles, and so no mean spacing")
    return rounded(math.cbrt(volume / count))


def _has_particles(field: SourceArray) -> bool:
    """Whether a field's rows are particles, as they are not in a grid or a halo catalogue."""
    is_main = len(layout.words_of(field.path)) <= 1 and len(field.shape) == 2
    return bool(field.shape) and (is_main or layout.particle_type(field.path) is not None)


def _count(source: Source, number: int | None) -> int:
    """How many particles of a type the whole snapshot has, of which this may be a part."""
    if number is None:
        return 0
    header = source.groups.get(layout.HEADER, {})
    held, claimed = (
        next(iter(counts.whole_numbers(header, name)[number:]), 0)
        for name in (counts.IN_FILE, counts.CLAIMED)
    )
    if positions := _field(source, layout.particle_group(number), layout.COORDINATES):
        held = max(held, positions.shape[0])
    is_junk = (claimed - held) % 2**32 == 0  # as older codes leave in the high words
    return held if is_junk else max(held, claimed)


def table_mass(source: Source, number: int | None) -> float | None:
    """Return the mass that the header gives to all particles of a type, or None."""
    table = list(numbers_in(source.groups.get(layout.HEADER, {}), "MassTable"))
    is_listed = number is not None and number < len(table) and math.isfinite(table[number])
    return positive(table[number or 0]) if is_listed else None


def _masses(source: Source, number: int) -> Array:
    """A sample of a type's masses, which is empty if they are not known."""
    if mass := table_mass(source, number):
        return np.array([mass])
    return _sample(source, _field(source, layout.particle_group(number), *MASS_NAMES))


def _dark_mass(source: Source, volume: float) -> float:
    """The mass of dark matter that the cosmology puts in a volume, or 0 if that is not known."""
    omega = positive(stated(source, "Omega0", "Omega_Matter", "Omega_m"))
    if not (omega and units.is_cosmological(source)):
        return 0.0
    if _count(source, 0):
        omega -= stated(source, "OmegaBaryon", "Omega_Baryon", "Omega_b") or 0.0
    group = layout.particle_group(_DARK_MATTER)
    with contextlib.suppress(UnknownScaleError):
        length = units.unit_of(source, Dimension.LENGTH, _field(source, group, layout.COORDINATES))
        mass = units.unit_of(source, Dimension.MASS, _field(source, group, *MASS_NAMES))
        critical = 3 * HUBBLE_IN_CGS**2 / (8 * math.pi * G_IN_CGS)  # times h squared
        h_power = 2 + 3 * length.h_power - mass.h_power
        h_factor: float = units.hubble_parameter(source) ** h_power if h_power else 1.0
        return omega * critical * h_factor * volume * length.cgs**3 / mass.cgs
    return 0.0


def softening_length(source: Source, field: SourceArray) -> float:
    """Return the Plummer softening of the particles of `field`: the least, if they have several.

    Gas whose softening adapts has none of its own, and gets that of the dark matter.
    """
    source, own = source.selected_from or source, layout.particle_type(field.path)
    for number in dict.fromkeys([_DARK_MATTER if own is None else own, _DARK_MATTER]):
        if length := next(filter(None, map(positive, _softenings(source, number))), None):
            return rounded(length)
    raise UnknownScaleError(f"{source.name} does not state its softening length")


def _softenings(source: Source, number: int) -> Iterator[float | None]:
    """Yield what each code would call a type's softening, or None where that is absent."""
    for word in ("Type", "Class"):  # AREPO and Gadget-4
        kind = stated(source, f"Softening{word}OfPartType{number}")
        if kind is not None:
            names = (f"Softening{which}{word}{kind:.0f}" for which in ("Comoving", "MaxPhys"))
            yield _capped(source, *(stated(source, name) for name in names))
    for name in (f"Softening{kind}" for kind in _GADGET2_TYPES[number : number + 1]):
        yield _capped(source, stated(source, name), stated(source, f"{name}MaxPhys"))
    yield _swifts(source, number)
    header = source.groups.get(layout.HEADER, {})
    extents = list(numbers_in(header, "Fixed_ForceSoftening_Keplerian_Kernel_Extent"))  # GIZMO
    yield from (extent / _KERNEL_OVER_PLUMMER for extent in extents[number : number + 1])
    sample = _sample(source, _field(source, layout.particle_group(number), "Softening"))  # Tipsy
    yield float(sample.min()) if sample.size else None


def _swifts(source: Source, number: int) -> float | None:
    """Return SWIFT's softening length for a type, in the snapshot's units, or None.

    SWIFT states it in the units of the run, which need not be those of the snapshot.
    """
    scheme = source.groups.get("GravityScheme", {})
    kind = "dm" if number in (_DARK_MATTER, *_BOUNDARY_TYPES) else "baryon"
    lengths = []
    for start in ("comoving", "maximal physical"):
        pattern = re.compile(rf"{start} ({kind} )?softening length \(plummer", re.IGNORECASE)
        lengths.append(number_in(scheme, *filter(pattern.match, scheme)))
    runs, own = (
        positive(number_in(source.groups.get(group, {}), units.SWIFT_LENGTH))
        for group in ("InternalCodeUnits", "Units")
    )
    length = _capped(source, *lengths)
    return length * runs / own if length and runs and own else length


def _capped(source: Source, *lengths: float | None) -> float | None:
    """The comoving softening, given its own value and the limit on its physical size."""
    comoving, most_physical = map(positive, lengths)
    if most_physical and (units.is_cosmological(source) or not comoving):
        return min(comoving or math.inf, most_physical / units.scale_factor(source))
    return comoving


def _field(source: Source, group: str, *names: str) -> SourceArray | None:
    paths = [posixpath.join(group, name) for name in names]
    return next((array for array in source.arrays if array.path in paths and array.shape), None)


def _sample(source: Source, array: SourceArray | None) -> Array:
    """The positive values in some evenly spread runs of an array of one axis."""
    if array is None or len(array.shape) != 1 or array.dtype.kind != "f" or not array.shape[0]:
        return np.empty(0)
    windows = RegularGrid(array.shape, (_WINDOW_ROWS,))
    block_reader = BlockReader.of(source.label(array.path), array, windows)
    numbers = np.unique(np.linspace(0, windows.count - 1, _WINDOWS).round()).astype(int).tolist()
    values = np.concatenate([to_host(block_reader.read(windows.region(n))) for n in numbers])
    return values[np.isfinite(values) & (values > 0)].astype(float)
