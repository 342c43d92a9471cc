"""Tells the user why the first use of a GPU is slow."""

from __future__ import annotations

import sys
import threading
import time

_MESSAGE = "gpuzarr: compiling kernels for this GPU. Later runs will load them from a cache.\n"


class SlowBuildNotice:
    """Prints one line on stderr once this process has spent `seconds` compiling.

    Each build runs inside `with notice:`. Time in which several of them run counts once.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds_left = seconds
        self._builds = 0
        self._since = 0.0
        self._timer: threading.Timer | None = None
        self._is_said = False
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            self._builds += 1
            if self._builds == 1 and not self._is_said:
                self._since = time.monotonic()
                self._timer = threading.Timer(self._seconds_left, self._say)
                self._timer.start()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._builds -= 1
            if self._builds == 0 and self._timer is not None:
                self._timer.cancel()
                self._seconds_left -= time.monotonic() - self._since

    def _say(self) -> None:
        with self._lock:
            was_said, self._is_said = self._is_said, True
        if not was_said:
            print(_MESSAGE, end="", file=sys.stderr, flush=True)
