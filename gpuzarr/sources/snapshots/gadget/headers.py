"""Parses the headers of Gadget's binary files: Gadget-2's of 256 bytes, and Gadget-4's others."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuzarr.format.elements import DType
from gpuzarr.sources.snapshots.counts import FILES, HIGH_WORD, IN_FILE, TOTAL

SPARE = "Spare"
HEADER_RECORD = np.dtype(
    [
        (IN_FILE, "<u4", 6),
        ("MassTable", "<f8", 6),
        ("Time", "<f8"),
        ("Redshift", "<f8"),
        ("Flag_Sfr", "<i4"),
        ("Flag_Feedback", "<i4"),
        (TOTAL, "<u4", 6),
        ("Flag_Cooling", "<i4"),
        (FILES, "<i4"),
        ("BoxSize", "<f8"),
        ("Omega0", "<f8"),
        ("OmegaLambda", "<f8"),
        ("HubbleParam", "<f8"),
        ("Flag_StellarAge", "<i4"),
        ("Flag_Metals", "<i4"),
        (HIGH_WORD, "<u4", 6),
        ("Flag_Entropy_ICs", "<i4"),
        (SPARE, "V60"),
    ]
)
_MOST_TYPES = 16
_MOST_PARTICLES = 1 << 48


def _gadget4(types: int, count: str = "<i8", *, trees: bool = False, align: bool = True) -> DType:
    fields: list[Any] = [(IN_FILE, count, (types,)), (TOTAL, "<i8", (types,))]
    fields += [("MassTable", "<f8", (types,)), ("Time", "<f8"), ("Redshift", "<f8")]
    fields += [("BoxSize", "<f8"), (FILES, "<i4")]
    fields += [("Ntrees_ThisFile", "<i8"), ("Ntrees_Total", "<i8")] * trees
    return np.dtype(fields, align=align)


RECORDS: dict[int, DType] = {
    record.itemsize: record
    for record in (
        HEADER_RECORD,
        # Gadget-4 is built for any number of types.
        *(_gadget4(types, trees=True) for types in range(1, _MOST_TYPES + 1)),
        # Its manual lists no counts of trees, and 32 bits for a file's own counts.
        *(_gadget4(6, count, align=align) for count in ("<i8", "<u4") for align in (True, False)),
    )
}
"""Each layout of the header, by its size in bytes."""


def is_gadget4(header: Mapping[str, Any]) -> bool:
    """Return whether a header is one of Gadget-4's own, which have no flags or cosmology."""
    return "Flag_Cooling" not in header


def parse_header(content: bytes, order: Any) -> dict[str, Any] | None:
    """Return a header's values by their names in HDF5, or None if it is no snapshot's."""
    if len(content) not in RECORDS:
        return None
    record = np.frombuffer(content, RECORDS[len(content)].newbyteorder(order))[0]
    header = {name: record[name].tolist() for name in record.dtype.names}
    if is_gadget4(header):
        counts = (*header[IN_FILE], *header[TOTAL], header[FILES])
        is_sound = all(0 <= n < _MOST_PARTICLES for n in counts) and math.isfinite(header["Time"])
        return header if is_sound else None
    # Some codes keep their own numbers in the spare bytes, and some a note.
    if spare := header.pop(SPARE).rstrip(b"\0"):
        is_note = len(spare) > 8 and spare.isascii() and spare.decode().isprintable()
        header |= {"Comment": spare.decode()} if is_note else {SPARE: spare.hex()}
    return header
