"""Launches the kernels of codecs/cuda on batches of chunks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gpuzarr.backends.archive import ArchiveCoder
from gpuzarr.backends.arrays import Array, as_bits, is_on_gpu, to_host
from gpuzarr.backends.cuda.gpu import Gpu
from gpuzarr.backends.cuda.modules import Modules, module_of
from gpuzarr.backends.cuda.pyramid import PyramidKernel
from gpuzarr.backends.plan import (
    INTACT,
    MEASURES,
    TO_VALUES,
    check_verdict,
    extremes_of_ranks,
)
from gpuzarr.errors import UsageError
from gpuzarr.format.cover import Picks
from gpuzarr.format.header import Header
from gpuzarr.format.modes import SPAN_TILES
from gpuzarr.format.native import cpu_module
from gpuzarr.format.region import Ranges, as_index
from gpuzarr.format.tiling import Shape

_TILE_THREADS = 128
_INDEX_THREADS = 512
_SPAN_THREADS = 32
_POSITION_KINDS = 8  # each has a filter of its own in a dense span
# Enough spans at once to fill a large GPU, whose scratch memory then stays at a few GiB.
_WAVE_SPANS = 2048
# The bricks of a wave take 13 to 17 bytes a value, and the dense kernels their own scratch memory.
_WAVE_VALUES = 1 << 25
_GATHERED_A_BLOCK = 4
_RANGE_BLOCKS = 2048
_VALUES_A_BLOCK = 8192
_EXACT_SIZE_SCRATCH = 30 << 20
_MAX_TILES = 2**31 - 1  # these two are CUDA's limits on a grid
MAX_BATCH = 65535


class CudaBackend:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.modules = Modules(gpu)

    @property
    def name(self) -> str:
        return f"cuda ({self._gpu.name})"

    def current(self) -> AbstractContextManager[object]:
        return self._gpu.current()

    def holds(self, array: Array) -> bool:
        return is_on_gpu(array) and array.device.id == self._gpu.index

    def place(self, array: Array) -> Array:
        if self.holds(array):
            return array
        array = to_host(array)  # CuPy's copy from another GPU waits for none of that one's work
        with self._gpu.current():
            return self._gpu.upload(array.astype(array.dtype.newbyteorder("="), copy=False))

    def fill(self, out: Array, values: Array) -> None:
        with self._gpu.current():
            values = self.place(values)
            is_alike = out.dtype.isnative == values.dtype.isnative
            as_bits(out)[...] = as_bits(values) if is_alike else _swapped(values)

    def empty(self, header: Header, shape: Shape | None = None) -> Array:
        with self._gpu.current():
            return self._gpu.empty(header.shape if shape is None else shape, header.element.dtype)

    def encode(self, header: Header, arrays: Sequence[Array]) -> list[Array]:
        streams = []
        for first in range(0, len(arrays), MAX_BATCH):
            memory, ends = self.encode_joined(header, arrays[first : first + MAX_BATCH])
            streams += [memory[start:end] for start, end in pairwise([0, *ends])]
        return streams

    def encode_joined(self, header: Header, arrays: Sequence[Array]) -> tuple[Array, list[int]]:
        """Encode up to MAX_BATCH arrays. Returns the streams, back to back, and where each ends."""
        with self._gpu.current():
            batch = [_readable(header, array) for array in arrays]
            if header.coding.has_bricks:
                return self._encode_archives(header, batch)
            return self._encode(header, _view_records(header, batch), header.span_count)

    def encode_block(self, header: Header, block: Array, fill: Array) -> tuple[Array, list[int]]:
        """Encode the chunks of an array, up to MAX_BATCH of them, with `fill` beyond its edges.

        Returns the streams, back to back in C order, and where each ends.
        """
        with self._gpu.current():
            counts = [-(-n // step) for n, step in zip(block.shape, header.shape, strict=True)]
            shape = tuple(n * step for n, step in zip(counts, header.shape, strict=True))
            if shape != block.shape or not _is_plain(block):
                block, values = self.empty(header, shape), block
                if shape != values.shape:
                    self.fill(block, fill)
                self.fill(block[(*map(slice, values.shape), ...)], values)
            positions = np.indices(counts).reshape(len(counts), math.prod(counts)).T
            corners = positions * np.array(header.shape, np.int64)

            def chunk_at(corner: Shape) -> Array:
                region = map(slice, corner, map(sum, zip(corner, header.shape, strict=True)))
                return _readable(header, block[(*region, ...)])

            if header.coding.has_bricks:
                return self._encode_archives(header, list(map(chunk_at, corners.tolist())))
            chunks = [chunk_at(corners[0].tolist())]
            if chunks[0].data.ptr == block.data.ptr:  # a view, so the others differ only in address
                views = _view_records(header, chunks).repeat(len(corners), axis=0)
                views[:, 0] += corners @ np.array(block.strides, np.int64)
            else:
                chunks += map(chunk_at, corners[1:].tolist())
                views = _view_records(header, chunks)
            return self._encode(header, views, header.span_count)

    def encode_exact_size(self, header: Header, array: Array) -> Array:
        if header.coding.has_bricks:
            with self._gpu.current():
                array = _readable(header, array)
                size = self.encode_exact_size(header.dense, array).size
                [stream] = self.archive_coder(header, wave_values=1).encode([array], [size])
                if stream is None:
                    return self.encode_exact_size(header.dense, array)
                return self._gpu.upload(np.frombuffer(stream, np.uint8))
        words = SPAN_TILES * _draft_words(header) + _scratch_words(header, encoding=True)
        with self._gpu.current():
            spans = max(_EXACT_SIZE_SCRATCH // (4 * words), 1)
            array = _readable(header, array)
            return self._encode(header, _view_records(header, [array]), spans)[0]

    def decode(
        self,
        header: Header,
        bodies: Sequence[Array],
        outs: Sequence[Array],
        regions: Sequence[Ranges] | None = None,
    ) -> None:
        """Decode a batch with one wait. With `regions`, each out takes only that of its stream."""
        with self._gpu.current():
            bodies = [_aligned(body) for body in bodies]
            views = [_writable(header, out) for out in outs]
            targets = [self.empty(header) if view is None else view for view in views]
            batches = (slice(first, first + MAX_BATCH) for first in range(0, len(outs), MAX_BATCH))
            if header.coding.has_bricks:
                self.archive_coder(header).decode(bodies, targets)
                verdicts = [self._gpu.upload(np.full(1, INTACT, np.uint64))]  # to wait on
            else:
                verdicts = [self._decode(header, bodies[some], targets[some]) for some in batches]
            for number, (out, view, target) in enumerate(zip(outs, views, targets, strict=True)):
                if view is None:
                    self.fill(out, target[as_index(regions[number])] if regions else target)
            for batch_verdicts in verdicts:
                self._check(batch_verdicts)

    def decode_tiles(self, header: Header, stored: Array, picks: Picks, shape: Shape) -> Array:
        with self._gpu.current():
            if header.coding.has_bricks:
                return self.archive_coder(header).decode_tiles(_aligned(stored), picks, shape)
            cover = self.empty(header, shape)
            self._check(self._decode(header, [_aligned(stored)], [cover], picks))
            return cover

    def add(self, header: Header, total: Array, other: Array) -> Sequence[float]:
        count = total.size * header.element.parts
        with self._gpu.current():
            measures = self._gpu.upload(np.zeros(MEASURES))
            arguments = header.plan, total, other, np.uint32(count), measures
            blocks = -(-count // _VALUES_A_BLOCK), 1
            self._launcher(header)("add_values", blocks, _TILE_THREADS, *arguments)
            return list(measures.get().tolist())

    def convert(self, header: Header, values: Array, codes: Array, limit_bits: int) -> bool:
        with self._gpu.current():
            left_out, counts = self._gpu.upload(np.zeros(1, np.uint32)), (codes.size, limit_bits)
            arguments = header.plan, values, codes, *map(np.uint32, counts), left_out
            blocks = -(-codes.size // _VALUES_A_BLOCK), 1
            self._launcher(header)("convert", blocks, _TILE_THREADS, *arguments)
            return limit_bits != TO_VALUES and bool(left_out.get()[0])

    def extremes(self, header: Header, array: Array) -> tuple[float, float] | None:
        with self._gpu.current():
            header = header.dense if header.coding.has_bricks else header
            launch, array = self._launcher(header), _readable(header, array)
            ranks = self._gpu.upload(np.array([2**63 - 1, -(2**63)], np.int64))
            blocks = min(header.tile_count, _RANGE_BLOCKS), 1
            view = _view_records(header, [array]).tobytes()
            launch("find_range", blocks, _TILE_THREADS, header.plan, view, ranks)
            return extremes_of_ranks(header, *self._gpu.download(ranks).tolist())

    def archive_coder(self, header: Header, wave_values: int = _WAVE_VALUES) -> ArchiveCoder:
        """Codes the bricks of an archive header, in waves of about that many values."""
        kernel = PyramidKernel(self._gpu, self.modules)
        return ArchiveCoder(self, kernel, partial(self._gpu.empty, dtype="u1"), header, wave_values)

    def _encode_archives(self, header: Header, arrays: Sequence[Array]) -> tuple[Array, list[int]]:
        """Encode as `_encode` does, and give each array the shorter of archive and dense."""
        records = _view_records(header, arrays)
        dense, ends = self._encode(header.dense, records, header.dense.span_count)
        streams = [dense[start:end] for start, end in pairwise([0, *ends])]
        shorter = self.archive_coder(header).encode(arrays, [stream.size for stream in streams])
        for number, stream in enumerate(shorter):
            if stream is not None:
                streams[number] = self._gpu.upload(np.frombuffer(stream, np.uint8))
        ends = list(accumulate(stream.size for stream in streams))
        memory = self._gpu.empty(ends[-1], "u1")
        for stream, end in zip(streams, ends, strict=True):
            memory[end - stream.size : end] = stream
        return memory, ends

    def _encode(self, header: Header, records: Any, room: int) -> tuple[Array, list[int]]:
        """Encode the arrays that `_view_records` describe. Returns their streams, and each's end.

        There are drafts for `room` spans of each array. If one array has more, it is encoded
        twice: for its length, and into its stream.
        """
        gpu, launch, plan = self._gpu, self._launcher(header), header.plan
        chunks, tiles = len(records), np.uint32(header.tile_count)
        held = min(room * SPAN_TILES, header.tile_count)
        rounds = [range(tiles)[first : first + held] for first in range(0, tiles or 1, held or 1)]
        draft_words = np.uint32(_draft_words(header))
        drafts = gpu.empty(chunks * held * int(draft_words), "u4")
        indexes = gpu.empty(chunks * header.index_words, "u4")
        starts, body_words = self._span_starts(header, chunks), gpu.empty(chunks, "u8")
        views = gpu.upload(records)
        head_words = len(header.encoded) // 4
        heads = gpu.upload(np.frombuffer(header.both_encodings + bytes(4 * chunks), np.uint32))
        has_steps = heads[2 * head_words :]

        def draft(numbers: range) -> None:
            outputs = np.uint32(numbers.start), drafts, draft_words, indexes
            if header.mode == "fast":
                blocks = len(numbers), chunks
                launch("encode_tiles", blocks, _TILE_THREADS, plan, views, *outputs, has_steps)
            spans = range(numbers.start // SPAN_TILES, chunks * -(-numbers.stop // SPAN_TILES))
            for launch_dense, count, wave in self._waves(header, spans, encoding=True):
                blocks = SPAN_TILES, count
                staged = views, *outputs, has_steps
                launch_dense("stage_tiles", blocks, _TILE_THREADS, *wave, *staged)
                launch_dense("fit_spans", (_POSITION_KINDS, count), _SPAN_THREADS, *wave, *outputs)
                launch_dense("code_spans", (1, count), _SPAN_THREADS, *wave, *outputs)

        for numbers in rounds:
            draft(numbers)
        launch("measure_index", (1, chunks), _INDEX_THREADS, tiles, indexes, starts, body_words)

        # The only wait. In return the streams take no more memory than they need.
        words = gpu.download(body_words)
        ends = list(accumulate(len(header.encoded) + 4 * count for count in words.tolist()))
        memory = gpu.empty(ends[-1], "u1")
        addresses = np.array(ends, np.uint64) + np.uint64(memory.data.ptr) - 4 * words
        bodies = gpu.upload(np.stack([addresses, words], axis=1))
        sources = drafts, draft_words, indexes, starts, heads, np.uint32(head_words)
        for numbers in reversed(rounds):
            if numbers is not rounds[-1]:
                draft(numbers)
            blocks = len(numbers) // _GATHERED_A_BLOCK + 1, chunks
            which = tiles, np.uint32(numbers.start), np.uint32(len(numbers))
            launch("gather_tiles", blocks, _TILE_THREADS, *which, *sources, bodies)
        return memory, ends

    def _decode(
        self,
        header: Header,
        bodies: Sequence[Array],
        outs: Sequence[Array],
        picks: Picks | None = None,
    ) -> Array:
        """Launch the decoder, and return the verdicts that it will leave on the GPU.

        With `picks`, the one body is the words that they lie in, and `outs` has their cover.
        """
        gpu, launch, plan = self._gpu, self._launcher(header), header.plan
        chunks, tiles = len(bodies), header.tile_count if picks is None else len(picks)
        records = gpu.upload(np.array([(b.data.ptr, b.size // 4) for b in bodies], np.uint64))
        starts = self._span_starts(header, chunks)
        if picks is None:
            views, verdicts = gpu.upload(_view_records(header, outs)), gpu.empty(2 * chunks, "u8")
            places = records, starts, starts, np.uint32(False)  # no pick is read
            index = np.uint32(tiles), records, starts
            launch("check_index", (1, chunks), _INDEX_THREADS, *index, verdicts)
        else:
            views = gpu.upload(_view_records(header, outs, outs[0].shape))
            verdicts = gpu.upload(np.full(2, INTACT, np.uint64))
            places = records, starts, gpu.upload(picks), np.uint32(True)

        if not header.coding.has_spans:
            launch("decode_tiles", (tiles, chunks), _TILE_THREADS, plan, *places, views, verdicts)
        spans = range(chunks * -(-tiles // SPAN_TILES))
        for launch_dense, count, wave in self._waves(header, spans, encoding=False):
            inputs = *wave, *places
            launch_dense("open_spans", (1, count), _SPAN_THREADS, *inputs, verdicts)
            blocks = SPAN_TILES, count
            launch_dense("restore_tiles", blocks, _TILE_THREADS, *inputs, views, verdicts)
        return verdicts

    def _check(self, verdicts: Array) -> None:
        check_verdict(int(self._gpu.download(verdicts).min()))

    def _waves(
        self, header: Header, spans: range, *, encoding: bool
    ) -> Iterator[tuple[Callable[..., None], int, tuple[Any, ...]]]:
        """Yield each wave of the dense mode: its launcher, its spans' count and first arguments."""
        if not header.coding.has_spans or not spans:
            return
        launch, words = self._launcher(header), _scratch_words(header, encoding=encoding)
        scratch = self._gpu.empty(min(len(spans), _WAVE_SPANS) * words, "u4")
        for first in spans[::_WAVE_SPANS]:
            arguments = header.plan, np.uint32(first), scratch, np.uint32(words)
            yield launch, min(spans.stop - first, _WAVE_SPANS), arguments

    def _span_starts(self, header: Header, chunks: int) -> Array:
        return self._gpu.empty(chunks * header.span_count, "u8")

    def _launcher(self, header: Header) -> Callable[..., None]:
        if header.tile_count > _MAX_TILES:
            raise UsageError("the array has too many tiles for a GPU: split it, or use the CPU")

        def launch(kernel: str, *arguments: Any) -> None:
            self._gpu.launch(self.modules[module_of(kernel, header.kernel)], kernel, *arguments)

        return launch


