"""Ways to look at a store, to watch a job, and to run one on a cluster."""

import contextlib
import errno

import dask.config
import distributed

from gpuzarr.storage.local import LocalFolder


@contextlib.contextmanager
def loopback_client(**options):
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),  # as in conftest.py
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            protocol="tcp",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            **options,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def zarr_objects(folder):
    """Without the pipeline's records, which depend on the source's time stamps."""
    return {key: content for key, content in contents(folder).items() if ".gpuzarr" not in key}


def is_data(key):
    return key.rpartition("/")[2].isdecimal()


def spy_on_writes(monkeypatch, room=None, counted=is_data, folder_class=LocalFolder):
    """Returns the keys written from now on. With `room`, the disk is full after so many objects."""
    keys, write = [], folder_class.write
    permits = iter(range(room)) if room is not None else None

    def spy(self, key, *rest):
        if permits and counted(key) and next(permits, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(self, key, *rest)
        keys.append(key)

    monkeypatch.setattr(folder_class, "write", spy)
    return keys
