"""Lays out a snapshot as a new Tipsy file, with its IDs and its parameters in files beside it.

The file is in the standard, big-endian form.
"""

from __future__ import annotations

import math
import struct
from typing import Any, NamedTuple

from gpuzarr.backends.arrays import to_host
from gpuzarr.indexing.regular_grid import RegularGrid
from gpuzarr.pipelines.export.snapshots.particles import (
    CRITICAL_DENSITY,
    GADGET_UNITS,
    Particles,
    densities_of,
    double_precision_warning,
    is_expanding,
    time_of,
    with_assumed_units,
)
from gpuzarr.pipelines.export.snapshots.parts import Column, OutputFile, Part, Rows, Snapshot, Table
from gpuzarr.pipelines.planning import units
from gpuzarr.pipelines.planning.quantities import Dimension, Unit
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.sources.core.attributes import HDF5_DETAILS
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.snapshots import layout
from gpuzarr.sources.snapshots.file_record import TIPSY
from gpuzarr.sources.snapshots.tipsy.binary import SCALARS
from gpuzarr.sources.snapshots.tipsy.parameters import (
    HUBBLE_IN_CGS,
    KPC_IN_CM,
    RUN_PARAMETERS,
    SUN_IN_G,
)

_GAS, _DARK, _STARS, _BLACK_HOLES = 0, 1, 4, 5
_LENGTH, _SPEED, _MASS = Dimension.LENGTH, Dimension.VELOCITY, Dimension.MASS
_HUBBLE = math.sqrt(8 * math.pi / 3)
"""Hubble's constant where G and the critical density are 1."""
# Gadget's two usual units of length differ by a factor of 1e9 in density.
_MOST_DENSITY = 30
_ROWS_AT_ONCE = 1 << 22
_VECTORS = layout.COORDINATES, layout.VELOCITIES


class _Cosmology(NamedTuple):
    """Tipsy's units for a cosmological run: the box, the critical density and G are 1."""

    source: Source
    box: layout.Box
    side: float
    """The box's longest, in comoving cm/h."""

    def unit(self, dimension: Dimension) -> Unit:
        return {
            _LENGTH: Unit(_LENGTH, self.side, 1.0, -1.0),
            _SPEED: Unit(_SPEED, self.side * HUBBLE_IN_CGS / _HUBBLE, 1.0, 0.0),
            _MASS: Unit(_MASS, CRITICAL_DENSITY * self.side**3, 0.0, -1.0),
        }[dimension]

    def factor(self, name: str, array: SourceArray | None) -> float:
        """Return what takes a field's values to these units."""
        if name in (layout.COORDINATES, "Softening"):
            return 1 / max(self.box.sides)
        if name == "Density":
            return self.factor(layout.MASSES, None) * max(self.box.sides) ** 3
        if name == "Potential":
            return (units.unit_of(self.source, _SPEED).cgs / self.unit(_SPEED).cgs) ** 2
        if dimension := {layout.VELOCITIES: _SPEED, layout.MASSES: _MASS}.get(name):
            own = units.unit_of(self.source, dimension, array)
            return _in_cgs(self.source, own, self.unit(dimension)) / self.unit(dimension).cgs
        return 1.0

    def parameters(self) -> dict[str, Any]:
        h = units.hubble_parameter(self.source)
        periods = zip("xyz", self.box.sides, strict=True)
        return {
            "bComove": 1,
            "bPeriodic": 1,
            "dPeriod": 1.0,
            **{
                f"d{a}Period": s / max(self.box.sides)
                for a, s in periods
                if s < max(self.box.sides)
            },
            "dKpcUnit": self.side / h / KPC_IN_CM,
            "dMsolUnit": self.unit(_MASS).cgs / h / SUN_IN_G,
            "dHubble0": _HUBBLE,
            **dict(zip(("dOmega0", "dLambda"), densities_of(self.source), strict=True)),
        }


def _in_cgs(source: Source, own: Unit, like: Unit) -> float:
    """Return a unit's size in cgs, with the powers of a and h that another has."""
    return units.conversion(source, own, like._replace(cgs=own.cgs)) * own.cgs


