"""Launches the kernels of codecs/cuda/kernels.cu on batches of chunks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array, as_bits, is_on_gpu
from gpuzarr.backends.cuda.compile import cached_cubin
from gpuzarr.backends.cuda.gpu import Gpu
from gpuzarr.backends.native import cpu_module
from gpuzarr.backends.plan import check_verdict, extremes_of_ranks, pack_plan
from gpuzarr.errors import UsageError
from gpuzarr.format.header import SPAN_TILES, Header

_TILE_THREADS = 128
_INDEX_THREADS = 512
_SPAN_THREADS = 32
# Enough spans at once to fill a large GPU, whose scratch memory then stays at a few GiB.
_WAVE_SPANS = 2048
_GATHERED_A_BLOCK = 4
_RANGE_BLOCKS = 2048
_MAX_TILES = 2**31 - 1  # these two are CUDA's limits on a grid
_MAX_BATCH = 65535


class CudaBackend:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._modules: dict[str, Any] = {}

    @property
    def name(self) -> str:
        return f"cuda ({self._gpu.name})"

    def holds(self, array: Array) -> bool:
        return is_on_gpu(array) and array.device.id == self._gpu.index

    def place(self, array: Array) -> Array:
        if self.holds(array):
            return array
        if not is_on_gpu(array):
            array = array.astype(array.dtype.newbyteorder("="), copy=False)
        with self._gpu.current():
            return self._gpu.upload(array)

    def fill(self, out: Array, values: Array) -> None:
        with self._gpu.current():
            values = self.place(values)
            as_bits(out)[...] = as_bits(values) if out.dtype.isnative else _swapped(values)

    def empty(self, header: Header) -> Array:
        with self._gpu.current():
            return self._gpu.empty(header.shape, header.element.dtype)

    def encode(self, header: Header, arrays: Sequence[Array]) -> list[Array]:
        streams = []
        with self._gpu.current():
            for first in range(0, len(arrays), _MAX_BATCH):
                batch = [_readable(header, array) for array in arrays[first : first + _MAX_BATCH]]
                streams += self._encode(header, batch)
        return streams

    def decode(self, header: Header, bodies: Sequence[Array], outs: Sequence[Array]) -> None:
        with self._gpu.current():
            bodies = [body.copy() if body.data.ptr % 4 else body for body in bodies]
            targets = [out if _is_plain(out) else self.empty(header) for out in outs]
            for first in range(0, len(bodies), _MAX_BATCH):
                batch = slice(first, first + _MAX_BATCH)
                self._decode(header, bodies[batch], targets[batch])
            for out, target in zip(outs, targets, strict=True):
                if target is not out:
                    self.fill(out, target)

    def extremes(self, header: Header, array: Array) -> tuple[float, float] | None:
        with self._gpu.current():
            launch, array = self._launcher(header), _readable(header, array)
            ranks = self._gpu.upload(np.array([2**63 - 1, -(2**63)], np.int64))
            blocks = min(header.tile_count, _RANGE_BLOCKS), 1
            view = _view_records(header, [array]).tobytes()
            launch("find_range", blocks, _TILE_THREADS, pack_plan(header), view, ranks)
            return extremes_of_ranks(header, *ranks.get().tolist())

    def _encode(self, header: Header, arrays: Sequence[Array]) -> list[Array]:
        gpu, launch, plan = self._gpu, self._launcher(header), pack_plan(header)
        chunks, tiles = len(arrays), np.uint32(header.tile_count)
        # Room for a raw tile, in whole cache lines.
        raw_bytes = 4 + math.prod(header.tiling.tile_shape) * header.element.part_size
        draft_words = np.uint32(-(-raw_bytes // 128) * 32)
        drafts = gpu.empty(chunks * header.tile_count * int(draft_words), "u4")
        indexes = gpu.empty(chunks * header.index_words, "u4")
        starts, body_words = self._span_starts(header, chunks), gpu.empty(chunks, "u8")
        views = gpu.upload(_view_records(header, arrays))
        head = gpu.upload(np.frombuffer(header.encoded, np.uint32))

        blocks = header.tile_count, chunks
        launch("encode_tiles", blocks, _TILE_THREADS, plan, views, drafts, draft_words, indexes)
        for launch_dense, spans, wave in self._waves(header, chunks, encoding=True):
            launch_dense("stage_tiles", (SPAN_TILES, spans), _TILE_THREADS, *wave, views)
            outputs = drafts, draft_words, indexes
            launch_dense("code_spans", (1, spans), _SPAN_THREADS, *wave, *outputs)
        launch("measure_index", (1, chunks), _INDEX_THREADS, tiles, indexes, starts, body_words)

        # The only wait. In return the streams take no more memory than they need.
        words = body_words.get()
        ends = list(accumulate(len(header.encoded) + 4 * count for count in words.tolist()))
        memory = gpu.empty(ends[-1], "u1")
        addresses = np.array(ends, np.uint64) + np.uint64(memory.data.ptr) - 4 * words
        bodies = gpu.upload(np.stack([addresses, words], axis=1))
        blocks = header.tile_count // _GATHERED_A_BLOCK + 1, chunks
        sources = tiles, drafts, draft_words, indexes, starts, head, np.uint32(head.size)
        launch("gather_tiles", blocks, _TILE_THREADS, *sources, bodies)
        return [memory[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def _decode(self, header: Header, bodies: Sequence[Array], outs: Sequence[Array]) -> None:
        gpu, launch, plan = self._gpu, self._launcher(header), pack_plan(header)
        chunks, tiles = len(bodies), np.uint32(header.tile_count)
        records = gpu.upload(np.array([(b.data.ptr, b.size // 4) for b in bodies], np.uint64))
        starts, verdicts = self._span_starts(header, chunks), gpu.empty(2 * chunks, "u8")
        views = gpu.upload(_view_records(header, outs))

        launch("check_index", (1, chunks), _INDEX_THREADS, tiles, records, starts, verdicts)
        if header.mode == "fast":
            blocks = header.tile_count, chunks
            launch("decode_tiles", blocks, _TILE_THREADS, plan, records, starts, views, verdicts)
        for launch_dense, spans, wave in self._waves(header, chunks, encoding=False):
            inputs = *wave, records, starts
            launch_dense("open_spans", (1, spans), _SPAN_THREADS, *inputs, verdicts)
            launch_dense(
                "restore_tiles", (SPAN_TILES, spans), _TILE_THREADS, *inputs, views, verdicts
            )
        check_verdict(int(verdicts.get().min()))

    def _waves(
        self, header: Header, chunks: int, *, encoding: bool
    ) -> Iterator[tuple[Callable[..., None], int, tuple[Any, ...]]]:
        """For the dense mode: its launcher, how many spans a wave has, and its first arguments."""
        total, plan = chunks * header.span_count, pack_plan(header)
        if header.mode != "dense" or not total:
            return
        launch, words = (
            self._launcher(header, "dense"),
            cpu_module().span_scratch(plan)[not encoding],
        )
        scratch = self._gpu.empty(min(total, _WAVE_SPANS) * words, "u4")
        for first in range(0, total, _WAVE_SPANS):
            arguments = plan, np.uint32(first), scratch, np.uint32(words)
            yield launch, min(total - first, _WAVE_SPANS), arguments

    def _span_starts(self, header: Header, chunks: int) -> Array:
        return self._gpu.empty(chunks * header.span_count, "u8")

    def _launcher(self, header: Header, source: str = "kernels") -> Callable[..., None]:
        if header.tile_count > _MAX_TILES:
            raise UsageError("the array has too many tiles for a GPU: split it, or use the CPU")
        name = f"{source}-{header.kernel}"
        if name not in self._modules:
            self._modules[name] = self._gpu.load(cached_cubin(name, self._gpu.arch))
        return lambda *args: self._gpu.launch(self._modules[name], *args)


def _swapped(array: Array) -> Array:
    """Its bits, each part's in the other byte order."""
    bits = as_bits(array)
    columns = bits.copy().reshape(-1).view("u1").reshape(-1, bits.itemsize)
    return columns[:, ::-1].copy().view(bits.dtype).reshape(bits.shape)


def _is_plain(array: Array) -> bool:
    """C order and native byte order. A batch has hundreds of arrays, so this has to be cheap."""
    contiguous = array.flags.c_contiguous
    offsets = (array.data.ptr,) if contiguous else (array.data.ptr, *array.strides)
    if math.gcd(*offsets) % (array.itemsize // (1 + (array.dtype.kind == "c"))):
        raise UsageError("a GPU array is not aligned to its type: copy its bytes to a new one")
    return bool(contiguous and array.dtype.isnative)


def _readable(header: Header, array: Array) -> Array:
    """A plain array, or else one in native byte order with the view's four axes."""
    if _is_plain(array):
        return array
    return (as_bits(array) if array.dtype.isnative else _swapped(array)).reshape(header.view)


def _view_records(header: Header, arrays: Sequence[Array]) -> Any:
    plain = [math.prod(header.view[axis + 1 :]) * header.element.part_size for axis in range(4)]
    records = [(a.data.ptr, *(plain if a.flags.c_contiguous else a.strides)) for a in arrays]
    return np.array(records, np.int64)
