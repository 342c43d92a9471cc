"""Results as text, HTML and JSON.

What comes from a file is shown, and never acts on a terminal or in a notebook.
"""

from __future__ import annotations

import dataclasses
import html
import math
import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

from gpuzarr.format.elements import DType, is_element
from gpuzarr.messages import Message

_MOST_LINES = 40
_LABEL_WIDTH, _LEAST_WIDTH = 12, 40
_width = ContextVar("width", default=sys.maxsize)
_as_html: ContextVar[Callable[[str], str] | None] = ContextVar("as_html", default=None)
"""While a result is drawn as HTML, takes a table's markup and returns what stands in its place."""
_CELL_STYLE = "text-align: left; vertical-align: top; white-space: pre-wrap"


class Tabular:
    """The base of a result whose `__str__` uses `table` and `facts`. A notebook draws those."""

    def _repr_html_(self) -> str:
        mark, tables = os.urandom(16).hex(), []

        def set_aside(markup: str) -> str:
            tables.append(markup)
            return f"{mark}{len(tables) - 1}{mark}"

        token = _as_html.set(set_aside)
        try:
            pieces = str(self).split(mark)
        finally:
            _as_html.reset(token)
        body = "".join(
            tables[int(piece)] if place % 2 else _paragraphs(piece)
            for place, piece in enumerate(pieces)
        )
        # MathJax would otherwise typeset what lies between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        return {"text/plain": str(self), "text/html": self._repr_html_()}


def _paragraphs(text: str) -> str:
    lines = filter(str.strip, text.split("\n"))
    return "".join(f"<p>{html.escape(printable(line))}</p>" for line in lines)


def _html_row(heads: Iterable[str], cells: Iterable[str]) -> str:
    tagged = [*(("th", head) for head in heads), *(("td", cell) for cell in cells)]
    row = (f'<{tag} style="{_CELL_STYLE}">{html.escape(text)}</{tag}>' for tag, text in tagged)
    return f"<tr>{''.join(row)}</tr>"


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def size_text(nbytes: float) -> str:
    for power, unit in ((15, "PB"), (12, "TB"), (9, "GB"), (6, "MB"), (3, "kB")):
        if nbytes >= 10**power:
            return f"{nbytes / 10**power:.2f} {unit}"
    return f"{nbytes:.0f} bytes"


def shape_text(shape: Sequence[int] | None) -> str:
    return "-" if shape is None else "x".join(map(str, shape)) or "scalar"


def type_text(dtype: DType) -> str:
    if is_element(dtype):
        return dtype.name
    return {"T": "text", "O": "bytes", "V": "record"}.get(dtype.kind) or (
        dtype.str[1:] if dtype.kind in "SU" else dtype.name
    )


def number_text(number: float | None, digits: int = 4) -> str:
    return "-" if number is None else f"{number:.{digits}g}"


def ratio_text(ratio: float | None) -> str:
    return f"{ratio:.0f}" if ratio and ratio >= 100 else number_text(ratio, 3)


def percent_text(share: float) -> str:
    return f"{100 * share:.3g}%"


def bound_text(abs_error: float | None, pointwise_error: float | None) -> str:
    if pointwise_error:
        floor = f", at least {abs_error:.6g}" if abs_error else ""
        return f"{pointwise_error:.6g} of each value{floor}"
    return f"{abs_error:.6g}" if abs_error else "exact"


def fitted(result: object) -> str:
    """Return `str(result)`, made to fit the width of standard output if that is a terminal."""
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    token = _width.set(max(columns, _LEAST_WIDTH))
    try:
        return str(result)
    finally:
        _width.reset(token)


def table(heads: Sequence[str], rows: Iterable[Sequence[str]], spare: Sequence[str] = ()) -> str:
    """Return rows as a table.

    Leaves out columns that hold only "-", and then the `spare` ones in turn until it fits.
    """
    cells = [list(heads), *([printable(cell) for cell in row] for row in rows)]
    columns = [c for c in zip(*cells, strict=True) if set(c[1:]) != {"-"}]
    if set_aside := _as_html.get():
        head_row = _html_row((column[0] for column in columns), ())
        body = "".join(_html_row((), row) for row in list(zip(*columns, strict=True))[1:])
        return set_aside(f"<table><thead>{head_row}</thead><tbody>{body}</tbody></table>")
    hidden = []
    for head in spare:
        if sum(max(map(len, column)) + 2 for column in columns) - 2 > _width.get():
            hidden += [column[0] for column in columns if column[0] == head]
            columns = [column for column in columns if column[0] != head]
    widths = [max(map(len, column)) for column in columns]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)]
    if hidden:
        lines += _wrapped(f"(in a wider window or a pipe: {', '.join(hidden)})", 0)
    return "\n".join(lines)


def facts(rows: Iterable[tuple[str, str]]) -> str:
    if set_aside := _as_html.get():
        body = "".join(_html_row([name], [printable(text)]) for name, text in rows)
        return set_aside(f"<table><tbody>{body}</tbody></table>")
    return "\n".join(
        name.ljust(_LABEL_WIDTH)
        + ("\n" + " " * _LABEL_WIDTH).join(_wrapped(printable(text), _LABEL_WIDTH))
        for name, text in rows
    )


def _wrapped(text: str, indent: int) -> list[str]:
    """Wrap text to the width, without breaking a path or any other word."""
    width = _width.get() - indent
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def listed(name: str, texts: Sequence[str]) -> list[tuple[str, str]]:
    """Return a row with that name for each text. If they are very many, the rest are counted."""
    rest = len(texts) - _MOST_LINES
    more = [f"and {rest} more, which --json lists"] if rest > 0 else []
    return [(name, text) for text in (*texts[:_MOST_LINES], *more)]


def json_of(value: Any) -> Any:
    """Return a value as JSON's types: for a dataclass, its fields and public properties.

    JSON has no infinity, so that becomes null.
    """
    if dataclasses.is_dataclass(value):
        properties = [n for n, m in vars(type(value)).items() if isinstance(m, property)]
        names = [*(field.name for field in dataclasses.fields(value)), *properties]
        return {name: json_of(getattr(value, name)) for name in names if name[0] != "_"}
    if isinstance(value, Message):
        return str(value)
    if isinstance(value, dict):
        return {key: json_of(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_of(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
