"""An array that all contenders compress, and how their errors on it are measured."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuzarr import text
from gpuzarr.backends.arrays import Array
from gpuzarr.format.settings import Settings
from gpuzarr.pipelines.measures.comparison import mask_of


@dataclass(frozen=True, eq=False)
class Sample:
    """An array to measure on, with its fill values and the notes that go under its table."""

    name: str
    values: Array
    """Real floats, in C order and native byte order."""
    keep: tuple[float, ...] = ()
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        layout = f"{text.type_text(self.values.dtype)} {text.shape_text(self.values.shape)}"
        return f"{self.name}, {layout}, {text.size_text(self.values.nbytes)}"

    @cached_property
    def masked(self) -> Array:
        """A mask that is true where a value is NaN, infinite or a fill value."""
        return mask_of(self.values, self.keep)

    @cached_property
    def extremes(self) -> tuple[float, float] | None:
        """The least and greatest value that is not masked, or None unless they differ."""
        valid = self.values[~self.masked]
        least, most = (float(valid.min()), float(valid.max())) if valid.size else (0.0, 0.0)
        return (least, most) if least < most else None

    def bound(self, range_error: float) -> float:
        """Return the absolute bound that is this share of the range."""
        return Settings(range_error=range_error).for_range(self.extremes).abs_error or math.ulp(0)

    @cached_property
    def filled(self) -> Array:
        """The values with the median in place of each masked one, as the peers know no masks."""
        if not self.masked.any():
            return self.values
        valid = self.values[~self.masked]
        median = np.partition(valid, valid.size // 2)[valid.size // 2]
        return np.where(self.masked, median, self.values)

    def max_error(self, decoded: Array) -> float:
        """Return the largest error of the values that are not masked.

        One that came back as NaN counts as infinite.
        """
        valid = ~self.masked
        with np.errstate(over="ignore", invalid="ignore"):
            errors = decoded[valid].astype(float) - self.values[valid].astype(float)
            largest = float(np.abs(errors).max())
        return math.inf if math.isnan(largest) else largest
