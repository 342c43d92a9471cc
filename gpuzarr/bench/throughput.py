"""The table of the parts that time whole jobs and their stages, in GB/s."""

from __future__ import annotations

from dataclasses import dataclass

from gpuzarr import text


@dataclass(frozen=True)
class Throughput:
    """How long one job, or one stage of it, took for that many bytes."""

    what: str
    nbytes: int
    seconds: float
    share: float
    """Its GB/s over that of what the table's title names."""

    @property
    def gb_per_second(self) -> float:
        return self.nbytes / self.seconds / 1e9


@dataclass(frozen=True)
class ThroughputTable:
    """A titled table of throughputs, with notes. It prints as text."""

    title: str
    rows: tuple[Throughput, ...]
    notes: tuple[str, ...]

    def __str__(self) -> str:
        lines = ((r.what, f"{r.gb_per_second:.2f}", f"{r.share:.2f}") for r in self.rows)
        table = text.table(("what", "GB/s", "share"), lines)
        return "\n".join([self.title, table, text.facts(("note", note) for note in self.notes)])
