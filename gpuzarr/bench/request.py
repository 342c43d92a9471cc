"""What the user asked of the benchmark, checked once."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Request:
    rounds: int = 5
    threads: int = 1
    nbytes: int | None = None
    """The size of each array. By default, each part has its own."""
