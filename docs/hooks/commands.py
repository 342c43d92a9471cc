"""Writes the reference of the command line from its parser, in place of a marker in a page.

argparse has no public way to walk a parser, so this uses `_actions` and its relatives.
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator

from gpuzarr.cli.main import _parser

_MARKER = "<!-- commands -->"


def _prose(text: str) -> str:
    """Turn plain text into Markdown that reads the same, with its flags set as code."""
    parts = re.split(r"(`[^`]*`|(?<![\w-])--[a-z][\w-]*)", " ".join(text.split()))
    return "".join(
        f"`{part.strip('`')}`"
        if place % 2
        else re.sub(r"[\\*_\[\]]", r"\\\g<0>", part).replace("<", "&lt;")
        for place, part in enumerate(parts)
    )


def _paragraphs(text: str | None) -> Iterator[str]:
    for paragraph in filter(str.strip, (text or "").split("\n\n")):
        is_laid_out = re.search(r"^  +\S", paragraph, re.MULTILINE)
        yield f"```text\n{paragraph}\n```" if is_laid_out else _prose(paragraph)


def _command(parser: argparse.ArgumentParser) -> Iterator[str]:
    """Yield the blocks that describe a command, and then those of its subcommands."""
    formatter = argparse.HelpFormatter(parser.prog, width=88)
    formatter.add_usage(parser.usage, parser._actions, parser._mutually_exclusive_groups, "")
    yield f"## {parser.prog}"
    yield from _paragraphs(parser.description)
    yield f"```text\n{formatter.format_help().strip()}\n```"
    for group in parser._action_groups:
        actions = [a for a in group._group_actions if a.help != argparse.SUPPRESS]
        if not actions:
            continue
        title = group.title or ""
        yield f"**{title[:1].upper()}{title[1:]}**"
        yield from _paragraphs(group.description)
        for action in actions:
            for item in getattr(action, "_choices_actions", [action]):
                help_text = _prose(formatter._expand_help(item)) if item.help else ""
                yield f"`{formatter._format_action_invocation(item)}`\n:   {help_text}"
    yield from _paragraphs(parser.epilog)
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from _command(command)


def on_page_markdown(markdown: str, **_: object) -> str:
    """Replace the marker, in the page that has it."""
    if _MARKER not in markdown:
        return markdown
    return markdown.replace(_MARKER, "\n\n".join(_command(_parser())))
