"""Undoes the compression of a source's chunk in the calling thread, with the GIL released.

HDF5 and Zarr share these steps. Each takes bytes and gives bytes, as flat arrays of uint8. A step
that can write into given memory does so if that has exactly the size of its result.
"""

from __future__ import annotations

import bz2
import gzip
import math
import struct
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import google_crc32c
import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.format.elements import DType
from gpuzarr.format.tiling import Shape

Decoder = Callable[[Array, int, Array | None], Array]
"""Takes the stored bytes, the size of the decoded chunk, and perhaps memory for the result."""

# What a step inside the pipeline may add to a chunk, such as a checksum or another's header.
_SLACK_BYTES = 4096
_FLETCHER_ROW = 4096
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def decode_part(
    decoders: Sequence[Decoder], stored: Array, shape: Shape, index: Any, out: Array
) -> None:
    """Decode a chunk of that shape, in C order, and put `chunk[index]` into `out`.

    The decoders are in the order of decoding. Damage that they notice raises OSError.
    """
    nbytes = math.prod(shape) * out.itemsize
    is_whole = out.shape == shape and out.flags.c_contiguous
    memory = out.reshape(-1).view(np.uint8) if is_whole else None
    stored = undo(decoders, stored, nbytes, memory)
    if stored.size != nbytes:
        raise OSError(f"it decodes to {stored.size} bytes, not {nbytes}")
    if stored is not memory:
        out[...] = _viewed(stored, shape, out.dtype)[index]


def undo(
    decoders: Sequence[Decoder], stored: Array, nbytes: int, memory: Array | None = None
) -> Array:
    """Apply each decoder in turn, for a result of up to `nbytes`. Damage raises OSError."""
    try:
        for step, decoder in enumerate(decoders, 1):
            stored = decoder(stored, nbytes, memory if step == len(decoders) else None)
    except (ValueError, RuntimeError, EOFError, IndexError, zlib.error, struct.error) as error:
        raise OSError(str(error)) from error
    return stored


def _viewed(content: Array, shape: Shape, dtype: DType) -> Array:
    return np.ndarray(shape, dtype, content)


def _bytes(content: Any) -> Array:
    return np.frombuffer(content, np.uint8)


def _room(size: int, nbytes: int, memory: Array | None) -> Array:
    """Return memory for a result whose size a header gives.

    Refuses a size that is far too large.
    """
    if size > nbytes + nbytes // 8 + _SLACK_BYTES:
        raise ValueError(f"its header gives {size} bytes, not {nbytes}")
    return memory if memory is not None and memory.size == size else np.empty(size, np.uint8)


def inflate(stored: Array, nbytes: int, memory: Array | None) -> Array:
    """Decode zlib's format, which HDF5 calls deflate."""
    return _bytes(zlib.decompress(stored.data, bufsize=nbytes))


def gunzip(stored: Array, nbytes: int, memory: Array | None) -> Array:
    """Decode gzip's format."""
    return _bytes(gzip.decompress(stored.data))


def bunzip2(stored: Array, nbytes: int, memory: Array | None) -> Array:
    """Decode bzip2's format."""
    return _bytes(bz2.decompress(stored.data))


def blosc(stored: Array, nbytes: int, memory: Array | None) -> Array:
    """Decode Blosc 1. Its library trusts the header, and would read past a truncated chunk."""
    import numcodecs

    size, _, stored_size = struct.unpack_from("<3I", stored.data, 4)
    if stored_size > stored.size:
        raise ValueError(f"it has {stored.size} bytes, but its header gives {stored_size}")
    numcodecs.Blosc().decode(stored, out := _room(size, nbytes, memory))
    return out


def zstd(stored: Array, nbytes: int, memory: Array | None) -> Array:
    """Decode Zstandard."""
    import numcodecs

    size = _zstd_size(stored[:18].tobytes())
    out = None if size is None else _room(size, nbytes, memory)
    if out is None or size != nbytes:  # there may be further frames
        return _bytes(numcodecs.Zstd().decode(stored))
    numcodecs.Zstd().decode(stored, out)
    return out


