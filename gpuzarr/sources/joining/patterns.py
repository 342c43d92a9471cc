"""Turns what the user named, which may be a list or hold wildcards, into a list of sources."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gpuzarr.errors import UsageError, os_errors
from gpuzarr.storage.locations import StorageOptions, exists, file_at, folder_at
from gpuzarr.storage.protocol import Folder

_WILDCARD = re.compile(r"[*?]|\[.+\]")
_MOST_DEPTH = 32  # for "**", which a loop of links would otherwise follow for good


def is_list(given: Any) -> bool:
    """Return whether this is a list of sources. A nested list of numbers is none."""
    return isinstance(given, list | tuple) and not any(
        isinstance(item, int | float | complex | list | tuple) for item in given
    )


def expand(
    given: Any, options: StorageOptions, store: str | None, *, must_match: bool = True
) -> list[Any]:
    """Return the sources that `given` names. The matches of a pattern are in `natural_order`.

    A pattern does not match the location `store`, so that a job's target is never its source.
    Unless it `must_match`, one without a match is returned as it is, for it may be a stem.
    """
    sources = []
    for item in given if is_list(given) else [given]:
        if not _is_pattern(item, options):
            sources.append(item)
            continue
        with os_errors(f"cannot list {item}"):
            found = {name for name, place in _matches(os.fspath(item), options) if place != store}
        if must_match and not found:
            raise UsageError(f"the pattern {item} matches nothing")
        sources += sorted(found, key=natural_order) or [item]
    if not sources:
        raise UsageError("the list of sources is empty")
    return sources


def natural_order(name: str) -> list[tuple[int, str]]:
    """Return a key that sorts the numbers in names by value, so step_2 comes before step_10."""
    parts = re.split(r"([0-9]{1,30})", name)
    return [(int(part) if index % 2 else 0, part) for index, part in enumerate(parts)]


def _is_pattern(item: Any, options: StorageOptions) -> bool:
    """Return whether a source's name is a pattern to expand.

    A name with wildcards is taken as it stands if there is such a file, and in a web address.
    """
    text = os.fspath(item) if isinstance(item, str | os.PathLike) else ""
    if not _WILDCARD.search(text) or text.startswith(("http://", "https://")):
        return False
    with os_errors(f"cannot read {text}"):
        place = folder_at(text, "source", options)
        return not (file_at(place) or exists(place))


def _matches(pattern: str, options: StorageOptions) -> Iterator[tuple[str, str]]:
    """Yield the name and the location of each match."""
    names = pattern.rstrip("/").split("/")
    first = next(index for index, name in enumerate(names) if _WILDCARD.search(name))
    prefix = "".join(f"{name}/" for name in names[:first])
    return _below(folder_at(prefix or Path(), "source", options), prefix, names[first:], 0)


def _below(
    folder: Folder, prefix: str, names: Sequence[str], depth: int
) -> Iterator[tuple[str, str]]:
    pattern, *rest = names
    is_any_depth = pattern == "**" and bool(rest)
    if is_any_depth:
        yield from _below(folder, prefix, rest, depth)
    children = list(folder.children())
    # A folder called "run [1]" is meant as it stands, and not as a pattern for "run 1".
    for name, is_folder in [child for child in children if child[0] == pattern] or children:
        is_hidden = name.startswith(".") and not pattern.startswith(".")
        if is_hidden or not (name == pattern or fnmatch.fnmatchcase(name, pattern)):
            continue
        if not rest:
            yield prefix + name, folder.child(name).location
        elif is_folder and depth < _MOST_DEPTH:
            inner = names if is_any_depth else rest
            yield from _below(folder.child(name), f"{prefix}{name}/", inner, depth + 1)
