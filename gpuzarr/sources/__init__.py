"""Readers of arrays that may be larger than memory, behind one small protocol."""
