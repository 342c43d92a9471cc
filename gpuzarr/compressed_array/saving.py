"""A CompressedArray as one file, which holds no code. Later versions must go on reading it.

docs/compressed-arrays.md gives the layout.
"""

from __future__ import annotations

import itertools
import json
import math
import os
import struct
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from gpuzarr.compressed_array.bounds import Error
from gpuzarr.compressed_array.chunking import check_chunks, parts_of
from gpuzarr.compressed_array.chunks import Chunks
from gpuzarr.compressed_array.pickling import from_state, to_state
from gpuzarr.errors import CorruptStreamError, GPUZarrError, UnsupportedTypeError, os_errors
from gpuzarr.format.region import whole_ranges
from gpuzarr.format.settings import check_settings

File = str | os.PathLike[str] | BinaryIO

_MAGIC = b"\x89GPZARR\n"
_VERSION = 1
_PREAMBLE = struct.Struct("<8sIQ")
_CHECKSUM = struct.Struct("<I")
_READ_BYTES = 1 << 26


def save(file: File, chunks: Chunks, error: Error | None) -> None:
    """Write to an open file, or replace the one at a path once the new one is whole."""
    if not isinstance(file, str | os.PathLike):
        _check_open(file, "write")
        file.writelines(_pieces(chunks, error))
        return
    path = _path_of(file)
    draft = path.with_name(f".{uuid.uuid4().hex}.gpuzarr-unfinished")
    with os_errors(f"cannot write {os.fspath(file)}"):
        try:
            with draft.open("xb") as stream:
                stream.writelines(_pieces(chunks, error))
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _pieces(chunks: Chunks, error: Error | None) -> Iterator[bytes]:
    state = to_state(chunks, error)
    streams = [data for _, data in state["streams"]]
    described = {key: value for key, value in state.items() if key != "threads"}
    text = json.dumps(described | {"streams": list(map(len, streams))}).encode()
    for section in ([_PREAMBLE.pack(_MAGIC, _VERSION, len(text))], [text], streams):
        checksum = 0
        for piece in section:
            checksum = zlib.crc32(piece, checksum)
            yield piece
        yield _CHECKSUM.pack(checksum)


def load(file: File) -> tuple[Chunks, Error | None, bool]:
    """Return an array's chunks in host memory, its error, and whether it was saved from a GPU."""
    if not isinstance(file, str | os.PathLike):
        _check_open(file, "read")
        return _read(file, str(getattr(file, "name", "the file")))
    with os_errors(f"cannot read {os.fspath(file)}"), _path_of(file).open("rb") as stream:
        return _read(stream, os.fspath(file))


def _read(stream: BinaryIO, name: str) -> tuple[Chunks, Error | None, bool]:
    if _up_to(stream, len(_MAGIC)) != _MAGIC:
        raise CorruptStreamError(f"{name} was not written by CompressedArray.save")
    [rest] = _section(stream, name, [_PREAMBLE.size - len(_MAGIC)], zlib.crc32(_MAGIC))
    _, version, length = _PREAMBLE.unpack(_MAGIC + rest)
    if version > _VERSION:
        raise GPUZarrError(f"a later version saved {name}: upgrade gpuzarr")
    [text] = _section(stream, name, [length])
    try:
        state = json.loads(text)
        streams = _section(stream, name, state["streams"])
        return (*_assembled(state, streams), bool(state["on_gpu"]))
    except CorruptStreamError:
        raise
    except (ValueError, TypeError, LookupError) as error:
        raise CorruptStreamError(f"{name} is malformed: {error!r}") from error


def _assembled(state: dict[str, Any], streams: list[bytes]) -> tuple[Chunks, Error | None]:
    shape = tuple(state["shape"])
    chunk_shape = check_chunks(state["chunks"], shape)
    counts = [-(-length // chunk) for length, chunk in zip(shape, chunk_shape, strict=True)]
    if math.prod(counts) != len(streams) or min(shape, default=0) < 0:
        raise ValueError(f"{len(streams)} streams do not make an array of shape {shape}")
    positions = itertools.product(*map(range, counts)) if streams else ()
    checked = {
        "shape": shape,
        "chunks": chunk_shape,
        "settings": vars(check_settings(**state["settings"])),
        "streams": zip(positions, streams, strict=True),
        "on_gpu": False,
        "threads": None,
    }
    chunks, error = from_state(state | checked)
    for part in parts_of(whole_ranges(shape), shape, chunk_shape) if streams else ():
        header = chunks.streams[part.position].header
        if (header.shape, header.element) != (part.shape, chunks.element):
            raise ValueError(f"chunk {part.position} is of another shape or type")
    return chunks, error


def _section(stream: BinaryIO, name: str, lengths: list[int], checksum: int = 0) -> list[bytes]:
    """Read pieces of these lengths, and check them against the checksum that follows."""
    pieces = []
    for length in (*lengths, _CHECKSUM.size):
        pieces.append(_up_to(stream, length))
        if len(pieces[-1]) < length:
            raise CorruptStreamError(f"{name} is truncated")
    stated = pieces.pop()
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    if stated != _CHECKSUM.pack(checksum):
        raise CorruptStreamError(f"{name} is damaged: a checksum does not match")
    return pieces


def _up_to(stream: BinaryIO, count: int) -> bytes:
    """Read that many bytes, or all that are left. A count that is too large takes no memory."""
    pieces = []
    while count > 0 and (piece := stream.read(min(count, _READ_BYTES))):
        pieces.append(piece)
        count -= len(piece)
    return b"".join(pieces)


def _path_of(file: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(file):
        raise UnsupportedTypeError(
            f"{os.fspath(file)} is a URL: open it in binary mode, as with fsspec.open, and give "
            "the open file"
        )
    return Path(file).expanduser().resolve()


def _check_open(file: Any, method: str) -> None:
    if not hasattr(file, method) or hasattr(file, "encoding"):
        raise UnsupportedTypeError(
            f"give a path, or a file that is open in binary mode, not a {type(file).__name__}"
        )
