"""Copies an HDF5 file's groups, links, types and attributes, in their order, into a new file.

The caller may create any dataset itself. The others are copied with the storage that they have.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from gpuzarr.errors import GPUZarrError, JobError
from gpuzarr.format.tiling import Shape
from gpuzarr.pipelines.export.copies.values import ValueCopier, pointing_dtype
from gpuzarr.pipelines.export.hdf5_filtering import LIBRARY_VERSIONS
from gpuzarr.sources.core.attributes import as_text
from gpuzarr.sources.hdf5.chunks import filters_of
from gpuzarr.sources.hdf5.drafts import opened_draft
from gpuzarr.sources.hdf5.files import (
    home_of,
    import_h5py,
    is_in_other_file,
    soft_link_target,
    virtual_sources,
)
from gpuzarr.sources.hdf5.tree import fill_value_of, opened_source
from gpuzarr.sources.hdf5.types import dtype_of
from gpuzarr.storage.locations import File

# HDF5's H5O_COPY_MERGE_COMMITTED_DTYPE_FLAG, which h5py has no name for.
_SHARE_NAMED_TYPES = 0x40


Recode = Callable[[bytes, Any], Any]
"""Given a dataset's address and the dataset, returns an unnamed one to take its place, or None."""


@contextlib.contextmanager
def new_copy(file: File, draft: Path) -> Iterator[Any]:
    """Open an empty file for the copy of another, with that one's user block, and give its root."""
    with opened_source(file.location, file) as root:
        own, block_bytes = root["/"].id.get_create_plist(), root.userblock_size
        is_ordered = bool(own.get_link_creation_order() or own.get_attr_creation_order())
    options = {"track_order": is_ordered, "userblock_size": block_bytes}
    # Through a file object, as HDF5 would want the lock that the job holds.
    with opened_draft(draft) as stream:
        with import_h5py().File(stream, "w", libver=LIBRARY_VERSIONS, **options) as new_root:
            yield new_root
        if block_bytes:
            with file.open() as original:
                stream.seek(0)
                stream.write(original.read(block_bytes))


