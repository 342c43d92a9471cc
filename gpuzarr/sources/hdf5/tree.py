"""Walks an HDF5 or NetCDF 4 file, and adds its groups, datasets and links to a source."""

from __future__ import annotations

import contextlib
import errno
import os
import posixpath
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.backends.hdf5_plugin import register_with_h5py
from gpuzarr.errors import GPUZarrError, JobError
from gpuzarr.format.elements import DType
from gpuzarr.sources.core.attributes import (
    FILL,
    HDF5_DETAILS,
    as_text,
    is_utf8,
    rounding_mark,
    with_encoded_fill,
)
from gpuzarr.sources.core.bound_marks import MARKS, bounds_in, without_marks
from gpuzarr.sources.core.capacity import check_depth
from gpuzarr.sources.core.columns import has_a_form
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.hdf5.arrays import Hdf5Array, common_settings, holders_of
from gpuzarr.sources.hdf5.attributes import name_text, read_attributes, sealed
from gpuzarr.sources.hdf5.chunks import filters_of
from gpuzarr.sources.hdf5.datasets import Hdf5Reader, inventory_for, reader_for
from gpuzarr.sources.hdf5.details import (
    details_of,
    note_attributes,
    note_axes,
    note_comment,
    note_data,
    note_dataset,
    note_userblock,
    relative,
)
from gpuzarr.sources.hdf5.files import NO_LOCK, files_of, import_h5py, opened, soft_link_target
from gpuzarr.sources.hdf5.job_record import read_job_record
from gpuzarr.sources.hdf5.netcdf4 import Conventions
from gpuzarr.sources.hdf5.netcdf4_details import add_netcdf_details
from gpuzarr.sources.hdf5.superblock import superblock_offset
from gpuzarr.sources.hdf5.types import dtype_of, type_text
from gpuzarr.storage.details import SELECTIONS
from gpuzarr.storage.locations import File

_NO_FAULT_OF_THE_FILE = (errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOENT, errno.ESTALE)
_UNREACHED = _IN_A_BUCKET, _DANGLING = "HDF5 follows none in a bucket", "it leads nowhere"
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
    """Return whether a file has HDF5's signature."""
    return superblock_offset(stream, size) is not None


class _Member(NamedTuple):
    """One name in a group of an HDF5 file."""

    address: bytes
    """Its path in the file. Names need not be UTF-8."""
    node: Any
    """None for a soft link."""
    group: Any
    place: int
    """Its position among the members of its group, as h5py lists them."""
    is_link: bool
    """Whether it is a further name for a node."""
    target: bytes = b""
    """The path that a soft link leads to."""

    @property
    def name(self) -> bytes:
        return self.address.rpartition(b"/")[2]

    @property
    def shown(self) -> str:
        return as_text(self.address)


@contextlib.contextmanager
def opened_source(name: str, file: File) -> Iterator[Any]:
    """Open an HDF5 file, and turn h5py's errors into JobErrors that name the cause."""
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
    """Add the file's nodes. A snapshot has links and types among the root's attributes too."""
    with opened_source(source.name, file) as root, source.restating():
        links: dict[str, str] = {}
        source.hdf5_files.append(file)
        nodes = _add_tree(source, file, root, links)
        if (record := read_job_record(file)) and record.selections:
            source.details.setdefault("", {})[SELECTIONS] = record.selections
        if root.userblock_size:
            note_userblock(source, file, root.userblock_size)
        if with_details:
            types = {path: found for path, node in nodes.items() if (found := _types(node))}
            source.groups[""][HDF5_DETAILS] = {"types": types, "links": links}
        else:
            source.warnings += [
                f"only `decompress` gives back the link {link} to {target}"
                for link, target in links.items()
            ]
    # No copy of the file holds what an external link fails to reach.
    source.restated[:] = (note for note in source.restated if not note.endswith(_UNREACHED))


def _types(node: Any) -> dict[str, str]:
    """Return the types of those attributes that would come back from JSON in another type."""
    types = {}
    for name in node.attrs:
        with contextlib.suppress(OSError, TypeError):
            dtype = node.attrs.get_id(name).dtype.base
            if dtype.kind in "iufS" and dtype.str[1:] not in ("i8", "f8"):
                types[as_text(name)] = "S" if dtype.kind == "S" else dtype.str[1:]
    return types


