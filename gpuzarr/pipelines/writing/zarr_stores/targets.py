"""Defines the targets that lie in a Zarr store, which may offer less than a folder does."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import cloudpickle
from zarr.storage import MemoryStore, ZipStore

from gpuzarr.errors import UsageError
from gpuzarr.messages import Remedy, Setting
from gpuzarr.pipelines.planning.plan import Plan
from gpuzarr.pipelines.runtime.workers import Workers
from gpuzarr.pipelines.writing.journal import Journal
from gpuzarr.pipelines.writing.lock import Lock
from gpuzarr.pipelines.writing.target import Target, publishing_order
from gpuzarr.storage.zarr_private import unwrapped
from gpuzarr.storage.zarr_stores.folder import StoreFolder
from gpuzarr.storage.zarr_stores.places import store_folder


class StoreTarget(Target):
    """A target in a store that holds any key, and so the lock and the journal too.

    This process does the work unless the user gives a cluster, as a store need not work in another.
    """

    folder: StoreFolder

    def __init__(self, folder: StoreFolder) -> None:
        super().__init__(folder)
        self._limits: list[str] | None = None

    def admit(self, plan: Plan, workers: Workers) -> list[str]:
        return self._admit(workers, self._plan_limits(plan), self._share)

    def admit_append(self, workers: Workers) -> list[str]:
        return self._admit(workers, [], self._share)

    def _admit(
        self, workers: Workers, further: list[str], share: Callable[[], str | None]
    ) -> list[str]:
        if self._limits is None:
            self._limits = [*self._store_limits(), *further]
            if why := workers.is_users and share():
                self._limits.append(f"this process does the work, not the cluster: {why}")
            if why or not workers.is_users:
                workers.keep_in_process()
            for limit in self._limits:
                warnings.warn(limit, stacklevel=5)
        return self._limits

    def _plan_limits(self, plan: Plan) -> list[str]:
        """Return a warning for each part of a plan that the store has no place for."""
        return []

    def _store_limits(self) -> Iterator[str]:
        if not self.folder.creates_atomically:
            yield (
                f"{self.folder.location} has no conditional write, so the lock does not stop a job "
                "that starts at the same moment as this one"
            )

    def _share(self) -> str | None:
        """Get ready for workers in other processes, or return why they cannot write here."""
        if isinstance(unwrapped(self.folder.store), MemoryStore):
            return "the target lies in this process's memory"
        try:
            cloudpickle.dumps(self.folder)
        except Exception as error:  # a store's own `__getstate__` may raise any kind
            return f"the target cannot be sent to a worker ({error})"
        return None

    def check_workers(self, workers: Workers) -> None:
        """Refuse a store of which each worker has a copy, as all that they wrote would be lost."""
        super().check_workers(workers)
        run, _, permit = self.lock.permit.rpartition("/")
        trials = (name for name, _ in self.folder.child(run).children() if name != permit)
        if workers.is_users and not any(trials):
            raise UsageError(
                f"what the workers write to {self.folder.location} does not show in this process",
                Remedy("give no {}, or use a store that they share", Setting("client")),
            )

    def publish(self, objects: Mapping[str, bytes]) -> None:
        super().publish(self.folder.storable(objects))


class OneRunTarget(StoreTarget):
    """A target in a store that cannot delete, such as a zip file. It gets no lock and no journal.

    The lock lies in memory instead. Only the metadata, which comes last, shows that it is whole.
    """

    can_resume = False

    def __init__(self, folder: StoreFolder) -> None:
        super().__init__(replace(folder, checks_permits=False))
        self.lock = Lock(store_folder(MemoryStore(), ""))

    def admit_append(self, workers: Workers) -> list[str]:
        raise UsageError(
            f"cannot append to {self.folder.location}, whose store cannot replace an object: "
            "unpack it first"
        )

    def _store_limits(self) -> Iterator[str]:
        yield (
            f"{self.folder.location} cannot delete, so the job takes no lock, and cannot resume "
            "if it is interrupted"
        )

    def _share(self) -> str | None:
        if isinstance(unwrapped(self.folder.store), ZipStore):
            return "only one process can write a zip file"
        return "without a lock in the target, there is no telling whether the workers share it"

    def check_workers(self, workers: Workers) -> None:
        workers.start()

    def begin(self, plan: Plan, journal: Journal) -> None:
        if any(self.folder.children()):
            raise UsageError(
                f"the target {self.folder.location} is not empty, and its store cannot delete: "
                "use a new one"
            )

    def save(self, journal: Journal) -> None:
        """There is nowhere to keep a journal."""

    def publish(self, objects: Mapping[str, bytes]) -> None:
        storable = self.folder.storable(objects)
        for key in sorted(storable, key=publishing_order):
            self.folder.put(key, storable[key])
