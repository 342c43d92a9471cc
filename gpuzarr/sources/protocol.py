"""What the pipeline needs to know of an array, and how it reads one."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from gpuzarr.backends.arrays import Array
from gpuzarr.format.elements import DType
from gpuzarr.format.tiling import Shape

Region = tuple[slice, ...]


class Reader(Protocol):
    """Travels to the workers, so it pickles, and holds no values and no open file."""

    def read(self, region: Region) -> Array: ...


@dataclass(frozen=True)
class Source:
    name: str
    path: Path | None
    """Where it lies on this file system, if it does."""
    shape: Shape
    dtype: DType
    reader: Reader
    fortran_order: bool = False
    fill_value: Any = 0
    missing_values: tuple[float, ...] = ()
    """Values that its metadata says mean "no data"."""
    attributes: dict[str, Any] = field(default_factory=dict)
    dimension_names: tuple[str | None, ...] | None = None
