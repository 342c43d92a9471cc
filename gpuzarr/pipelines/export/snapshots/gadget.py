"""Lays out a snapshot as new files in Gadget's format 2, in which each block has a label."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator

import numpy as np

from gpuzarr.errors import UsageError
from gpuzarr.pipelines.export.snapshots.particles import (
    GADGET_UNITS,
    Particles,
    densities_of,
    double_precision_warning,
    is_expanding,
    time_of,
    with_assumed_units,
)
from gpuzarr.pipelines.export.snapshots.parts import (
    Column,
    OutputFile,
    Part,
    Rows,
    Snapshot,
    Table,
    size_of,
)
from gpuzarr.pipelines.planning import units
from gpuzarr.pipelines.planning.quantities import Dimension
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.snapshots import counts, layout
from gpuzarr.sources.snapshots.file_record import GADGET
from gpuzarr.sources.snapshots.gadget.headers import HEADER_RECORD, SPARE
from gpuzarr.sources.snapshots.gadget.meanings import KNOWN
from gpuzarr.sources.snapshots.tipsy.parameters import RUN_PARAMETERS

MOST_BLOCK_BYTES = 2**31 - 16
"""Readers take a record's marker for a signed word, so a larger snapshot is split into files."""

_TYPES = range(6)
_LENGTH, _SPEED, _MASS = Dimension.LENGTH, Dimension.VELOCITY, Dimension.MASS
_OPTIONAL = ("U", "RHO", "NE", "NH", "HSML", "SFR", "AGE", "Z", "POT", "ACCE", "ENDT", "TSTP")
_DIMENSIONS = {"POS": _LENGTH, "HSML": _LENGTH, "VEL": _SPEED, "MASS": _MASS}
# The powers of the units of length, speed and mass in a block, and Gadget's power of a.
_DERIVED = {
    "U": (0, 2, 0, 0),
    "RHO": (-3, 0, 1, -3),
    "POT": (0, 2, 0, -1),
    **dict.fromkeys(("NE", "NH", "AGE", "Z"), (0, 0, 0, 0)),
}

_Block = dict[int, SourceArray]
"""The array of each type of particle that has the block."""


class _Units:
    """Gives the factors that take a snapshot's values to Gadget's powers of a and h.

    A snapshot with no factors of h, such as SWIFT's, goes to Gadget's default units. So does
    Tipsy's, even from an HDF5 file that restates it with those factors. Any other keeps its own.
    """

    def __init__(self, particles: Particles) -> None:
        self._source = source = with_assumed_units(particles.source)
        self._is_expanding = is_expanding(source)
        length = units.unit_of(source, _LENGTH, particles.positions(min(particles.counts)))
        is_tipsys = RUN_PARAMETERS in source.groups
        self.are_replaced = self._is_expanding and (is_tipsys or length.h_power != -1)
        self.length = self.factor("POS", particles.positions(min(particles.counts)))
        masses = (particles.field(number, layout.MASSES) for number in particles.counts)
        self.mass = self.factor("MASS", next(filter(None, masses), None))

    def factor(self, label: str, array: SourceArray | None) -> float:
        """Return the factor for a block that is in `_DIMENSIONS` or `_DERIVED`, or else 1."""
        source = self._source
        if self._is_expanding and (dimension := _DIMENSIONS.get(label)):
            own, into = units.unit_of(source, dimension, array), GADGET_UNITS[dimension]
            if not self.are_replaced:
                into = own._replace(a_power=into.a_power) if dimension is _SPEED else own
            factor = units.conversion(source, own, into)
            # GIZMO states its units with h in them, so its factors are 1 but for rounding.
            is_one = dimension is not _SPEED and math.isclose(factor, 1, rel_tol=1e-3)
            return 1.0 if is_one else factor
        if not (self.are_replaced and array and label in _DERIVED):
            return 1.0
        of_length, of_speed, of_mass, of_a = _DERIVED[label]
        speed = units.unit_of(source, _SPEED).cgs / GADGET_UNITS[_SPEED].cgs
        stated = units.number_in(array.attributes, "a_scaling", "a-scale exponent")
        expansion = units.scale_factor(source) ** (0 if stated is None else stated - of_a)
        return float(self.length**of_length * speed**of_speed * self.mass**of_mass * expansion)


