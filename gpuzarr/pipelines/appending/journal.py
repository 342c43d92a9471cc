"""Defines the journal of an unfinished append. The names of its attributes are a stored format.

A store with such a journal is whole, as all that the append has written lies beyond its end.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field

from gpuzarr.errors import JobError
from gpuzarr.storage.metadata import read_metadata
from gpuzarr.storage.protocol import Folder
from gpuzarr.storage.record import APPEND_FOLDER

_KEY = f"{APPEND_FOLDER}/job.json"
_VERSION = 1


@dataclass
class AppendJournal:
    """Identifies an append, and holds how far it has come."""

    job: str
    """A digest of the store's metadata, and of the source's metadata and stamps."""
    shapes: dict[str, list[int]]
    """The new shape of each array that grows, by its path."""
    done: dict[str, list[int]] = field(default_factory=dict)
    """The edges of the runs of blocks that are written and synced, by path."""
    old: dict[str, str | None] = field(default_factory=dict)
    """A digest of each metadata object that is to be replaced, by its key."""
    new: dict[str, str] = field(default_factory=dict)
    """The new metadata, once all blocks are done. From then on, the next append writes it first."""

    def save(self, folder: Folder, permit: str) -> None:
        """Write the journal, and make it durable."""
        folder.write(_KEY, [json.dumps({"version": _VERSION, **vars(self)}).encode()], permit)
        folder.settle(_KEY)

    @classmethod
    def read(cls, folder: Folder) -> AppendJournal | None:
        """Return a store's journal, or None if it has none that is sound."""
        try:
            fields = json.loads(read_metadata(folder, _KEY) or b"")
            if fields.pop("version") > _VERSION:
                raise JobError("a later version began an append: upgrade gpuzarr to finish it")
            return cls(**fields)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            return None
