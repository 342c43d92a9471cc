"""The note by which a job knows a file that it has finished. It is the last bytes of the file.

To HDF5 they are space that is in use, but that no object points to. So no reader sees the note. A
file that has grown since, or has been repacked, no longer ends in one.
"""

from __future__ import annotations

import itertools
import json
import os
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuzarr.sources.hdf5.superblock import claim_whole_file
from gpuzarr.storage.locations import File
from gpuzarr.storage.protocol import Folder

_MAGIC = b"gpuzarr1"
_END = struct.Struct("<II8s")
"""The length and the CRC-32 of the JSON, and then the magic, whose digit is the version.

A record with other keys needs another digit. This version then takes its file to have none.
"""


@dataclass(frozen=True)
class JobRecord:
    """What a job did in one file. The names of the attributes are a stored format."""

    source: str
    """A digest of the source's metadata and stamps. It is empty if a change would not show."""
    settings: str
    bounds: dict[str, float]
    """What each `range_error` came to, by the array's path. Zero if the array is exact."""
    sizes: dict[str, list[int]]
    """The number of chunks and of bytes that each array has in this file."""
    selections: list[Any]
    """Which part of its source the file holds, as in a store's details."""

    def append_to(self, draft: Path) -> None:
        """Add the record to a file that HDF5 has closed."""
        content = json.dumps(vars(self)).encode()
        with draft.open("r+b") as file:
            file.seek(0, os.SEEK_END)
            file.write(content + _END.pack(len(content), zlib.crc32(content), _MAGIC))
            claim_whole_file(file)


def read_job_record(file: File) -> JobRecord | None:
    """Return a file's record, or None if it has no whole one."""
    end = file.folder.read(file.name, last=_END.size) or b""
    if len(end) < _END.size or not end.endswith(_MAGIC):
        return None
    length, checksum, _ = _END.unpack(end)
    content = (file.folder.read(file.name, last=length + _END.size) or b"")[: -_END.size]
    return JobRecord(**json.loads(content)) if zlib.crc32(content) == checksum else None


def only_file_of_a_job(folder: Folder) -> File | None:
    """Return a folder's one member, if that is a file that a job has written."""
    members = list(itertools.islice(folder.children(), 2))
    if len(members) != 1 or members[0][1]:
        return None
    return file if read_job_record(file := File(folder, members[0][0])) else None
