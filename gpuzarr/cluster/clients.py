"""A Dask client for the length of a job."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import distributed

from gpuzarr.backends.cpu import usable_cores
from gpuzarr.errors import JobError, UsageError

_CONNECT_SECONDS = 20
_Client: Any = distributed.Client
_LocalCluster: Any = distributed.LocalCluster


@contextlib.contextmanager
def client_for(client: Any, workers: int | None) -> Iterator[Any]:
    """The user's client, left open, or else one of a cluster that lasts as long as the block."""
    if client is not None:
        if not isinstance(client, distributed.Client):
            raise UsageError(f"client must be a distributed.Client, not a {type(client).__name__}")
        yield client
        return
    # Threads serve, as the codec releases the GIL, and they spare scripts a __main__ guard.
    with (
        _LocalCluster(
            n_workers=1,
            threads_per_worker=workers or usable_cores(),
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            memory_limit=None,  # it would count the caller's memory, and could pause for good
            silence_logs=logging.ERROR,
        ) as cluster,
        _Client(cluster, set_as_default=False) as own,
    ):
        yield own


def connect(scheduler: str) -> Any:
    """To a running scheduler, by its address or its scheduler file."""
    is_file = Path(scheduler).is_file()
    if not is_file and ":" not in scheduler:
        raise UsageError(
            f"the scheduler {scheduler} is no file, and no address such as tcp://host:8786"
        )
    where = {"scheduler_file" if is_file else "address": scheduler}
    try:
        return _Client(**where, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise JobError(f"cannot reach the scheduler {scheduler}: {error}") from error
