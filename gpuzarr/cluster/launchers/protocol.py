"""Defines what a job needs of a Dask cluster that gpuzarr starts for it."""

from __future__ import annotations

import sys
from typing import Any, Protocol


class Cluster(Protocol):
    """A Dask cluster that lasts for one job. Making one starts it, but waits for no worker."""

    @property
    def size(self) -> int:
        """How many tasks its workers can run at once."""

    @property
    def dashboard_link(self) -> str:
        """The address of its dashboard, if it was given a port for one."""

    def client(self) -> Any:
        """Wait until it can take tasks, and return a `distributed.Client`. Call this once."""

    def keep_alive(self) -> None:
        """Replace lost workers if it can, or raise JobError. A waiting job calls this often."""

    def close(self) -> None:
        """Stop the client, the workers and the scheduler."""


def announce_dashboard(cluster: Cluster) -> None:
    """Print the address of a cluster's dashboard on standard error."""
    print(f"{'Dashboard':12}{cluster.dashboard_link}", file=sys.stderr, flush=True)