def _draft_words(header: Header) -> int:
    """Return how many words a tile's draft takes: room for a raw tile, in whole cache lines."""
    raw_bytes = 4 + math.prod(header.tiling.tile_shape) * header.element.part_size
    return -(-raw_bytes // 128) * 32


def _scratch_words(header: Header, *, encoding: bool) -> int:
    """Return how many words of scratch memory each span of a wave takes."""
    if not header.coding.has_spans:
        return 0
    return int(cpu_module().span_scratch(header.plan)[not encoding])


def _aligned(stored: Array) -> Array:
    return stored.copy() if stored.data.ptr % 4 else stored


def _swapped(array: Array) -> Array:
    """Return a copy of an array's bits, with each number in the other byte order."""
    bits = as_bits(array)
    columns = bits.copy().reshape(-1).view("u1").reshape(-1, bits.itemsize)
    return columns[:, ::-1].copy().view(bits.dtype).reshape(bits.shape)


def _is_plain(array: Array) -> bool:
    """Return whether an array is in C order and native byte order. Refuses an unaligned one.

    A batch has hundreds of arrays, so this has to be cheap.
    """
    contiguous = array.flags.c_contiguous
    offsets = (array.data.ptr,) if contiguous else (array.data.ptr, *array.strides)
    if math.gcd(*offsets) % (array.itemsize // (1 + (array.dtype.kind == "c"))):
        raise UsageError("a GPU array is not aligned to its type: copy its bytes to a new one")
    return bool(contiguous and array.dtype.isnative)


def _readable(header: Header, array: Array) -> Array:
    """Return a plain array as it is, and any other in native byte order with the view's axes."""
    if _is_plain(array):
        return array
    return (as_bits(array) if array.dtype.isnative else _swapped(array)).reshape(header.view)


def _writable(header: Header, out: Array) -> Array | None:
    """Return `out` as a kernel takes it, or None if it is only a region or would need a copy."""
    is_plain = _is_plain(out)
    if out.shape != header.shape or not out.dtype.isnative:
        return None
    if is_plain:
        return out
    return as_bits(out).reshape(header.view) if header.can_view(out.strides) else None


def _view_records(header: Header, arrays: Sequence[Array], shape: Shape | None = None) -> Any:
    """Return a row for each array, with its address and its four strides.

    Each array is in C order, by default of the header's view, or else has the view's four axes.
    """
    view = header.view if shape is None else (*shape[:3], shape[3] * header.element.parts)
    plain = [math.prod(view[axis + 1 :]) * header.element.part_size for axis in range(4)]
    records = [(a.data.ptr, *(plain if a.flags.c_contiguous else a.strides)) for a in arrays]
    return np.array(records, np.int64)
