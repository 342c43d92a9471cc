"""Reads snapshots in Gadget's binary formats, and shares each block out among particle types."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuzarr.errors import JobError
from gpuzarr.sources.core.concat import WidenedReader, joined
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.core.strided import StridedReader
from gpuzarr.sources.snapshots import counts, layout
from gpuzarr.sources.snapshots.file_record import GADGET, FileRecord
from gpuzarr.sources.snapshots.gadget.labels import LISTED, label_blocks
from gpuzarr.sources.snapshots.gadget.meanings import (
    BLACK_HOLES,
    GAS,
    KNOWN,
    STARS,
    Meaning,
    float_size,
    itemsize_of,
)
from gpuzarr.sources.snapshots.gadget.records import REQUIRED, GadgetFile, descriptions, scan
from gpuzarr.sources.snapshots.sets import files_of_set, split
from gpuzarr.storage.locations import File


def add_gadget(source: Source, file: File) -> None:
    """Add the snapshot that the file belongs to, in format 1 or 2."""
    files = files_of_set(source, file, counts.file_count(scan(file).header))
    parts = list(map(scan, files))
    counts.check_same_snapshot(files, [part.header for part in parts])
    for part in parts:
        if (part.is_labelled, part.types) != (parts[0].is_labelled, parts[0].types):
            raise JobError(f"{part.file.location} is in another format than {files[0].name}")
    source.files += files
    header = _joint_header(parts)
    source.groups |= {"": {}, layout.HEADER: header}
    held = {number: sum(part.count([number]) for part in parts) for number in parts[0].types}
    source.groups |= {layout.particle_group(n): {} for n, count in held.items() if count}
    described = _described(parts) if parts[0].is_labelled else label_blocks(source, parts)
    if source.blocks and not parts[0].is_labelled:
        header[LISTED] = list(source.blocks)
    found = [label for part in parts for label in part.blocks]
    required = [label for label in REQUIRED if label != "POS" or "IPOS" not in found]
    for label in dict.fromkeys([*required, *found]):
        _add_block(source, parts, label, described.get(label))
    counts.restate_counts(source, held)
    record, pattern = FileRecord(source, GADGET), split(files[0].name)[0]
    for own in files:
        record.add_binary(own, own.name[len(pattern.stem) :] if pattern and files[1:] else "")


def _joint_header(parts: Sequence[GadgetFile]) -> dict[str, object]:
    """Merge the files' headers. A file may leave out the mass of a type that it lacks."""
    masses = list(parts[0].header["MassTable"])
    for number in parts[0].types:
        holders = [part for part in parts if part.count([number])]
        for part in holders:
            masses[number] = holders[0].header["MassTable"][number]
            if repr(mass := part.header["MassTable"][number]) != repr(masses[number]):
                raise JobError(
                    f"{part.file.location} is of another snapshot than {holders[0].file.name}: "
                    f"its mass for type {number} is {mass}, not {masses[number]}"
                )
    header = parts[0].header | {"MassTable": masses}
    names = dict.fromkeys(name for part in parts for name in part.header)
    for name in (name for name in names if name not in (counts.IN_FILE, "MassTable")):
        values = [part.header.get(name, "") for part in parts]
        if len(set(map(repr, values))) > 1:
            header[f"{name}_ByFile"] = values
    return header


def _described(parts: Sequence[GadgetFile]) -> dict[str, Meaning]:
    """Return the meanings that the files' INFO blocks give, by label.

    A file need not describe the types that it has none of. What fits no file is ignored.
    """
    found: dict[str, Meaning] = {}
    for label, dtype, width, types in (line for part in parts for line in descriptions(part)):
        name, row = KNOWN.get(label, Meaning(label)).name, (width,) * (width > 1)
        types = types.union(found[label].types or ()) if label in found else types
        found[label] = Meaning(name, sorted(types), row, dtype[0], [int(dtype[1])])
    return {
        label: meaning
        for label, meaning in found.items()
        if label not in REQUIRED
        and any(part.nbytes(label) and itemsize_of([part], label, meaning) for part in parts)
    }


def _usual_meaning(source: Source, parts: Sequence[GadgetFile], label: str) -> Meaning | None:
    meaning = KNOWN.get(label)
    if meaning and label == "MASS":
        table = source.groups[layout.HEADER]["MassTable"]
        return meaning._replace(types=[number for number, mass in enumerate(table) if mass == 0])
    if meaning and label == "Z":  # two metals in single precision would pass for one in double
        return meaning._replace(itemsizes=[float_size(parts)])
    return meaning


