"""Shows a remote object as a file that can seek, for readers such as HDF5 and zipfile."""

from __future__ import annotations

import errno
import functools
import io
import os
from typing import Any, BinaryIO, cast

from gpuzarr.storage.protocol import Folder, join

_CACHED_BLOCKS = 32


def open_ranged(folder: Folder, key: str) -> BinaryIO:
    """Open an object through the folder's `read_into`, or raise FileNotFoundError."""
    if (entry := folder.stat(key)) is None:
        raise FileNotFoundError(errno.ENOENT, f"{join(folder.location, key)} does not exist")
    return cast(BinaryIO, _RangedFile(folder, key, entry.size or 0))


class _RangedFile(io.RawIOBase):
    """Serves short reads from a cache of blocks, as HDF5 makes many, all over a file."""

    def __init__(self, folder: Folder, key: str, size: int) -> None:
        self._folder, self._key, self._size, self._position = folder, key, size, 0
        self._block = functools.lru_cache(_CACHED_BLOCKS)(self._fetch_block)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_CUR: self._position, os.SEEK_END: self._size}.get(whence, 0)
        if position < 0:
            raise OSError(errno.EINVAL, "cannot seek before the start of an object")
        self._position = position
        return position

    def readall(self) -> bytes:
        return self.read(max(self._size - self._position, 0)) or b""

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")[: max(self._size - self._position, 0)]
        count, step = len(out), self._folder.request_bytes
        if count >= step:
            self._folder.read_into(self._key, [(self._position, out)])
        else:
            done = 0
            while done < count:
                number, start = divmod(self._position + done, step)
                part = self._block(number)[start : start + count - done]
                out[done : done + len(part)] = part
                done += len(part)
        self._position += count
        return count

    def close(self) -> None:
        self._block.cache_clear()
        super().close()

    def _fetch_block(self, number: int) -> memoryview:
        start = number * self._folder.request_bytes
        block = memoryview(bytearray(min(self._folder.request_bytes, self._size - start)))
        self._folder.read_into(self._key, [(start, block)])
        return block