def _add_tree(source: Source, file: File, root: Any, links: dict[str, str]) -> dict[str, Any]:
    """Return each node by its path, and fill in where each further name for a node leads."""
    h5py, nodes = import_h5py(), {"": root}
    members = list(_members(source, file, root, root, b"", {root: "/"}, links))
    datasets = (m.node for m in members if isinstance(m.node, h5py.Dataset) and not m.is_link)
    conventions = Conventions(root, datasets)
    paths, entries = {root: ""}, {}
    _add_group(source, "", root, conventions)
    note_comment(source, "", root, b".")
    for member in members:
        entries[member] = (
            {} if member.is_link else _add_member(source, file, paths, member, conventions)
        )
    for member, entry in entries.items():
        _note_member(source, paths, member, entry)
    nodes |= {path: node for node, path in paths.items()}
    if conventions.is_netcdf:
        add_netcdf_details(source, nodes, conventions)
    else:
        note_axes(source, nodes)
    return nodes


def _add_member(
    source: Source, file: File, paths: dict[Any, str], member: _Member, conventions: Conventions
) -> dict[str, Any]:
    """Add a node, and its path to `paths`. Returns its entry among the members of its group."""
    h5py, node, parent = import_h5py(), member.node, paths[member.group]
    name, is_dataset = as_text(member.name), isinstance(node, h5py.Dataset)
    if not is_utf8(member.name):
        source.warnings.append(f"the name of {member.shown} is not UTF-8, so it is read as Latin-1")
    if isinstance(node, h5py.Group):
        paths[node] = source.path_for(parent, name)
        _add_group(source, paths[node], node, conventions)
    elif not is_dataset or node.shape is None:
        return _without_values(source, parent, member, conventions)
    elif not conventions.is_variable(node):
        if not conventions.is_used(node):
            source.not_carried.append(f"the dimension {member.shown}: no variable has it")
    elif (dtype := _dtype(node)) is None:
        reason = "Zarr has no type for references, extended precision, or rows of records or text"
        source.leave_out(f"the dataset {member.shown}", reason)
    else:
        paths[node] = source.path_for(parent, conventions.name(name))
        _add_dataset(source, file, paths[node], member, dtype, conventions)
        if _was_left_out(node):
            source.corrections.append(f"it left out the dataset {member.shown}")
    if node not in paths:
        return {}
    note_comment(source, paths[node], member.group, member.name)
    return {"member": posixpath.basename(paths[node])}


def _add_group(source: Source, path: str, group: Any, conventions: Conventions) -> None:
    source.groups[path], records = read_attributes(source, path, group, conventions)
    note_attributes(source, path, sealed(records, source.groups[path]))


def _without_values(
    source: Source, parent: str, member: _Member, conventions: Conventions
) -> dict[str, Any]:
    """Describe a named type, or a dataset with a null dataspace. Zarr has neither."""
    node, is_null = member.node, isinstance(member.node, import_h5py().Dataset)
    _, records = read_attributes(source, member.shown[1:], node, conventions)
    kind = type_text(node.id.get_type() if is_null else node.id)
    entry = {"type": kind, "is_null": is_null, "attributes": sealed(records, {})}
    if is_null or records:
        note_data(source, parent, f"member {as_text(member.name)}", entry)
    if not conventions.is_netcdf:
        what = "null dataset" if is_null else "named type"
        source.warnings.append(f"only `decompress` gives back the {what} {member.shown}")
    return entry


def _note_member(
    source: Source, paths: dict[Any, str], member: _Member, entry: dict[str, Any]
) -> None:
    parent = paths[member.group]
    if member.node is None:
        entry = {"soft": name_text(member.target)}
    elif member.is_link and member.node in paths:
        entry = {"hard": relative(paths[member.node], parent)}
    elif member.is_link:
        source.not_carried.append(f"the link {member.shown}: what it leads to is no array or group")
    if entry:
        members = details_of(source, parent).setdefault("members", [])
        members.append({"name": name_text(member.name), **entry, "place": member.place})


def _members(
    source: Source,
    file: File,
    root: Any,
    group: Any,
    address: bytes,
    seen: dict[Any, str],
    links: dict[str, str],
) -> Iterator[_Member]:
    """Yield each name in a group and below it, once, and after its own group.

    External links are followed, as they bring values.
    """
    h5l = import_h5py().h5l
    check_depth(source.name, address.count(b"/"))
    places = {name: place for place, name in enumerate(group["."].id)}
    for name in sorted(places):
        inner = address + b"/" + name
        shown, kind = as_text(inner), group.id.links.get_info(name).type
        if kind == h5l.TYPE_SOFT and (path := soft_link_target(root, group, name)):
            links[shown] = as_text(path)
            yield _Member(inner, None, group, places[name], is_link=True, target=path)
            continue
        # Through a file object, HDF5 takes any other file for this one.
        if kind == h5l.TYPE_EXTERNAL and file.local_path is None:
            source.leave_out(f"the link {shown} to another file", _IN_A_BUCKET)
            continue
        try:
            node = group[name]
        except (KeyError, OSError):
            if kind != h5l.TYPE_EXTERNAL:
                raise
            target = ":".join(map(as_text, group.id.links.get_val(name)))
            source.leave_out(f"the link {shown} to {target}", _DANGLING)
            continue
        yield _Member(inner, node, group, places[name], is_link=node in seen)
        if node in seen:
            links[shown] = seen[node]
            continue
        seen[node] = shown
        if isinstance(node, import_h5py().Group):
            yield from _members(source, file, root, node, inner, seen, links)