def _add_block(
    source: Source, parts: Sequence[GadgetFile], label: str, described: Meaning | None
) -> None:
    meaning = described or _usual_meaning(source, parts, label)
    if not any(part.nbytes(label) for part in parts):
        if meaning and label in REQUIRED and any(part.count(meaning.types) for part in parts):
            is_unsure = any(part.unlabelled for part in parts)
            cause = "none has its place and size" if is_unsure else "it may be truncated"
            source.warnings.append(f"{source.name} has no block {label}: {cause}")
    elif meaning and (itemsize := itemsize_of(parts, label, meaning)):
        how = "the block INFO describes it" if parts[0].is_labelled else "it was listed"
        note = f"Gadget's block {label}, as {how}"
        attributes = {} if label in KNOWN else {layout.UNRECOGNISED: note}
        _add_fields(source, parts, label, meaning, itemsize, attributes)
    elif meaning and (fault := _uneven(parts, label, meaning)):
        raise JobError(fault)
    elif guess := _guess(parts, label):
        note = f"Gadget's block {label}, taken from its size to hold floats for these particles"
        _add_fields(source, parts, label, *guess, {layout.UNRECOGNISED: note})
    else:
        _add_bytes(source, parts, label)


def _uneven(parts: Sequence[GadgetFile], label: str, meaning: Meaning) -> str | None:
    """Say what is wrong if a block has its usual meaning in some files and not in others."""
    holders = [part for part in parts if part.count(meaning.types)]
    sizes = [itemsize_of([part], label, meaning) for part in holders]
    usual, size = next((pair for pair in zip(holders, sizes, strict=True) if pair[1]), (None, 0))
    for part in holders if usual else ():
        if not part.nbytes(label):
            return f"{part.file.location} is truncated: it lacks block {label}, unlike other files"
    if usual and label in REQUIRED:
        odd = next(part for part in parts if itemsize_of([usual, part], label, meaning) != size)
        return f"{odd.file.location} has block {label} in another precision than {usual.file.name}"
    return None


def _guess(parts: Sequence[GadgetFile], label: str) -> tuple[Meaning, int] | None:
    """Return the meaning of an unknown block and the size of its numbers, or None.

    There is one only if a single choice of particles fits every file, in the positions' precision.
    """
    itemsize = itemsize_of(parts, "POS", KNOWN["POS"]) or 4
    present = [number for number in parts[0].types if any(part.count([number]) for part in parts)]
    choices = (parts[0].types, GAS, STARS, BLACK_HOLES, GAS + STARS)
    groups = {tuple(number for number in types if number in present) for types in choices}
    meanings = itertools.starmap(Meaning, itertools.product([label], groups, [(), (3,)]))
    fitting = [meaning for meaning in meanings if itemsize_of(parts, label, meaning) == itemsize]
    return (fitting[0], itemsize) if len(fitting) == 1 else None


def _add_fields(
    source: Source,
    parts: Sequence[GadgetFile],
    label: str,
    meaning: Meaning,
    itemsize: int,
    attributes: dict[str, str],
) -> None:
    """Add a block as one array for each type of particle, which follow each other in it."""
    types = parts[0].types if meaning.types is None else meaning.types
    for index, number in enumerate(types):
        pieces = []
        for part in (part for part in parts if part.count([number])):
            before = part.count(types[:index]) * max(meaning.row, default=1) * itemsize
            shape = (part.count([number]), *meaning.row)
            offset = part.blocks[label].offset + before
            pieces.append(_piece(part, offset, shape, meaning.kind, itemsize))
        if pieces:
            path = source.path_for(layout.particle_group(number), meaning.name)
            source.arrays.append(replace(joined(pieces), path=path, attributes=dict(attributes)))


def _add_bytes(source: Source, parts: Sequence[GadgetFile], label: str) -> None:
    holders = (part for part in parts if label in part.blocks)
    pieces = [_piece(p, p.blocks[label].offset, (p.nbytes(label),), "u", 1) for p in holders]
    attributes = {
        layout.UNRECOGNISED: f"Gadget's block {label}, byte for byte",
        "BytesByFile": [part.nbytes(label) for part in parts],
        "ByteOrderByFile": "".join(part.order for part in parts),
    }
    source.groups.setdefault(layout.BLOCKS, {})
    path = source.path_for(layout.BLOCKS, label)
    source.arrays.append(replace(joined(pieces), path=path, attributes=attributes))


def _piece(
    part: GadgetFile, offset: int, shape: tuple[int, ...], kind: str, itemsize: int
) -> SourceArray:
    if itemsize == 6:  # Gadget-4's IDs of 48 bits
        rows = _piece(part, offset, (*shape, itemsize), "u", 1)
        return SourceArray("", shape, np.dtype("u8"), WidenedReader(rows.reader, 6, part.order))
    dtype = np.dtype(f"{part.order}{kind}{itemsize}")
    return SourceArray("", shape, dtype, StridedReader.contiguous(part.file, offset, shape, dtype))
