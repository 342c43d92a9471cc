"""What the user asked of the benchmark."""

from __future__ import annotations

from dataclasses import dataclass

from gpuzarr.bench.samples import Sample
from gpuzarr.format.modes import GRID_MODES


@dataclass(frozen=True)
class Request:
    """The settings of one run of the benchmark, which the command has checked."""

    rounds: int = 5
    threads: int = 1
    nbytes: int | None = None
    """The size of each synthetic array. By default, each part has its own."""
    mode: str | None = None
    """By default both, or fast alone in the parts that write files."""
    range_errors: tuple[float, ...] = ()
    """By default, each part has its own."""
    samples: tuple[Sample, ...] = ()
    """The user's arrays, if any were given."""
    scratch: str | None = None
    trace: str | None = None
    """Where the simulation leaves its trace."""

    @property
    def modes(self) -> tuple[str, ...]:
        return (self.mode,) if self.mode else GRID_MODES
