"""Brings into the site every file of the repository that the manual links to.

Pages are written with links that work on a git host. MkDocs sees only docs/, so this hook follows
those links, adds a page for each file that lies outside, and points the links at those pages.
"""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import get_plugin_logger
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]

# Code is matched first, so that nothing in it is taken for a link.
_CODE_OR_LINK = re.compile(
    r"^ *```.*?^ *```|`[^`]*`|\]\((?!\w+:)(?P<path>[^)#\s]+)(?P<anchor>#[^)]*)?\)",
    re.DOTALL | re.MULTILINE,
)
_LANGUAGES = {".h": "c", ".sbatch": "sh", ".pbs": "sh", ".txt": "text", "": "text"}
_IMAGES = {".png", ".svg"}

_log = get_plugin_logger("repository")
_origins: dict[str, Path] = {}  # the file that each page comes from, by its path in the site


def site_path(path: Path) -> str:
    """Return the path in the site of a file or folder of the repository."""
    if path.is_relative_to(ROOT / "docs"):
        return path.relative_to(ROOT / "docs").as_posix()
    name = f"repository/{path.relative_to(ROOT).as_posix()}".replace("/.", "/")
    return name if path.suffix in {".md", *_IMAGES} else f"{name}.md"


def _linked(page: Path, link: str) -> Path | None:
    """Return the file or folder that a link leads to, or None if the repository has none."""
    path = (page.parent / link).resolve()
    if (path / "README.md").exists():
        return path / "README.md"
    return path if path.exists() and path.is_relative_to(ROOT) else None


def _links(page: Path) -> Iterator[Path]:
    for match in _CODE_OR_LINK.finditer(_markdown(page)):
        if match["path"] and (path := _linked(page, match["path"])):
            yield path


def _markdown(path: Path) -> str:
    """Return a page that shows a Markdown file, a notebook, a source file or a folder."""
    title = f"# {path.relative_to(ROOT).as_posix()}\n\n"
    if path.is_dir():
        names = sorted(child.name for child in path.iterdir() if child.name != "__pycache__")
        return title + "".join(f"- `{name}`\n" for name in names)
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return text
    if path.suffix == ".ipynb":
        cells = [(c["cell_type"], "".join(c["source"])) for c in json.loads(text)["cells"]]
        return "\n\n".join(f"```python\n{s}\n```" if kind == "code" else s for kind, s in cells)
    return f"{title}````{_LANGUAGES.get(path.suffix, path.suffix[1:])}\n{text}````\n"


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Add the files outside docs/ that a chain of links leads to."""
    _origins.clear()
    _origins.update({f.src_uri: ROOT / "docs" / f.src_uri for f in files.documentation_pages()})
    unread = list(_origins.values())
    while unread:
        for path in _links(unread.pop()):
            if (name := site_path(path)) in files.src_uris:
                continue
            if path.suffix in _IMAGES:
                files.append(File.generated(config, name, abs_src_path=str(path)))
            else:
                files.append(File.generated(config, name, content=_markdown(path)))
                _origins[name] = path
                unread.append(path)


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Point a page's links at the site's pages, and warn of any that a git host cannot follow."""
    name = page.file.src_uri

    def rewrite(match: re.Match[str]) -> str:
        if not match["path"]:
            line_start = markdown.rfind("\n", 0, match.start()) + 1
            # In a table, a git host needs a bar in code to be escaped, and MkDocs does not.
            return match[0].replace(r"\|", "|") if markdown[line_start] == "|" else match[0]
        if (path := _linked(_origins[name], match["path"])) is None:
            _log.warning("%s links to %s, which does not exist", name, match["path"])
            return match[0]
        relative = posixpath.relpath(site_path(path), posixpath.dirname(name) or ".")
        return f"]({relative}{match['anchor'] or ''})"

    return _CODE_OR_LINK.sub(rewrite, markdown)