def _cosmology_of(particles: Particles, warnings: list[str]) -> _Cosmology | None:
    """Return the units to convert to, or None if the values are to stay as they are."""
    source, box = particles.source, layout.box_of(particles.source)
    positions = particles.positions(min(particles.counts))
    has_softening = all(particles.field(number, "Softening") for number in particles.counts)
    is_binary = HDF5_DETAILS not in source.groups.get("", {})
    if RUN_PARAMETERS in source.groups or (is_binary and has_softening):
        return None  # it was Tipsy's
    if not (box and is_expanding(source)):
        warnings.append(
            "the store lacks a box or a cosmology, so the values keep its units, in which G need "
            "not be 1 as in Tipsy's"
        )
        return None
    length = KPC_IN_CM
    if units.unit_name(source, _LENGTH, positions) is None:
        is_mpc = _dark_density(particles, box) > _MOST_DENSITY
        length *= 1000 if is_mpc else 1
        warnings.append(
            "the store states no units, so they are taken to be km/s, 1e10 Msun/h and, to suit "
            f"the particles' masses, {'Mpc' if is_mpc else 'kpc'}/h"
        )
    source = with_assumed_units(source, length)
    size = _in_cgs(source, units.unit_of(source, _LENGTH, positions), GADGET_UNITS[_LENGTH])
    cosmology = _Cosmology(source, box, size * max(box.sides))
    warnings.append(
        "the values are converted to Tipsy's units, with the box from -0.5 to 0.5. Its side is "
        f"{cosmology.side / KPC_IN_CM / 1000:.7g} Mpc/h, the unit of mass "
        f"{cosmology.unit(_MASS).cgs / SUN_IN_G:.7g} Msun/h, and that of speed "
        f"{cosmology.unit(_SPEED).cgs / 1e5:.7g} km/s"
    )
    return cosmology


def _dark_density(particles: Particles, box: layout.Box) -> float:
    """Estimate the mean density over the critical one, were the units Gadget's defaults."""
    total = 0.0
    for number, count in particles.counts.items():
        masses = particles.field(number, layout.MASSES)
        first = masses.reader.read((slice(0, 1),))[0] if masses else particles.table_mass(number)
        total += count * float(first)
    volume = math.prod(box.sides) * GADGET_UNITS[_LENGTH].cgs ** 3
    return total * GADGET_UNITS[_MASS].cgs / volume / CRITICAL_DENSITY


def _family(number: int) -> int:
    """Return the family that Tipsy gives to a type of particle: gas, dark matter or stars.

    Black holes are stars with a negative time of formation, as in ChaNGa.
    """
    return {_GAS: _GAS, _STARS: _STARS, _BLACK_HOLES: _STARS}.get(number, _DARK)


def _fields(particles: Particles, number: int) -> dict[str, SourceArray]:
    masses = particles.field(number, layout.MASSES)
    fields = {
        layout.MASSES: masses or particles.constant(number, particles.common_mass(number)),
        layout.COORDINATES: particles.positions(number),
        layout.VELOCITIES: particles.required(number, layout.VELOCITIES, (3,)),
    }
    for name in SCALARS[_family(number)]:
        is_mark = name == "FormationTime" and number == _BLACK_HOLES
        fields[name] = (
            particles.constant(number, -1) if is_mark else particles.required(number, name)
        )
    return fields


