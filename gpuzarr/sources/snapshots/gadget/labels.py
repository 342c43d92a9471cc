"""Labels the blocks of Gadget's format 1, which has none: by the user's list, or where certain.

Every code writes positions, velocities and IDs first. What follows depends on the code and on how
it was built, so a block is labelled only if its place, its size and a sample of its values agree.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import UsageError
from gpuzarr.messages import Message, Setting, must_be
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.snapshots import layout
from gpuzarr.sources.snapshots.gadget.headers import is_gadget4
from gpuzarr.sources.snapshots.gadget.meanings import (
    GAS,
    GIZMO_IDS,
    KNOWN,
    Meaning,
    float_size,
    itemsize_of,
    usual_meaning,
)
from gpuzarr.sources.snapshots.gadget.records import Block, GadgetFile

LISTED = "BlockLabels"
"""The attribute of `Header` that keeps the user's list, so that `verify` need not be told again."""

_EXAMPLE = "POS,VEL,ID,MASS,U,RHO,NE,NH,HSML"
_FIRST = ("POS", "VEL", "ID")
_ENTRY = re.compile(r"([A-Za-z_][\w-]*)(?::(\d{1,2}(?:\+\d{1,2})*))?", re.ASCII)
_SPELLINGS = {
    spelling.upper(): label
    for spelling, label in (
        *((label, label) for label in KNOWN),
        *((meaning.name, label) for label, meaning in KNOWN.items()),
        *GIZMO_IDS.items(),
    )
}
_SAMPLE_BYTES = 4096


class _Entry(NamedTuple):
    label: str
    types: tuple[int, ...] | None = None
    """The types of particle that have the block, if the user has said."""


def check_blocks(blocks: Any) -> tuple[str, ...]:
    """Return the user's list of blocks, from text or a sequence, with the usual spellings."""
    if blocks is None:
        return ()
    words = blocks.replace(",", " ").split() if isinstance(blocks, str) else blocks
    if not isinstance(words, Iterable):
        raise UsageError(must_be("blocks", f"a list of labels such as {_EXAMPLE}", blocks))
    entries = [entry for entry in map(_entry, words) if entry.label.upper() != "HEAD"]
    labels = [entry.label for entry in entries]
    if tuple(labels[:3]) not in (_FIRST, ("IPOS", *_FIRST[1:])):
        raise UsageError(f"list the blocks from the first, beginning with POS,VEL,ID: {_EXAMPLE}")
    if twice := next((label for label in labels if labels.count(label) > 1), None):
        raise UsageError(f"the list of blocks has {twice} twice")
    return tuple(
        label + (f":{'+'.join(map(str, types))}" if types else "") for label, types in entries
    )


def check_used(source: Source) -> None:
    """Refuse a list of blocks for a source that has no use for one."""
    if not source.files or LISTED not in source.groups.get(layout.HEADER, {}):
        raise UsageError(f"a list of blocks is for Gadget's format 1, which {source.name} is not")


def _entry(word: Any) -> _Entry:
    found = _ENTRY.fullmatch(word.strip()) if isinstance(word, str) else None
    if found is None:
        raise UsageError(
            f"{word!r} is no label of a block: give one such as HSML, or with the types of "
            "particle that have it, such as AGE:4+5"
        )
    types = tuple(sorted(set(map(int, found[2].split("+"))))) if found[2] else None
    return _Entry(_SPELLINGS.get(found[1].upper(), found[1]), types)


