"""Holds the names by which pickles of version 0.1.0 find the classes of a report."""

from gpuzarr.pipelines.writing.report import ArrayReport, Report

__all__ = ["ArrayReport", "Report"]
