"""Defines `CodedReader`, the base of every reader of an array that is stored as gpuzarr streams."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuzarr.api import compress, decompress
from gpuzarr.backends.arrays import Array
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.codecs.configuration import codec_settings
from gpuzarr.format.header import Header, make_header
from gpuzarr.format.settings import Settings
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import Region

if TYPE_CHECKING:
    from gpuzarr.codecs.batched.chunked_array import ChunkedArray
    from gpuzarr.codecs.batched.fetching import Stream


class CodedReader:
    """Offers an array's streams themselves, so that a GPU can decode them or a job copy them."""

    chunked: ChunkedArray
    settings: Mapping[str, Any]
    """The codec's, as stored."""

    @property
    def chunks(self) -> Shape:
        return self.chunked.layout.chunks

    @property
    def header(self) -> Header:
        """A header that needs the same kernels as the chunks do."""
        dtype = self.chunked.layout.native_dtype
        return make_header(self.chunks, dtype, codec_settings(self.settings))

    @property
    def can_be_copied(self) -> bool:
        """Whether the streams would serve as they are in any other array with these chunks."""
        return not (self.chunked.layout.transposed or self.chunked.layout.has_slabs)

    def checked_streams(self, region: Region) -> dict[Shape, bytes | None]:
        """Return the stream of each chunk in a region of whole chunks, by the chunk's position.

        A chunk that is not stored gives None. Each stream is decoded once, so that damage raises
        CorruptStreamError and is not passed on.
        """
        fetched = self.chunked.fetch(region)
        fetched.decode(CpuBackend(1))
        batch, streams = fetched.batch, {}
        for part, stream in zip(batch.parts, batch.streams, strict=True):
            axes = zip(region, part.place, self.chunks, strict=True)
            position = tuple((outer.start + inner.start) // step for outer, inner, step in axes)
            streams[position] = stream and _plain(stream, batch.stored)
        return streams


def _plain(stream: Stream, stored: Array) -> bytes:
    """Return a stream that decodes in native byte order and C order, as any array can take it."""
    header, body = stream.header, bytes(stored[stream.start : stream.stop])
    if not header.transposed and (encoded := _in_native_order(header)):
        return encoded + body
    values = decompress(header.encoded + body, device="cpu", threads=1)
    values = np.ascontiguousarray(values, header.element.dtype)
    return bytes(compress(values, lossless=True, device="cpu", threads=1))


def _in_native_order(header: Header) -> bytes | None:
    """Return a header for the same body without the flag of byte order, if there is such."""
    if not header.big_endian:
        return header.encoded
    bounds = (header.floor, header.bound) if header.is_pointwise else (header.bound, 0.0)
    abs_error, pointwise_error = (bound or None for bound in bounds)
    settings = Settings(
        abs_error, None, pointwise_error, mode=header.mode, keep=header.keep, limits=header.limits
    )
    native = make_header(header.shape, header.element.dtype, settings)
    is_same = (native.tiling, native.step) == (header.tiling, header.step)
    return (native.stepped if header.has_steps else native.encoded) if is_same else None
