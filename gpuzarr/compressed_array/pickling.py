"""A CompressedArray as plain Python values. Later versions must go on reading them."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from gpuzarr.backends.cuda.gpu import current_gpu
from gpuzarr.compressed_array.bounds import Error
from gpuzarr.compressed_array.chunks import Chunks
from gpuzarr.compressed_array.streams import Stream
from gpuzarr.errors import DeviceError, GPUZarrError
from gpuzarr.format.elements import ELEMENTS
from gpuzarr.format.header import read_header
from gpuzarr.format.settings import Settings

_VERSION = 1


def to_state(chunks: Chunks, error: Error | None) -> dict[str, Any]:
    return {
        "version": _VERSION,
        "shape": chunks.shape,
        "element": chunks.element.code,
        "chunks": chunks.chunk_shape,
        "settings": asdict(chunks.settings),
        "streams": sorted((at, stream.data) for at, stream in chunks.moved(None).streams.items()),
        "on_gpu": chunks.gpu is not None,
        "threads": chunks.threads,
        "is_sum": chunks.is_sum,
        "error": error and tuple(error),
    }


def from_state(state: dict[str, Any]) -> tuple[Chunks, Error | None]:
    """Return the chunks and the error of a pickled array.

    An array from a GPU goes to the current one, or stays on the host where there is none.
    """
    if state["version"] > _VERSION:
        raise GPUZarrError("a later version pickled this CompressedArray: upgrade gpuzarr")
    chunks = Chunks(
        shape=state["shape"],
        element=ELEMENTS[state["element"]],
        chunk_shape=state["chunks"],
        settings=Settings(**state["settings"]),
        streams={position: _stream(data) for position, data in state["streams"]},
        gpu=None,
        threads=state["threads"],
        is_sum=state["is_sum"],
    )
    gpu = gpu_if_any() if state["on_gpu"] else None
    return chunks.moved(gpu), state["error"] and Error(*state["error"])


def gpu_if_any() -> int | None:
    """Return the number of the current GPU, or None if there is no GPU."""
    try:
        return current_gpu()
    except DeviceError:
        return None


def _stream(data: bytes) -> Stream:
    return Stream(read_header(lambda count: data[:count], len(data)), data)
