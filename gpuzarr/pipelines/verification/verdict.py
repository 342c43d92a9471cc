"""The results of `verify_store`, and their form as text and as JSON."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Protocol

from gpuzarr import text


@dataclass(frozen=True)
class ArrayVerdict:
    """The result for one array of a store.

    The measures of error are None unless the array was compared with a source.
    """

    path: str
    """The array's path in the store. It is empty if the store is one array."""
    abs_error: float | None
    """The absolute bound that the store claims. With neither bound, it claims to be exact."""
    pointwise_error: float | None
    """The pointwise bound that the store claims. With both bounds, the larger holds at each
    value."""
    objects: int
    """How many objects were checked."""
    missing: tuple[str, ...]
    """The keys of the objects that should be there and are not."""
    damaged: tuple[str, ...]
    """The keys of the objects that cannot be decoded."""
    differing: tuple[str, ...]
    """The keys of the objects whose values are further from the source than is allowed."""
    max_error: float | None = None
    """The largest absolute difference between a value and its source."""
    max_pointwise_error: float | None = None
    """The largest error as a share of its value, under a pointwise bound alone. With a floor, a
    value counts as at least `abs_error / pointwise_error`."""
    rmse: float | None = None
    """The root of the mean squared error."""
    psnr: float | None = None
    """The peak signal-to-noise ratio, in dB. It is also None where there is no error."""
    over_bound: int | None = None
    """How many values break the bound."""
    masked: int | None = None
    """How many values of the source are NaN, infinite or kept."""
    mask_changes: int | None = None
    """How many values have gained or lost a mask, or changed from one mask to another."""

    @property
    def ok(self) -> bool:
        """Whether every object is intact, and every value that was compared is within its bound."""
        return not (
            self.missing or self.damaged or self.differing or self.over_bound or self.mask_changes
        )


class AnalysisVerdict(Protocol):
    """What an `Analysis` concludes about one array: a dataclass, whose fields go into the JSON."""

    def problem(self) -> str | None:
        """Return the words that say why the array fails, or None if it passes."""

    def _table_row(self) -> dict[str, str] | list[dict[str, str]]:
        """Return the cells of the array's row in the analysis's table, by their columns' heads.

        If it has a list of rows, each has its own "result". The name has an underscore because
        verdicts are public, and their tables may change.
        """


@dataclass(frozen=True)
class SpectrumVerdict:
    """The power spectra of a source and its store, for one type of particle or density grid.

    They are in the units of the source's lengths.
    """

    path: str
    """The path of the particles or the grid."""
    nyquist: float
    """The Nyquist wavenumber, up to which the spectra are compared."""
    tolerance: float
    """The share by which the power may move."""
    k: tuple[float, ...]
    """The wavenumber of each bin."""
    source_power: tuple[float, ...]
    """The source's power in each bin."""
    store_power: tuple[float, ...]
    """The store's power in each bin."""
    deviation: tuple[float, ...]
    """The store's power less the source's in each bin, as a share of the source's."""

    @property
    def max_deviation(self) -> float:
        """The size of the largest deviation."""
        return max((abs(d) if d == d else math.inf for d in self.deviation), default=0.0)

    @property
    def ok(self) -> bool:
        """Whether every deviation is within the tolerance."""
        return self.max_deviation <= self.tolerance

    def problem(self) -> str | None:
        """Return the words that say why the spectrum fails, or None if it passes."""
        if self.ok:
            return None
        return (
            f"the power spectrum of /{self.path} moves by up to "
            f"{text.percent_text(self.max_deviation)}, "
            f"and {text.percent_text(self.tolerance)} is allowed: "
            "compress it again with a tighter bound"
        )

    def _table_row(self) -> dict[str, str]:
        """Return the cells of the spectrum's row in the printed table."""
        return {
            "power spectrum": self.path or "/",
            "up to k": text.number_text(self.nyquist),
            "largest deviation": text.percent_text(self.max_deviation),
            "allowed": text.percent_text(self.tolerance),
        }


