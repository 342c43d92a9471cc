"""HDF5 files, NetCDF 4 among them."""

from __future__ import annotations

import contextlib
import errno
import math
import os
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gpuzarr.errors import GPUZarrError, JobError
from gpuzarr.format.elements import DType
from gpuzarr.sources.attributes import (
    FILL,
    HDF5_DETAILS,
    as_text,
    json_attributes,
    rounding_mark,
    with_encoded_fill,
)
from gpuzarr.sources.capacity import check_depth
from gpuzarr.sources.hdf5_chunks import Hdf5ChunkReader, filters_of
from gpuzarr.sources.hdf5_datasets import inventory_for, reader_for
from gpuzarr.sources.hdf5_files import NO_LOCK, files_of, import_h5py, opened
from gpuzarr.sources.netcdf4 import Conventions
from gpuzarr.sources.netcdf4_details import add_netcdf_details
from gpuzarr.sources.protocol import Source, SourceArray
from gpuzarr.storage.local import LocalFolder
from gpuzarr.storage.locations import File
from gpuzarr.storage.metadata import check_metadata_size

_MAGIC = b"\x89HDF\r\n\x1a\n"
_NO_FAULT_OF_THE_FILE = (errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOENT, errno.ESTALE)
_LOSSY_FILTERS = {
    6: "scale-offset",
    32013: "zfp",
    32017: "SZ",
    32022: "BitGroom",
    32023: "Granular BitRound",
    32024: "SZ3",
    32028: "SPERR",
}


def is_hdf5(stream: BinaryIO, size: int) -> bool:
    """The signature is at the start, or after a user's block of 512 bytes times a power of two."""
    offset = 0
    while offset < size:
        stream.seek(offset)
        if stream.read(len(_MAGIC)) == _MAGIC:
            return True
        offset = max(2 * offset, 512)
    return False


class _Member(NamedTuple):
    address: bytes
    """Its path in the file. Names need not be UTF-8."""
    node: Any

    @property
    def shown(self) -> str:
        return as_text(self.address)


@contextlib.contextmanager
def opened_source(name: str, file: File) -> Iterator[Any]:
    try:
        with opened(file) as root:
            yield root
    except (GPUZarrError, PermissionError):
        raise
    except BlockingIOError as error:
        raise JobError(f"{name} is open for writing: close it first") from error
    except MemoryError:
        raise
    except Exception as error:  # h5py has no class of its own
        if NO_LOCK.search(str(error)):
            raise JobError(
                f"HDF5 cannot lock {name}: set HDF5_USE_FILE_LOCKING=FALSE ({error})"
            ) from error
        if "already open for write" in str(error):
            raise JobError(
                f"{name} is marked as open for writing: close it, or if its writer has died, "
                "run `h5clear -s` on it"
            ) from error
        if isinstance(error, OSError) and error.errno in _NO_FAULT_OF_THE_FILE:
            raise JobError(f"cannot read {name}: {os.strerror(error.errno or 0)}") from error
        raise JobError(f"{name} is a truncated or damaged HDF5 file: {error}") from error


def add_hdf5(source: Source, file: File, *, with_details: bool = False) -> None:
    """The details are what Zarr has no place for, but a snapshot's readers rely on."""
    with opened_source(source.name, file) as root:
        links: dict[str, str] = {}
        nodes = _add_tree(source, file, root, links)
        if with_details:
            types = {path: found for path, node in nodes.items() if (found := _types(node))}
            source.groups[""][HDF5_DETAILS] = {"types": types, "links": links}
        else:
            source.not_carried += [
                f"the link {link} to {target}: Zarr has no links" for link, target in links.items()
            ]


def _types(node: Any) -> dict[str, str]:
    """Of the attributes that would come back from JSON in another."""
    types = {}
    for name in node.attrs:
        with contextlib.suppress(OSError, TypeError):
            dtype = node.attrs.get_id(name).dtype.base
            if dtype.kind in "iufS" and dtype.str[1:] not in ("i8", "f8"):
                types[as_text(name)] = "S" if dtype.kind == "S" else dtype.str[1:]
    return types


def _add_tree(source: Source, file: File, root: Any, links: dict[str, str]) -> dict[str, Any]:
    """Returns each node by its path, and fills in where each further name for a node leads."""
    h5py, nodes = import_h5py(), {"": root}
    members = list(_members(source, file, root, b"", {root: "/"}, links))
    datasets = (m.node for m in members if isinstance(m.node, h5py.Dataset))
    conventions = Conventions(root, datasets)
    paths = {b"": ""}
    source.groups[""] = _attributes(source, "", root, conventions)
    for member in members:
        parent, _, name = member.address.rpartition(b"/")
        if isinstance(member.node, h5py.Group):
            path = paths[member.address] = source.path_for(paths[parent], as_text(name))
            source.groups[path] = _attributes(source, path, member.node, conventions)
            nodes[path] = member.node
        elif not isinstance(member.node, h5py.Dataset):
            source.not_carried.append(f"the named type {member.shown}: Zarr has none")
        elif conventions.is_variable(member.node):
            path = source.path_for(paths[parent], conventions.name(as_text(name)))
            _add_dataset(source, file, path, member, conventions)
            nodes[path] = member.node
        elif not conventions.is_used(member.node):
            source.not_carried.append(f"the dimension {member.shown}: no variable has it")
    if conventions.is_netcdf:
        add_netcdf_details(source, nodes, conventions)
    return nodes


