"""The public class. It checks what it is given, and leaves the work to `Chunks`."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpuzarr.api import find_extremes
from gpuzarr.backends.arrays import DLPACK_CPU, DLPACK_CUDA, Array, as_array, is_on_gpu, to_host
from gpuzarr.backends.choice import check_device, choose_backend, choose_gpu
from gpuzarr.compressed_array import masks, saving
from gpuzarr.compressed_array.bounds import Error, check_integer_sum, error_of_sum
from gpuzarr.compressed_array.chunking import check_chunks
from gpuzarr.compressed_array.chunks import Chunks
from gpuzarr.compressed_array.pickling import from_state, gpu_if_any, to_state
from gpuzarr.compressed_array.points import check_points, has_arrays
from gpuzarr.compressed_array.values import as_values, broadcast
from gpuzarr.errors import UnsupportedTypeError, UsageError
from gpuzarr.format.elements import DType, element_of
from gpuzarr.format.modes import MODE_BY_NAME
from gpuzarr.format.region import check_region, whole_ranges
from gpuzarr.format.settings import ANY_BOUND, Keep, Limits, check_count, check_settings
from gpuzarr.format.tiling import Shape


class CompressedArray:
    """An array held compressed in host or GPU memory, to read, assign to, append to and add.

    Its values are those that `decompress(compress(array, ...))` gives, with the same settings. A
    `range_error` becomes an `abs_error`, from the range of this first array.

    Args:
        array: Anything that `compress` takes, such as a PyTorch tensor. To start with no steps of a
            series, give an empty array of shape (0, ...).
        abs_error: As for `gpuzarr.compress`.
        range_error: As for `gpuzarr.compress`.
        pointwise_error: As for `gpuzarr.compress`.
        lossless: As for `gpuzarr.compress`.
        mode: "fast" or "dense".
        keep: As for `gpuzarr.compress`.
        limits: As for `gpuzarr.compress`.
        chunks: The shape of the pieces that a write encodes again. By default, each has at most
            2^18 values.
        device: "cpu" or "cuda": where it is held and worked on. By default, where the array is.
        threads: As for `gpuzarr.compress`.
    """

    _exports_copies = True

    def __init__(
        self,
        array: Any,
        *,
        abs_error: float | None = None,
        range_error: float | None = None,
        pointwise_error: float | None = None,
        lossless: bool = False,
        mode: str = "fast",
        keep: Keep = (),
        limits: Limits = None,
        chunks: Shape | None = None,
        device: str | None = None,
        threads: int | None = None,
    ) -> None:
        settings = check_settings(
            abs_error=abs_error,
            range_error=range_error,
            pointwise_error=pointwise_error,
            lossless=lossless,
            mode=mode,
            keep=keep,
            limits=limits,
        )
        if MODE_BY_NAME[settings.mode].has_bricks:
            raise UsageError(
                "a CompressedArray codes its chunks again as they change, which in the archive "
                "mode would add error: use the dense mode, or gpuzarr.compress"
            )
        array, threads = as_array(array), check_count("threads", threads)
        element, shape = element_of(array.dtype), tuple(array.shape)
        settings.require_bound(element, ANY_BOUND)
        if settings.range_error is not None:
            if element.is_float and not array.size:
                raise UsageError("an empty array has no range: give abs_error")
            backend = choose_backend(None, threads, array)
            settings = settings.for_range(find_extremes(array, settings, backend))
        chunks, gpu = check_chunks(chunks, shape), choose_gpu(device, array)
        empty = Chunks(shape, element, chunks, settings, {}, gpu, threads)
        is_even = element.is_float and not settings.pointwise_error
        error = Error(settings.abs_error) if settings.abs_error and is_even else None
        self._hold(empty.written(whole_ranges(shape), array, shape), error)

    def _hold(self, chunks: Chunks, error: Error | None) -> CompressedArray:
        self._chunks, self._error, self._writing = chunks, error, threading.Lock()
        return self

    @classmethod
    def _of(cls, chunks: Chunks, error: Error | None) -> CompressedArray:
        return cls.__new__(cls)._hold(chunks, error)

    @property
    def shape(self) -> Shape:
        """The array's length along each axis."""
        return self._chunks.shape

    @property
    def dtype(self) -> DType:
        """The type of the values, in native byte order."""
        return self._chunks.element.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the decoded array."""
        return self.size * self.dtype.itemsize

    @property
    def compressed_nbytes(self) -> int:
        """The size of the compressed array."""
        return sum(len(stream.data) for stream in self._chunks.streams.values())

    @property
    def ratio(self) -> float:
        """`nbytes` over `compressed_nbytes`."""
        return self.nbytes / self.compressed_nbytes if self.size else 1.0

    @property
    def abs_error(self) -> float | None:
        """The bound on every value. For a sum, the error is measured from the sum of the original
        values.

        Beside a `pointwise_error`, it is that bound's floor.
        """
        if self.pointwise_error:
            return self._chunks.settings.abs_error
        return self._error.stated if self._error else None

    @property
    def pointwise_error(self) -> float | None:
        """The bound as a share of each value, if it is of that kind."""
        return self._chunks.settings.pointwise_error if self._chunks.element.is_float else None

    @property
    def mode(self) -> str:
        """The codec's mode: "fast" or "dense"."""
        return self._chunks.settings.mode

    @property
    def chunks(self) -> Shape:
        """The shape of the pieces that a write encodes again."""
        return self._chunks.chunk_shape

    @property
    def device(self) -> str:
        """Where the array is held: "cpu" or "cuda"."""
        return "cpu" if self._chunks.gpu is None else "cuda"

    def __getitem__(self, index: Any) -> Any:
        """Decode what any of NumPy's indices selects, to NumPy, or on a GPU to CuPy."""
        chunks = self._chunks
        if (mask := masks.dense_mask(index, chunks)) is not None:
            return masks.read_masked(chunks, mask)
        if has_arrays(index):
            return chunks.read_points(check_points(index, chunks.shape))
        ranges, shape, alignment = check_region(index, chunks.shape)
        values = chunks.backend.empty(chunks.header(chunks.chunk_shape), shape)
        chunks.read(ranges, values[alignment])
        wants_array = any(item is ... for item in (index if isinstance(index, tuple) else [index]))
        return values if shape or wants_array or is_on_gpu(values) else values[()]

    def __setitem__(self, index: Any, value: Any) -> None:
        """Encode again the chunks that the index touches. Their other values keep every bit."""
        values = as_values(value, self._chunks.element)
        with self._writing:
            # A slab of a sum cannot be written back whole, as that would round its other values.
            mask = None if self._chunks.is_sum else masks.dense_mask(index, self._chunks)
            if mask is not None:
                self._chunks = masks.written_masked(self._chunks, mask, values)
                return
            if has_arrays(index):
                points = check_points(index, self.shape)
                self._chunks = self._chunks.written_points(points, values)
                return
            ranges, shape, alignment = check_region(index, self.shape)
            aligned = broadcast(values, shape)[alignment]
            self._chunks = self._chunks.written(ranges, aligned, self.shape)

    def append(self, value: Any) -> None:
        """Lengthen the first axis: by one step, which lacks that axis, or by several."""
        values = as_values(value, self._chunks.element)
        if not self.ndim:
            raise UsageError("an array with no axes has none to append along")
        step = self.shape[1:]
        if values.shape == step:
            values = values[None]
        if not values.ndim or values.shape[1:] != step:
            raise UsageError(
                f"values of shape {values.shape} are neither one step of shape {step}, nor several"
            )
        with self._writing:
            new = range(len(self), len(self) + len(values))
            ranges = (new, *whole_ranges(step))
            self._chunks = self._chunks.written(ranges, values, (new.stop, *step))

    def __add__(self, other: object) -> CompressedArray:
        """Add two arrays of one grid by their integers. The sum has an `abs_error` of its own."""
        if not isinstance(other, CompressedArray):
            return NotImplemented
        a, b = self._chunks, other._chunks
        _check_terms(a, b)
        total, measures = a.added(b)
        if not (self._error and other._error):
            check_integer_sum(a.element, measures)
            return self._of(total, None)
        terms = self._error, other._error
        return self._of(total, error_of_sum(a.element, a.settings.abs_error or 0, terms, measures))

    def __radd__(self, other: object) -> CompressedArray:
        """Return a copy for `0 + array`, so that the built-in `sum` works."""
        return self.copy() if type(other) is int and other == 0 else NotImplemented

    def copy(self) -> CompressedArray:
        """Return a copy, which takes no memory until one of the two arrays is written to."""
        return self._of(self._chunks, self._error)

    def __copy__(self) -> CompressedArray:
        return self.copy()

    def __deepcopy__(self, memo: object) -> CompressedArray:
        return self.copy()

    def to(self, device: str) -> CompressedArray:
        """Return a copy on "cpu", or on "cuda", which is the current GPU.

        Only compressed bytes move.
        """
        gpu = choose_gpu(check_device(device or ""))
        return self._of(self._chunks.moved(gpu), self._error)

    def save(self, file: saving.File) -> None:
        """Write the array, still compressed, to a path or to a file that is open in binary mode.

        A file at that path is replaced only once the new one is whole.
        """
        saving.save(file, self._chunks, self._error)

    @classmethod
    def load(
        cls, file: saving.File, *, device: str | None = None, threads: int | None = None
    ) -> CompressedArray:
        """Read what `save` wrote, with the same values and settings. It decodes nothing.

        Raises CorruptStreamError if the file is truncated or damaged.

        Args:
            device: "cpu" or "cuda". By default, an array that was saved from a GPU goes to the
                current one, or stays on the host if there is none.
        """
        gpu, threads = choose_gpu(device), check_count("threads", threads)
        chunks, error, was_on_gpu = saving.load(file)
        if device is None and was_on_gpu:
            gpu = gpu_if_any()
        return cls._of(replace(chunks, threads=threads).moved(gpu), error)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise UsageError("a CompressedArray has to be decoded, which makes a copy")
        return np.asarray(to_host(self[...]), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = self._chunks.gpu
        return (DLPACK_CPU, 0) if gpu is None else (DLPACK_CUDA, gpu)

    def __dlpack__(self, **options: Any) -> Any:
        from gpuzarr.backends.dlpack import export_array

        if options.pop("copy", None) is False:
            raise BufferError("a CompressedArray has to be decoded, which makes a copy")
        with self._chunks.backend.current():  # the taker waits for the current GPU's stream
            return export_array(self[...], **options)

    def __len__(self) -> int:
        if not self.ndim:
            raise UnsupportedTypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        """Decode each step along the first axis. An array with no axes raises an error."""
        return map(self.__getitem__, range(len(self)))

    def __sizeof__(self) -> int:
        """Return the memory that the array takes, by which Dask's workers budget theirs."""
        return super().__sizeof__() + self.compressed_nbytes

    def __getstate__(self) -> dict[str, Any]:
        return to_state(self._chunks, self._error)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._hold(*from_state(state))

    def __repr__(self) -> str:
        bounds = {"abs_error": self.abs_error, "pointwise_error": self.pointwise_error}
        bound = ", ".join(f"{name}={x:g}" for name, x in bounds.items() if x) or "lossless"
        return (
            f"<CompressedArray {self.dtype} {self.shape}, {bound}, {self.mode}, "
            f"{self.compressed_nbytes:,} bytes on {self.device}, ratio {self.ratio:.3g}>"
        )


def _check_terms(a: Chunks, b: Chunks) -> None:
    if a.shape != b.shape:
        raise UsageError(f"arrays of shapes {a.shape} and {b.shape} cannot be added")
    if a.element != b.element:
        raise UsageError(f"arrays of {a.element.name} and {b.element.name} cannot be added")
    if a.element.name == "bool":
        raise UsageError("arrays of bool cannot be added: hold them as integers")
    grids = a.settings.abs_error, b.settings.abs_error
    is_pointwise = a.settings.pointwise_error or b.settings.pointwise_error
    if a.element.is_float and (None in grids or is_pointwise):
        raise UsageError(
            "pointwise and lossless arrays have no even grid to add on: make both with abs_error "
            "alone, or add them decoded"
        )
    if a.element.is_float and grids[0] != grids[1]:
        raise UsageError(
            f"these arrays are on different grids, made with abs_error {grids[0]!r} and "
            f"{grids[1]!r}: make both with the same"
        )
