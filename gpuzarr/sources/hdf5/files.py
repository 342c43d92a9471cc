"""Opens an HDF5 file, and finds the others that its datasets take values from."""

from __future__ import annotations

import contextlib
import gc
import itertools
import os
import re
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gpuzarr.errors import JobError, import_extra
from gpuzarr.storage.locations import File, file_at, folder_at

_PAUSE_LOCK = threading.RLock()
NO_LOCK = re.compile(r"unable to (\w+ )?lock (the )?file|file locking")
"""HDF5's words for a lock that it could not take."""

Link = tuple[str, str]
"""The name of a file, as a virtual dataset gives it, and that of a dataset in it."""


def import_h5py() -> Any:
    """Return the module h5py, with hdf5plugin's filters if those are installed."""
    h5py = import_extra("h5py", "hdf5", "HDF5 or NetCDF 4")
    with contextlib.suppress(ImportError):
        import hdf5plugin  # noqa: F401 (it registers more filters)
    return h5py


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Switch the garbage collector off while h5py reads through a file object.

    h5py holds its lock while it waits for s3fs's thread.

    If that thread collected an object of h5py's, such as pynbody leaves, both would wait for good.
    """
    with _PAUSE_LOCK:
        was_on = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_on:
                gc.enable()


@contextlib.contextmanager
def opened(file: File) -> Iterator[Any]:
    """Open a local or remote HDF5 file for reading, and give its root group."""
    h5py = import_h5py()
    with contextlib.ExitStack() as stack:
        handle: Any = str(file.local_path)
        if file.local_path is None:
            stack.enter_context(_collector_paused())
            handle = stack.enter_context(file.open())
        yield stack.enter_context(_open(h5py, handle))


def _open(h5py: Any, handle: Any) -> Any:
    """Open a file for reading, without a lock if it can have none, as on some cluster storage."""
    try:
        return h5py.File(handle, "r")
    except OSError as error:
        if isinstance(error, BlockingIOError) or not NO_LOCK.search(str(error)):
            raise
    return h5py.File(handle, "r", locking=False)


def home_of(file: File, node: Any) -> File:
    """Return the file that holds a node, which an external link may have led to."""
    if (path := file.local_path) is None:
        return file
    name = os.fsdecode(import_h5py().h5f.get_name(node.id))
    return file if name == str(path) else file_at(folder_at(name, "source")) or file


def is_in_other_file(root: Any, node: Any) -> bool:
    """Return whether an external link has led to a node, whose paths then start in that file."""
    return bool(node.id.fileno != root.id.fileno)


def soft_link_target(root: Any, group: Any, name: bytes) -> bytes | None:
    """Return the path that a soft link needs if its group is to lie in `root`'s file.

    None if it leads out of that group in another file. It must then be followed, as a hard link is.
    """
    target: bytes = group.id.links.get_val(name)
    if not (target.startswith(b"/") and is_in_other_file(root, group)) or group.get(name) is None:
        return target
    own = import_h5py().h5i.get_name(group.id).rstrip(b"/") + b"/"
    return target.removeprefix(own) if target.startswith(own) and target != own else None


def files_of(file: File, dataset: Any) -> list[File]:
    """Return every file that holds values of a dataset, be it plain, external or virtual."""
    files = []
    for home, inner in datasets_of(file, dataset):
        prefix = os.environ.get("HDF5_EXTFILE_PREFIX", "")
        files += [home, *(_other_file(inner, name, [prefix]) for name, *_ in inner.external or ())]
    return files


def datasets_of(file: File, dataset: Any) -> Iterator[tuple[File, Any]]:
    """Yield a dataset and all the sources of a virtual one, each open, and after its file."""
    if (dataset.is_virtual or dataset.external) and file.local_path is None:
        raise JobError(f"{dataset.name} lies in other files, which HDF5 cannot reach in a bucket")
    yield (home := home_of(file, dataset)), dataset
    for link in _links_of(home, dataset):
        with _followed(home, dataset, link) as (other, inner):
            yield from datasets_of(other, inner)


@contextlib.contextmanager
def sources_held(file: File, dataset: Any, links: Iterable[Link]) -> Iterator[None]:
    """Open those sources of a virtual dataset, or fail. HDF5 would read one as fill instead."""
    with contextlib.ExitStack() as stack:
        for link in links:
            other, inner = stack.enter_context(_followed(home_of(file, dataset), dataset, link))
            stack.enter_context(sources_held(other, inner, _links_of(other, inner)))
        yield


def _links_of(home: File, dataset: Any) -> list[Link]:
    return list(dict.fromkeys(link for _, link in virtual_sources(home, dataset)))


def virtual_sources(home: File, dataset: Any) -> Iterator[tuple[Any, Link]]:
    """List the sources that a dataset takes values from, each after the selection that it fills.

    h5py's own list fails on a mapping that selects nothing.
    """
    if not (dataset.is_virtual and dataset.size):
        return
    properties = dataset.id.get_create_plist()
    for index in range(properties.get_virtual_count()):
        space = properties.get_virtual_vspace(index)
        if space.get_select_type() != import_h5py().h5s.SEL_NONE:
            link = properties.get_virtual_filename(index), properties.get_virtual_dsetname(index)
            yield from ((space, found) for found in _expanded(home, dataset, link))


def _expanded(home: File, dataset: Any, pattern: Link) -> Iterator[Link]:
    """Yield the sources that a virtual dataset's pattern stands for.

    In a source's names, "%%" is "%", and "%b" counts from 0 for as long as there are sources.
    """

    def link_at(number: int) -> Link:
        name, inner = (
            "%".join(p.replace("%b", str(number)) for p in n.split("%%")) for n in pattern
        )
        return name, inner

    if link_at(0) == link_at(1):
        yield link_at(0)
        return
    for link in map(link_at, itertools.count()):
        try:
            with _followed(home, dataset, link):
                pass
        except JobError:
            return
        yield link


@contextlib.contextmanager
def _followed(home: File, dataset: Any, link: Link) -> Iterator[tuple[File, Any]]:
    name, inner = link
    prefixes = filter(None, os.environ.get("HDF5_VDS_PREFIX", "").split(":"))
    folders = [*prefixes, home.folder.location, ""]
    other = home if name == "." else _other_file(dataset, name, folders)
    with opened(other) as root:
        if inner not in root:
            raise JobError(f"{dataset.name} takes values from {inner}, which {name} lacks")
        yield other, root[inner]


def _other_file(dataset: Any, name: str, folders: list[str]) -> File:
    """Find a file that a dataset takes values from, looking only where HDF5 does.

    HDF5 drops the folders of an absolute name, but of no other.
    """
    names = [name, Path(name).name] if Path(name).is_absolute() else [name]
    for candidate in (Path(folder, part) for part in names for folder in folders):
        if found := file_at(folder_at(candidate, "source")):
            return found
    raise JobError(f"{dataset.name} takes values from the file {name}, which is missing")
