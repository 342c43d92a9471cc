"""Names a Dask worker, and tells whether it has a GPU of its own."""

from __future__ import annotations

import os
import socket
from typing import Any


def has_own_gpu(worker: Any) -> bool:
    """Return whether dask-cuda started the worker. Plain workers would all crowd onto one GPU."""
    return any("dask_cuda" in preload.name for preload in worker.preloads)


def worker_name(worker: Any) -> str:
    """Return a worker's address, with the host and GPU where a person would look for it."""
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0]
    place = socket.gethostname().partition(".")[0] + f", GPU {gpu}" * has_own_gpu(worker)
    return f"{worker.address} ({place})"
