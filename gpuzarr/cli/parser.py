"""The parser of gpuzarr's commands, and the flags by which they spell settings.

argparse has no public way to list a parser's flags, or to widen what it takes for a negative
number. `shown_flags` and `_accept_negative_numbers` each use one of its private names.
"""

from __future__ import annotations

import argparse
import difflib
import re
from typing import Any, NoReturn

from gpuzarr.errors import UsageError
from gpuzarr.messages import Setting

# Any other setting's flag is its own name, with dashes.
_RENAMED = {
    "client": "--scheduler",
    "fields": "--field",
    "file_format": "--format",
    "slices": "--slice",
    "source": "--against",
}


class Parser(argparse.ArgumentParser):
    """An argument parser that raises UsageError, and suggests a flag for one that is misspelt."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today could become ambiguous when a flag is added.
        super().__init__(allow_abbrev=False, **options)
        _accept_negative_numbers(self)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Parse a command's arguments and refuse unknown ones, so as to point at its own flags."""
        arguments, unknown = super().parse_known_args(args, namespace)
        if unknown:
            words = " ".join(unknown)
            self.error(f"unrecognized arguments: {words}{self._suggestion(unknown[0])}")
        return arguments, unknown

    def error(self, message: str) -> NoReturn:
        """Raise a UsageError, where argparse would print its usage and exit."""
        raise UsageError(f"{message} (see `{self.prog} --help`)")

    def _suggestion(self, word: str) -> str:
        flags = list(shown_flags(self))
        if word.startswith("-"):
            word = word.partition("=")[0]
            meant = [flag for flag in flags if flag.startswith(word)]
            meant = meant or difflib.get_close_matches(word, flags, 1, 0.75)
        else:
            meant = [f"--against {word}"] * ("--against" in flags)
        return f"; did you mean {' or '.join(meant)}?" if meant else ""


class FlagSpelling:
    """Spells a setting as a flag, such as `--mode dense`. One with no flag stays as in Python."""

    def __init__(self) -> None:
        self._actions: dict[str, argparse.Action] = {}

    def learn(self, command: argparse.ArgumentParser) -> None:
        """Add a command's flags to those that are known."""
        self._actions = shown_flags(command) | self._actions

    def __call__(self, setting: Setting) -> str:
        flag = _RENAMED.get(setting.name, "--" + setting.name.replace("_", "-"))
        if (action := self._actions.get(flag)) is None:
            return str(setting)
        value = action.metavar if setting.value is ... else setting.value
        return flag if value is None or action.nargs == 0 else f"{flag} {value}"


def shown_flags(parser: argparse.ArgumentParser) -> dict[str, argparse.Action]:
    """Return the flags that a parser's help shows, each with its action."""
    shown = (action for action in parser._actions if action.help != argparse.SUPPRESS)
    return {flag: action for action in shown for flag in action.option_strings}


def _accept_negative_numbers(parser: argparse.ArgumentParser) -> None:
    """Have -1e20 and -inf taken as values, where argparse would take them for flags."""
    parser._negative_number_matcher = re.compile(r"-(\d|\.\d|inf)")
