"""The blocks of code in a page, a notebook or a script, and the rules that they must follow."""

import json
import re
import tomllib
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.manual.offline import is_local

RUNNABLE = ("python", "sh")
_PARSERS = {"json": json.loads, "toml": tomllib.loads}
_EXCUSE = re.compile(r"(#|//) Not run by the tests: \S.*\.\n")
_COMMAND = re.compile(r"^ *(\$ |gpuzarr [a-z]+ |python |pip |sbatch |import )", re.MULTILINE)
_HOST = re.compile(r"\b(?!file:)[a-z][a-z0-9]*://(\[.*?\]|[^\s/:'\"]*)")


@dataclass(frozen=True)
class Block:
    line: int  # of its opening fence; in a notebook, the number of its cell
    language: str
    code: str

    @property
    def is_excused(self):
        return bool(_EXCUSE.match(self.code))

    @property
    def runs(self):
        return self.language in RUNNABLE and not self.is_excused

    def fault(self):
        """Says which rule the block breaks, if any."""
        if self.is_excused and self.language not in ("", "text"):
            return None
        if "not run by the tests" in self.code.lower():
            return "its first line must be the whole sentence '# Not run by the tests: REASON.'"
        if self.language == "text":
            return "a command belongs in an sh block" if _COMMAND.search(self.code) else None
        if self.language in _PARSERS:
            try:
                _PARSERS[self.language](self.code)
            except ValueError as error:
                return f"it is not {self.language}: {error}"
            return None
        if not self.runs:
            return "make it python, sh, json, toml or text, or say why it is not run"
        # Libraries in Rust or C open their own sockets, which `offline` does not see.
        remote = [host for host in _HOST.findall(self.code) if not is_local(host.strip("[]"))]
        return f"it would reach {remote[0]} over the network" if remote else None


def blocks_in(markdown):
    tokens = MarkdownIt().disable("inline").parse(markdown)
    return [
        Block(token.map[0] + 1, _language_of(token), token.content)
        for token in tokens
        if token.type in ("fence", "code_block")
    ]


def _language_of(token):
    return "text" if token.type == "code_block" else token.info.partition(" ")[0]


def blocks_of(path):
    text = path.read_text()
    if path.suffix == ".py":
        return [Block(0, "python", text)]
    if path.suffix == ".ipynb":
        cells = enumerate(json.loads(text)["cells"], 1)
        return [Block(n, "python", "".join(c["source"])) for n, c in cells if "outputs" in c]
    return blocks_in(text)
