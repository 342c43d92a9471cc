"""Holds the names by which pickles of version 0.1.0 find the classes of a profiler's timings."""

from gpuzarr.profiling.timings import Span
from gpuzarr.profiling.timings import StageStats as Tally

__all__ = ["Span", "Tally"]
