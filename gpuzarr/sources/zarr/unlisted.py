"""Finds the members and the objects of a store that cannot be listed, as on a web server."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from gpuzarr.errors import JobError
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.zarr.arrays import ZarrInventory
from gpuzarr.storage.protocol import Entry

_ASKED_AT_ONCE = 16
_OBJECTS_A_PART = 4096
_MOST_PARTS = 1024


@dataclass(frozen=True)
class ProbedInventory(ZarrInventory):
    """Finds the stored objects of an array by asking for each one that it could have."""

    def parts(self) -> Sequence[str]:
        """Return ranges of the objects' numbers, as "start:stop"."""
        count = self.pieces.count
        step = max(_OBJECTS_A_PART, -(-count // _MOST_PARTS))
        return [f"{start}:{min(start + step, count)}" for start in range(0, count, step)] or [""]

    def listing(self, part: str) -> Iterator[tuple[int | None, Entry]]:
        numbers = iter(range(*map(int, part.split(":"))) if part else range(self.pieces.count))
        with ThreadPoolExecutor(_ASKED_AT_ONCE) as threads:
            while batch := list(itertools.islice(numbers, 4 * _ASKED_AT_ONCE)):
                entries = threads.map(self.folder.stat, map(self.keys.key, batch))
                yield from ((n, entry) for n, entry in zip(batch, entries, strict=True) if entry)


def consolidated_members(source: Source, path: str) -> list[tuple[str, bool]]:
    """Return a group's members as `children` would, from the source's consolidated metadata."""
    if not source.consolidated:
        raise JobError(
            f"{source.name} is a group that cannot be listed, and has no consolidated metadata "
            "to say what is in it: name one of its arrays, or the root of its store"
        )
    if not path:
        caution = (
            f"{source.name} cannot be listed, so an array that its consolidated metadata "
            "lacks goes unseen"
        )
        source.warnings.append(caution)
        source.cautions.append(caution)
    prefix = path and f"{path}/"
    below = (p.removeprefix(prefix) for p in source.consolidated if p.startswith(prefix))
    return [(name, True) for name in sorted({inner.partition("/")[0] for inner in below})]
