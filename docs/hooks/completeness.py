"""Warns of any public name, argument or field of a result that the reference does not describe."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import get_plugin_logger

_PUBLIC_MODULES = ("gpuzarr", "gpuzarr.cluster", "gpuzarr.cosmology", "gpuzarr.hdf5")

_log = get_plugin_logger("completeness")


def _gaps(item: griffe.Object, shown: set[str]) -> Iterator[str]:
    """Yield what a function or class leaves undescribed, and the results that have no entry."""
    if not item.docstring:
        yield f"{item.path} has no docstring"
    elif isinstance(item, griffe.Function):
        for parameter in item.parameters:
            if not re.search(rf"^ +\**{parameter.name}:", item.docstring.value, re.MULTILINE):
                yield f"{item.path} does not describe its argument {parameter.name}"
        yield from _absent_results(item, item.returns, shown)
    elif (
        isinstance(item, griffe.Class) and "dataclass" in item.labels and "__init__" in item.members
    ):
        if item.members["__init__"].lineno:  # it is not a result, but a class that users create
            return
        for name, member in item.members.items():
            if not name.startswith("_") and not member.docstring:
                yield f"{member.path} has no docstring"
            yield from _absent_results(item, getattr(member, "annotation", None), shown)


def _absent_results(owner: griffe.Object, annotation: object, shown: set[str]) -> Iterator[str]:
    for word in re.findall(r"\w+", str(annotation)):
        found = owner.module.members.get(word)
        if found and found.is_alias and not found.target_path.startswith("gpuzarr"):
            continue
        if found and "dataclass" in found.labels and found.canonical_path not in shown:
            yield f"{found.canonical_path} is a result, and has no entry in docs/reference"


def on_post_build(config: MkDocsConfig) -> None:
    """Check the entries of docs/reference against the package."""
    handler = config.plugins["mkdocstrings"].get_handler("python")  # type: ignore[attr-defined]
    options = handler.get_options({})
    pages = Path(config.docs_dir).glob("reference/*.md")
    entries = re.findall(r"^::: (\S+)", "".join(map(Path.read_text, pages)), re.MULTILINE)
    for module in _PUBLIC_MODULES:
        for name in handler.collect(module, options).exports:
            if f"{module}.{name}" not in entries:
                _log.warning("%s.%s has no entry in docs/reference", module, name)
    found = [handler.collect(entry, options) for entry in entries]
    items = [item.final_target if item.is_alias else item for item in found]
    for item in items:
        for gap in _gaps(item, {other.path for other in items}):
            _log.warning(gap)
