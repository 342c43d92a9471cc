"""Compares each file of a compressed set with its original.

A set is read as one snapshot, which shows the values of all files, but the attributes of the first
and any other dataset that at least one of them has. What is lacking from one file would not show.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from gpuzarr.pipelines.planning.hdf5_originals import companions_of, left_out_of
from gpuzarr.pipelines.verification.metadata import Change, is_header_value
from gpuzarr.sources.core.attributes import DECODING, as_text
from gpuzarr.sources.core.bound_marks import MARKS
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.hdf5.files import import_h5py
from gpuzarr.sources.hdf5.tree import opened_source
from gpuzarr.storage.locations import File


def changes_in_files(origin: Source, store: Source) -> Iterator[Change]:
    """Yield how a set's files differ from their originals in members, shapes and attributes."""
    if len(store.hdf5_files) < 2 or len(store.hdf5_files) != len(origin.hdf5_files):
        return
    pairs = list(zip(origin.hdf5_files, store.hdf5_files, strict=True))
    for original in companions_of(origin):
        copy = File(store.hdf5_files[0].folder, original.name)
        if copy.folder.stat(copy.name):
            pairs.append((original, copy))
        else:
            yield Change(f"the source's file {original.name} has no copy", is_problem=True)
    for original, copy in pairs:
        with opened_source(original.location, original) as root:
            ours = _contents(root, left_out_of(origin))
        with opened_source(copy.location, copy) as root:
            theirs = _contents(root, ())
        yield from _changes(origin, ours, theirs, copy.name)


_Contents = dict[str, tuple[Any, dict[str, Any]]]
"""For each path in a file: a dataset's shape or what a link leads to, and the attributes."""


def _changes(origin: Source, ours: _Contents, theirs: _Contents, file: str) -> Iterator[Change]:
    for path, (form, attributes) in ours.items():
        if path not in theirs:
            yield Change(f"the source's /{path} is not in {file}", is_problem=True)
            continue
        their_form, their_attributes = theirs[path]
        if form != their_form:
            yield Change(f"/{path} in {file} differs from the source's", is_problem=True)
        for name, value in attributes.items():
            if name not in their_attributes or value != their_attributes[name]:
                text = f"the attribute {name} of /{path} in {file} differs from the source's"
                yield Change(
                    text, is_problem=name in DECODING or is_header_value(origin, path, name)
                )


def _contents(root: Any, left_out: Collection[str]) -> _Contents:
    """List a file. What an external link leads to is compared with the rest of the snapshot."""
    h5py, names = import_h5py(), list[bytes]()
    root.id.links.visit(names.append)
    contents: _Contents = {"": (None, _attributes(root))}
    for name in names:
        path, kind = as_text(name), root.id.links.get_info(name).type
        if any(f"{path}/".startswith(f"{other}/") for other in left_out):
            continue
        if kind == h5py.h5l.TYPE_SOFT:
            contents[path] = root.id.links.get_val(name), {}
        elif kind == h5py.h5l.TYPE_HARD:
            contents[path] = getattr(root[name], "shape", None), _attributes(root[name])
    return contents


def _attributes(node: Any) -> dict[str, Any]:
    """Return each attribute in a form that compares equal in another file."""
    return {name: _comparable(node.attrs, name) for name in node.attrs if name not in MARKS}


def _comparable(attributes: Any, name: str) -> Any:
    """Return an attribute's type and values, or None for what h5py cannot read.

    Values are compared as text, in which NaN equals NaN, and any reference equals any other.
    """
    try:
        values = np.asarray(attributes[name])
    except (OSError, TypeError):
        return None
    return values.dtype.str, repr(values.tolist())