def label_blocks(source: Source, parts: Sequence[GadgetFile]) -> dict[str, Meaning]:
    """Move each file's unlabelled records among its blocks. Those not named become `Block1` on.

    Returns the meanings of the blocks whose types of particle the user has listed.
    """
    entries = list(map(_entry, source.blocks)) or _certain_entries(source, parts)
    unnamed: dict[str, None] = {}
    for part in parts:
        if entries[0].label != "POS" and "POS" in part.blocks:
            part.blocks[entries[0].label] = part.blocks.pop("POS")
        for entry in entries[len(_FIRST) :]:
            _take(part, entry, is_listed=bool(source.blocks))
        names = (f"Block{number}" for number in itertools.count(1))
        free = (name for name in names if name not in dict(entries))
        rest = dict(zip(free, part.unlabelled, strict=False))
        part.blocks.update(rest)
        unnamed |= dict.fromkeys(rest)
    if unnamed:
        named = [e.label for e in entries if any(e.label in part.blocks for part in parts)]
        source.warnings.append(
            Message(
                "Gadget's format 1 has no labels, and what follows block {} of {} is not certain, "
                "so it is kept exactly, as {}. To name them, list all blocks in their order, "
                "as in {}",
                (named or _FIRST)[-1],
                source.name,
                ", ".join(unnamed),
                Setting("blocks", _EXAMPLE),
            )
        )
    return {e.label: _listed_meaning(parts, e.label, e.types) for e in entries if e.types}


def _take(part: GadgetFile, entry: _Entry, *, is_listed: bool) -> None:
    """Give the next record the label. A file has no block for particles that it has none of."""
    meaning = usual_meaning(part, entry.label)
    count = part.count(entry.types or (meaning and meaning.types))
    if not count:
        return
    if not part.unlabelled:
        if is_listed:
            raise UsageError(
                f"{part.file.location} ends before the listed block {entry.label}: "
                "the list is too long, or the file is truncated"
            )
        return
    nbytes = part.unlabelled[0].nbytes
    part.blocks[entry.label] = part.unlabelled.pop(0)
    # The number of metals varies, and a block that is not known may have any shape.
    is_fixed = is_listed and not entry.types and entry.label != "Z"
    if is_fixed and meaning and not itemsize_of([part], entry.label, meaning):
        raise UsageError(
            f"the listed block {entry.label} takes {nbytes:,} bytes in {part.file.location}, which "
            f"does not suit its {count:,} particles: check the order of the list, or add the "
            f"types of particle that have it, as in {entry.label}:0+4"
        )


def _listed_meaning(parts: Sequence[GadgetFile], label: str, types: Sequence[int]) -> Meaning:
    """Return the meaning of a block whose types of particle the user has listed.

    The block's size tells how many numbers a particle has, if its label does not.
    """
    meaning = KNOWN.get(label, Meaning(label))._replace(types=types)
    holder = next((part for part in parts if part.count(types)), None)
    if holder and (label not in KNOWN or label == "Z"):
        size = float_size(parts)
        width = holder.nbytes(label) // (holder.count(types) * size)
        meaning = meaning._replace(row=(width,) * (width > 1), itemsizes=[size if width else 4])
    if not itemsize_of(parts, label, meaning):
        raise UsageError(
            f"the size of the listed block {label} in {(holder or parts[0]).file.location} does "
            f"not suit the particles of type {' and '.join(map(str, types))}"
        )
    return meaning


def _certain_entries(source: Source, parts: Sequence[GadgetFile]) -> list[_Entry]:
    holders = [part for part in parts if part.count()]
    is_integer = any(map(_has_integer_positions, holders))
    labels = ["IPOS" if is_integer else "POS", *_FIRST[1:]]
    if holders and all(map(_has_gizmos_ids, holders)):
        labels += GIZMO_IDS.values()
        source.corrections.append("it took GIZMO's two further blocks of IDs for other fields")
    for label in ("MASS", "U", "RHO"):
        if not all(_may_be_next(part, labels, label) for part in holders):
            return list(map(_Entry, labels))
        labels.append(label)
    with_gas = [part for part in holders if part.count(GAS)]
    if with_gas and all(_may_be_next(part, labels, "HSML") for part in with_gas):
        if all(_has_smoothing_next(part, labels) for part in with_gas):
            labels.append("HSML")
        elif not parts[0].header["Flag_Cooling"] and _records_after(with_gas[0], labels):
            source.corrections.append(
                "it took the block after the densities for SmoothingLength, which is a guess"
            )
            labels += ["HSML"] * source.is_for_old_store
    return list(map(_Entry, labels))


