"""Pinned host buffers that are used again and again, because allocating one stalls the GPU."""

from __future__ import annotations

import threading
from typing import Any

from gpuzarr.backends.cuda.gpu import Gpu
from gpuzarr.errors import DeviceError

_SMALLEST_BYTES = 64 << 10


def pinned_size(nbytes: int) -> int:
    """Return the size of the buffer for so many bytes. CuPy rounds up to a power of two."""
    return max(1 << (nbytes - 1).bit_length(), _SMALLEST_BYTES)


class PinnedRing:
    """Lends pinned buffers to any thread, and takes them back for the next borrower.

    It never makes a borrower wait. Idle buffers are freed when a new one would take the total past
    `most_bytes`, so the total is at most that, or else what is on loan.
    """

    def __init__(self, gpu: Gpu, most_bytes: int) -> None:
        self._gpu, self._most_bytes = gpu, most_bytes
        self._idle: list[Any] = []
        self._lock = threading.Lock()
        self.nbytes = 0
        """Of all its buffers, idle or on loan."""

    def take(self, nbytes: int) -> Any:
        """Borrow a NumPy array of at least so many bytes. Raises DeviceError if none is left."""
        size = pinned_size(nbytes)
        with self._lock:
            for place in reversed(range(len(self._idle))):
                if self._idle[place].size == size:
                    return self._idle.pop(place)
            self._shrink_to(self._most_bytes - size)
            self.nbytes += size
        try:
            with self._gpu.current():  # this is slow, so other threads do not wait for it
                return self._gpu.pinned(size)
        except RuntimeError as error:  # CuPy raises no MemoryError for pinned memory
            with self._lock:
                self.nbytes -= size
            raise DeviceError(
                f"the GPU cannot get {size:,} bytes of pinned host memory ({error})"
            ) from error

    def give_back(self, buffer: Any) -> None:
        """Return a buffer that nothing reads or writes any longer."""
        with self._lock:
            self._idle.append(buffer)

    def discard(self, buffer: Any) -> None:
        """Give up a buffer that something may still write to. It is freed once that lets go."""
        with self._lock:
            self.nbytes -= buffer.size

    def clear(self) -> None:
        """Free the idle buffers."""
        with self._lock:
            self._shrink_to(0)

    def _shrink_to(self, nbytes: int) -> None:
        before = self.nbytes
        while self._idle and self.nbytes > nbytes:
            self.nbytes -= self._idle.pop(0).size
        if self.nbytes < before:
            with self._gpu.current():
                self._gpu.release_pinned()
