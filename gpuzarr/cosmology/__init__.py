"""Cosmological data."""
