"""Decides how to store an array that gpuzarr has compressed before, so that no value changes.

Its streams are copied if they fit the new chunks. If not, its values are coded again on their own
grid, or exactly if they lie on none.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gpuzarr.codecs.configuration import codec_settings
from gpuzarr.codecs.write_once import is_write_once
from gpuzarr.format.elements import is_float
from gpuzarr.format.settings import Settings
from gpuzarr.format.tiling import Shape
from gpuzarr.sources.core.coded import CodedReader
from gpuzarr.sources.core.protocol import SourceArray


def asks_for_no_change(array: SourceArray, given: Mapping[str, Any]) -> bool:
    """Return whether each setting that is given for an array is one that it is stored with."""
    stored = vars(codec_settings(array.codec_settings or {"lossless": True}))
    if not is_float(array.dtype):  # only the mode bears on these
        stored = {"mode": stored["mode"]}
    return all(value == stored.get(key, value) for key, value in given.items() if value)


def copyable_chunks(array: SourceArray) -> Shape | None:
    """Return the shape of the array's chunks if another array could take their streams."""
    reader = array.reader
    return reader.chunks if isinstance(reader, CodedReader) and reader.can_be_copied else None


def kept_settings(array: SourceArray, *, copies_streams: bool) -> Settings:
    """Return the settings under which the array's values stay as they are."""
    stored = codec_settings(array.codec_settings)
    if not is_float(array.dtype):
        return Settings(mode=stored.mode)
    if not stored.is_lossy:
        return Settings(lossless=True, mode=stored.mode)
    if is_write_once(stored) and not copies_streams:
        return Settings(lossless=True, mode="dense")
    return stored.with_fill_value(array.fill_value)
