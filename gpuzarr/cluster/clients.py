"""Reaches a cluster that the user runs."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from typing import Any

from gpuzarr.errors import JobError, UsageError

_CONNECT_SECONDS = 20


def check_client(client: Any) -> None:
    distributed = sys.modules.get("distributed")
    if not (distributed and isinstance(client, distributed.Client)):
        raise UsageError(f"client must be a distributed.Client, not a {type(client).__name__}")
    if client.asynchronous or client.status != "running":
        raise UsageError("the client is closed, or asynchronous: pass a plain, running one")


def default_client() -> Any:
    """The one that Dask's own collections would use, if any."""
    if distributed := sys.modules.get("distributed"):
        with contextlib.suppress(ValueError):
            return distributed.default_client()
    return None


def connect(scheduler: str) -> Any:
    """To a running scheduler, by its address or its scheduler file."""
    import distributed

    is_file = Path(scheduler).is_file()
    if not is_file and ":" not in scheduler:
        raise UsageError(
            f"the scheduler {scheduler} is no file, and no address such as tcp://host:8786"
        )
    where = {"scheduler_file" if is_file else "address": scheduler}
    make_client: Any = distributed.Client
    try:
        return make_client(**where, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise JobError(f"cannot reach the scheduler {scheduler}: {error}") from error
