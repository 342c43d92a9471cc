"""Encodes a batch of an array's chunks on a GPU, and brings their streams to the host."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.backends.cuda.launch import MAX_BATCH
from gpuzarr.backends.cuda.self_tested import SelfTestedBackend
from gpuzarr.codecs.batched.chunk_layout import ChunkLayout
from gpuzarr.codecs.batched.reads import batched
from gpuzarr.codecs.flattening import warn_if_flattened
from gpuzarr.format.header import Header, make_header
from gpuzarr.format.settings import Settings, check_settings


@dataclass(frozen=True)
class ChunkEncoder:
    """Encodes an array's chunks on a GPU, into the streams that the array's codec would give."""

    backend: SelfTestedBackend
    layout: ChunkLayout
    settings: Settings
    """With the fill value among those kept, if the codec keeps it."""
    keeps_empty: bool
    """Whether a chunk of nothing but the fill value is stored."""
    codec: object
    """The array's, which warns only once however many writes it has."""

    def encode(self, chunks: Sequence[Array]) -> list[Array | None]:
        """Return each chunk's stream in host memory, or None if it is left out as empty."""
        streams = self._encode(chunks)
        for chunk, stream in zip(chunks, streams, strict=True):
            if stream is not None:
                warn_if_flattened(self.codec, self.settings, chunk, stream)
        return streams

    def _encode(self, chunks: Sequence[Array]) -> list[Array | None]:
        header = self._header(self.settings)
        if self.keeps_empty:
            return [*self._streams(header, chunks)]
        streams, empty = self._compared_with_fill(header, chunks)
        if empty and self._can_round_to_fill(header):
            exact = self._header(check_settings(lossless=True))
            _, confirmed = self._compared_with_fill(exact, [chunks[number] for number in empty])
            empty = [empty[number] for number in confirmed]
        left_out = set(empty)
        return [None if number in left_out else stream for number, stream in enumerate(streams)]

    def _header(self, settings: Settings) -> Header:
        layout = self.layout
        shape = layout.chunks[::-1] if layout.transposed else layout.chunks
        return make_header(shape, layout.dtype, settings, layout.transposed)

    def _can_round_to_fill(self, header: Header) -> bool:
        fill = complex(self.layout.fill[()])
        parts = (fill.real, fill.imag)[: header.element.parts]
        return bool(header.bound) and any(math.isfinite(x) and x not in header.keep for x in parts)

    def _compared_with_fill(
        self, header: Header, chunks: Sequence[Array]
    ) -> tuple[list[Array], list[int]]:
        """Return the chunks' streams, and the indices of those that hold only the fill value.

        A chunk of fill is encoded in the same launch, to compare them with.
        """
        fill = np.broadcast_to(self.backend.place(self.layout.fill), self.layout.chunks)
        *streams, empty = self._streams(header, [*chunks, fill])
        return streams, [n for n, stream in enumerate(streams) if np.array_equal(stream, empty)]

    def _streams(self, header: Header, chunks: Sequence[Array]) -> list[Array]:
        streams, backend = [], self.backend.tested_for(header)
        for batch in batched((c.T if header.transposed else c for c in chunks), MAX_BATCH):
            memory, ends = backend.encode_joined(header, batch)
            stored = memory.get(out=self.backend.gpu.pinned(memory.size))
            streams += [stored[start:end] for start, end in itertools.pairwise([0, *ends])]
        return streams
