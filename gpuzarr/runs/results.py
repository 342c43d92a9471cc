"""The results of `compress_run` and `verify_run`, and their form as one table and as JSON."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from gpuzarr import text
from gpuzarr.cosmology.halos.verdict import HaloVerdict
from gpuzarr.pipelines.verification.verdict import Verdict
from gpuzarr.pipelines.writing.report import Report

_MOST_NAMES = 3


@dataclass(frozen=True)
class MemberReport:
    """What became of one member of a run: a snapshot, a catalogue or another file."""

    name: str
    """The member's name, which is also that of its store."""
    kind: str
    """One of "snapshot", "catalogue" and "file"."""
    files: int
    """How many files the member has."""
    redshift: float | None
    """Its redshift, if its header gives one."""
    report: Report | None
    """The report of its job, or None if that job failed."""
    error: str | None
    """Why the job failed, or None."""


@dataclass(frozen=True)
class RunReport(text.Tabular):
    """The result of `compress_run`, which is true if nothing failed. `str(report)` is a table."""

    source: str
    """The run's folder."""
    target: str
    """The folder of the stores."""
    members: tuple[MemberReport, ...]
    """A report for each member of the run."""
    not_carried: tuple[str, ...]
    """The run's files that belong to no member, each with its reason."""

    @property
    def ok(self) -> bool:
        """Whether every member's job succeeded."""
        return all(member.report is not None for member in self.members)

    @property
    def nbytes(self) -> int:
        """The size in memory of the members that succeeded."""
        return sum(member.report.nbytes for member in self.members if member.report)

    @property
    def compressed_nbytes(self) -> int:
        """The size of their stores."""
        return sum(member.report.compressed_nbytes for member in self.members if member.report)

    @property
    def ratio(self) -> float | None:
        """`nbytes` over `compressed_nbytes`, or None if nothing is stored."""
        return self.nbytes / self.compressed_nbytes if self.compressed_nbytes else None

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """Return the fields and properties as JSON values, as `--json` prints them."""
        return dict(text.json_of(self))

    def __str__(self) -> str:
        heads = ("name", "kind", "redshift", "files", "size", "stored", "ratio", "status")
        files, status = str(sum(m.files for m in self.members)), "ok" if self.ok else "FAILED"
        rows = [*map(_row, self.members), ("total", "-", "-", files, *_size_cells(self), status)]
        reports = [(member.name, member.report) for member in self.members if member.report]
        errors = [(member.name, member.error) for member in self.members if member.error]
        lacking = _gathered((name, note) for name, r in reports for note in r.not_carried)
        notes = [
            ("source", self.source),
            ("target", self.target),
            *text.listed("warning", _gathered((n, w) for n, r in reports for w in r.warnings)),
            *text.listed("not carried", [*lacking, *self.not_carried]),
            *text.listed("failed", _gathered(errors)),
        ]
        if errors:
            remedy = "once that is mended, the same command does only what is left"
            notes.append(("result", f"{len(errors)} of {len(self.members)} FAILED; {remedy}"))
        return f"{text.table(heads, rows, ('files', 'kind', 'redshift'))}\n\n{text.facts(notes)}"


def _row(member: MemberReport) -> tuple[str, ...]:
    facts = member.name, member.kind, _redshift_text(member.redshift), str(member.files)
    return *facts, *_size_cells(member.report), member.report.status if member.report else "FAILED"


def _size_cells(report: Report | RunReport | None) -> tuple[str, str, str]:
    if report is None:
        return "-", "-", "-"
    stored = text.size_text(report.compressed_nbytes) if report.compressed_nbytes else "-"
    return text.size_text(report.nbytes), stored, text.ratio_text(report.ratio)


def _redshift_text(redshift: float | None) -> str:
    return "-" if redshift is None else f"{abs(redshift) if redshift > -5e-3 else redshift:.2f}"


@dataclass(frozen=True)
class MemberVerdict:
    """The result for the store of one member of a run. It has a verdict, or an error."""

    name: str
    """The member's name, which is also that of its store."""
    kind: str
    """One of "snapshot", "catalogue" and "file"."""
    verdict: Verdict | None
    """The verdict on its store, or None if the store could not be checked."""
    error: str | None
    """Why the store could not be checked, or None."""

    @property
    def ok(self) -> bool:
        """Whether the store was checked, and passed."""
        return bool(self.verdict)


@dataclass(frozen=True)
class RunVerdict(text.Tabular):
    """The result of `verify_run`, which is true if all is well. `str(verdict)` is a table."""

    target: str
    """The folder of the stores."""
    source: str
    """The run's folder."""
    members: tuple[MemberVerdict, ...]
    """A verdict for each member of the run."""
    not_carried: tuple[str, ...]
    """The run's files that belong to no member, each with its reason."""
    not_held: tuple[str, ...]
    """The part of `not_carried` that is data, and would be lost with the run. Any such part fails
    the verdict."""

    @property
    def ok(self) -> bool:
        """Whether every member passes, and the stores hold all of the run's data."""
        return all(member.ok for member in self.members) and not self.not_held

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict as `--json` prints it."""
        return dict(text.json_of(self))

    def __str__(self) -> str:
        heads = ("name", "kind", "arrays", "P(k) moves by", "halos use", "result")
        rows = (
            (m.name, m.kind, *_verdict_cells(m.verdict), "ok" if m.ok else "FAILED")
            for m in self.members
        )
        verdicts = [(m.name, m.verdict) for m in self.members if m.verdict is not None]
        problems = [(m.name, m.error) for m in self.members if m.error]
        problems += [(name, problem) for name, v in verdicts for problem in v.problems]
        lacking = _gathered((name, note) for name, v in verdicts for note in v.not_carried)
        notes = [
            *text.listed("problem", _gathered(problems)),
            *text.listed("warning", _gathered((n, w) for n, v in verdicts for w in v.warnings)),
            *text.listed("not carried", [*lacking, *self.not_carried]),
            ("result", self._conclusion),
        ]
        return f"{text.table(heads, rows, ('arrays', 'kind'))}\n\n{text.facts(notes)}"

    @property
    def _conclusion(self) -> str:
        if failed := sum(not member.ok for member in self.members):
            return f"{failed} of {len(self.members)} FAILED"
        if self.not_held:
            return (
                "FAILED: every store is sound, but no store holds what was not carried: keep that"
            )
        but = ", but see what was not carried" if self.not_carried else ""
        return f"ok: every store is intact, and every value within its bound{but}"


def _verdict_cells(verdict: Verdict | None) -> tuple[str, str, str]:
    if verdict is None:
        return "-", "-", "-"
    moved = [spectrum.max_deviation for spectrum in verdict.spectra]
    used = [v.share_used for v in verdict.analyses if isinstance(v, HaloVerdict) and v.checks]
    return (
        str(len(verdict.arrays)),
        text.percent_text(max(moved)) if moved else "-",
        f"{max(used):.0%} of the tolerance" if used else "-",
    )


def _gathered(notes: Iterable[tuple[str, str]]) -> list[str]:
    """Return each distinct note once, after the names of the members that it is about."""
    names: dict[str, list[str]] = {}
    for name, note in dict.fromkeys(notes):
        names.setdefault(note, []).append(name)
    return [f"{_names_text(about)}: {note}" for note, about in names.items()]


def _names_text(names: list[str]) -> str:
    if len(names) > _MOST_NAMES:
        return f"{names[0]} and {len(names) - 1} more"
    return ", ".join(names)