def _members(
    source: Source,
    file: File,
    group: Any,
    address: bytes,
    seen: dict[Any, str],
    links: dict[str, str],
) -> Iterator[_Member]:
    """Each node once, after its group. External links are followed, as they bring values."""
    h5l = import_h5py().h5l
    check_depth(source.name, address.count(b"/"))
    for name in sorted(group.id):
        inner = address + b"/" + name
        shown, kind = as_text(inner), group.id.links.get_info(name).type
        if kind == h5l.TYPE_SOFT:
            links[shown] = as_text(group.id.links.get_val(name))
            continue
        # Through a file object, HDF5 takes any other file for this one.
        if kind == h5l.TYPE_EXTERNAL and not isinstance(file.folder, LocalFolder):
            source.leave_out(f"the link {shown} to another file", "HDF5 follows none on S3")
            continue
        try:
            member = _Member(inner, group[name])
        except (KeyError, OSError):
            if kind != h5l.TYPE_EXTERNAL:
                raise
            target = ":".join(map(as_text, group.id.links.get_val(name)))
            source.leave_out(f"the link {shown} to {target}", "it leads nowhere")
            continue
        if member.node in seen:
            links[shown] = seen[member.node]
            continue
        seen[member.node] = shown
        yield member
        if isinstance(member.node, import_h5py().Group):
            yield from _members(source, file, member.node, inner, seen, links)


def _attributes(source: Source, path: str, node: Any, conventions: Conventions) -> dict[str, Any]:
    found, hidden = {}, conventions.hidden_attributes(node)
    for name in (name for name in node.attrs if name not in hidden):
        try:
            stored = node.attrs.get_id(name)
            nbytes = math.prod(stored.shape or ()) * stored.dtype.itemsize
            check_metadata_size(f"the attribute {name} of /{path} in {source.name}", nbytes)
            value = node.attrs[name]
        except (OSError, TypeError) as error:
            source.leave_out(f"the attribute {name} of /{path}", str(error))
            continue
        if isinstance(value, import_h5py().Empty):
            value = "" if value.dtype.kind in "SO" else []
        found[name] = value
    return json_attributes(conventions.unwrapped(found), source, path)


def _add_dataset(
    source: Source, file: File, path: str, member: _Member, conventions: Conventions
) -> None:
    dataset, h5py = member.node, import_h5py()
    dtype = _dtype(dataset)
    if dtype is None:
        source.leave_out(
            f"the dataset {member.shown}", "Zarr has no type for references, ragged rows or null"
        )
        return
    if names := h5py.check_enum_dtype(dataset.dtype):
        source.leave_out(f"the names for the values of {member.shown}", str(names))
    known = {other.location for other in source.files}
    source.files += [f for f in files_of(file, dataset) if f.location not in known]

    stored_shape, attributes = (
        conventions.shape(dataset),
        _attributes(source, path, dataset, conventions),
    )
    further = dataset.dtype.shape
    if (fill := _fill_value(dataset, dtype)) is None:
        fill = conventions.padding(dataset)
    reader = reader_for(file, member.address, dataset, stored_shape, dtype, fill)
    if not isinstance(reader, Hdf5ChunkReader):
        _check_filters(source, member)
    dimension_names = None if further else conventions.dimension_names(dataset)
    if dimension_names is not None and None not in dimension_names:
        attributes = with_encoded_fill(attributes, dtype)
    source.arrays.append(
        SourceArray(
            path,
            stored_shape + further,
            dtype,
            reader,
            chunks=dataset.chunks and dataset.chunks + further,
            splits_chunks=dataset.id.get_create_plist().get_nfilters() == 0,
            inventory=inventory_for(file, member.address, dataset, stored_shape),
            fill_value=fill,
            fill_is_default=conventions.is_netcdf and FILL not in attributes,
            attributes=attributes,
            dimension_names=dimension_names,
            lossy_step=_lossy_filter(dataset) or rounding_mark(attributes),
        )
    )


def _dtype(dataset: Any) -> DType | None:
    """Without what h5py hangs on it."""
    try:
        dtype: DType = dataset.dtype.base
    except (TypeError, ValueError):
        return None
    text = import_h5py().check_string_dtype(dtype)
    if dataset.shape is None or (dtype.hasobject and not text):
        return None
    if dtype.hasobject:
        return np.dtypes.StringDType()
    return dtype if dtype.names else np.dtype(dtype.str)


def _fill_value(dataset: Any, dtype: DType) -> Any:
    properties = dataset.id.get_create_plist()
    if properties.fill_value_defined() != import_h5py().h5d.FILL_VALUE_USER_DEFINED:
        return None
    return as_text(dataset.fillvalue) if dtype.kind == "T" else dataset.fillvalue


def _check_filters(source: Source, member: _Member) -> None:
    """Checks that h5py can undo each filter, before a job finds out halfway."""
    for code, _, _, name in filters_of(member.node):
        if not import_h5py().h5z.filter_avail(code):
            raise JobError(
                f"{member.shown} in {source.name} needs the HDF5 filter {code} "
                f"({as_text(name)}): install hdf5plugin, or set HDF5_PLUGIN_PATH"
            )


def _lossy_filter(dataset: Any) -> str | None:
    return next(filter(None, (_LOSSY_FILTERS.get(code) for code, *_ in filters_of(dataset))), None)
