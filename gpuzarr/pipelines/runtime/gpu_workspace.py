"""Reads, measures, encodes or decodes one block on a GPU worker."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gpuzarr.api import find_extremes
from gpuzarr.backends.arrays import Array, is_on_gpu
from gpuzarr.backends.cuda.launch import MAX_BATCH, CudaBackend
from gpuzarr.backends.cuda.pinned import PinnedRing
from gpuzarr.backends.cuda.self_tested import SelfTestedBackend
from gpuzarr.backends.cuda.staging import Batch, BatchMemoryError, GpuStaging
from gpuzarr.errors import CorruptStreamError, DeviceError, GPUZarrError, JobError
from gpuzarr.format.elements import element_of
from gpuzarr.format.header import Header, make_header
from gpuzarr.format.settings import Settings
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import Region, RegularGrid, shape_of, whole, within
from gpuzarr.messages import Remedy, Setting
from gpuzarr.pipelines.measures.comparison import tested_comparer
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.workspace import Extremes, Stream, Workspace, widest
from gpuzarr.profiling.profile import DECODE, ENCODE, MEASURE, READ

if TYPE_CHECKING:
    from gpuzarr.codecs.batched.chunked_array import FetchedRegion

Result = TypeVar("Result")

# A thread frees its last arrays just after its turn on the GPU, so one failure proves nothing.
_TRIES_OF_ONE_CHUNK = 3


class GpuFullError(JobError, DeviceError):
    """The GPU lacks the memory for the least work that can be given to it."""


@contextlib.contextmanager
def device_errors() -> Iterator[None]:
    """Report any failure to set a GPU up as a DeviceError. CuPy's have no base in common."""
    try:
        yield
    except GPUZarrError:
        raise
    except Exception as error:
        raise DeviceError(f"the GPU cannot be used: {error or type(error).__name__}") from error


