"""Lays out the very files that a store was made of, from the record in its details."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from gpuzarr.errors import JobError
from gpuzarr.pipelines.export.snapshots.parts import (
    Column,
    OutputFile,
    Rows,
    Snapshot,
    Table,
    size_of,
)
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.snapshots import layout
from gpuzarr.sources.snapshots.file_record import FILES

_KIND = re.compile(r"[<>|](f[248]|[iu][1248]|u6)")
_LINE = re.compile(r"%(d|r|(\.\d\d?)?[efgE])\r?\n")


def recorded_snapshot(source: Source, file_format: str) -> Snapshot | str | None:
    """Return the recorded files, or a clause that says why the store no longer fits them.

    Returns None if there is no record of files in that format.
    """
    record = source.details.get(layout.HEADER, {}).get(FILES)
    try:
        return _from_record(source, record) if record and record["format"] == file_format else None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise JobError(f"the record of the files in {source.name} is damaged: {error!r}") from error


def _from_record(source: Source, record: Mapping[str, Any]) -> Snapshot | str:
    header = source.groups.get(layout.HEADER, {})
    for name, value in record["header"].items():
        if json.dumps(header.get(name)) != json.dumps(value):
            return f"its {name} has been changed"
    shapes = record["shapes"]
    whole = {a.path: a for a in source.arrays if list(a.shape) == shapes.get(a.path)}
    tables = [
        Table(tuple(Column(whole[path], _checked(_KIND, kind)) for path, kind in columns))
        if all(path in whole for path, _ in columns)
        else None
        for columns in record["tables"]
    ]
    snapshot = Snapshot(name=str(record["name"]))
    for file in record["files"]:
        numbers = [part[0] for part in file["parts"] if isinstance(part, list)]
        if all(tables[number] for number in numbers):
            snapshot.files.append(_file(file, tables))
        elif not file.get("is_optional"):
            paths = (path for number in numbers for path, _ in record["tables"][number])
            return f"it does not have all of {next(path for path in paths if path not in whole)}"
    if parameters := record.get("parameters"):
        snapshot.parameters = parameters["text"].encode("latin-1")
        snapshot.parameters_name = str(parameters["name"])
    return snapshot


def _file(entry: Mapping[str, Any], tables: list[Any]) -> OutputFile:
    parts = [
        Rows(tables[part[0]], int(part[1]), int(part[2]))
        if isinstance(part, list)
        else bytes.fromhex(part)
        for part in entry["parts"]
    ]
    if any(isinstance(p, Rows) and not 0 <= p.start <= p.stop <= p.table.length for p in parts):
        raise ValueError("it has rows beyond an array's end")
    if "line" in entry:
        return OutputFile(
            str(entry["suffix"]), parts, _checked(_LINE, entry["line"]), entry["crc32"]
        )
    if sum(map(size_of, parts)) != entry["size"]:
        raise ValueError(f"its parts do not add up to {entry['size']} bytes")
    return OutputFile(str(entry["suffix"]), parts)


def _checked(pattern: re.Pattern[str], text: str) -> str:
    if not pattern.fullmatch(text):
        raise ValueError(f"{text!r} is not known")
    return text