@dataclass(frozen=True)
class Verdict(text.Tabular):
    """The result of `verify_store`, which is true if all is well. `str(verdict)` is a table."""

    target: str
    """The store's path or URL."""
    source: str | None
    """The source's path or URL, or None if the store was checked alone."""
    arrays: tuple[ArrayVerdict, ...]
    """A verdict for each array."""
    problems: tuple[str, ...]
    """A sentence for each failure. It is empty if all is well."""
    warnings: tuple[str, ...]
    """Anything else that the user should know. A warning is not a failure."""
    not_carried: tuple[str, ...]
    """What the source has and no Zarr store can hold."""
    spectra: tuple[SpectrumVerdict, ...] = ()
    """The power spectra, if they were asked for."""
    not_held: tuple[str, ...] = ()
    """The part of `not_carried` that is data, and would be lost with the source. Any such part
    fails the verdict."""
    backends: tuple[str, ...] = ()
    """The back ends that decoded gpuzarr's streams, such as "cpu (avx2)"."""
    analyses: tuple[AnalysisVerdict, ...] = ()
    """What the other analyses found. With `halos`, it has a `HaloVerdict` for each type of particle
    that was compared."""

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems

    @property
    def max_error(self) -> float | None:
        """The largest absolute error in any array, or None if none was compared with a source."""
        return max((a.max_error for a in self.arrays if a.max_error is not None), default=None)

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict as `--json` prints it."""
        return dict(text.json_of(self))

    def __str__(self) -> str:
        heads = ["array", "objects", "bound"]
        heads += ["largest error", "RMSE", "PSNR dB", "masked"] if self.source else []
        rows = [self._row(array) for array in self.arrays]
        notes = [
            *[("decoded on", ", ".join(self.backends))] * bool(self.backends),
            *(("problem", problem) for problem in self.problems),
            *text.listed("warning", self.warnings),
            *text.listed("not carried", self.not_carried),
            ("result", self._conclusion),
        ]
        spare = ("objects", "RMSE", "PSNR dB", "masked", "bound")
        parts = [
            rows and text.table([*heads, "result"], rows, spare),
            *self._analysis_tables(),
            text.facts(notes),
        ]
        return "\n\n".join(map(str, filter(None, parts)))

    def _analysis_tables(self) -> Iterator[str]:
        verdicts: list[AnalysisVerdict] = [*self.spectra, *self.analyses]
        rows = []
        for verdict in verdicts:
            cells, result = verdict._table_row(), "FAILED" if verdict.problem() else "ok"
            rows += cells if isinstance(cells, list) else [cells | {"result": result}]
        for heads, alike in groupby(rows, list):
            yield text.table(heads, (list(row.values()) for row in alike))

    def _row(self, array: ArrayVerdict) -> list[str]:
        bound = text.bound_text(array.abs_error, array.pointwise_error)
        row = [array.path or "/", str(array.objects), bound]
        if self.source:
            masked = "-" if array.masked is None else str(array.masked)
            masked += f" ({array.mask_changes} changed)" if array.mask_changes else ""
            largest = array.max_pointwise_error if array.pointwise_error else array.max_error
            errors = text.number_text(largest, 6), text.number_text(array.rmse)
            row += [*errors, text.number_text(array.psnr), masked]
        passed = "not compared" if self.source and array.over_bound is None else "ok"
        return [*row, passed if array.ok else "FAILED"]

    @property
    def _conclusion(self) -> str:
        if self.not_held and len(self.problems) == 1:
            return "FAILED: the store is intact, but the source is not fully held, so keep that"
        if not self.ok:
            return f"FAILED, with {text.counted(len(self.problems), 'problem')}"
        if not self.source:
            return "ok: every object is intact; compare it with its source before you delete that"
        but = ", but see what was not carried" if self.not_carried else ""
        if any(array.over_bound is None for array in self.arrays):
            return f"ok: every object is intact, and what was compared is within its bound{but}"
        return f"ok: every object is intact, and every value within its bound{but}"