class GpuWorkspace(Workspace):
    """Reads one block into pinned memory, and measures or encodes it on a GPU.

    Its buffers are borrowed from the ring. What it returns lies in them, and lasts until `close`.
    """

    def __init__(self, backend: SelfTestedBackend, staging: GpuStaging, ring: PinnedRing) -> None:
        super().__init__()
        self._backend, self._staging, self._ring = backend, staging, ring
        self._input: Any = None
        self._fetched: Any = None
        self._outputs: list[Any] = []
        self._most_chunks = MAX_BATCH

    @property
    def backend_name(self) -> str:
        return self._backend.name

    def close(self) -> None:
        """Return every buffer to the ring."""
        self._release_input()
        self._release_fetched()
        while self._outputs:
            self._ring.give_back(self._outputs.pop())

    def drop_buffers(self) -> None:
        if self._input is not None:
            self._ring.discard(self._input)
            self._input = None

    def read(self, block_reader: BlockReader, region: Region) -> Array:
        """Read a region into a pinned buffer, which goes back at once if the reader ignored it."""
        values = super().read(block_reader, region)
        if not self._is_pinned(values):
            self._release_input()
        return values

    def _is_pinned(self, values: Array) -> bool:
        if self._input is None or is_on_gpu(values):  # a Dask array's blocks may be CuPy's
            return False
        return bool(np.may_share_memory(values, self._input))

    def strips(
        self, block_reader: BlockReader, block: int, unit: Shape
    ) -> Iterator[tuple[Region, Array]]:
        """Read a block whole. Its buffer is free for the next reader while this one is written."""
        region = block_reader.blocks.region(block)
        yield region, self.read(block_reader, region)
        self._release_input()

    def _scratch(self, nbytes: int) -> Any:
        self._release_input()
        self._input = self._ring.take(nbytes)
        return self._input

    def _release_input(self) -> None:
        if self._input is not None:
            self._ring.give_back(self._input)
            self._input = None

    def _output_buffer(self, nbytes: int) -> Any:
        self._outputs.append(self._ring.take(nbytes))
        return self._outputs[-1][:nbytes]

    def extremes(self, values: Array, settings: Settings, unit: Shape) -> Extremes:
        self._await_kernels(make_header(unit, values.dtype, settings))

        def measure(box: Region) -> Extremes:
            part = values[(*box, ...)]
            with self._uploaded(part) as (batch, placed), batch.step(MEASURE, part.nbytes):
                ordered = placed.T if placed.flags.f_contiguous else placed
                return find_extremes(ordered, settings, self._backend)

        return widest(self._in_batches(measure, whole(values.shape), unit))

    def encode(self, header: Header, values: Array, fill: Array) -> list[Stream]:
        kernels = self._await_kernels(header)

        def encode(box: Region) -> list[Stream]:
            with self._uploaded(values[(*box, ...)]) as (batch, placed):
                with batch.step(ENCODE, placed.nbytes):
                    streams, ends = kernels.encode_block(header, placed, fill)
                output = self._output_buffer(streams.size)
                batch.download(streams, output)
            return [output.data[start:end] for start, end in pairwise([0, *ends])]

        batches = self._in_batches(encode, whole(values.shape), header.shape)
        return [stream for streams in batches for stream in streams]

    def decoded_strips(
        self, block_reader: BlockReader, block: int, unit: Shape
    ) -> Iterator[tuple[Region, Array]]:
        """Decode a block on the GPU, and return it as one strip on the host."""

        def restore(box: Region) -> tuple[Region, Array]:
            fetched = self._fetch(block_reader, box)
            with self._batch() as batch:
                values = self._decode(batch, block_reader, box, fetched)
                output = self._output_buffer(values.nbytes)
                batch.download(values.reshape(-1).view(np.uint8), output)
            self._release_fetched()
            return box, np.ndarray(values.shape, values.dtype, output)

        assert block_reader.streams
        region = block_reader.blocks.region(block)
        parts = self._in_batches(restore, region, block_reader.streams.chunks)
        if len(parts) == 1:
            return iter(parts)
        # The parts are whole chunks of the source, which may cut through the caller's units.
        joined: Array = np.empty(shape_of(region), parts[0][1].dtype)
        for box, values in parts:
            joined[within(box, region)] = values
        return iter([(region, joined)])

    def inspect_decoded(
        self,
        block_reader: BlockReader,
        region: Region,
        original: Array | None,
        inspect: Callable[[Array | None, Array], Result],
    ) -> list[Result]:
        """Decode a region of a store, and call `inspect(original, decoded)` on the GPU.

        `original` holds that region, if it is given. A region that does not fit is taken in parts.
        """

        def work(box: Region) -> Result:
            fetched = self._fetch(block_reader, box)
            part = None if original is None else original[within(box, region)]
            if part is not None:
                with device_errors():
                    tested_comparer(self._backend, element_of(block_reader.dtype))
            with self._uploaded(part) as (batch, placed):
                decoded = self._decode(batch, block_reader, box, fetched)
                return inspect(placed if placed is None else self._native(placed), decoded)

        assert block_reader.streams
        return self._in_batches(work, region, block_reader.streams.chunks)

    def _fetch(self, block_reader: BlockReader, region: Region) -> FetchedRegion:
        """Read a region's compressed bytes into pinned memory."""

        def pinned(nbytes: int) -> Any:
            self._fetched = self._ring.take(nbytes)
            return self._fetched

        assert block_reader.streams
        self._release_fetched()
        try:
            with self.timed(READ, 0, self._reading), block_reader.reading(region):
                fetched = block_reader.streams.chunked.fetch(region, pinned)
        except BaseException:
            if self._fetched is not None:
                self._ring.discard(self._fetched)
                self._fetched = None
            raise
        self._await_kernels(block_reader.streams.header)
        return fetched

    def _release_fetched(self) -> None:
        if self._fetched is not None:
            self._ring.give_back(self._fetched)
            self._fetched = None

    def _decode(
        self, batch: Batch, block_reader: BlockReader, region: Region, fetched: FetchedRegion
    ) -> Array:
        if fetched.stored.size:
            fetched = fetched.moved_to(batch.upload(fetched.stored))
        try:
            with batch.step(DECODE, fetched.stored.size):
                return fetched.decode(self._backend)
        except CorruptStreamError:
            with block_reader.reading(region):
                raise

    def _native(self, placed: Array) -> Array:
        if placed.dtype.isnative:
            return placed
        native = self._backend.gpu.empty(placed.shape, placed.dtype.newbyteorder("="))
        self._backend.fill(native, placed)
        return native

    def _await_kernels(self, header: Header) -> CudaBackend:
        """Wait for the kernels, which are compiled and tested while the first blocks are read."""
        with device_errors():
            return self._backend.tested_for(header)

    def _batch(self) -> contextlib.AbstractContextManager[Batch]:
        return self._staging.batch(self._record if self._recorder else None)

    @contextlib.contextmanager
    def _uploaded(self, values: Array | None) -> Iterator[tuple[Batch, Array]]:
        """Begin a batch with these values. They keep their order in memory, and of bytes."""
        if values is None or is_on_gpu(values):
            with self._batch() as batch:
                yield batch, values if values is None else self._backend.place(values)
            return
        is_transposed = values.flags.fnc
        with self._pinned(values.T if is_transposed else values) as pinned, self._batch() as batch:
            placed = batch.upload(pinned.reshape(-1).view(np.uint8))
            placed = placed.view(pinned.dtype).reshape(pinned.shape)
            yield batch, placed.T if is_transposed else placed

    @contextlib.contextmanager
    def _pinned(self, values: Array) -> Iterator[Array]:
        """Yield the values in pinned memory and C order, copying them if they lie elsewhere."""
        if self._is_pinned(values) and values.flags.c_contiguous:
            yield values
            return
        buffer = self._ring.take(values.nbytes)
        try:
            copy: Array = np.ndarray(values.shape, values.dtype, buffer)
            with self.timed(READ, 0, self._reading):
                copy[...] = values
            yield copy
        finally:
            self._ring.give_back(buffer)

    def _in_batches(
        self, work: Callable[[Region], Result], region: Region, unit: Shape
    ) -> list[Result]:
        """Do `work` on a region at once, or in halves of whole units if the GPU lacks memory."""
        results, pending, failures = [], [region], 0
        while pending:
            box = pending.pop()
            count = RegularGrid(shape_of(box), unit).count
            if count > self._most_chunks:
                pending += reversed(_halves(box, unit))
                continue
            try:
                results.append(work(box))
                failures = 0
                continue
            except BatchMemoryError as error:
                failures += error.was_alone and count == 1
                if failures == _TRIES_OF_ONE_CHUNK:
                    raise GpuFullError(
                        f"the GPU has no memory for even one chunk ({error})",
                        Remedy("free some, or use smaller {}", Setting("chunks")),
                    ) from error
                if error.was_alone:
                    self._most_chunks = max(count // 2, 1)
            self._staging.release_memory()
            pending.append(box)
        return results


def _halves(box: Region, unit: Shape) -> list[Region]:
    """Cut along the first axis that has several units, which keeps them in C order."""
    counts = RegularGrid(shape_of(box), unit).counts
    axis = next(axis for axis, count in enumerate(counts) if count > 1)
    start, stop = box[axis].start, box[axis].stop
    middle = start + counts[axis] // 2 * unit[axis]
    return [
        (*box[:axis], half, *box[axis + 1 :])
        for half in (slice(start, middle), slice(middle, stop))
    ]
