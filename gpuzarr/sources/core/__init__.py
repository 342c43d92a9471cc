"""Defines what a source and a source format are, and holds what all readers share.

This package imports no other part of `sources`.
"""
