"""Keeps a local cluster running from one job to the next, so that a series of jobs starts one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any

from gpuzarr.cluster.launchers.protocol import Cluster


class KeptCluster:
    """The cluster that the jobs of a series share. The first job that needs it starts it."""

    def __init__(self) -> None:
        self._kind: Hashable = None
        self._running: tuple[Cluster, Any] | None = None
        self._stack = contextlib.ExitStack()

    @property
    def is_running(self) -> bool:
        return self._running is not None

    def cluster_for(self, kind: Hashable, start: Callable[[], Cluster]) -> tuple[Cluster, Any]:
        """Return the cluster and its client. One of another `kind` is stopped and replaced."""
        if self._running is None or kind != self._kind:
            self.close()
            cluster = self._stack.enter_context(contextlib.closing(start()))
            self._kind, self._running = kind, (cluster, cluster.client())
        return self._running

    def close(self) -> None:
        """Stop the cluster, if one is running."""
        self._running = None
        self._stack.close()


kept_cluster: ContextVar[KeptCluster | None] = ContextVar("kept_cluster", default=None)


@contextlib.contextmanager
def one_cluster() -> Iterator[KeptCluster]:
    """Have the jobs that this thread runs inside the block share their local cluster."""
    with contextlib.closing(KeptCluster()) as kept:
        token = kept_cluster.set(kept)
        try:
            yield kept
        finally:
            kept_cluster.reset(token)