def lay_out_gadget(source: Source, *, single_precision: bool) -> Snapshot:
    """Return the files for a snapshot's particles of the types 0 to 5."""
    particles = Particles(source, GADGET)
    particles.counts = {n: count for n, count in particles.counts.items() if n in _TYPES}
    if not particles.counts:
        raise UsageError(f"{source.name} has no particles of the types 0 to 5, which Gadget has")
    scales, box = _Units(particles), layout.box_of(source)
    blocks = dict(_blocks(particles, scales))
    stored = [array for block in blocks.values() for array in block.values() if array.path]
    is_double = not single_precision and any(a.dtype.name == "float64" for a in stored)
    id_bytes = max(4, *(array.dtype.itemsize for array in blocks["ID"].values()))

    def table(label: str, array: SourceArray) -> Table:
        if label == "ID":
            return Table((Column(array, f"<u{id_bytes}"),))
        column = Column(array, "<f8" if is_double else "<f4", scales.factor(label, array))
        if label == "POS" and box:
            shift = -min(box.origin) * column.scale
            column = column._replace(shift=shift, end=max(box.ends) * column.scale + shift)
        return Table((column,))

    tables = {label: {n: table(label, a) for n, a in own.items()} for label, own in blocks.items()}
    header = _header(particles, scales, blocks.get("MASS", {}), is_double)
    largest = max(sum(t.length * t.row_bytes for t in own.values()) for own in tables.values())
    # Each type may round up by one row.
    count = -(-largest // (MOST_BLOCK_BYTES - 24 * len(_TYPES)))
    header[counts.FILES] = count
    files = [_file(header, tables, number, count) for number in range(count)]
    snapshot = Snapshot(files, warnings=particles.warnings())
    snapshot.warnings += _warnings(source, snapshot, scales)
    snapshot.warnings += [double_precision_warning()] * is_double
    return snapshot


def _blocks(particles: Particles, scales: _Units) -> Iterator[tuple[str, _Block]]:
    """Yield the blocks in Gadget's order. An optional one needs all the types that it is for."""
    numbers = list(particles.counts)
    yield "POS", {n: particles.positions(n) for n in numbers}
    yield "VEL", {n: particles.required(n, layout.VELOCITIES, (3,)) for n in numbers}
    yield "ID", {n: particles.ids(n) for n in numbers}
    if masses := {n: array for n in numbers if (array := particles.field(n, layout.MASSES))}:
        yield "MASS", masses
    for label in _OPTIONAL:
        name, types, row, *_ = KNOWN[label]
        wanted = [n for n in numbers if types is None or n in types]
        found = {n: array for n in wanted if (array := particles.field(n, name, row))}
        is_convertible = not scales.are_replaced or label in _DIMENSIONS | _DERIVED
        if found and len(found) == len(wanted) and is_convertible:
            yield label, found
    own: dict[str, _Block] = {}
    for array in particles.source.arrays:
        name, number = array.path.rpartition("/")[2], layout.particle_type(array.path)
        is_block = str(array.attributes.get(layout.UNRECOGNISED)).startswith("Gadget's block")
        if is_block and number in numbers and len(name.encode()) <= 4 and array.dtype.kind == "f":
            own.setdefault(name, {})[number] = array
    yield from ((name, dict(sorted(block.items()))) for name, block in own.items())


def _header(particles: Particles, scales: _Units, masses: _Block, is_double: bool) -> np.void:
    source = particles.source
    header: np.void = np.zeros(1, HEADER_RECORD)[0]
    for name in HEADER_RECORD.names or ():
        if name.startswith("Flag_"):
            flag = units.stated(source, name) or 0
            header[name] = flag if abs(flag) < 2**31 else 0
    for number, count in particles.counts.items():
        header[counts.HIGH_WORD][number], header[counts.TOTAL][number] = divmod(count, 2**32)
        if number not in masses:
            header["MassTable"][number] = particles.common_mass(number) * scales.mass
    time, box = time_of(source), layout.box_of(source)
    header["Time"] = 1 if time is None else time
    header["Redshift"] = units.stated(source, "Redshift") or 0
    header["HubbleParam"] = units.stated(source, "HubbleParam", "h") or 0
    header["Omega0"], header["OmegaLambda"] = densities_of(source)
    if box:
        header[layout.BOX_SIZE] = (max(box.ends) - min(box.origin)) * scales.length
    header[SPARE] = struct.pack("<i56x", is_double)  # Gadget-3's flag_doubleprecision
    return header


def _file(
    header: np.void, tables: dict[str, dict[int, Table]], number: int, count: int
) -> OutputFile:
    """Return one of `count` files, which has an even share of each type."""

    def share(table: Table) -> Rows:
        return Rows(table, table.length * number // count, table.length * (number + 1) // count)

    for kind, table in tables["POS"].items():
        header[counts.IN_FILE][kind] = share(table).stop - share(table).start
    contents: dict[str, list[Part]] = {"HEAD": [header.tobytes()]}
    contents |= {label: list(map(share, own.values())) for label, own in tables.items()}
    parts: list[Part] = []
    for label, content in contents.items():
        if size := sum(map(size_of, content)):
            start = struct.pack("<I4sIII", 8, label.encode().ljust(4), size + 8, 8, size)
            parts += [start, *content, struct.pack("<I", size)]
    return OutputFile(f".{number}" * (count > 1), parts)


def _warnings(source: Source, snapshot: Snapshot, scales: _Units) -> Iterator[str]:
    box, columns = layout.box_of(source), snapshot.columns
    if scales.are_replaced and any(column.scale != 1 for column in columns):
        yield (
            "the values are converted to Gadget's default units: comoving kpc/h, 1e10 Msun/h, and "
            "km/s over the root of the scale factor"
        )
    else:
        if any(column.scale != 1 for column in columns):
            yield "the velocities are converted to Gadget's: peculiar ones over the root of a"
        names = [units.unit_name(source, dimension) for dimension in (_LENGTH, _MASS)]
        if all(names) and names != ["kpc/h", "1e+10 Msun/h"]:
            yield (
                f"lengths are in {names[0]} and masses in {names[1]}, which the file cannot say: "
                "readers assume kpc/h and 1e10 Msun/h"
            )
    if box and min(box.origin):
        yield f"positions are moved by {-min(box.origin):g}, as Gadget's box begins at 0"
    if box and len({*zip(box.origin, box.ends, strict=True)}) > 1:
        yield "the box is no cube, which Gadget's header cannot say, so it gives one around it"
    if time_of(source) is None:
        yield "the store has no time or cosmology, so the header has a time of 1, and zeros"
