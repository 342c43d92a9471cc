"""Lets one job at a time write a target, in a folder or a bucket, and survives `kill -9`.

A job makes the object "lock-N" exclusively, where N is one more than that of the last holder, and
rewrites it every few seconds. A holder on this machine is alive if its process is. One elsewhere
is alive if its object changes while it is watched, which needs no common clock.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from gpuzarr.errors import TargetHeldError
from gpuzarr.storage.protocol import Folder
from gpuzarr.storage.record import WORK_FOLDER

BEAT_SECONDS = 3.0
_WATCHED_BEATS = 6


class Lock:
    """One job's lock on a target. Making it does not take it: `held` does."""

    def __init__(self, target: Folder) -> None:
        self._target = target
        self._run = f"{WORK_FOLDER}/run-{uuid.uuid4().hex}"
        self.permit = f"{self._run}/permit"
        """The key that `Folder.write` needs. It goes when this job ends, or another takes over."""
        self._dead: tuple[str, bytes | None] | None = None

    def refuse_if_held(self) -> None:
        """Raise TargetHeldError if a living job holds the target. Alters nothing."""
        for key in self._locks()[-1:]:
            content = self._target.read(key)
            if (key, content) != self._dead and self._is_alive(key, content):
                raise self.taken()
            self._dead = key, content

    def taken(self) -> TargetHeldError:
        """Return the error that says that another job holds the target."""
        return TargetHeldError(self._target.location)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Hold the lock for a `with` block, and delete what dead holders have left."""
        earlier = self._locks()
        self.refuse_if_held()
        # There is nothing to delete yet, but storage that forbids it is found before any work.
        self._target.delete(self._run)
        key = f"{WORK_FOLDER}/lock-{_number(earlier[-1]) + 1 if earlier else 1}"
        try:
            self._target.create(key, _holder(self._run, 0))
        except FileExistsError:
            raise self.taken() from None
        stop = threading.Event()
        heartbeat = threading.Thread(target=self._beat, args=(key, stop), daemon=True)
        try:
            if not set(self._locks()) <= {*earlier, key}:
                raise self.taken()
            for name, _ in list(self._target.child(WORK_FOLDER).children()):
                if name.startswith("run-") or f"{WORK_FOLDER}/{name}" in earlier:
                    self._target.delete(f"{WORK_FOLDER}/{name}")
            self._target.create(self.permit, b"")
            heartbeat.start()
            yield
        finally:
            stop.set()
            if heartbeat.ident:
                heartbeat.join()
            self._release(key)

    @contextlib.contextmanager
    def shown_in(self, folders: Sequence[Folder]) -> Iterator[None]:
        """Put a copy of the permit in these folders of the target, for a `with` block."""
        try:
            for folder in folders:
                folder.create(self.permit, b"")
            yield
        finally:
            for folder in folders:
                folder.delete(self._run)
                if not any(folder.child(WORK_FOLDER).children()):
                    folder.delete(WORK_FOLDER)

    def clear_leftovers(self) -> None:
        """Delete the work folder of a job that was killed between its last write and its end."""
        with contextlib.suppress(OSError):
            if (WORK_FOLDER, True) in self._target.children():
                with self.held():
                    pass

    def _release(self, key: str) -> None:
        with contextlib.suppress(OSError):
            self._target.delete(self._run)
        with contextlib.suppress(OSError):
            self._target.delete(key)
            if work := self._target.local_path(WORK_FOLDER):
                work.rmdir()

    def _locks(self) -> list[str]:
        names = [name for name, _ in self._target.child(WORK_FOLDER).children()]
        locks = (n for n in names if n.startswith("lock-") and n[5:].isdecimal())
        return sorted((f"{WORK_FOLDER}/{name}" for name in locks), key=_number)

    def _is_alive(self, key: str, content: bytes | None) -> bool:
        if content is None:
            return False
        with contextlib.suppress(ValueError, TypeError, KeyError):
            holder = json.loads(content)
            if holder["machine"] == _machine():
                return bool(_started(holder["pid"]) == holder["started"])
        deadline = time.monotonic() + _WATCHED_BEATS * BEAT_SECONDS
        while time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 6)
            if (now := self._target.read(key)) != content:
                return now is not None
        return False

    def _beat(self, key: str, stop: threading.Event) -> None:
        for beat in itertools.count(1):
            if stop.wait(BEAT_SECONDS):
                return
            with contextlib.suppress(OSError):  # the job's own writes will report it
                self._target.write(key, [_holder(self._run, beat)], self.permit)


def _number(key: str) -> int:
    return int(key.rpartition("-")[2])


def _holder(run: str, beat: int) -> bytes:
    """Return the content of a lock. The run tells apart two jobs of one process."""
    pid = os.getpid()
    holder = {"machine": _machine(), "pid": pid, "started": _started(pid), "beat": beat}
    return json.dumps(holder | {"run": run}).encode()


def _machine() -> str:
    """Identify this machine and its process namespace, as containers may share a host's name."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return socket.gethostname()


def _started(pid: int) -> int | None:
    """Return when a process began, since the boot, to tell it from a later one of its number."""
    try:
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return round(100 * (float(process.create_time()) - float(psutil.boot_time())))
    except psutil.Error:
        pass
    return None
