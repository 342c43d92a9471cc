"""Defines what a collective needs of a network, and picks the library that gives it."""

from __future__ import annotations

import sys
from typing import Any, Protocol, runtime_checkable

from gpuzarr.errors import UnsupportedTypeError, install_hint

Message = bytes | bytearray | memoryview


@runtime_checkable
class Transport(Protocol):
    """The protocol of a channel that carries messages between ranks, whole and in order.

    Implement it to run the collectives over a network of your own. It must carry no other traffic.
    """

    @property
    def rank(self) -> int:
        """This process's number, from 0."""

    @property
    def size(self) -> int:
        """The number of ranks."""

    def send(self, peer: int, message: bytes) -> None:
        """Start to send a message to a rank, and return at once."""

    def receive(self, peers: set[int], seconds: float | None) -> tuple[int, Message] | None:
        """Return the next message's sender and bytes, or None after `seconds`.

        One of `peers` owes a message.
        """

    def flush(self) -> None:
        """Return once all that was sent will arrive with no further call."""

    def close(self) -> None:
        """Free the transport. Every rank calls this, once all messages have been received."""


def open_transport(comm: Any) -> Transport:
    """Open a new transport between a communicator's ranks, which must all call this together."""
    mpi, torch = sys.modules.get("mpi4py.MPI"), sys.modules.get("torch.distributed")
    if mpi and isinstance(comm, mpi.Intracomm):
        from gpuzarr.cluster.collectives.mpi import MpiTransport

        return MpiTransport(comm)
    if torch and isinstance(comm, torch.ProcessGroup):
        from gpuzarr.cluster.collectives.gloo import GlooTransport

        return GlooTransport(comm)
    if isinstance(comm, Transport):
        return comm
    raise UnsupportedTypeError(
        "comm must be a communicator such as mpi4py's MPI.COMM_WORLD, or a group such as "
        f"torch.distributed.group.WORLD once that is initialised, not {type(comm).__name__}; "
        f"for mpi4py, {install_hint('mpi')}"
    )
