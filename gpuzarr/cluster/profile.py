"""Holds the names by which pickles of version 0.1.0 find the classes of a profile."""

from gpuzarr.profiling.profile import Profile, StageProfile

__all__ = ["Profile", "StageProfile"]
