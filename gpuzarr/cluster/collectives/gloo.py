"""Carries messages over torch.distributed, in a Gloo group of its own whatever the back end.

Gloo's calls can only be waited for, and must know a message's length. So each peer has a thread
that sends and one that receives, and a length goes before each message.
"""

from __future__ import annotations

import atexit
import contextlib
import queue
import threading
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from gpuzarr.errors import JobError

_END_OF_MESSAGES = -1
_SHUTDOWN_SECONDS = 10
# A thread waits for the next message for as long as the program runs.
_NO_TIMEOUT = timedelta(days=1000)

_Arrival = tuple[int, memoryview | Exception | None]


def store_of(group: Any) -> Any:
    """Return the key-value store that the ranks of a process group share.

    This is the one use of a private name of PyTorch's. A test fails if that name goes.
    """
    return dist.distributed_c10d._get_process_group_store(group)


class GlooTransport:
    """A `Transport` between the ranks of a torch.distributed group."""

    def __init__(self, group: Any) -> None:
        self.rank: int = group.rank()
        self.size: int = group.size()
        # `new_group` would wait for good: for the ranks outside `group`, or, if told not to, on
        # ranks that belong to different numbers of groups, as it then names the group by that.
        store = store_of(group)
        number = store.add(f"gpuzarr/opened/{self.rank}", 1)
        own_store = dist.PrefixStore(f"gpuzarr/{number}", store)
        self._group = dist.ProcessGroupGloo(own_store, self.rank, self.size, _NO_TIMEOUT)
        self._arrivals: queue.SimpleQueue[_Arrival] = queue.SimpleQueue()
        self._outboxes: dict[int, queue.Queue[bytes | None]] = {}
        self._threads: list[threading.Thread] = []
        self._gone: dict[int, str] = {}
        atexit.register(self.close)  # a thread that woke while Python ends would abort it

    def send(self, peer: int, message: bytes) -> None:
        self._outbox(peer).put(message)

    def receive(self, peers: set[int], seconds: float | None) -> tuple[int, memoryview] | None:
        for peer in peers:
            self._outbox(peer)
        while True:
            if gone := peers & self._gone.keys():
                raise JobError(f"rank {min(gone)} {self._gone[min(gone)]}")
            try:
                peer, message = self._arrivals.get(timeout=seconds)
            except queue.Empty:
                return None
            if isinstance(message, memoryview):
                return peer, message
            self._gone[peer] = f"cannot be reached: {message}" if message else "has left"

    def flush(self) -> None:
        """Do nothing, as its threads go on sending."""

    def close(self) -> None:
        atexit.unregister(self.close)
        for outbox in self._outboxes.values():
            outbox.put(None)
        for thread in self._threads:
            if thread is not threading.current_thread():  # the garbage collector may run in any
                thread.join(_SHUTDOWN_SECONDS)

    def _outbox(self, peer: int) -> queue.Queue[bytes | None]:
        if peer not in self._outboxes:
            self._outboxes[peer] = queue.Queue()
            for work in (self._keep_sending, self._keep_receiving):
                self._threads.append(threading.Thread(target=work, args=(peer,), daemon=True))
                self._threads[-1].start()
        return self._outboxes[peer]

    def _keep_sending(self, peer: int) -> None:
        with contextlib.suppress(RuntimeError):  # the thread that receives reports a broken link
            while (message := self._outboxes[peer].get()) is not None:
                values = torch.from_numpy(np.frombuffer(message, np.uint8).copy())
                parts = torch.tensor([len(message)]), values
                for work in [self._group.send([part], peer, 0) for part in parts]:
                    work.wait()
            self._group.send([torch.tensor([_END_OF_MESSAGES])], peer, 0).wait()

    def _keep_receiving(self, peer: int) -> None:
        length = torch.zeros(1, dtype=torch.int64)
        try:
            while True:
                self._group.recv([length], peer, 0).wait()
                if int(length) == _END_OF_MESSAGES:
                    break
                message = torch.empty(int(length), dtype=torch.uint8)
                self._group.recv([message], peer, 0).wait()
                self._arrivals.put((peer, message.numpy().data))
            self._arrivals.put((peer, None))
        except RuntimeError as error:
            self._arrivals.put((peer, error))
        self._outboxes[peer].put(None)  # so that the peer's thread can end too