def _add_dataset(
    source: Source, file: File, path: str, member: _Member, full: DType, conventions: Conventions
) -> None:
    dataset, element = member.node, np.empty(0, full)
    dtype, further = element.dtype, element.shape[1:]  # an array type gives further axes
    dtype = dtype if dtype.names or dtype.hasobject else np.dtype(dtype.str)
    known = {other.location for other in source.files}
    source.files += [f for f in files_of(file, dataset) if f.location not in known]

    stored_shape = conventions.shape(dataset)
    attributes, records = read_attributes(source, path, dataset, conventions)
    holders = holders_of(file, dataset)
    if any(holder.settings for holder in holders):  # so that it reads like an array of a store
        attributes = without_marks(attributes, common_settings(holders))
        records = [record for record in records if record["name"] not in MARKS]
    is_rounded = element.dtype.kind in "fc" and any(bounds_in(h.settings) for h in holders)
    own_fill = fill_value_of(dataset, full)
    fill = None if own_fill is None else own_fill[()]
    if fill is None and stored_shape != dataset.shape:
        fill = conventions.padding(dataset)
    reader = reader_for(file, member.address, dataset, stored_shape, dtype, fill)
    if isinstance(reader, Hdf5Reader):
        _check_filters(source, member)
    dimension_names = None if further else conventions.dimension_names(dataset)
    if dimension_names is not None and None not in dimension_names:
        attributes = with_encoded_fill(attributes, dtype)
    inventory = inventory_for(file, member.address, dataset, stored_shape)
    is_fill_unknown = own_fill is None and _has_own_fill(dataset)
    note_attributes(source, path, sealed(records, attributes))
    note_dataset(source, path, dataset, full, own_fill)
    source.arrays.append(
        Hdf5Array(
            path,
            stored_shape + further,
            dtype,
            reader,
            chunks=dataset.chunks and dataset.chunks + further,
            splits_chunks=dataset.id.get_create_plist().get_nfilters() == 0,
            inventory=None if is_fill_unknown else inventory,
            fill_value=fill,
            fill_is_default=conventions.is_netcdf and FILL not in attributes,
            attributes=attributes,
            dimension_names=dimension_names,
            lossy_step="gpuzarr"
            if is_rounded
            else _lossy_filter(dataset) or rounding_mark(attributes),
            holders=holders,
        )
    )


def _dtype(dataset: Any) -> DType | None:
    """Return NumPy's type for a dataset, or None if its values cannot be stored."""
    try:
        dtype = dtype_of(dataset.id.get_type())
    except (TypeError, ValueError):
        return None
    element = np.empty(0, dtype).dtype
    return dtype if element.names or has_a_form(element) else None


def _was_left_out(dataset: Any) -> bool:
    """Return whether a dataset has a type that version 0.1.0 could not store."""
    try:
        dtype = dataset.dtype.base
    except TypeError:  # as for integers of 48 bits
        return True
    if dtype.names:
        return any(dtype[name].kind in "OV" for name in dtype.names)
    return dtype.hasobject and not import_h5py().check_string_dtype(dtype)


def _has_own_fill(dataset: Any) -> bool:
    state = dataset.id.get_create_plist().fill_value_defined()
    return bool(state == import_h5py().h5d.FILL_VALUE_USER_DEFINED)


def fill_value_of(dataset: Any, dtype: DType) -> Array | None:
    """Return a dataset's fill value. None if it has none, or one that h5py cannot ask for."""
    h5py, properties = import_h5py(), dataset.id.get_create_plist()
    if not _has_own_fill(dataset):
        return None
    if h5py.check_string_dtype(dtype):
        return np.array(dataset.fillvalue, dtype)
    if dtype.hasobject or dtype.shape:
        return None
    properties.get_fill_value(fill := np.zeros((), dtype))
    return fill


def _check_filters(source: Source, member: _Member) -> None:
    """Check that h5py can undo each filter, before a job finds out halfway."""
    register_with_h5py()
    for code, _, _, name in filters_of(member.node):
        if not import_h5py().h5z.filter_avail(code):
            raise JobError(
                f"{member.shown} in {source.name} needs the HDF5 filter {code} "
                f"({as_text(name)}): install hdf5plugin, or set HDF5_PLUGIN_PATH"
            )


def _lossy_filter(dataset: Any) -> str | None:
    return next(filter(None, (_LOSSY_FILTERS.get(code) for code, *_ in filters_of(dataset))), None)
