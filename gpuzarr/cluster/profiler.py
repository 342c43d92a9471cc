"""Holds the names by which pickles of version 0.1.0 find the classes of a profiler."""

from gpuzarr.profiling.profiler import Profiler, _Worker

__all__ = ["Profiler", "_Worker"]
