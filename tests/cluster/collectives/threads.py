"""Ranks as threads of this process, whose messages a test can watch, delay or lose."""

import queue
from concurrent.futures import ThreadPoolExecutor


class ThreadTransport:
    def __init__(self, rank, inboxes, carry):
        self.rank, self.size, self._inboxes, self._carry = rank, len(inboxes), inboxes, carry
        self.sent = []

    def send(self, peer, message):
        self.sent.append(message)
        self._carry(self.rank, peer, message, lambda: self._inboxes[peer].put((self.rank, message)))

    def receive(self, peers, seconds):
        try:
            return self._inboxes[self.rank].get(timeout=60 if seconds is None else seconds)
        except queue.Empty:
            assert seconds is not None, f"rank {self.rank} hangs, waiting for {peers}"
            return None

    def flush(self):
        pass

    def close(self):
        assert self._inboxes[self.rank].empty()


def on_ranks(size, work, carry=lambda sender, receiver, message, deliver: deliver()):
    """What `work(comm)` returns on each."""
    inboxes = [queue.SimpleQueue() for _ in range(size)]
    with ThreadPoolExecutor(size) as threads:
        return list(threads.map(work, [ThreadTransport(r, inboxes, carry) for r in range(size)]))