def lay_out_tipsy(source: Source, *, single_precision: bool) -> Snapshot:
    """Return the files for a snapshot's particles, as gas, dark matter and stars."""
    particles, snapshot = Particles(source, TIPSY), Snapshot()
    cosmology = _cosmology_of(particles, snapshot.warnings)
    box = cosmology.box if cosmology else layout.box_of(source)
    numbers = sorted(particles.counts, key=_family)
    fields = {number: _fields(particles, number) for number in numbers}
    doubles = {
        name
        for own in fields.values()
        for name in _VECTORS * (not single_precision)
        if own[name].path and own[name].dtype.itemsize == 8
    }
    # No code writes the velocities alone in double precision.
    doubles |= {layout.COORDINATES} if doubles else set()

    def column(name: str, array: SourceArray) -> Column:
        scale = cosmology.factor(name, array if array.path else None) if cosmology else 1.0
        made = Column(array, ">f8" if name in doubles else ">f4", scale)
        if name != layout.COORDINATES or not box:
            return made
        shift = -0.5 - min(box.origin) * scale if cosmology else 0.0
        return made._replace(shift=shift, end=max(box.ends) * scale + shift)

    tables = [Table(tuple(column(*item) for item in fields[n].items())) for n in numbers]
    header = _header(particles, time_of(source) or 0.0)
    snapshot.files.append(OutputFile("", [header, *(Rows(t, 0, t.length) for t in tables)]))
    snapshot.files += _side_files(particles, numbers)
    parameters = cosmology.parameters() if cosmology else source.groups.get(RUN_PARAMETERS, {})
    flags = {
        "bDoublePos": layout.COORDINATES in doubles,
        "bDoubleVel": layout.VELOCITIES in doubles,
    }
    parameters = parameters | {k: int(v) for k, v in flags.items() if v or k in parameters}
    if parameters:
        snapshot.parameters = "".join(f"{k} = {v}\n" for k, v in parameters.items()).encode()
    snapshot.warnings += particles.warnings() + [double_precision_warning()] * bool(doubles)
    narrowed = [
        c.array.path for c in snapshot.columns if (c.array.dtype.name, c.kind) == ("float64", ">f4")
    ]
    if not single_precision and (paths := list(filter(None, narrowed))):
        snapshot.warnings.append(f"Tipsy has single precision for {', '.join(paths)}")
    return snapshot


def _header(particles: Particles, time: float) -> bytes:
    """Return the file's header. A fifth byte of each count goes in the padding, as in PKDGRAV."""
    held = [sum(c for n, c in particles.counts.items() if _family(n) == f) for f in SCALARS]
    total, *families = numbers = [sum(held), *held]
    high = int.from_bytes(bytes(count >> 32 for count in numbers), "little")
    return struct.pack(">d6I", time, total % 2**32, 3, *(n % 2**32 for n in families), high)


def _side_files(particles: Particles, numbers: list[int]) -> list[OutputFile]:
    """Return the files of the IDs, and of the arrays that lay beside a Tipsy file.

    They are text, unless their values fit in 32 bits, which is all that readers take as binary.
    """
    names = {"iord": layout.IDS}
    for array in particles.source.arrays:
        note = str(array.attributes.get(layout.UNRECOGNISED))
        if note.startswith("Tipsy's array .") and layout.particle_type(array.path) is not None:
            names[note.partition(".")[2]] = array.path.partition("/")[2]
    files, total = [], sum(particles.counts.values())
    for suffix, name in names.items():
        arrays = [a for number in numbers if (a := particles.field(number, name, kinds="fiu"))]
        if arrays and name == layout.IDS:
            arrays = list(map(particles.ids, numbers))
        if len(arrays) == len(numbers):
            is_binary = all(_fits_in_32_bits(particles.source, array) for array in arrays)
            tables = [Table((Column(a, ">f4" if a.dtype.kind == "f" else ">i4"),)) for a in arrays]
            start = struct.pack(">I", total % 2**32) if is_binary else b"%d\n" % total
            parts: list[Part] = [start, *(Rows(table, 0, table.length) for table in tables)]
            files.append(OutputFile(f".{suffix}", parts, None if is_binary else "%r\n"))
    return files


def _fits_in_32_bits(source: Source, array: SourceArray) -> bool:
    """Return whether all of an array's values fit in 32 bits.

    Integers of a wider type are read to find out, which is far quicker than to write text.
    """
    if array.dtype.kind == "f" or array.dtype.name == "int32":
        return array.dtype.itemsize <= 4
    blocks = RegularGrid(array.shape, (_ROWS_AT_ONCE,))
    reader = BlockReader.of(source.label(array.path), array, blocks)
    parts = (to_host(reader.read(region)) for region in blocks.regions())
    return all(int(part.min()) >= -(2**31) and int(part.max()) < 2**31 for part in parts)
