"""Chooses between the CPU and the GPUs for a job, and lists the kernels that the job needs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from gpuzarr.backends.choice import check_device
from gpuzarr.backends.cuda.gpu import current_gpu
from gpuzarr.backends.cuda.self_tested import SelfTestedBackend, self_tested_backend
from gpuzarr.cluster.launchers.gpus import visible_gpus
from gpuzarr.format.header import Header
from gpuzarr.pipelines.runtime.preflight import GpuUse, Preflight, Sentinel
from gpuzarr.sources.core.coded import CodedReader
from gpuzarr.sources.core.protocol import Source


def require_device(device: str | None, client: Any) -> None:
    """Refuse the device "cuda" before any work, if this machine is to do it and has no GPU."""
    if check_device(device) == "cuda" and client is None:
        self_tested_backend()


def decoding_headers(store: Source) -> list[Header]:
    """Return one header for each set of kernels that decoding a store takes."""
    return distinct_headers(
        a.reader.header for a in store.arrays if isinstance(a.reader, CodedReader)
    )


def distinct_headers(headers: Iterable[Header]) -> list[Header]:
    """Return one of these headers for each set of kernels that they need."""
    return list({(h.kernel, h.mode): h for h in headers}.values())


class DeviceChoice:
    """Decides which GPUs a job uses, in this process and on its workers.

    `headers` name the kernels that the job needs. With `compares`, it needs the kernel that
    compares decoded values too. Without headers it has no use for a GPU, unless it
    `has_other_gpu_work`, such as a power spectrum.
    """

    def __init__(
        self,
        device: str | None,
        headers: Sequence[Header],
        compares: bool,
        has_other_gpu_work: bool,
    ) -> None:
        self.asked = check_device(device)
        self._device = self.asked if headers or has_other_gpu_work else "cpu"
        self._headers, self._compares = tuple(headers), compares and bool(headers)
        self.cluster_gpus: list[str] | None = None
        """The GPUs that a cluster on this machine is to use. None until they are chosen."""
        self.own_gpu: Callable[[], SelfTestedBackend] | None = None
        """Gives the GPU for the tasks that run in this process, if they are to use one."""
        self.own_gpu_fault: str | None = None

    def find_gpus(self, *, is_large: bool, is_elsewhere: bool) -> None:
        """Look for this machine's GPUs, if they were asked for or the job is large enough.

        A job that `is_elsewhere`, on the user's cluster, needs one only for arrays in this process.
        """
        is_asked = self._device == "cuda"
        is_wanted = is_asked or (self._device is None and is_large)
        self.cluster_gpus = visible_gpus() if is_wanted and not is_elsewhere else []
        self.own_gpu = self_tested_backend if is_asked else None

    def prepare_current_gpu(self) -> Callable[[], SelfTestedBackend]:
        """Start to compile the kernels for CuPy's current GPU, and return what gives that GPU."""
        gpu = partial(self_tested_backend, current_gpu())
        with contextlib.suppress(RuntimeError):  # the first task meets it again, and reports it
            gpu().prepare(self._headers, compare=self._compares)
        return gpu

    def preflight(self, sentinels: tuple[Sentinel, ...], *, is_users: bool) -> Preflight:
        """Return the check for a cluster's workers, which also says when one takes its GPU."""
        if self._device is not None:
            use = GpuUse.ALWAYS if self._device == "cuda" else GpuUse.NEVER
        elif is_users:
            use = GpuUse.IF_OWN
        else:
            use = GpuUse.IF_SOUND if self.cluster_gpus else GpuUse.NEVER
        return Preflight(sentinels, use, self._headers, self._compares)
