"""Keeps one channel for each communicator, for as long as that communicator lasts."""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any

from gpuzarr.cluster.collectives.exchange import Channel
from gpuzarr.cluster.collectives.transport import open_transport

_by_identity: dict[int, Channel] = {}


def channel_of(comm: Any) -> Channel:
    """Return the communicator's channel. The first time, all its ranks must call this together."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and isinstance(comm, mpi.Intracomm):
        # As an attribute, it is found through any Python object for the same communicator.
        if (channel := comm.Get_attr(_mpi_key())) is None:
            comm.Set_attr(_mpi_key(), channel := Channel(open_transport(comm)))
        return channel  # type: ignore[no-any-return]
    if id(comm) not in _by_identity:
        _by_identity[id(comm)] = _opened(comm)
    return _by_identity[id(comm)]


@functools.cache
def _mpi_key() -> int:
    """Return the key of the MPI attribute that holds a communicator's channel.

    MPI deletes the attribute when the communicator is freed, and does not copy it to a Dup.
    """
    from mpi4py import MPI

    return int(MPI.Comm.Create_keyval(delete_fn=lambda _, __, channel: channel.transport.close()))


def _opened(comm: Any) -> Channel:
    """Return a channel that is forgotten once the program lets go of the group or `Transport`."""
    transport = open_transport(comm)
    if transport is comm and not hasattr(comm, "__weakref__"):
        return Channel(comm)  # which holds on to it, so that its identity stays its own
    is_users = transport is comm
    weakref.finalize(comm, _forget, id(comm), closes=not is_users).atexit = False
    return Channel(weakref.proxy(comm) if is_users else transport)


def _forget(identity: int, *, closes: bool) -> None:
    channel = _by_identity.pop(identity)
    if closes:
        channel.transport.close()
