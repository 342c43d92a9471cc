"""Holds the names by which pickles of version 0.1.0 find the classes of a verdict."""

from gpuzarr.pipelines.verification.verdict import ArrayVerdict, SpectrumVerdict, Verdict

__all__ = ["ArrayVerdict", "SpectrumVerdict", "Verdict"]
