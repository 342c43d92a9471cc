"""Prints the public interface, a line for each thing that a program may rely on."""

import argparse
import contextlib
import dataclasses
import inspect
import io
import json
import re
import sys
import tempfile
from importlib import import_module, metadata
from pathlib import Path
from unittest import mock

from gpuzarr.cli.main import _parser, main
from gpuzarr.cosmology import write_zeldovich_snapshot
from gpuzarr.cosmology.halos.verdict import HaloVerdict
from gpuzarr.format.native import source_folder
from gpuzarr.pipelines.planning.ready_recipes import ready_recipes
from gpuzarr.pipelines.planning.rules import _KEYS as RECIPE_KEYS

MODULES = ["gpuzarr", "gpuzarr.cluster", "gpuzarr.cosmology", "gpuzarr.hdf5"]
_COMMANDS = [
    "compress snap snap.zarr --preset cosmology",
    "verify snap.zarr --against snap --power-spectrum --halos",
    "info snap.zarr",
    "estimate snap",
    "estimate snap --max-size 1GB",
    "decompress snap.zarr plain.zarr",
]
_PROTOCOLS = re.compile(r"__(call|enter|exit|[gs]etitem|r?add|len|iter|bool|array|dlpack\w*)__")


def _parameters(name, function):
    yield f"{name}()"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters):
        is_placed = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        text = parameter.replace(annotation=parameter.empty)
        yield f"{name}({text})" + f" at {place}" * is_placed


def _classes_named(annotation, owner):
    """Our own dataclasses that an annotation names: results, which need no import to be used."""
    known = vars(sys.modules[owner.__module__])
    for word in re.findall(r"\w+", str(annotation)):
        if dataclasses.is_dataclass(found := known.get(word)) and isinstance(found, type):
            yield found


def _function(name, function):
    yield from _parameters(name, function)
    for result in _classes_named(inspect.signature(function).return_annotation, function):
        yield from _members(f"{name}()", result)


def _members(name, kind):
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        if not field.name.startswith("_"):
            yield f"{name}.{field.name}"
            for result in _classes_named(field.type, kind):
                yield from _members(f"{name}.{field.name}", result)
    ours = [base for base in kind.__mro__ if base.__module__.startswith("gpuzarr")]
    for key, member in (item for base in ours for item in vars(base).items()):
        if not key.startswith("_") and inspect.isfunction(member):
            yield from _function(f"{name}.{key}", member)
        elif not key.startswith("_") or _PROTOCOLS.fullmatch(key):
            yield f"{name}.{key}"


def _python():
    for module in map(import_module, MODULES):
        for key in module.__all__:
            name, found = f"{module.__name__}.{key}", getattr(module, key)
            if not callable(found):
                yield name
            elif not isinstance(found, type):
                yield from _function(name, found)
            elif issubclass(found, Exception):
                yield from (f"{name} is a {base.__name__}" for base in found.__mro__[1:-2])
            else:
                yield from _parameters(name, found)
                yield from _members(name, found)


def _flags(name, parser):
    yield name
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command, inner in action.choices.items():
                yield from _flags(f"{name} {command}", inner)
            continue
        values = {None: " VALUE", 0: "", "?": " [VALUE]"}.get(action.nargs, " VALUE...")
        for flag in action.option_strings or [f"argument {positionals.index(action)}:"]:
            yield f"{name} {flag}{values}" + " required" * (action.required and action.nargs != "*")
            if action.nargs == "+":  # what takes several takes one
                yield f"{name} {flag} VALUE" + " required" * action.required
            yield from (f"{name} {flag} {choice}" for choice in action.choices or ())


def _keys(name, value):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{name}.{key}"
            if key not in ("attributes", "groups"):  # what is in them is the user's
                yield from _keys(f"{name}.{key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _keys(f"{name}[]", inner)


def _json():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_zeldovich_snapshot("snap", 8)
        for line in _COMMANDS:
            with contextlib.redirect_stdout(io.StringIO()) as output:
                assert main([*line.split(), "--json"]) == 0
            yield from _keys(f"$ gpuzarr {line.split()[0]} --json ", json.loads(output.getvalue()))


def _c_header():
    """Its constants and functions. `tests/library/binding.py` pins the layout of its structs."""
    code = re.sub(r"(?s)/\*.*?\*/", "", Path(source_folder(), "include/gpuzarr.h").read_text())
    for name, number in re.findall(r"(GPUZARR_\w+) (?:= )?(\d+)", code):
        yield f"C {name} = {number}"
    for declaration in re.findall(r"(?m)^GPUZARR_API ([^;]+)", code):
        yield f"C {' '.join(declaration.split())}"


def describe():
    package = metadata.distribution("gpuzarr")
    return {
        *_python(),
        *_members("gpuzarr.verify_store().analyses", HaloVerdict),
        *(f"gpuzarr.hdf5.Filter.{key}" for key in vars(import_module("gpuzarr.hdf5").Filter())),
        *_c_header(),
        *_flags("$ gpuzarr", _parser()),
        *_json(),
        *(f"recipe {key}" for key in RECIPE_KEYS),
        *(f"ready recipe {name}" for name in ready_recipes()),
        *(f"extra {extra}" for extra in package.metadata.get_all("Provides-Extra")),
        *(f"entry point {point.group}: {point.name}" for point in package.entry_points),
    }


if __name__ == "__main__":
    sys.modules["torch"] = mock.MagicMock()  # the signatures of the DDP hook do without it
    print(*sorted(describe()), sep="\n")
