"""Defines the bounding boxes that the record of an array of positions has."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

_BOX_BYTES = 48


@dataclass(frozen=True)
class BoundingBoxes:
    """The boxes around each run of `rows` positions, as they were before they were coded."""

    rows: int
    count: int
    """How many positions there were. Any that were appended later have no box."""
    content: bytes
    """Each box's least and then greatest x, y and z, as little-endian float64."""
    cells_fit: bool
    """Whether an index of cells can be trusted, as it cannot if the source was lossy or a store."""
    fingerprints: tuple[int, ...]
    """Those of the array's objects. An object that has another one now may hold any position."""

    @property
    def corners(self) -> np.ndarray[Any, np.dtype[np.float64]]:
        """The boxes, with the axes (box, corner, component)."""
        return np.frombuffer(self.content, "<f8").reshape(-1, 2, 3)

    def to_json(self) -> dict[str, Any]:
        """Return the form that the record stores."""
        corners = base64.b64encode(self.content).decode()
        return {
            "rows": self.rows,
            "count": self.count,
            "corners": corners,
            "cells_fit": self.cells_fit,
            "fingerprints": self.fingerprints,
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> BoundingBoxes:
        """Parse the stored form. Raises ValueError, KeyError or TypeError if it is damaged."""
        rows, content = int(fields["rows"]), base64.b64decode(fields["corners"], validate=True)
        count = int(fields["count"])
        if rows < 1 or len(content) != -(-count // rows) * _BOX_BYTES:
            raise ValueError("its bounding boxes are not whole")
        fingerprints = tuple(map(int, fields.get("fingerprints", ())))
        return cls(rows, count, content, bool(fields.get("cells_fit")), fingerprints)
