"""Parses the text headers of a plotfile. A fault raises ValueError, and an early end StopIteration.

The layouts are those that AMReX writes in WriteGenericPlotfileHeader, VisMF::Header,
FABio::write_header and WriteBinaryParticleData.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.format.elements import DType

_INTEGER = re.compile(r"-?\d+")
_BOX = re.compile(r"\(\(([-\d,]+)\) \(([-\d,]+)\)(?: \(([\d,]+)\))?\)")
_FLOAT_FORMAT = re.compile(r"\(\(\d+, \(([\d ]+)\)\),\(\d+, \(([\d ]+)\)\)\)")
_IEEE = {"32 8 23 0 1 9 0 127": 4, "64 11 52 0 1 12 0 1023": 8}
_WITH_FAB_HEADERS, _LAST_VERSION = 1, 4
_MOST_CELLS = 1 << 31


class Level(NamedTuple):
    """What a plotfile's own header says of one level."""

    domain: Array
    """Its lowest and its highest cell, as two rows."""
    cell_size: list[float]
    step: int
    multifab: str
    """The key of its grids' header, less "_H"."""


class PlotHeader(NamedTuple):
    """The file `Header` of a plotfile."""

    version: str
    variables: list[str]
    time: float
    lower: list[float]
    upper: list[float]
    ratios: list[int]
    coordinate_system: int
    levels: list[Level]


class MultiFabHeader(NamedTuple):
    """Says where the grids of one level lie. Each is a FAB: all its variables, one by one."""

    variables: int
    ghosts: Array
    """How many more cells each grid has at either end of each axis."""
    boxes: Array
    """Each grid's lowest and highest index, of shape (grids, 2, axes)."""
    is_nodal: Array
    """For each axis, 1 if values lie on the cells' faces, and 0 if at their centres."""
    names: list[str]
    offsets: list[int]
    dtype: DType | None
    """None if each FAB begins with a line that gives it."""


class ParticleHeader(NamedTuple):
    """The file `Header` of one kind of particle."""

    dtype: DType
    axes: int
    reals: list[str]
    """The names of the floats that follow the position."""
    integers: list[str] | None
    """The names of those that follow the ID and the rank. None if the header does not say."""
    has_ids: bool
    has_packed_ids: bool
    grids: Array
    """A row for each: its level, its file's number, its count of particles and its offset."""


def _count(lines: Iterator[str]) -> int:
    if (count := int(next(lines))) < 0:
        raise ValueError(f"it has a count of {count}")
    return count


def _take(lines: Iterator[str], count: int) -> list[str]:
    return [next(lines).strip() for _ in range(count)]


def _floats(line: str, count: int) -> list[float]:
    if len(numbers := list(map(float, line.split()))) != count or not np.isfinite(numbers).all():
        raise ValueError(f"{line[:80]!r} should be {count} numbers")
    return numbers


def _boxes(text: str, count: int, axes: int) -> Array:
    """Return an array of shape (count, 3, axes): the two corners and the type of each box."""
    found = [[*box[:2], box[2] or ",".join("0" * axes)] for box in _BOX.findall(text)]
    numbers = [[list(map(int, part.split(","))) for part in box] for box in found]
    if len(numbers) != count or any(len(part) != axes for box in numbers for part in box):
        raise ValueError(f"it should list {count:,} boxes with {axes} axes")
    boxes = np.array(numbers, np.int64).reshape(count, 3, axes)
    if (boxes[:, 0] > boxes[:, 1]).any() or (abs(boxes) > _MOST_CELLS).any():
        raise ValueError("it has a box that is empty or too large")
    return boxes


