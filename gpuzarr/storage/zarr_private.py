"""Holds gpuzarr's uses of names that Zarr does not make public, each in one function.

tests/api/test_private_names.py fails if one of them goes, or if another module uses one.
"""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from zarr.storage import WrapperStore, ZipStore

_T = TypeVar("_T")


def run_sync(
    call: Coroutine[Any, Any, _T],
    loop: asyncio.AbstractEventLoop | None = None,
    timeout: float | None = None,
) -> _T:
    """Run a store's coroutine on Zarr's own event loop, or on `loop`, and wait for its result.

    A loop of our own would not do, as a remote store's connections belong to the one they began on.
    """
    from zarr.core.sync import sync

    return sync(call, loop, timeout)


def unwrapped(store: Any) -> Any:
    """Return the store inside any of Zarr's wrappers, such as `LoggingStore`."""
    while isinstance(store, WrapperStore):
        store = store._store
    return store


def empties_on_opening(store: ZipStore) -> bool:
    """Return whether a zip store has yet to open its file, and will then empty it."""
    return store._zmode == "w" and not store._is_open
