"""Compresses the gradients of PyTorch's DistributedDataParallel, and imports it on first use."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any

import numpy as np

from gpuzarr.cluster.collectives.allreduce import allreduce_on
from gpuzarr.cluster.collectives.deadline import DeadlineReducer
from gpuzarr.cluster.collectives.exchange import Channel
from gpuzarr.cluster.collectives.transport import open_transport
from gpuzarr.errors import UsageError, import_extra
from gpuzarr.format.settings import check_flag, check_positive
from gpuzarr.profiling.profiler import Profiler, check_profiler

# An RMS and its inverse must fit a float32.
_LEAST_RMS, _MOST_RMS = 1e-35, 1e35


class GradientCompression:
    """Holds the state of `gradient_hook`. All ranks of the group must make it together.

        model.register_comm_hook(GradientCompression(), gradient_hook)

    Args:
        group: The model's process group. By default, all ranks.
        precision: Each value of a gradient's mean is within this share of that gradient's RMS over
            all ranks (or of 1e-35, if that is more), but for rounding to its type.
        deadline: Use a `DeadlineReducer`, with small tensors first. There is then no bound, and the
            ranks' models drift apart unless their parameters are averaged now and then.
        profiler: Records the calls, bytes and time of each stage.
    """

    def __init__(
        self,
        group: Any = None,
        *,
        precision: float = 0.1,
        deadline: bool = False,
        profiler: Profiler | None = None,
    ) -> None:
        self._precision, self._profiler = check_positive("precision", precision), profiler
        check_flag("deadline", deadline)
        check_profiler(profiler)
        torch = _torch()
        if not torch.distributed.is_initialized():
            raise UsageError("call torch.distributed.init_process_group first")
        group = torch.distributed.group.WORLD if group is None else group
        self._ranks: int = group.size()
        self._reducer: Channel | DeadlineReducer = (
            DeadlineReducer(group, precision=precision, profiler=profiler)
            if deadline
            else Channel(open_transport(group))
        )
        # One thread, so that buckets keep their order while the backward pass goes on.
        self._thread = ThreadPoolExecutor(1)
        self._shares = self._buckets = 0.0

    @property
    def share(self) -> float:
        """The share of the gradients so far that came in time."""
        return self._shares / self._buckets if self._buckets else 1.0

    def close(self) -> None:
        """End the hook on every rank, after the last step. With a deadline, it awaits all."""
        self._thread.shutdown()
        reducer = self._reducer
        (reducer if isinstance(reducer, DeadlineReducer) else reducer.transport).close()

    def _begin(self, bucket: Any) -> Any:
        torch, buffer, gradients = _torch(), bucket.buffer(), bucket.gradients()
        future = torch.futures.Future(devices=[buffer.device] if buffer.is_cuda else None)
        ready = torch.cuda.current_stream(buffer.device).record_event() if buffer.is_cuda else None

        def average() -> None:
            try:
                if buffer.is_sparse:
                    raise UsageError(
                        "the hook takes no sparse gradients: make the layer with sparse=False"
                    )
                if ready:
                    # A new thread is on GPU 0, and PyTorch exports only the current one's tensors.
                    torch.cuda.set_device(buffer.device)
                    ready.synchronize()
                with torch.no_grad():
                    self._average(gradients)
                future.set_result(buffer)
            except Exception as error:
                future.set_exception(error)

        self._thread.submit(average)
        # DDP would take an error that was set from Python for a result. One from `then` it raises.
        return future.then(lambda done: done.value())

    def _average(self, gradients: Sequence[Any]) -> None:
        torch, scales, share = _torch(), [1.0] * len(gradients), 1.0
        if isinstance(self._reducer, DeadlineReducer):
            smallest_first = [-gradient.numel() for gradient in gradients]
            arrays = [gradient.float().cpu() for gradient in gradients]
            sums, share = self._reducer.reduce(arrays, priorities=smallest_first)
        else:
            scales = self._agreed_rms(self._reducer, gradients)
            arrays = [_scaled(g, scale) for g, scale in zip(gradients, scales, strict=True)]
            sums = allreduce_on(self._reducer, arrays, self._precision, self._profiler)
        for gradient, total, scale in zip(gradients, sums, scales, strict=True):
            gradient.copy_(torch.from_dlpack(total).view(gradient.shape) * (scale / self._ranks))
        self._shares, self._buckets = self._shares + share, self._buckets + 1

    def _agreed_rms(self, channel: Channel, gradients: Sequence[Any]) -> list[float]:
        """Return each gradient's RMS over all ranks.

        The least bound leaves every square out of the grid, and so adds them exactly.
        """
        torch = _torch()
        norms = [torch.linalg.vector_norm(g, dtype=torch.float64) for g in gradients]
        counts = np.array([max(gradient.numel(), 1) * self._ranks for gradient in gradients])
        squares = torch.stack(norms).cpu().numpy() ** 2 / counts
        total = allreduce_on(channel, squares, math.ulp(0), self._profiler)
        return [max(rms, _LEAST_RMS) if rms < _MOST_RMS else 1.0 for rms in np.sqrt(total).tolist()]


def _torch() -> Any:
    return import_extra("torch", "training", "the DDP hook")


def _scaled(gradient: Any, scale: float) -> Any:
    """Return a gradient over its scale, flat, as neighbours in it predict nothing.

    Without CuPy it is moved to the host, and the CPU codes it.
    """
    torch = _torch()
    scaled = gradient.to(torch.promote_types(gradient.dtype, torch.float32)).reshape(-1) / scale
    return scaled if not scaled.is_cuda or find_spec("cupy") else scaled.cpu()


def gradient_hook(state: GradientCompression, bucket: Any) -> Any:
    """Average a bucket's gradients over the ranks, compressed, while the backward pass goes on.

    Args:
        state: The `GradientCompression` that was registered with the hook.
        bucket: The bucket of gradients that PyTorch passes.
    """
    return state._begin(bucket)


# DDP refuses a hook whose annotations are anything but its own classes, and takes one with none.
gradient_hook.__annotations__.clear()
