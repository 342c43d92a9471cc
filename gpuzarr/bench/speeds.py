"""Round trips that are timed side by side, and the table that shows them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuzarr import text
from gpuzarr.api import compress, decompress
from gpuzarr.backends.arrays import Array
from gpuzarr.bench.timing import Call, Stopwatch, median_seconds, wall_seconds
from gpuzarr.errors import DeviceError, GPUZarrError


@dataclass(frozen=True)
class Trial:
    """A round trip that is ready to be timed."""

    case: str
    contender: str
    nbytes: int
    compressed_nbytes: int
    encode: Call
    decode: Call
    bound: float | None = None
    max_error: float | None = None


@dataclass(frozen=True)
class Speed:
    """The measured size, times and error of one contender's round trip: a row of a `Table`."""

    case: str
    contender: str
    nbytes: int
    compressed_nbytes: int
    encode_seconds: float
    decode_seconds: float
    bound: float | None = None
    max_error: float | None = None
    encode_share: float | None = None
    """Its GB/s over that of the row that it is measured against."""
    decode_share: float | None = None

    @property
    def ratio(self) -> float:
        return self.nbytes / self.compressed_nbytes

    @property
    def encode_gb_per_second(self) -> float:
        return self.nbytes / self.encode_seconds / 1e9

    @property
    def decode_gb_per_second(self) -> float:
        return self.nbytes / self.decode_seconds / 1e9

    @property
    def error_share(self) -> float | None:
        """The largest error over the bound."""
        return self.max_error / self.bound if self.bound and self.max_error is not None else None

    def against(self, reference: Speed) -> Speed:
        """Return this row with its speeds also given as shares of another row's."""
        return replace(
            self,
            encode_share=self.encode_gb_per_second / reference.encode_gb_per_second,
            decode_share=self.decode_gb_per_second / reference.decode_gb_per_second,
        )


@dataclass(frozen=True)
class Table:
    """A titled table of round trips, with notes. It prints as text."""

    title: str
    rows: tuple[Speed, ...]
    notes: tuple[str, ...] = ()
    _case_head: str = "case"

    def __str__(self) -> str:
        cells = [_cells(row) for row in self.rows]
        heads, lines = list(cells[0]), [list(row.values()) for row in cells]
        for line, above in zip(lines[1:], self.rows, strict=False):
            line[0] = "" if line[0] == above.case else line[0]
        table = text.table([self._case_head, *heads[1:]], lines, spare=("largest error",))
        notes = [text.facts(("note", note) for note in self.notes)] if self.notes else []
        return "\n".join([text.printable(self.title), table, *notes])


def _cells(row: Speed) -> dict[str, str]:
    return {
        "case": row.case,
        "contender": row.contender,
        "ratio": _fixed(row.ratio),
        "encode GB/s": _fixed(row.encode_gb_per_second),
        "decode GB/s": _fixed(row.decode_gb_per_second),
        "encode share": _fixed(row.encode_share),
        "decode share": _fixed(row.decode_share),
        "largest error": text.number_text(row.max_error),
        "of the bound": _fixed(row.error_share) + " OVER" * ((row.error_share or 0) > 1),
    }


def _fixed(number: float | None) -> str:
    if number and not 0.1 <= number < 1e6:
        return f"{number:#.2g}"
    return "-" if number is None else f"{number:.2f}"


def left_out(contender: str, error: Exception) -> str:
    """Return the note that says why a contender is missing from a table."""
    kind = "" if isinstance(error, GPUZarrError) else f"{type(error).__name__}: "
    return f"{contender} is left out: {kind}{error}"


def check_error(error: float, bound: float) -> float:
    """Return gpuzarr's largest error, and raise DeviceError if it is over the bound.

    A peer that breaks its bound is only marked for it.
    """
    if error > bound:
        raise DeviceError(
            f"gpuzarr's largest error, {error:.6g}, is over the bound {bound:.6g}: "
            "run `gpuzarr doctor`"
        )
    return error


def our_name(mode: str) -> str:
    """Return the name of one of gpuzarr's modes as a contender."""
    return f"gpuzarr {mode}"


def our_trial(
    case: str, arrays: Sequence[Array], mode: str, threads: int, **settings: Any
) -> Trial:
    """Return a round trip through a public call for each array, which allocates its result."""

    def encode() -> list[bytes]:
        return [compress(array, mode=mode, threads=threads, **settings) for array in arrays]

    def decode() -> list[Array]:
        return [decompress(stream, threads=threads) for stream in streams]

    streams = encode()
    nbytes = sum(array.nbytes for array in arrays)
    return Trial(case, our_name(mode), nbytes, sum(map(len, streams)), encode, decode)


def race(trials: Sequence[Trial], rounds: int, stopwatch: Stopwatch = wall_seconds) -> list[Speed]:
    """Time the trials in turn for that many rounds, and return a row for each."""
    calls = [call for trial in trials for call in (trial.encode, trial.decode)]
    seconds = median_seconds(calls, rounds, stopwatch)
    return [
        Speed(
            t.case, t.contender, t.nbytes, t.compressed_nbytes, encode, decode, t.bound, t.max_error
        )
        for t, encode, decode in zip(trials, seconds[::2], seconds[1::2], strict=True)
    ]


def against_first(rows: Sequence[Speed]) -> tuple[Speed, ...]:
    """Return the rows with their speeds also given as shares of the first one's."""
    return tuple(row.against(rows[0]) for row in rows)