def parse_plot_header(text: str) -> PlotHeader:
    """Parse the file `Header` of a plotfile."""
    lines = iter(text.splitlines())
    version, variables = next(lines).strip(), _take(lines, _count(lines))
    axes, time, count = _count(lines), float(next(lines)), _count(lines) + 1
    if not 1 <= axes <= 3:
        raise ValueError(f"it has {axes} axes")
    lower, upper = _floats(next(lines), axes), _floats(next(lines), axes)
    ratios = list(map(int, _INTEGER.findall(next(lines))))
    # Some codes list every level that the run may have, and not only those that it has.
    listed = next(lines)
    domains = _boxes(listed, max(len(_BOX.findall(listed)), count), axes)
    next(lines)
    cell_sizes = [_floats(next(lines), axes) for _ in range(count)]
    coordinate_system, _ = int(next(lines)), next(lines)
    levels = []
    for number, (domain, cell_size) in enumerate(zip(domains, cell_sizes, strict=False)):
        stated, grids, _ = next(lines).split()
        if int(stated) != number:
            raise ValueError(f"it has level {stated} in the place of {number}")
        step = int(next(lines))
        _take(lines, int(grids) * axes)
        levels.append(Level(domain[:2], cell_size, step, next(lines).strip()))
    return PlotHeader(version, variables, time, lower, upper, ratios, coordinate_system, levels)


def parse_multifab_header(text: str, axes: int) -> MultiFabHeader:
    """Parse a level's header, such as `Level_0/Cell_H`."""
    lines = iter(filter(str.strip, text.splitlines()))
    version, _, variables = _count(lines), next(lines), _count(lines)
    if not _WITH_FAB_HEADERS <= version <= _LAST_VERSION:
        raise ValueError(f"its version, {version}, is not known")
    ghosts = np.broadcast_to(np.array(_INTEGER.findall(next(lines)), np.int64), axes)
    count = int(next(lines).lstrip("(").partition(" ")[0])
    boxes = _boxes("".join(_take(lines, count)), count, axes)
    next(lines)
    if _count(lines) != count or not count:
        raise ValueError(f"it does not give the places of its {count:,} grids")
    places = [line.split() for line in _take(lines, count)]
    names, offsets = [name for _, name, _ in places], [int(offset) for *_, offset in places]
    if min(*offsets, *ghosts) < 0:
        raise ValueError("it has a negative offset or count of ghost cells")
    dtype = None if version == _WITH_FAB_HEADERS else _float_type(text)
    return MultiFabHeader(variables, ghosts, boxes[:, :2], boxes[0, 2], names, offsets, dtype)


def parse_fab_header(line: str, axes: int) -> tuple[DType, Array, int]:
    """Return the type, the two corners and the number of variables in the line before a FAB."""
    if not line.startswith("FAB (("):
        raise ValueError("no binary FAB begins there")
    return _float_type(line), _boxes(line, 1, axes)[0, :2], int(line.rpartition(")")[2])


def _float_type(text: str) -> DType:
    """Parse AMReX's description of a float: the bits of its parts, then its byte order."""
    found = _FLOAT_FORMAT.search(text)
    if found and (size := _IEEE.get(found[1])):
        order, rising = list(map(int, found[2].split())), list(range(1, size + 1))
        if order in (rising, rising[::-1]):
            return np.dtype(f"{'>' if order == rising else '<'}f{size}")
    raise ValueError("its floats are in no format of IEEE's")


def parse_particle_header(text: str) -> ParticleHeader:
    """Parse the file `Header` of one kind of particle."""
    lines = iter(text.splitlines())
    version, axes = next(lines).strip(), _count(lines)
    if not re.match(r"Version_(One|Two)_Dot_(Zero|One)", version) or not 1 <= axes <= 3:
        raise ValueError(f"its version, {version} with {axes} axes, is not known")
    integers, has_ids = None, False
    if version.startswith("Version_Two"):
        reals, integers = _take(lines, _count(lines)), _take(lines, _count(lines))
        has_ids = bool(int(next(lines)))
    else:
        reals = [f"real_comp{number}" for number in range(min(_count(lines), 1 << 16))]
    total, _ = _count(lines), next(lines)
    counts = [_count(lines) for _ in range(_count(lines) + 1)]
    rows = [[n, *map(int, line.split())] for n, c in enumerate(counts) for line in _take(lines, c)]
    grids = np.array(rows, np.int64).reshape(len(rows), 4)
    if (grids < 0).any() or sum(grids[:, 2].tolist()) != total:
        raise ValueError(f"its grids do not add up to its {total:,} particles")
    dtype = np.dtype("<f4" if version.endswith("_single") else "<f8")
    is_packed = version.startswith("Version_Two_Dot_One")
    return ParticleHeader(dtype, axes, reals, integers, has_ids, is_packed, grids)
