"""Chooses, locks and clears the folder in which a sort keeps its files."""

from __future__ import annotations

import contextlib
import json
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError, UsageError, os_errors
from gpuzarr.messages import Remedy, Setting
from gpuzarr.pipelines.planning.plan import digest
from gpuzarr.pipelines.runtime.workers import Workers
from gpuzarr.pipelines.writing.lock import Lock
from gpuzarr.storage.locations import contains, folder_at
from gpuzarr.storage.protocol import Folder, join
from gpuzarr.storage.record import WORK_FOLDER
from gpuzarr.text import size_text

_IDENTITY = "identity"
_ELSEWHERE = Remedy("name a folder with {}", Setting("scratch", ...))


@dataclass(frozen=True)
class ScratchFiles:
    """The files below one key of a scratch folder. Each appears whole or not at all. It pickles."""

    folder: Folder
    permit: str
    prefix: str = ""

    def below(self, name: str) -> ScratchFiles:
        """Return the files in a folder among these."""
        return replace(self, prefix=self.key(name))

    def key(self, name: str) -> str:
        """Return a file's key in the scratch folder."""
        return join(self.prefix, name)

    def has(self, name: str) -> bool:
        """Return whether a file has been written."""
        return self.folder.stat(self.key(name)) is not None

    def write(self, name: str, values: Array | bytes) -> None:
        """Store bytes, or the bare values of a contiguous array."""
        content = values if isinstance(values, bytes) else values.reshape(-1).view(np.uint8)
        with os_errors(f"cannot write to the scratch space {self.folder.location}"):
            self.folder.write(self.key(name), [content], self.permit)

    def read(self, name: str) -> bytes:
        """Return a file's content."""
        with os_errors(f"cannot read the scratch space {self.folder.location}"):
            content = self.folder.read(self.key(name))
        if content is None:
            raise JobError(f"the scratch space {self.folder.location} has lost {self.key(name)}")
        return content

    def read_into(self, name: str, spans: list[tuple[int, memoryview]]) -> None:
        """Fill each buffer with a file's bytes from the offset that comes with it."""
        with os_errors(f"cannot read {self.key(name)} in the scratch space {self.folder.location}"):
            self.folder.read_into(self.key(name), spans)

    def save(self, name: str, values: Array) -> None:
        """Store a small array of numbers, after a line of JSON with its type and shape.

        NumPy parses a .npy header with `ast`, which Python 3.11 cannot run in several threads.
        """
        line = json.dumps([values.dtype.str, values.shape]).encode()
        self.write(name, line + b"\n" + values.tobytes())

    def load(self, name: str) -> Array:
        """Return an array that `save` has stored."""
        line, _, content = self.read(name).partition(b"\n")
        dtype, shape = json.loads(line)
        return np.frombuffer(content, dtype).reshape(shape)

    def remembered(self, name: str, compute: Callable[[], Array]) -> Array:
        """Return a small array that an earlier run has saved, or else compute and save it."""
        if not self.has(name):
            values = compute()
            self.settle()
            self.save(name, values)
        return self.load(name)

    def settle(self, name: str = "") -> None:
        """Make the files in a folder outlast a power cut, before one that vouches for them."""
        if self.folder.needs_settling:
            with os_errors(f"cannot write to the scratch space {self.folder.location}"):
                found = self.folder.child(self.key(name)).walk()
                self.folder.settle(*(join(self.key(name), entry.key) for entry in found))

    def delete(self, name: str) -> None:
        """Delete a file or a folder, if there is one."""
        self.folder.delete(self.key(name))


class ScratchSpace:
    """A folder of one job's own. Nothing is made until it is `held`."""

    def __init__(self, parent: Folder, name: str, *, is_shared: bool = True) -> None:
        self._parent, self._name, self._is_shared = parent, name, is_shared
        self.folder = parent.child(name)
        self._lock = Lock(self.folder)
        self.files = ScratchFiles(self.folder, self._lock.permit)

    @classmethod
    def within(cls, parent: Folder, job: str) -> ScratchSpace:
        """Return the space in a folder of the user's for the job that writes or checks `job`."""
        return cls(parent, f"gpuzarr-sort-{digest(job)[:16]}")

    @classmethod
    def temporary(cls) -> ScratchSpace:
        """Return a space in this machine's temporary folder, which no later run will find."""
        parent = folder_at(tempfile.gettempdir(), "scratch")
        return cls(parent, f"gpuzarr-sort-{uuid.uuid4().hex}", is_shared=False)

    def check(self, nbytes: int, places: list[str], workers: Workers) -> None:
        """Refuse a space that lies in one of the places, or lacks room. Alters nothing."""
        if workers.is_users and not self._is_shared:
            raise UsageError("sorting needs scratch space that all workers can reach", _ELSEWHERE)
        own = self.folder.location
        if any(own.startswith(f"{place}/") or contains(place, own) for place in places):
            message = f"the scratch space {own} would lie in the source or target"
            raise UsageError(message, _ELSEWHERE)
        if (path := self.folder.local_path()) is None:
            return
        with os_errors(f"cannot use the scratch space {path}"):
            free = shutil.disk_usage(_nearest_existing(path)).free
            free += sum(entry.size or 0 for entry in self.folder.walk())
        if free < nbytes:
            raise JobError(
                f"sorting needs {size_text(nbytes)} of scratch space, "
                f"but {path} has room for {size_text(free)}",
                _ELSEWHERE,
            )

    @contextlib.contextmanager
    def held(self, identity: str | None, workers: Workers, *, resumes: bool) -> Iterator[None]:
        """Lock the space for a `with` block, and delete it afterwards.

        What an earlier run with the same `identity` has left is kept. If the job `resumes`, the
        space outlasts a failure.
        """
        is_spent = False
        try:
            with contextlib.ExitStack() as stack:
                with os_errors(f"cannot write to the scratch space {self.folder.location}"):
                    if not self._is_shared:
                        Path(self.folder.location).mkdir(0o700)
                    stack.enter_context(self._lock.held())
                    is_spent = not (resumes and identity and self._is_shared)
                    self._begin(identity)
                workers.check_target(self.folder, self._lock.permit)
                yield
                is_spent = True
        except JobError as error:
            if not is_spent:
                error.add_note(
                    f"until the job is resumed, its sort stays in {self.folder.location}"
                )
            raise
        finally:
            if is_spent:
                self.clear()

    def clear(self) -> None:
        """Delete the space, and the work folder of a target if that leaves it empty."""
        with os_errors(f"cannot delete the scratch space {self.folder.location}"):
            self._parent.delete(self._name)
        path = self.folder.local_path()
        if path and path.parent.name == WORK_FOLDER:
            with contextlib.suppress(OSError):
                path.parent.rmdir()

    def _begin(self, identity: str | None) -> None:
        if identity and self.folder.read(_IDENTITY) == identity.encode():
            return
        self.folder.delete(_IDENTITY)
        for name in [name for name, _ in self.folder.children() if name != WORK_FOLDER]:
            self.folder.delete(name)
        self.folder.settle(_IDENTITY)  # so that no old file returns under the new identity
        self.files.write(_IDENTITY, (identity or "").encode())


def _nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())
