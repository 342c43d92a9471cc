"""Finds an HDF5 file's superblock, and changes the end of the file that it records."""

from __future__ import annotations

import os
from typing import BinaryIO

_MAGIC = b"\x89HDF\r\n\x1a\n"
# Where each version of the superblock has the end of the file, if addresses take 8 bytes.
_END_OFFSETS = {0: 40, 1: 44, 2: 28, 3: 28}
# From version 2 on, a checksum follows this many bytes.
_CHECKED_BYTES = 44


def superblock_offset(stream: BinaryIO, size: int) -> int | None:
    """Return where the superblock begins, or None if the file is no HDF5.

    It lies at the start, or after a user block of 512 bytes times a power of two.
    """
    offset = 0
    while offset < size:
        stream.seek(offset)
        if stream.read(len(_MAGIC)) == _MAGIC:
            return offset
        offset = max(2 * offset, 512)
    return None


def claim_whole_file(stream: BinaryIO) -> None:
    """Make HDF5 count all bytes of a closed file as used, as `h5clear --increment=0` does.

    HDF5 takes whatever lies past the recorded end for zeros, and gives it to the next dataset
    uncleared. The file must be one that gpuzarr has written, whose addresses take 8 bytes.
    """
    from numcodecs.jenkins import jenkins_lookup3  # it is slow to import

    size = stream.seek(0, os.SEEK_END)
    start = superblock_offset(stream, size)
    assert start is not None
    [version] = stream.read(1)
    stream.seek(start + _END_OFFSETS[version])
    stream.write(size.to_bytes(8, "little"))
    if version >= 2:
        stream.seek(start)
        stream.write(jenkins_lookup3(stream.read(_CHECKED_BYTES)).to_bytes(4, "little"))
