"""Text that names settings, which Python shows as arguments and the command line as flags.

A `Message` is an ordinary string in Python's wording that also remembers its parts. Errors,
warnings and advice use it, and `reworded` gives the same text in another spelling.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar, cast

_T = TypeVar("_T")


class Setting(NamedTuple):
    """An argument of one of gpuzarr's functions, by its name in Python, perhaps with a value.

    The value `...` stands for one of the user's choice, which a flag shows as in `--abs-error E`.
    """

    name: str
    value: Any = None

    def __str__(self) -> str:
        has_value = self.value is not None and self.value is not ...
        return f"{self.name}={self.value!r}" if has_value else self.name


class Message(str):
    """The string `template.format(*values)`, where a value may be a `Setting` or a `Message`.

    The template must be a literal. Paths and other text from users go among the values, where
    braces mean nothing. Any operation on the string gives a plain one, in Python's wording.
    """

    template: str
    values: tuple[Any, ...]

    def __new__(cls, template: str, *values: Any) -> Self:
        message = super().__new__(cls, template.format(*values))
        message.template, message.values = template, values
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.template, *self.values)


class Remedy(Message):
    """What a user can do about an error, such as `Remedy("give {}", Setting("mode", "dense"))`."""


def must_be(name: str, requirement: str, value: Any) -> Message:
    """Return the message that a setting must be `requirement`, and not the value that it has."""
    return Message("{} must be {}, not {}", Setting(name), requirement, repr(value))


def all_of(names: Sequence[str]) -> Message:
    """Return the settings with these names, joined by "and"."""
    return Message(" and ".join(["{}"] * len(names)), *map(Setting, names))


def reworded(value: _T, spell: Callable[[Setting], str]) -> _T:
    """Return `value` with each setting that its messages name written as `spell` gives it.

    `value` is a string, or a result that holds strings in its tuples and dataclasses.
    """
    if isinstance(value, Message):
        parts = (spell(v) if isinstance(v, Setting) else reworded(v, spell) for v in value.values)
        return cast(_T, value.template.format(*parts))
    if isinstance(value, tuple) and type(value) is tuple:  # a named one is left as it is
        items = tuple(reworded(item, spell) for item in value)
        is_same = all(new is old for new, old in zip(items, value, strict=True))
        return value if is_same else cast(_T, items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        changes = {n: new for n, old in fields.items() if (new := reworded(old, spell)) is not old}
        return cast(_T, dataclasses.replace(value, **changes) if changes else value)
    return value
