"""Reads Tipsy snapshots: a header, and then a record for each gas, dark and star particle."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuzarr.errors import JobError
from gpuzarr.format.elements import DType
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.core.strided import StridedReader
from gpuzarr.sources.snapshots import counts, layout
from gpuzarr.sources.snapshots.file_record import TIPSY, FileRecord
from gpuzarr.sources.snapshots.tipsy import parameters as tipsy_parameters
from gpuzarr.sources.snapshots.tipsy.arrays import add_side_arrays, record_side_array
from gpuzarr.storage.locations import File

_HEADER = "dIIIII"
# C pads the header to 32 bytes on most machines.
_PADDED, _BARE = 32, 28
# What follows the mass, the position and the velocity, by Gadget's number for the type.
SCALARS = {
    0: ("Density", "Temperature", "Softening", "Metallicity", "Potential"),
    1: ("Softening", "Potential"),
    4: ("Metallicity", "FormationTime", "Softening", "Potential"),
}
_SAMPLES = 64


class _Header(NamedTuple):
    """One way to read a file's header."""

    order: str
    time: float
    counts: tuple[int, ...]


def _headers(start: bytes) -> Iterator[_Header]:
    """Yield each reading of a header whose counts add up.

    PKDGRAV keeps a fifth byte of each count in the padding. Records have three components, however
    few axes the run used.
    """
    for order in "><" if len(start) >= _BARE else "":
        time, total, axes, *low = struct.unpack_from(order + _HEADER, start)
        (padding,) = struct.unpack(f"{order}I", start[_BARE:_PADDED].ljust(4, b"\0"))
        for extra in dict.fromkeys((0, padding)):
            high = [byte << 32 for byte in extra.to_bytes(4, "little")]
            numbers = tuple(a + b for a, b in zip(low, high[1:], strict=True))
            if 1 <= axes <= 3 and 0 < sum(numbers) == total + high[0]:
                yield _Header(order, time, numbers)


def is_tipsy(start: bytes) -> bool:
    """Return whether a file's first bytes read as a Tipsy header whose counts add up."""
    return any(_headers(start))


def _record(order: str, number: int, position: int, velocity: int) -> DType:
    vectors = (layout.COORDINATES, position), (layout.VELOCITIES, velocity)
    return np.dtype(
        [
            (layout.MASSES, f"{order}f4"),
            *((name, f"{order}f{size}", 3) for name, size in vectors),
            *((name, f"{order}f4") for name in SCALARS[number]),
        ]
    )


def _layout_for_size(
    file: File, parameters: Mapping[str, float]
) -> tuple[_Header, int, dict[int, DType]]:
    """Return the header, its size and each type's record. The file's size tells the precision."""
    with file.open() as stream:
        headers = list(_headers(stream.read(_PADDED)))
    stated = tuple(8 if parameters.get(name) else 4 for name in ("bDoublePos", "bDoubleVel"))
    precisions, size, needed = [stated, (4, 4), (8, 4), (8, 8)], file.size, []
    for header, start, sizes in itertools.product(headers, (_PADDED, _BARE), precisions):
        records = {number: _record(header.order, number, *sizes) for number in SCALARS}
        pairs = zip(header.counts, records.values(), strict=True)
        needed.append(start + sum(count * record.itemsize for count, record in pairs))
        # Four bytes short is also what a truncated file may be, but XDR always pads.
        if needed[-1] == size and (start == _PADDED or header.order == "<"):
            return header, start, records
    fault = "is truncated, or its count is too large" if needed[0] > size else "has the wrong size"
    raise JobError(
        f"{file.location} {fault}: its Tipsy header counts {sum(headers[0].counts):,} particles, "
        f"which take {needed[0]:,} bytes, but it has {size:,}"
    )


def add_tipsy(source: Source, file: File) -> None:
    """Add a Tipsy snapshot, with its run's parameters and the arrays that lie beside it."""
    source.files.append(file)
    parameters = tipsy_parameters.find(source, file)
    header, offset, records = _layout_for_size(file, parameters.numbers)
    held = {n: count for n, count in zip(SCALARS, header.counts, strict=True) if count}
    source.groups |= {"": {}} | tipsy_parameters.groups(source, parameters, header.time)
    for number, count in held.items():
        group, record = layout.particle_group(number), records[number]
        source.groups[group] = {}
        for name, (dtype, place, *_) in (record.fields or {}).items():
            strides = (record.itemsize, *[dtype.base.itemsize] * dtype.ndim)
            reader = StridedReader(file, offset + place, dtype.base, strides)
            array = SourceArray(
                source.path_for(group, name), (count, *dtype.shape), dtype.base, reader
            )
            scaling = tipsy_parameters.scaling(parameters, name)
            source.arrays.append(replace(array, attributes=scaling))
        offset += count * record.itemsize
    box = layout.box_of(source)
    if box and _is_centred(source, box):
        source.groups[layout.HEADER][layout.BOX_ORIGIN] = [-side / 2 for side in box.sides]
    add_side_arrays(source, file, header.order, held)
    counts.restate_counts(source, held)
    _record_files(source, file, parameters.name)


def _record_files(source: Source, file: File, parameters: str) -> None:
    record = FileRecord(source, TIPSY)
    record.add_binary(file, "")
    for other in source.files[1:]:
        if other.name == parameters:
            record.add_parameters(other, other.folder.read(other.name) or b"")
        else:
            record_side_array(source, record, other, other.name.removeprefix(file.name))


def _is_centred(source: Source, box: layout.Box) -> bool:
    """Return whether the box is centred on 0, unless a sample shows that it has a corner there."""
    positions = (a for a in source.arrays if a.path.endswith(layout.COORDINATES))
    array = max(positions, key=lambda array: array.shape)
    rows = {array.shape[0] * n // _SAMPLES for n in range(_SAMPLES)}
    sample = np.concatenate([array.reader.read((slice(n, n + 1), slice(0, 3))) for n in rows])
    return bool((sample < 0).any() or (sample <= np.array(box.sides) / 2).all())
