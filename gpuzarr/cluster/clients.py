"""Connects to a running Dask cluster, and asks it about its workers."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Iterator
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gpuzarr.errors import GPUZarrError, JobError, UsageError

_CONNECT_SECONDS = 20


def check_client(client: Any) -> None:
    """Raise UsageError unless the argument is a running, synchronous `distributed.Client`."""
    distributed = sys.modules.get("distributed")
    if not (distributed and isinstance(client, distributed.Client)):
        raise UsageError(f"client must be a distributed.Client, not a {type(client).__name__}")
    if client.asynchronous or client.status != "running":
        raise UsageError("the client is closed, or asynchronous: pass a plain, running one")


def default_client() -> Any:
    """Return the client that Dask's own collections would use, if there is one."""
    if distributed := sys.modules.get("distributed"):
        with contextlib.suppress(ValueError):
            return distributed.default_client()
    return None


@contextlib.contextmanager
def connected(scheduler: str, security: Any = None) -> Iterator[Any]:
    """Yield a client of a running scheduler, given its address or its scheduler file."""
    import distributed

    address = _address(scheduler)
    make_client: Any = distributed.Client
    try:
        client = make_client(
            address, timeout=_CONNECT_SECONDS, security=security, set_as_default=False
        )
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise JobError(f"cannot reach the scheduler {scheduler}: {error}") from error
    try:
        yield client
    finally:
        with contextlib.suppress(OSError):  # the scheduler may have gone
            client.close()


@contextlib.contextmanager
def asking() -> Iterator[None]:
    """Turn any failure to reach the scheduler, inside a `with` block, into a JobError."""
    try:
        yield
    except GPUZarrError:
        raise
    # A client that has closed has no `scheduler`.
    except (OSError, RuntimeError, AttributeError, CancelledError) as error:
        raise JobError(f"the scheduler has gone: {error}") from error


def check_connected(client: Any) -> None:
    """Raise JobError if the client has closed. A task sent as it closed would never end."""
    if client.status == "closed":
        raise JobError("the scheduler has gone, or has cancelled the job")


def thread_counts(client: Any) -> list[int]:
    """Return how many threads each worker has."""
    with asking():
        return list(client.nthreads().values())


def exposed_address(client: Any) -> str | None:
    """Return the scheduler's address if it takes unencrypted calls from other machines.

    The scheduler is asked, as one that listens on all interfaces may be reached through loopback.
    """
    with asking():
        address: str = client.scheduler_info().get("address", "")
    parts = urlsplit(address)
    host = parts.hostname or "localhost"
    is_local = parts.scheme == "inproc" or host in ("localhost", "::1") or host[:4] == "127."
    return None if is_local or parts.scheme in ("tls", "wss") else address


def _address(scheduler: str) -> str:
    """Return a scheduler's address. Dask would wait long on a file with none, and give no cause."""
    if Path(scheduler).is_file():
        with contextlib.suppress(ValueError, KeyError, TypeError):
            return str(json.loads(Path(scheduler).read_bytes())["address"])
        raise UsageError(
            f"{scheduler} has no scheduler's address: give what `--scheduler-file` has written"
        )
    if ":" not in scheduler:
        raise UsageError(
            f"the scheduler {scheduler} is no file, and no address such as tcp://host:8786"
        )
    return scheduler
