"""Reads AMReX's plotfiles, such as Nyx writes: a folder of text headers and binary data.

Start at `plotfile`. `headers` parses the text, and `grids` and `particles` read the values.
"""
