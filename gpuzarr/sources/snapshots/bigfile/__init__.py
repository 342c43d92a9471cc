"""Reads bigfile, as MP-Gadget, ASTRID and FastPM write it: a folder for each field.

Start at `snapshot`, which gives the fields their places. `blocks` parses one field's folder.
"""