def _records_after(part: GadgetFile, labels: Sequence[str]) -> list[Block]:
    taken = [label for label in labels[len(_FIRST) :] if _count(part, label)]
    return part.unlabelled[len(taken) :]


def _count(part: GadgetFile, label: str) -> int:
    return part.count(part.owners(label) if label == "MASS" else KNOWN[label].types)


def _may_be_next(part: GadgetFile, labels: Sequence[str], label: str) -> bool:
    """Whether nothing speaks against a field of floats, none negative, as the next block."""
    count, records = _count(part, label), _records_after(part, labels)
    if not count or not records:
        return True
    if records[0].nbytes not in (4 * count, 8 * count):
        return False
    values = _sample(part, records[0], "f", records[0].nbytes // count)
    if not values.any():
        # Zeros straight after the IDs may as well be further IDs, with the fields behind them.
        is_first = len(records) == len(part.unlabelled)
        return not (is_first and len(records) > 2 and _holds_counters(part, records[0]))
    return _are_ordinary(values) and not (values < 0).any()


def _has_smoothing_next(part: GadgetFile, labels: Sequence[str]) -> bool:
    """Return whether the next block is sure not to be abundances, and so can be HSML.

    Before Gadget-4, abundances come first in a run with cooling, and its flag may be unset.
    """
    if is_gadget4(part.header):
        return True
    sizes = (4 * part.count(GAS), 8 * part.count(GAS))
    second = _records_after(part, labels)[1:2]
    return not part.header["Flag_Cooling"] and not any(b.nbytes in sizes for b in second)


def _has_gizmos_ids(part: GadgetFile) -> bool:
    """Whether two blocks of integers for all particles lie before the masses or the energies."""
    if len(part.unlabelled) < 2 or is_gadget4(part.header):
        return False
    children, generations, *rest = part.unlabelled
    size, odd = divmod(children.nbytes, part.count())
    if odd or size not in (4, 8) or not _holds_counters(part, generations):
        return False
    values = _sample(part, children, "f", size)
    if values.any() and _are_ordinary(values):
        return False
    label = next((label for label in ("MASS", "U") if _count(part, label)), None)
    if label is None:  # zeros alone might be a potential that was never computed
        return bool(values.any())
    return bool(rest) and _may_be_next(part, [*_FIRST, *GIZMO_IDS.values()], label)


def _has_integer_positions(part: GadgetFile) -> bool:
    """Return whether the positions are Gadget-4's integers, which make no sense as floats."""
    block = part.blocks["POS"]
    size = block.nbytes // (3 * part.count())
    return is_gadget4(part.header) and not _are_ordinary(_sample(part, block, "f", size))


def _holds_counters(part: GadgetFile, block: Block) -> bool:
    """Whether each particle has a small whole number, which as a float is 0 or subnormal."""
    size, odd = divmod(block.nbytes, part.count())
    if odd or size not in (4, 8):
        return False
    return bool((_sample(part, block, "u", size) < 2 ** np.finfo(f"f{size}").nmant).all())


def _are_ordinary(values: Array) -> bool:
    """Whether floats look like a field's. The bits of integers give subnormal or wild ones."""
    sizes = np.abs(values[values != 0])
    if not (np.isfinite(sizes) & (sizes >= np.finfo(values.dtype).tiny)).all():
        return False
    return not sizes.size or bool(np.ptp(np.log10(sizes)) < 40)


def _sample(part: GadgetFile, block: Block, kind: str, itemsize: int) -> Array:
    """Return values from the start and from the end of a block."""
    nbytes = min(block.nbytes, _SAMPLE_BYTES)
    ends = np.empty((2, nbytes), np.uint8)
    for end, offset in zip(ends, (block.offset, block.offset + block.nbytes - nbytes), strict=True):
        part.file.folder.read_into(part.file.name, [(offset, end.data)])
    return ends.view(f"{part.order}{kind}{itemsize}").ravel()