class HierarchyCopier:
    """Copies one file. `siblings` are the names of the files that will lie beside the copy.

    The paths in `left_out` are not copied. A virtual dataset stays so if its sources will be there,
    and if `may_stay_virtual(dataset)` says that they will have the right values.
    """

    def __init__(
        self,
        file: File,
        new_root: Any,
        siblings: Collection[str],
        left_out: Collection[str] = (),
        may_stay_virtual: Callable[[Any], bool] = lambda _: True,
    ) -> None:
        self._file, self._new_root = file, new_root
        self._siblings, self._left_out = siblings, left_out
        self._may_stay_virtual = may_stay_virtual
        self.twins: dict[Any, Any] = {}
        """The copy of each group, dataset and named type."""
        self.warnings: list[str] = []
        self._unfilled: list[tuple[bytes, Any]] = []

    @contextlib.contextmanager
    def copied(self, recode: Recode) -> Iterator[None]:
        """Copy the file, and keep it open for the block, so that `twins` can be used there."""
        with opened_source(self._file.location, self._file) as root:
            self._root, self._recode = root["/"], recode
            try:
                self._copy_root()
                yield
            except GPUZarrError:
                raise
            except (OSError, ValueError, TypeError, RuntimeError, KeyError) as error:
                raise JobError(f"cannot copy {self._file.location}: {error}") from error

    def _copy_root(self) -> None:
        """Copy the whole file. Attributes come last, as they may be references."""
        self._copy_group(self._root, self._new_root["/"], b"")
        _copy_comment(self._root, self._new_root["/"], b".")
        values = ValueCopier(self.twins)
        for address, dataset in self._unfilled:
            values.copy_values(self._file, address, dataset, self.twins[dataset])
        for node, twin in self.twins.items():
            values.copy_attributes(node, twin)

    def _copy_group(self, group: Any, twin: Any, address: bytes) -> None:
        h5py = import_h5py()
        self.twins[group] = twin
        for name in group.id:
            link, naming = group.id.links.get_info(name), h5py.h5p.create(h5py.h5p.LINK_CREATE)
            naming.set_char_encoding(link.cset)
            inner = address + b"/" + name
            if as_text(inner)[1:] in self._left_out:
                continue
            is_soft = link.type == h5py.h5l.TYPE_SOFT
            if is_soft and (target := soft_link_target(self._root, group, name)):
                twin.id.links.create_soft(name, target, lcpl=naming)
            elif link.type == h5py.h5l.TYPE_EXTERNAL and self._stays_external(group, name, inner):
                twin.id.links.create_external(name, *group.id.links.get_val(name), lcpl=naming)
            elif (node := group[name]) in self.twins:
                h5py.h5o.link(self.twins[node].id, twin.id, name, lcpl=naming)
            else:
                self._copy_node(node, twin, name, naming, inner)
                _copy_comment(group, twin, name)

    def _stays_virtual(self, dataset: Any) -> bool:
        home = home_of(self._file, dataset)
        names = {name for _, (name, _) in virtual_sources(home, dataset)} - {"."}
        are_there = not is_in_other_file(self._root, dataset) and all(map(self._is_sibling, names))
        return are_there and self._may_stay_virtual(dataset)

    def _stays_external(self, group: Any, name: bytes, address: bytes) -> bool:
        """Return whether a link will lead to what it does now. If not, that is copied in."""
        other = as_text(group.id.links.get_val(name)[0])
        is_there = self._is_sibling(other) and not is_in_other_file(self._root, group)
        if is_there or self._file.local_path is None or group.get(name) is None:
            return True
        self.warnings.append(
            f"{as_text(address)} was a link to {other}, and now holds a copy of what it led to"
        )
        return False

    def _is_sibling(self, name: str) -> bool:
        """Return whether a file, as a link names it, is one that will lie beside the copy."""
        return str(PurePosixPath(name)) in self._siblings

    def _copy_node(self, node: Any, parent: Any, name: bytes, naming: Any, address: bytes) -> None:
        h5py = import_h5py()
        if isinstance(node, h5py.Group):
            own, properties = node.id.get_create_plist(), h5py.h5p.create(h5py.h5p.GROUP_CREATE)
            properties.set_link_creation_order(own.get_link_creation_order())
            properties.set_attr_creation_order(own.get_attr_creation_order())
            properties.set_obj_track_times(False)
            h5py.h5g.create(parent.id, name, lcpl=naming, gcpl=properties)
            self._copy_group(node, parent[name], address)
            return
        if isinstance(node, h5py.Datatype):
            node.id.copy().commit(parent.id, name, lcpl=naming)
        elif (made := self._new_dataset(node, address)) is not None:
            h5py.h5o.link(made.id, parent.id, name, lcpl=naming)
        else:
            options = h5py.h5p.create(h5py.h5p.OBJECT_COPY)
            options.set_copy_object(h5py.h5o.COPY_WITHOUT_ATTR_FLAG | _SHARE_NAMED_TYPES)
            h5py.h5o.copy(node.id, b".", parent.id, name, copypl=options, lcpl=naming)
        self.twins[node] = parent[name]

    def _new_dataset(self, dataset: Any, address: bytes) -> Any:
        """Return an unnamed twin of a dataset, or None if HDF5 can copy its storage as it is."""
        if dataset.is_virtual and self._stays_virtual(dataset):
            return None
        if is_elsewhere := dataset.is_virtual or dataset.external:
            self.warnings.append(
                f"{as_text(address)} took its values from other datasets or files, "
                "and now holds them itself"
            )
        if (recoded := self._recode(address, dataset)) is not None:
            return recoded
        try:
            if not (is_elsewhere or pointing_dtype(dataset.id.get_type())):
                return None
        except JobError as error:
            raise JobError(f"cannot copy {as_text(address)}: {error}") from error
        return self.refiltered(address, dataset, [entry[:3] for entry in filters_of(dataset)])

    def refiltered(
        self, address: bytes, dataset: Any, filters: Iterable[tuple[int, int, Shape]]
    ) -> Any:
        """Return an unnamed twin with those filters, to which HDF5 will copy the values."""
        h5py, kind = import_h5py(), dataset.id.get_type().copy()
        properties = properties_like(dataset)
        if dataset.chunks:
            properties.set_chunk(dataset.chunks)
        for code, flags, settings in filters:
            properties.set_filter(code, flags, settings)
        space = dataset.id.get_space()
        if dataset.shape and not dataset.chunks:  # a virtual one may be unlimited without chunks
            space = h5py.h5s.create_simple(dataset.shape)
        self._unfilled.append((address, dataset))
        return h5py.Dataset(h5py.h5d.create(self._new_root.id, None, kind, space, properties))


def properties_like(dataset: Any) -> Any:
    """Return creation properties with a dataset's fill value and its order of attributes."""
    h5py, own = import_h5py(), dataset.id.get_create_plist()
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_attr_creation_order(own.get_attr_creation_order())
    properties.set_obj_track_times(False)
    properties.set_fill_time(own.get_fill_time())
    dtype = dtype_of(dataset.id.get_type())
    if (fill := fill_value_of(dataset, dtype)) is not None:
        if text := h5py.check_string_dtype(dtype):  # as h5py sets one
            fill = np.array(fill.item(), h5py.string_dtype(text.encoding))
        properties.set_fill_value(fill)
    return properties


def set_marks(dataset: Any, marks: Mapping[str, Any]) -> None:
    """Record a dataset's bounds. Text has a fixed length, which all readers of NetCDF take."""
    for name, value in marks.items():
        dataset.attrs[name] = np.bytes_(value) if isinstance(value, str) else value


def _copy_comment(group: Any, twin: Any, name: bytes) -> None:
    if comment := group.id.get_comment(name):
        twin.id.set_comment(name, comment)
