"""Spreads work over many machines. Its public part is the collectives, which load on first use.

`clients` talks to a running Dask cluster, `launchers` starts one for a job, and `collectives` sums
arrays across ranks. It may import `profiling` and the layers below that, but nothing of `sources`
or `pipelines`.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

__all__ = [
    "DeadlineReducer",
    "GradientCompression",
    "Profiler",
    "Transport",
    "allreduce",
    "gradient_hook",
]

_LAZY = {
    "DeadlineReducer": "gpuzarr.cluster.collectives.deadline",
    "GradientCompression": "gpuzarr.cluster.collectives.ddp",
    "Profiler": "gpuzarr.profiling.profiler",
    "Transport": "gpuzarr.cluster.collectives.transport",
    "allreduce": "gpuzarr.cluster.collectives.allreduce",
    "gradient_hook": "gpuzarr.cluster.collectives.ddp",
}

if _TYPE_CHECKING:
    from gpuzarr.cluster.collectives.allreduce import allreduce
    from gpuzarr.cluster.collectives.ddp import GradientCompression, gradient_hook
    from gpuzarr.cluster.collectives.deadline import DeadlineReducer
    from gpuzarr.cluster.collectives.transport import Transport
    from gpuzarr.profiling.profiler import Profiler
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(_import_module(_LAZY[name]), name))


def __dir__() -> list[str]:
    return [*__all__]
