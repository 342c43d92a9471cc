"""Sums an array over all ranks, within an error bound and with the same bits on each."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

from gpuzarr.backends.arrays import Array, as_array, hand_back, is_on_gpu, to_host
from gpuzarr.backends.choice import choose_backend
from gpuzarr.backends.outs import check_out
from gpuzarr.backends.protocol import Backend
from gpuzarr.cluster.collectives import algorithms
from gpuzarr.cluster.collectives.channels import channel_of
from gpuzarr.cluster.collectives.exchange import Channel
from gpuzarr.cluster.collectives.layout import Layout
from gpuzarr.cluster.collectives.sums import Piece, Spare
from gpuzarr.errors import GPUZarrError, UnsupportedTypeError, UsageError
from gpuzarr.format.elements import element_of
from gpuzarr.format.header import make_header
from gpuzarr.format.settings import Settings, check_settings
from gpuzarr.profiling.profiler import Profiler, check_profiler

_ALGORITHMS = {"ring": algorithms.ring, "doubling": algorithms.doubling}
# Under this, a ring's many steps cost more than the bytes that it saves.
_RING_BYTES_A_RANK = 256 << 10
_COMPARING = -1
_LONGEST_TEXT = 200


def allreduce(
    array: Any,
    comm: Any,
    *,
    abs_error: float | None = None,
    out: Any = None,
    algorithm: str | None = None,
    profiler: Profiler | None = None,
) -> Any:
    """Return the sum over all ranks, each of which must make the same call, in the same order.

    Each value is within ranks x `abs_error` of the exact sum, plus one unit in the last place of
    its type. It has the same bits on every rank, device and algorithm. If ranks disagree on a
    shape, a type or a setting, all raise an error.

    Args:
        array: Floats, as `gpuzarr.compress` takes them; or a list of arrays, of which the small
            ones travel together. The result is a new NumPy or CuPy array, or a list of them.
        comm: An mpi4py communicator, a torch.distributed group, or a `Transport`.
        abs_error: The most that each rank's value may change.
        out: An array, or a list, to fill and return. It may be `array` itself.
        algorithm: "ring" or "doubling". By default, the ring for large arrays.
        profiler: Records the calls, bytes and time of each stage.
    """
    return allreduce_on(channel_of(comm), array, abs_error, profiler, algorithm, out)


def allreduce_on(
    channel: Channel,
    array: Any,
    abs_error: float | None,
    profiler: Profiler | None,
    algorithm: str | None = None,
    out: Any = None,
) -> Any:
    """Do what `allreduce` does, on a channel that is open already."""
    is_list = isinstance(array, list | tuple)
    with channel.calling("allreduce", profiler if isinstance(profiler, Profiler) else None):
        try:
            arrays = list(map(as_array, array if is_list else [array]))
            settings = _checked(arrays, abs_error, algorithm, profiler)
            backend = choose_backend(None, 1, *arrays)
            targets = None if out is None else _targets(out if is_list else [out], arrays)
            with backend.current():
                layout = Layout(backend, arrays, targets, channel.size)
            _test_gpu(backend, arrays, settings)
        except Exception as error:
            _agree(channel, f"!{error}"[:_LONGEST_TEXT])
            raise
        if problem := _agree(channel, _description(arrays, settings, algorithm)):
            raise problem
        nbytes = sum(each.nbytes for each in arrays)
        algorithm = algorithm or (
            "ring" if nbytes > _RING_BYTES_A_RANK * channel.size else "doubling"
        )
        spare: Spare = {}
        pieces = [Piece(channel, backend, settings, spare, *piece) for piece in layout.pieces()]
        _reduce(channel, pieces, algorithm)
    if targets is not None:
        for target, total in zip(targets, layout.sums, strict=True):
            if target is not total:
                choose_backend(None, None, target).fill(target, total)
        for target, given in zip(targets, out if is_list else [out], strict=True):
            hand_back(target, given)
        return out
    pairs = zip(layout.sums, arrays, strict=True)
    sums = [total if is_on_gpu(given) else to_host(total) for total, given in pairs]
    return sums if is_list else sums[0]


def _reduce(channel: Channel, pieces: Sequence[Piece], algorithm: str) -> None:
    steps = _ALGORITHMS[algorithm]
    window = 4 * channel.size if algorithm == "ring" else 4
    channel.run(((tag, steps(channel, tag, piece)) for tag, piece in enumerate(pieces)), window)
    unfinished = enumerate((piece for piece in pieces if piece.has_left_out), start=len(pieces))
    channel.run(((tag, algorithms.gather_left_out(channel, tag, p)) for tag, p in unfinished), 4)
    channel.transport.flush()


def _checked(arrays: Sequence[Array], abs_error: Any, algorithm: Any, profiler: Any) -> Settings:
    if abs_error is None:
        raise UsageError("allreduce needs an error bound: give abs_error")
    if algorithm not in (None, *_ALGORITHMS):
        raise UsageError(f"algorithm must be 'ring' or 'doubling', not {algorithm!r}")
    check_profiler(profiler)
    for array in arrays:
        if not element_of(array.dtype).is_float:
            raise UnsupportedTypeError(
                f"allreduce adds floats, not {array.dtype}: use a plain allreduce for those"
            )
    return check_settings(abs_error=abs_error)


def _targets(outs: Any, arrays: Sequence[Array]) -> list[Array]:
    if not isinstance(outs, list | tuple) or len(outs) != len(arrays):
        raise UsageError(f"out must be a list of {len(arrays)} arrays, as the array is")
    pairs = zip(outs, arrays, strict=True)
    return [check_out(out, array.shape, element_of(array.dtype).dtype) for out, array in pairs]


def _test_gpu(backend: Backend, arrays: Sequence[Array], settings: Settings) -> None:
    """Run the GPU's self-test now, so that it fails while the other ranks can still hear of it."""
    for dtype in {element_of(array.dtype).dtype for array in arrays if is_on_gpu(array)}:
        for kind in (dtype, element_of(dtype).code_dtype):
            header = make_header((0,), kind, settings)
            backend.encode(header, [backend.empty(header)])


def _description(arrays: Sequence[Array], settings: Settings, algorithm: str | None) -> str:
    shapes = ", ".join(f"{array.dtype.name} {tuple(array.shape)}" for array in arrays)
    if len(shapes) > _LONGEST_TEXT:
        digest = hashlib.sha256(shapes.encode()).hexdigest()[:16]
        shapes = f"{len(arrays)} arrays, whose types and shapes hash to {digest}"
    return f"{shapes or 'no arrays'} with abs_error={settings.abs_error!r}, algorithm={algorithm!r}"


def _agree(channel: Channel, text: str) -> GPUZarrError | None:
    """Compare a text across the ranks, and return an error if they differ or any has failed.

    A text that starts with "!" is a failure, and sorts before any other.
    """
    ends: list[tuple[str, int]] = []
    channel.run([(_COMPARING, algorithms.compare(channel, _COMPARING, text, ends.extend))])
    (first, rank), (last, other) = ends
    if first == last and not first.startswith("!"):
        return None
    channel.transport.flush()
    if first.startswith("!"):
        return UsageError(f"rank {rank} cannot take part: {first[1:]}")
    return UsageError(f"the ranks disagree: rank {rank} has {first}, but rank {other} has {last}")