def _zstd_size(header: bytes) -> int | None:
    """The size of the first frame's content, if its header gives that (RFC 8878, 3.1.1.1)."""
    if not header.startswith(_ZSTD_MAGIC):
        return None
    flags = header[4]
    is_single_segment = flags >> 5 & 1
    start = 6 - is_single_segment + (0, 1, 2, 4)[flags & 3]
    width = (is_single_segment, 2, 4, 8)[flags >> 6]
    size = int.from_bytes(header[start : start + width], "little")
    return size + 256 * (width == 2) if width else None


def lz4(stored: Array, nbytes: int, memory: Array | None) -> Array:
    """Decode numcodecs' LZ4: the size of the result, and one block."""
    import numcodecs

    [size] = struct.unpack_from("<I", stored.data)
    numcodecs.LZ4().decode(stored, out := _room(size, nbytes, memory))
    return out


def lz4_blocks(stored: Array, nbytes: int, memory: Array | None) -> Array:
    """Decode HDF5's LZ4: the sizes of the result and of a block, then each block after its own."""
    size, block_size = struct.unpack_from(">QI", stored.data)
    out, offset = _room(size, nbytes, memory), 12
    for start in range(0, size, block_size):
        part = out[start : start + block_size]
        [length] = struct.unpack_from(">I", stored.data, offset)
        block = stored[offset + 4 : offset + 4 + length]
        if block.size != length:
            raise ValueError("it ends inside a block")
        if length == part.size:  # it did not shrink, and is stored as it was
            part[:] = block
        else:
            lz4(np.concatenate([_bytes(struct.pack("<I", part.size)), block]), part.size, part)
        offset += 4 + length
    return out


def unshuffle(width: int, stored: Array, nbytes: int, memory: Array | None) -> Array:
    """Put the bytes of each value of that width together again. numcodecs would hold the GIL."""
    out, end = _room(stored.size, nbytes, memory), stored.size // width * width
    for place, plane in enumerate(stored[:end].reshape(width, -1)):
        out[place:end:width] = plane
    out[end:] = stored[end:]
    return out


def check_crc32c(stored: Array, nbytes: int, memory: Array | None) -> Array:
    """Check and drop a CRC-32C at the end."""
    content = stored[:-4]
    if struct.pack("<I", google_crc32c.value(content.tobytes())) != stored[-4:].tobytes():
        raise ValueError("its CRC-32C checksum is wrong")
    return content


def check_fletcher32(stored: Array, nbytes: int, memory: Array | None) -> Array:
    """Check and drop HDF5's Fletcher-32 at the end. Before 1.6.3, it swapped pairs of bytes."""
    content = stored[:-4]
    sums = _fletcher_sums(content)
    if stored[-4:].tobytes() not in (struct.pack("<2H", *sums), struct.pack(">2H", *sums)):
        raise ValueError("its Fletcher-32 checksum is wrong")
    return content


def _fletcher_sums(content: Array) -> tuple[int, int]:
    """The sum of the 16-bit words, and the sum of its running totals. numcodecs holds the GIL.

    A word counts once for each total from its own on. So with the words in rows, the second sum
    follows from the sums of the rows and of the columns.
    """
    count = -(-content.size // 2)
    rows = -(-count // _FLETCHER_ROW)
    padded = np.zeros(2 * rows * _FLETCHER_ROW, np.uint8)  # zeros in front change neither sum
    padded[padded.size - 2 * count :][: content.size] = content
    # Swapping a word's bytes multiplies it by 256, modulo 65535, so they are summed unswapped.
    words = padded.view("<u2").reshape(rows, _FLETCHER_ROW)
    across, down = words.sum(axis=1, dtype=np.uint32), words.sum(axis=0, dtype=np.uint64)
    later_rows = np.arange(rows - 1, -1, -1) % 65535
    first = int(across.sum(dtype=np.uint64))
    second = _FLETCHER_ROW * int(later_rows @ (across % 65535).astype(np.int64))
    second += int(np.arange(_FLETCHER_ROW, 0, -1) @ down.astype(np.int64))
    # HDF5 writes a multiple of 65535 as 65535, unless every word is zero.
    return (256 * first % 65535 or 65535, 256 * second % 65535 or 65535) if first else (0, 0)
